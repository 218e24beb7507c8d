"""A job's record in the store. This module alone knows its layout:

    RECORDS/code/DIGEST.tar.gz
    RECORDS/jobs/ID/job.json  cancelled  snapshots/N  receipts/NODE.json  claims/NAME/NODE
    RECORDS/jobs/ID/attempts/N/launch.json  stop.json  meeting.json  outcome.json
    RECORDS/jobs/ID/attempts/N/{ready,heartbeats,outcomes}/NODE.json  logs/NODE/CHUNK.jsonl

No write depends on a condition, which OBS does not promise.
"""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass
from typing import TypeVar

from mslaunch.errors import MslaunchError
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records.documents import (
    RECORD_VERSION,
    Document,
    Heartbeat,
    Launch,
    LogLine,
    MeasuredHeartbeat,
    Meeting,
    Outcome,
    Receipt,
    Stop,
    Submission,
)
from mslaunch.storage.files import operations

STORE_ERRORS = (OSError, MslaunchError)
_Document = TypeVar("_Document", bound=Document)


def list_names(folder: str, endpoint: str | None) -> dict[str, str]:
    """List a folder that may not exist yet. Each name comes with text that changes when its file is rewritten."""
    try:
        entries = operations.ls(f"{folder}/", endpoint=endpoint)
    except FileNotFoundError:
        return {}
    return {entry.key.rstrip("/"): f"{entry.etag} {entry.modified}" for entry in entries}


@dataclass(frozen=True)
class _Folder:
    """A folder of small files. A file that is not there yet reads as None, and an outage raises."""

    url: str
    endpoint: str | None  # The job's server. None means this process's own, as in an agent.

    def _read(self, name: str) -> bytes | None:
        try:
            return operations.read_bytes(f"{self.url}/{name}", endpoint=self.endpoint)
        except FileNotFoundError:
            return None

    def _write(self, name: str, data: bytes) -> None:
        operations.write_bytes(f"{self.url}/{name}", data, endpoint=self.endpoint)

    def _get(self, name: str, kind: type[_Document]) -> _Document | None:
        raw = self._read(name)
        return None if raw is None else kind.model_validate_json(raw)

    def _put(self, name: str, document: Document) -> None:
        self._write(name, document.model_dump_json().encode())

    def _numbered(self, folder: str) -> dict[int, str]:
        names = list_names(f"{self.url}/{folder}", self.endpoint)
        stems = {name.removesuffix(".json"): version for name, version in names.items()}
        return {int(stem): version for stem, version in stems.items() if stem.isdecimal()}


@dataclass(frozen=True)
class Record(_Folder):
    endpoint: str | None = None

    @classmethod
    def of(cls, records: str, job_id: str, endpoint: str | None = None) -> Record:
        return cls(f"{records}/jobs/{job_id}", endpoint)

    @property
    def in_bucket(self) -> bool:
        return "://" in self.url

    def code_url(self, digest: str) -> str:
        return f"{self.url.rsplit('/', 2)[0]}/code/{digest}.tar.gz"

    def snapshot_url(self, index: int) -> str:
        return f"{self.url}/snapshots/{index}"

    def submission(self) -> Submission:
        raw = self._read("job.json")
        if raw is None:
            raise JobNotFound(f"There is no job record at {self.url}.")
        if json.loads(raw)["version"] > RECORD_VERSION:
            raise LaunchError(f"The record at {self.url} was written by a newer mslaunch. Upgrade this one.")
        return Submission.model_validate_json(raw)

    def put_submission(self, submission: Submission) -> None:
        self._put("job.json", submission)

    def attempt(self, number: int) -> Attempt:
        return Attempt(f"{self.url}/attempts/{number}", self.endpoint, self, number)

    def latest_attempt(self) -> Attempt:
        return self.attempt(max(self._numbered("attempts"), default=1))

    def is_cancelled(self) -> bool:
        return bool(self._read("cancelled"))

    def set_cancelled(self, cancelled: bool) -> None:
        self._write("cancelled", b"1" if cancelled else b"")

    def receipt(self, node: int) -> Receipt:
        return self._get(f"receipts/{node}.json", Receipt) or Receipt()

    def receipts(self) -> list[Receipt]:
        return [self.receipt(node) for node in sorted(self._numbered("receipts"))]

    def put_receipt(self, node: int, receipt: Receipt) -> None:
        self._put(f"receipts/{node}.json", receipt)

    def claim(self, output_url: str, node: int) -> bool:
        """Try to reserve an output's name. Each node writes a mark and then lists, so at most one sees only its own."""
        folder = f"claims/{hashlib.sha256(output_url.encode()).hexdigest()[:32]}"
        self._write(f"{folder}/{node}", b"")
        return set(self._numbered(folder)) == {node}


@dataclass(frozen=True)
class Attempt(_Folder):
    record: Record
    number: int

    def launch(self) -> Launch | None:
        return self._get("launch.json", Launch)

    def put_launch(self, launch: Launch) -> None:
        self._put("launch.json", launch)

    def stop(self) -> Stop | None:
        return self._get("stop.json", Stop)

    def put_stop(self, stop: Stop) -> None:
        self._put("stop.json", stop)

    def outcome(self) -> Outcome | None:
        return self._get("outcome.json", Outcome)

    def put_outcome(self, outcome: Outcome) -> None:
        self._put("outcome.json", outcome)

    def meeting(self) -> Meeting | None:
        return self._get("meeting.json", Meeting)

    def put_meeting(self, meeting: Meeting) -> None:
        self._put("meeting.json", meeting)

    def ready_nodes(self) -> set[int]:
        return set(self._numbered("ready"))

    def ready(self, node: int) -> Meeting:
        return Meeting.model_validate_json(self._read(f"ready/{node}.json") or b"")

    def put_ready(self, node: int, own: Meeting) -> None:
        self._put(f"ready/{node}.json", own)

    def heartbeat(self, node: int) -> Heartbeat | None:
        return self._get(f"heartbeats/{node}.json", Heartbeat)

    def measurements(self, node: int) -> MeasuredHeartbeat | None:
        return self._get(f"heartbeats/{node}.json", MeasuredHeartbeat)

    def heartbeat_versions(self) -> dict[int, str]:
        """For each node that has started, return text that changes with every heartbeat. This takes one listing."""
        return self._numbered("heartbeats")

    def put_heartbeat(self, heartbeat: Heartbeat) -> None:
        self._put(f"heartbeats/{heartbeat.node}.json", heartbeat)

    def finished_nodes(self) -> set[int]:
        return set(self._numbered("outcomes"))

    def node_outcome(self, node: int) -> Outcome:
        return Outcome.model_validate_json(self._read(f"outcomes/{node}.json") or b"")

    def put_node_outcome(self, node: int, outcome: Outcome) -> None:
        self._put(f"outcomes/{node}.json", outcome)

    def log(self, node: int, chunk: int) -> list[LogLine] | None:
        """Read one chunk of a node's log. Returns None if it is not there yet."""
        raw = self._read(f"logs/{node}/{chunk}.jsonl")
        return None if raw is None else [LogLine(self.number, node, *json.loads(row)) for row in raw.splitlines()]

    def log_chunks(self, node: int) -> int:
        return sum(name.endswith(".jsonl") for name in list_names(f"{self.url}/logs/{node}", self.endpoint))

    def put_log(self, node: int, chunk: int, rows: bytes) -> None:
        """Store one chunk of a node's log. Each row is a JSON list of rank, time and text."""
        self._write(f"logs/{node}/{chunk}.jsonl", rows)
