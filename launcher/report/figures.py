"""What a report holds. These are the keys of `mslaunch report --json`, and the page shows nothing else."""

from typing import Literal, Optional

from mslaunch.launcher.metrics.figures import JobMetrics
from mslaunch.launcher.records.documents import (
    CacheUse,
    Cause,
    Document,
    Phase,
    PipelineStage,
    ScriptError,
    State,
    StoredFile,
)

VerdictKind = Literal[
    "failed",
    "cancelled",
    "pending",
    "stalled",
    "queue",
    "staging",
    "nodes",
    "uploading",
    "barrier",
    "copying",
    "download",
    "read",
    "decode",
    "transform",
    "function",
    "generator",
    "data",
    "fine",
    "unmeasured",
]


class Verdict(Document):
    """One conclusion about a job: its `kind` for programs, a sentence for people, and what to do about it.

    `stalled` means two minutes at one barrier or row. `download`, `read`, `decode`, `transform`, `function` and
    `generator` name the slowest stage of a script that waited for data a tenth of its time, and `data` means that no
    stage explains that wait. `queue`, `staging`, `nodes`, `uploading`, `copying` and `barrier` took a quarter of the
    time. `unmeasured` means that the script took no rows from mslaunch's pipeline.
    """

    kind: VerdictKind
    text: str
    advice: str = ""


class PhaseSpan(Document):
    phase: Phase
    began: float
    ended: float


class RankReport(Document):
    """`seconds` is how long it ran. `waiting` is the share of that which it spent waiting for data."""

    rank: int
    exit_code: Optional[int]
    seconds: float
    rows: Optional[int]
    waiting: Optional[float]
    limit: Optional[str]
    limit_kind: Optional[str]
    at_barriers: float
    copying: float


class NodeReport(Document):
    node: int
    host: str
    phases: list[PhaseSpan]
    ranks: list[RankReport]


class Interval(Document):
    began: float
    ended: float
    rows_per_second: float
    waiting: float


class AttemptReport(Document):
    number: int
    began: float
    ended: float
    cause: Optional[Cause]
    reason: str
    failed_rank: Optional[int]
    nodes: list[NodeReport]
    throughput: list[Interval]

    @property
    def ranks(self) -> list[RankReport]:
        return [rank for node in self.nodes for rank in node.ranks]


class StageReport(PipelineStage):
    """A pipeline stage over all ranks. Its workers were at work for the share `busy` of the time spent iterating."""

    busy: float


class DataReport(Document):
    """`waited` is in seconds, for the average rank. `waiting` and `iterating` are shares of the script's time."""

    rows: int
    rows_per_second: float
    waited: float
    waiting: float
    iterating: float
    limit: Optional[StageReport]
    stages: list[StageReport]


class CacheReport(Document):
    staging: CacheUse
    running: CacheUse


class StagingReport(Document):
    """For the average node: the `seconds` of each step, and the bytes `mounted` from a bucket in each mode."""

    seconds: dict[str, float]
    mounted: dict[str, int]


class Line(Document):
    attempt: int
    rank: Optional[int]
    time: float
    text: str


class JobReport(Document):
    """Where a job's time went, from `Job.report()`. `verdict` is the main conclusion, and `findings` are the others."""

    id: str
    name: str
    state: State
    backend: str
    submitted: float
    ended: Optional[float]
    sweep: Optional[str]
    error: Optional[ScriptError]
    verdict: Verdict
    findings: list[Verdict]
    seconds: dict[str, float]
    staging: StagingReport
    data: Optional[DataReport]
    cache: CacheReport
    attempts: list[AttemptReport]
    outputs: list[StoredFile]
    unsaved: list[str]
    warnings: list[str]
    log: list[Line]
    metrics: JobMetrics

    @property
    def summary(self) -> str:
        """The verdict in one line, with the exception if there is one."""
        return f"The job failed: {self.error.text}" if self.error else self.verdict.text
