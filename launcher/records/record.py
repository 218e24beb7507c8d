"""A job's record in the store. This module alone knows its layout:

    RECORDS/code/DIGEST.tar.gz
    RECORDS/jobs/ID/job.json  cancelled  snapshots/N  receipts/NODE.json  claims/NAME/NODE
    RECORDS/jobs/ID/attempts/N/launch.json  stop.json  meeting.json  outcome.json
    RECORDS/jobs/ID/attempts/N/{ready,heartbeats,outcomes}/NODE.json  logs/NODE/CHUNK.jsonl

No write depends on a condition, which OBS does not promise.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import TypeVar

from mslaunch.errors import MslaunchError
from mslaunch.launcher.errors import JobNotFound, LaunchError
from mslaunch.launcher.records import small_files
from mslaunch.launcher.records.documents import (
    RECORD_VERSION,
    Entry,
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

STORE_ERRORS = (OSError, MslaunchError)
_Entry = TypeVar("_Entry", bound=Entry)


def job_ids(records: str, endpoint: str | None = None) -> list[str]:
    return list(small_files.names(f"{records}/jobs", endpoint))


@dataclass(frozen=True)
class Record:
    url: str
    endpoint: str | None = None  # the job's server; None is this process's own, as in an agent

    @classmethod
    def of(cls, records: str, job_id: str, endpoint: str | None = None) -> "Record":
        return cls(f"{records}/jobs/{job_id}", endpoint)

    @property
    def in_bucket(self) -> bool:
        return "://" in self.url

    def code_url(self, digest: str) -> str:
        return f"{self.url.rsplit('/', 2)[0]}/code/{digest}.tar.gz"

    def snapshot_url(self, index: int) -> str:
        return f"{self.url}/snapshots/{index}"

    def submission(self) -> Submission:
        raw = small_files.get(f"{self.url}/job.json", self.endpoint)
        if raw is None:
            raise JobNotFound(f"There is no job record at {self.url}.")
        if json.loads(raw)["version"] > RECORD_VERSION:
            raise LaunchError(f"The record at {self.url} was written by a newer mslaunch. Upgrade this one.")
        return Submission.model_validate_json(raw)

    def put_submission(self, submission: Submission) -> None:
        _put(f"{self.url}/job.json", submission, self.endpoint)

    def attempt(self, number: int) -> "Attempt":
        return Attempt(self, number)

    def latest_attempt(self) -> "Attempt":
        return self.attempt(max(_numbered(f"{self.url}/attempts", self.endpoint), default=1))

    def is_cancelled(self) -> bool:
        return bool(small_files.get(f"{self.url}/cancelled", self.endpoint))

    def set_cancelled(self, cancelled: bool) -> None:
        small_files.put(f"{self.url}/cancelled", b"1" if cancelled else b"", self.endpoint)

    def receipt(self, node: int) -> Receipt:
        return _get(f"{self.url}/receipts/{node}.json", Receipt, self.endpoint) or Receipt()

    def receipts(self) -> list[Receipt]:
        return [self.receipt(node) for node in sorted(_numbered(f"{self.url}/receipts", self.endpoint))]

    def put_receipt(self, node: int, receipt: Receipt) -> None:
        _put(f"{self.url}/receipts/{node}.json", receipt, self.endpoint)

    def claim(self, output_url: str, node: int) -> bool:
        """Write, then look: of the nodes that want one name, at most one sees itself alone."""
        folder = f"{self.url}/claims/{hashlib.sha256(output_url.encode()).hexdigest()[:32]}"
        small_files.put(f"{folder}/{node}", b"", self.endpoint)
        return set(_numbered(folder, self.endpoint)) == {node}


@dataclass(frozen=True)
class Attempt:
    record: Record
    number: int

    @property
    def url(self) -> str:
        return f"{self.record.url}/attempts/{self.number}"

    @property
    def endpoint(self) -> str | None:
        return self.record.endpoint

    def launch(self) -> Launch | None:
        return _get(f"{self.url}/launch.json", Launch, self.endpoint)

    def put_launch(self, launch: Launch) -> None:
        _put(f"{self.url}/launch.json", launch, self.endpoint)

    def stop(self) -> Stop | None:
        return _get(f"{self.url}/stop.json", Stop, self.endpoint)

    def put_stop(self, stop: Stop) -> None:
        _put(f"{self.url}/stop.json", stop, self.endpoint)

    def outcome(self) -> Outcome | None:
        return _get(f"{self.url}/outcome.json", Outcome, self.endpoint)

    def put_outcome(self, outcome: Outcome) -> None:
        _put(f"{self.url}/outcome.json", outcome, self.endpoint)

    def meeting(self) -> Meeting | None:
        return _get(f"{self.url}/meeting.json", Meeting, self.endpoint)

    def put_meeting(self, meeting: Meeting) -> None:
        _put(f"{self.url}/meeting.json", meeting, self.endpoint)

    def ready_nodes(self) -> set[int]:
        return set(_numbered(f"{self.url}/ready", self.endpoint))

    def ready(self, node: int) -> Meeting:
        return Meeting.model_validate_json(small_files.get(f"{self.url}/ready/{node}.json", self.endpoint) or b"")

    def put_ready(self, node: int, own: Meeting) -> None:
        _put(f"{self.url}/ready/{node}.json", own, self.endpoint)

    def heartbeat(self, node: int) -> Heartbeat | None:
        return _get(f"{self.url}/heartbeats/{node}.json", Heartbeat, self.endpoint)

    def measurements(self, node: int) -> MeasuredHeartbeat | None:
        return _get(f"{self.url}/heartbeats/{node}.json", MeasuredHeartbeat, self.endpoint)

    def heartbeat_versions(self) -> dict[int, str]:
        """For each node that has started, something that changes with every beat. One listing."""
        return _numbered(f"{self.url}/heartbeats", self.endpoint)

    def put_heartbeat(self, heartbeat: Heartbeat) -> None:
        _put(f"{self.url}/heartbeats/{heartbeat.node}.json", heartbeat, self.endpoint)

    def finished_nodes(self) -> set[int]:
        return set(_numbered(f"{self.url}/outcomes", self.endpoint))

    def node_outcome(self, node: int) -> Outcome:
        return Outcome.model_validate_json(small_files.get(f"{self.url}/outcomes/{node}.json", self.endpoint) or b"")

    def put_node_outcome(self, node: int, outcome: Outcome) -> None:
        _put(f"{self.url}/outcomes/{node}.json", outcome, self.endpoint)

    def log(self, node: int, chunk: int) -> list[LogLine] | None:
        """None if that chunk is not there yet."""
        raw = small_files.get(f"{self.url}/logs/{node}/{chunk}.jsonl", self.endpoint)
        if raw is None:
            return None
        rows = map(json.loads, raw.splitlines())
        return [LogLine(self.number, node, rank, time, text) for rank, time, text in rows]

    def log_chunks(self, node: int) -> int:
        return len(
            [name for name in small_files.names(f"{self.url}/logs/{node}", self.endpoint) if name.endswith(".jsonl")]
        )

    def put_log(self, node: int, chunk: int, rows: bytes) -> None:
        """Each row is a JSON list of rank, time and text."""
        small_files.put(f"{self.url}/logs/{node}/{chunk}.jsonl", rows, self.endpoint)


def _get(url: str, kind: type[_Entry], endpoint: str | None) -> _Entry | None:
    raw = small_files.get(url, endpoint)
    return None if raw is None else kind.model_validate_json(raw)


def _put(url: str, entry: Entry, endpoint: str | None) -> None:
    small_files.put(url, entry.model_dump_json().encode(), endpoint)


def _numbered(folder: str, endpoint: str | None) -> dict[int, str]:
    stems = {name.removesuffix(".json"): version for name, version in small_files.names(folder, endpoint).items()}
    return {int(stem): version for stem, version in stems.items() if stem.isdecimal()}
