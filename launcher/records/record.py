"""A job's record in the store. This module alone knows its layout:

    RECORDS/code/DIGEST.tar.gz
    RECORDS/by-time/COUNTDOWN.ID.NAME  (see time_index.py)
    RECORDS/sweeps/ID/sweep.json
    RECORDS/{sweeps,jobs}/ID/snapshots/N  snapshots/N-files/  inputs.json  waits-for  runner  runners/TOKEN.json
    RECORDS/jobs/ID/job.json  cancelled  queued  receipts/NODE.json  claims/NAME/NODE  followers/ID.json
    RECORDS/jobs/ID/attempts/N/launch.json  stop.json  meeting.json  outcome.json
    RECORDS/jobs/ID/attempts/N/{ready,heartbeats,outcomes}/NODE.json  logs/NODE/CHUNK.jsonl  marks/KIND/NODE

No write depends on a condition, which OBS does not promise.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import itertools
import json
import os
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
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
    RecordPlace,
    Stop,
    Submission,
)
from mslaunch.launcher.records.sweep_documents import Runner, SweepSubmission
from mslaunch.launcher.records.time_index import IndexEntry, TimeIndex
from mslaunch.storage.base.urls import within
from mslaunch.storage.files import metadata, operations

STORE_ERRORS = (OSError, MslaunchError)
_CHUNKS_AHEAD = 8
_SMALL_CHUNK_BYTES = 1 << 18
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

    def _description(self, name: str, kind: type[_Document], what: str) -> _Document:
        raw = self._read(name)
        if raw is None:
            raise JobNotFound(f"There is no {what} record at {self.url}.")
        if json.loads(raw)["version"] > RECORD_VERSION:
            raise LaunchError(f"The record at {self.url} was written by a newer mslaunch. Upgrade this one.")
        return kind.model_validate_json(raw)

    def _numbered(self, folder: str) -> dict[int, str]:
        names = list_names(f"{self.url}/{folder}", self.endpoint)
        stems = {name.removesuffix(".json"): version for name, version in names.items()}
        return {int(stem): version for stem, version in stems.items() if stem.isdecimal()}


@dataclass(frozen=True)
class _TopFolder(_Folder):
    """The record of a job or of a sweep."""

    endpoint: str | None = None

    @property
    def records(self) -> str:
        return self.url.rsplit("/", 2)[0]

    @property
    def in_bucket(self) -> bool:
        return "://" in self.url

    def snapshot_url(self, index: int) -> str:
        return f"{self.url}/snapshots/{index}"

    def gathered_url(self, index: int) -> str:
        """The folder for the files of a `job://` input that cannot be mounted from where they lie."""
        return f"{self.snapshot_url(index)}-files"

    def input_urls(self) -> dict[int, str]:
        """The plain URL of each `job://` input, once its files have been checked."""
        return {int(index): url for index, url in json.loads(self._read("inputs.json") or "{}").items()}

    def put_input_urls(self, urls: dict[int, str]) -> None:
        self._write("inputs.json", json.dumps(urls).encode())

    def waits_for(self) -> str:
        """What the runner last said of the `job://` inputs. Empty if they hold nothing up."""
        return (self._read("waits-for") or b"").decode()

    def put_waits_for(self, text: str) -> None:
        self._write("waits-for", text.encode())

    def runner_token(self) -> str:
        """Names the one process that may start the queued jobs."""
        return (self._read("runner") or b"").decode()

    def put_runner_token(self, token: str) -> None:
        self._write("runner", token.encode())

    def runner(self) -> Runner | None:
        token = self.runner_token()
        return self._get(f"runners/{token}.json", Runner) if token else None

    def put_runner(self, runner: Runner) -> None:
        self._put(f"runners/{runner.token}.json", runner)


@dataclass(frozen=True)
class SweepRecord(_TopFolder):
    """What a sweep's jobs have in common. Each of them also has a whole record of its own."""

    @classmethod
    def of(cls, records: str, sweep_id: str, endpoint: str | None = None) -> SweepRecord:
        return cls(f"{records}/sweeps/{sweep_id}", endpoint)

    def submission(self) -> SweepSubmission:
        return self._description("sweep.json", SweepSubmission, "sweep")

    def put_submission(self, submission: SweepSubmission) -> None:
        self._put("sweep.json", submission)

    def remove(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            operations.remove(self.url, recursive=True, endpoint=self.endpoint)


@dataclass(frozen=True)
class Record(_TopFolder):
    @classmethod
    def of(cls, records: str, job_id: str, endpoint: str | None = None) -> Record:
        return cls(f"{records}/jobs/{job_id}", endpoint)

    def code_url(self, digest: str) -> str:
        return f"{self.records}/code/{digest}.tar.gz"

    def exists(self) -> bool:
        return metadata.file_entry(f"{self.url}/job.json", endpoint=self.endpoint) is not None

    def submission(self) -> Submission:
        return self._description("job.json", Submission, "job")

    def put_submission(self, submission: Submission) -> None:
        if self.in_bucket:
            TimeIndex(self.records, self.endpoint).add(IndexEntry.of(submission))
        self._put("job.json", submission)

    def remove(self, job: Submission) -> None:
        """Remove the record's own files. Outputs that lie in its folder stay."""
        names = [name for name in list_names(self.url, self.endpoint) if name != "job.json"]
        names = [name for name in names if not any(within(item.url, f"{self.url}/{name}") for item in job.spec.outputs)]
        # The description goes first, so that a removal that is cut short leaves no job that seems never to have run.
        for name in ("job.json", *names):
            with contextlib.suppress(FileNotFoundError):
                operations.remove(f"{self.url}/{name}", recursive=True, endpoint=self.endpoint)
        if self.in_bucket:
            TimeIndex(self.records, self.endpoint).remove(IndexEntry.of(job))
        else:
            with contextlib.suppress(OSError):
                os.rmdir(self.url)

    def attempts_made(self) -> int:
        return max(self._numbered("attempts"), default=0)

    def queued_attempt(self) -> int | None:
        """For a job of a sweep or a chain, the attempt that waits to be started, if one does."""
        wanted = int(self._read("queued") or 1)
        return wanted if self.attempts_made() < wanted else None

    def queue_attempt(self, number: int) -> None:
        self._write("queued", str(number).encode())

    def followers(self) -> list[RecordPlace]:
        """The records of the jobs and sweeps that name this job in a `job://` URL."""
        names = [name for name in list_names(f"{self.url}/followers", self.endpoint) if name.endswith(".json")]
        return list(filter(None, (self._get(f"followers/{name}", RecordPlace) for name in names)))

    def add_follower(self, place: RecordPlace) -> None:
        self._put(f"followers/{os.path.basename(place.url)}.json", place)

    def attempt(self, number: int) -> Attempt:
        return Attempt(f"{self.url}/attempts/{number}", self.endpoint, self, number)

    def latest_attempt(self) -> Attempt:
        return self.attempt(self.attempts_made() or 1)

    def is_cancelled(self) -> bool:
        return bool(self._read("cancelled"))

    def set_cancelled(self, cancelled: bool) -> None:
        self._write("cancelled", b"1" if cancelled else b"")

    def receipt(self, node: int) -> Receipt:
        return self._get(f"receipts/{node}.json", Receipt) or Receipt()

    def receipts(self) -> list[Receipt]:
        return [self.receipt(node) for node in sorted(self._numbered("receipts"))]

    def receipt_time(self) -> float | None:
        """When a receipt was last written, by the store's clock."""
        urls = [f"{self.url}/receipts/{node}.json" for node in self._numbered("receipts")]
        return max((metadata.stat(url, endpoint=self.endpoint).modified for url in urls), default=None)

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

    def mark(self, kind: str, node: int) -> str | None:
        """A short text by which a node tells the others how far it is, while it has no agent and so no heartbeat."""
        raw = self._read(f"marks/{kind}/{node}")
        return None if raw is None else raw.decode()

    def marked_nodes(self, kind: str) -> set[int]:
        return set(self._numbered(f"marks/{kind}"))

    def put_mark(self, kind: str, node: int, text: str = "") -> None:
        self._write(f"marks/{kind}/{node}", text.encode())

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

    def log_lines(self, node: int) -> Iterator[LogLine]:
        """Yield a node's whole log so far. Only a few chunks are in memory at a time."""
        import msgspec  # Only metrics and reports need it.

        with ThreadPoolExecutor(_CHUNKS_AHEAD) as pool:
            reads = (pool.submit(self._read, f"logs/{node}/{chunk}.jsonl") for chunk in itertools.count())
            ahead = deque([next(reads)])
            while (raw := ahead.popleft().result()) is not None:
                # Small chunks are slow to fetch one by one, and large ones would fill the memory.
                wanted = _CHUNKS_AHEAD if len(raw) < _SMALL_CHUNK_BYTES else 1
                ahead.extend(itertools.islice(reads, max(0, wanted - len(ahead))))
                for row in io.BytesIO(raw):
                    yield LogLine(self.number, node, *msgspec.json.decode(row))

    def log_chunks(self, node: int) -> int:
        return sum(name.endswith(".jsonl") for name in list_names(f"{self.url}/logs/{node}", self.endpoint))

    def put_log(self, node: int, chunk: int, rows: bytes) -> None:
        """Store one chunk of a node's log. Each row is a JSON list of rank, time and text."""
        self._write(f"logs/{node}/{chunk}.jsonl", rows)
