"""The documents in a job's record. Readers ignore fields that they do not know, so fields may be added."""

from __future__ import annotations

import time
from typing import Any, Literal, NamedTuple, Optional

from pydantic import BaseModel, ConfigDict, Field

from mslaunch.launcher.spec import JOB_SCHEME, JobSpec

RECORD_VERSION = 1
State = Literal["pending", "running", "succeeded", "failed", "cancelled"]
Phase = Literal["staging", "waiting", "running", "stopping", "uploading", "done"]
# When nodes end for different causes, the first in this order explains the others.
Cause = Literal["cancelled", "lost", "preempted", "timeout", "engine", "setup", "script", "outputs"]


class Document(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class RecordPlace(Document):
    url: str
    endpoint: Optional[str] = None


class Source(Document):
    """What a `job://` input names."""

    job: str
    path: str
    record: RecordPlace

    @property
    def url(self) -> str:
        return f"{JOB_SCHEME}{self.job}/{self.path}"


class Submission(Document):
    version: int = RECORD_VERSION
    id: str
    time: float = Field(default_factory=time.time)
    spec: JobSpec
    code_digest: str
    sweep: Optional[str] = Field(default=None, description="The id of the sweep that the job is part of")
    sweep_values: dict[str, str] = {}
    # By each input's position. In `spec`, a plain URL takes the place of the job:// one when the job starts.
    sources: dict[int, Source] = {}
    waits_on_host: bool = Field(default=False, description="Whether its ssh host waits for them, and not a runner")


class Launch(Document):
    """An attempt as it was handed to the engine. Only the machine that did so asks the engine about it."""

    host: str
    retries_left: int
    handle: Any = None
    released: bool = False
    time: float = Field(default_factory=time.time)


class Stop(Document):
    """Why an attempt ends early."""

    cause: Cause
    reason: str
    exit_code: Optional[int] = None
    rank: Optional[int] = None
    lost_node: Optional[int] = None
    force: bool = False
    time: float = Field(default_factory=time.time)


class Meeting(Document):
    """How nodes reach each other. Each node publishes its own address, and node 0 then publishes all of them."""

    addresses: list[str]
    ports: list[int] = []
    servers: list[dict[str, Any]] = Field(default=[], description="The nodes' parts of an Ascend rank table")


class Wait(Document):
    """What a node, or one of its ranks, is held up by. Kinds may be added."""

    kind: str
    rank: Optional[int] = None
    subject: str = ""
    since: float
    done: int = Field(default=0, description="Bytes, as is `total`")
    total: int = 0
    missing: list[int] = Field(default=[], description="The first of `missing_count` ranks or nodes")
    missing_count: int = 0
    share: Optional[float] = None


class Heartbeat(Document):
    """What a node last reported: its host, its phase, its ranks' exit codes and what it is waiting for."""

    node: int
    host: str
    folder: str
    phase: Phase
    phases: dict[Phase, float] = Field(description="When each phase began")
    ranks: dict[int, Optional[int]] = Field(description="Exit codes; None while running")
    warnings: list[str]
    waits: list[Wait] = []
    time: float = Field(default_factory=time.time)


class PipelineStage(Document):
    """A stage of a data pipeline, which worked for `seconds` on `rows` rows, with `workers` workers in each rank."""

    name: str
    kind: str = Field(description="download, read, decode, transform, function or generator")
    seconds: float
    rows: int
    workers: int = Field(ge=1)


class RankFigures(Document):
    """One rank's totals over all its processes. All are seconds, except `rows` and the timestamp `first_row`."""

    seconds: float = 0
    first_row: Optional[float] = None
    iterating: float = 0
    rows: int = 0
    waited: float = 0
    limit: Optional[PipelineStage] = None
    at_barriers: float = 0
    copying: float = 0

    @property
    def span(self) -> float:
        """The seconds that `share` refers to. They exceed the run time if several processes iterate side by side."""
        return max(self.seconds, self.iterating, self.waited)

    @property
    def share(self) -> float:
        return self.waited / self.span if self.span else 0


class CacheUse(Document):
    """Bytes that the node's cache had, and bytes that came from the store."""

    cached: int = 0
    downloaded: int = 0


class NodeTotals(NamedTuple):
    """A node's totals until `time`."""

    time: float
    rows: int
    waited: float


class MeasuredHeartbeat(Heartbeat):
    """A heartbeat as it is stored. Only the report reads these fields."""

    figures: dict[int, RankFigures] = {}
    stages: list[PipelineStage] = []
    staged: CacheUse = Field(default_factory=CacheUse)
    read: CacheUse = Field(default_factory=CacheUse)
    history: list[NodeTotals] = []
    steps: dict[str, float] = Field(default={}, description="Seconds of staging, by what was done")
    mounted: dict[str, int] = Field(default={}, description="Bytes of the datasets in a bucket, by mount mode")


class StoredFile(Document):
    """A stored output file. `name` is its path within the job's output number `output`, and `url` is where it is."""

    output: int
    name: str
    url: str
    size: int
    sha256: str
    modified: Optional[float] = Field(default=None, description="When the script last wrote it")
    executable: bool = False
    version: Optional[str] = Field(default=None, description="What the store said of it once it was written")

    @property
    def folder(self) -> str:
        """The file's URL without its `name`."""
        return self.url.removesuffix(f"/{self.name}")


class Receipt(Document):
    """What one node has stored, over all attempts."""

    files: list[StoredFile] = []
    replaced: list[StoredFile] = Field(default=[], description="Earlier files of the same names, and where they are")


class ScriptError(Document):
    """An exception that a rank printed. `cause` is the first of its chain, and `place` its innermost own code."""

    rank: int
    text: str
    cause: str = ""
    place: str = ""
    went_on: bool = Field(default=False, description="Whether metrics were printed after it")
    time: float = 0


class Outcome(Document):
    """How one node ended, or the whole attempt. Without a `stop`, it succeeded."""

    stop: Optional[Stop] = None
    errors: list[ScriptError] = []
    warnings: list[str] = []
    outputs: list[StoredFile] = []
    replaced: list[StoredFile] = []
    unsaved: list[str] = []
    time: float = Field(default_factory=time.time)


class LogLine(NamedTuple):
    """A line of a job's log. `rank` is None for the agent's own notes. `text` keeps its line ending."""

    attempt: int
    node: int
    rank: Optional[int]
    time: float
    text: str


class Status(Document):
    """A job at one moment: what `mslaunch status --json` prints.

    A job is `pending` also while it stages or waits for a retry. `rank` and `exit_code` are those of the rank that
    failed, with 128 plus the number for a signal. `nodes` has the first 64 nodes. `outputs` lists the stored files,
    `replaced` the earlier files of the same names, and `unsaved` what could not be stored.
    """

    id: str
    name: str
    state: State
    backend: str
    attempt: int
    submitted: float
    record: str
    sweep: Optional[str] = Field(default=None, description="The id of the sweep that the job is part of")
    sweep_values: dict[str, str] = {}
    needs: list[str] = Field(default=[], description="The ids of the jobs whose outputs it reads")
    ended: Optional[float] = None
    cause: Optional[Cause] = None
    reason: str = ""
    exit_code: Optional[int] = None
    rank: Optional[int] = None
    error: Optional[ScriptError] = None
    nodes: list[Heartbeat] = []
    warnings: list[str] = []
    outputs: list[StoredFile] = []
    replaced: list[StoredFile] = []
    unsaved: list[str] = []

    @property
    def done(self) -> bool:
        """True once it has succeeded, failed or been cancelled."""
        return self.state not in ("pending", "running")


CANCELLED = Stop(cause="cancelled", reason="Cancelled.", time=0)


def lost_node(node: int, spec: JobSpec, last: Heartbeat | None) -> Stop:
    where = f" What it had not uploaded may be in {last.folder} on {last.host}." if last else ""
    reason = (
        f"Node {node} vanished: no heartbeat for {spec.heartbeat_timeout:g}s. "
        f"Check that it is up and can reach the store.{where}"
    )
    return Stop(cause="lost", reason=reason, lost_node=node)
