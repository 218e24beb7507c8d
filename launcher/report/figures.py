"""What a report holds. These are the keys of `mslaunch report --json`, and the page shows nothing else."""

from typing import Literal

from mslaunch.launcher.records.documents import CacheUse, Cause, Entry, Phase, State, StoredFile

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


class Verdict(Entry):
    kind: VerdictKind
    text: str
    advice: str = ""


class Span(Entry):
    phase: Phase
    began: float
    ended: float


class Rank(Entry):
    """`seconds` is how long it ran. `waiting` is the share of that which it spent waiting for data."""

    rank: int
    exit_code: int | None
    seconds: float
    rows: int | None
    waiting: float | None
    limit: str | None
    limit_kind: str | None
    at_barriers: float
    copying: float


class Node(Entry):
    node: int
    host: str
    phases: list[Span]
    ranks: list[Rank]


class Interval(Entry):
    began: float
    ended: float
    rows_per_second: float
    waiting: float


class Attempt(Entry):
    number: int
    began: float
    ended: float
    cause: Cause | None
    reason: str
    failed_rank: int | None
    nodes: list[Node]
    throughput: list[Interval]

    @property
    def ranks(self) -> list[Rank]:
        return [rank for node in self.nodes for rank in node.ranks]


class Stage(Entry):
    """`busy` is the share of the time spent iterating for which its workers were at it."""

    name: str
    kind: str
    seconds: float
    rows: int
    workers: int
    busy: float


class Data(Entry):
    """`waited` is in seconds, for the average rank. `waiting` and `iterating` are shares of the script's time."""

    rows: int
    rows_per_second: float
    waited: float
    waiting: float
    iterating: float
    limit: Stage | None
    stages: list[Stage]


class Cache(Entry):
    staging: CacheUse
    running: CacheUse


class Line(Entry):
    attempt: int
    rank: int | None
    time: float
    text: str


class Report(Entry):
    id: str
    name: str
    state: State
    backend: str
    submitted: float
    ended: float | None
    verdict: Verdict
    findings: list[Verdict]
    seconds: dict[str, float]
    data: Data | None
    cache: Cache
    attempts: list[Attempt]
    outputs: list[StoredFile]
    unsaved: list[str]
    warnings: list[str]
    log: list[Line]
