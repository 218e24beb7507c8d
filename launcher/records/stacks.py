"""Asking a running job where its ranks are: the question and the nodes' answers, as marks in the attempt's record."""

from __future__ import annotations

import posixpath
from collections import defaultdict
from collections.abc import Iterable
from typing import Optional

from pydantic import Field

from mslaunch.launcher.records.documents import Document
from mslaunch.launcher.records.record import Attempt

_QUESTION, _ANSWER = "stacks-wanted", "stacks"


class Frame(Document):
    """A call that is under way. `file` is relative if it is in the job's code, and `source` is the line's text."""

    file: str
    line: Optional[int]
    function: str
    source: str = ""


class ProcessStacks(Document):
    """Where a Python process is. Each stack has its outermost call first."""

    rank: int = Field(description="The process's own RANK_ID or RANK, if a launch script gave it one")
    node: int
    pid: int
    program: str
    is_worker: bool = Field(default=False, description="Whether it was forked, or started by multiprocessing")
    holds_gil: bool = Field(default=False, description="Whether C code keeps every Python thread from running")
    main: list[Frame]
    threads: list[list[Frame]] = Field(default=[], description="Where other threads are, with each place listed once")


class Unanswered(Document):
    """A rank, or one of its processes, whose place is not known."""

    rank: int
    reason: str


class NodeStacks(Document):
    question: str
    processes: list[ProcessStacks]
    unanswered: list[Unanswered]
    ended: dict[int, int]


class StackGroup(Document):
    """Processes of one program that are at the same place."""

    ranks: list[int]
    processes: list[ProcessStacks]


class JobStacks(Document):
    """Where a job's ranks are: what `mslaunch logs --stacks --json` prints."""

    id: str
    attempt: int
    groups: list[StackGroup]
    unanswered: list[Unanswered]
    ended: dict[int, int] = Field(description="The exit codes of ranks that have no process left")


def grouped(processes: Iterable[ProcessStacks]) -> list[StackGroup]:
    """The smallest groups come first, since the rank that the others wait for is usually alone. Workers come last."""
    alike = defaultdict(list)
    for process in sorted(processes, key=lambda process: (process.rank, process.pid)):
        threads = frozenset(place_of(stack) for stack in process.threads if is_in_own_code(stack))
        alike[process.program, process.is_worker, place_of(process.main), threads].append(process)
    groups = [StackGroup(ranks=sorted({each.rank for each in same}), processes=same) for same in alike.values()]
    return sorted(groups, key=lambda group: (group.processes[0].is_worker, len(group.ranks)))


def place_of(stack: list[Frame]) -> tuple[tuple[str, int | None, str], ...]:
    """Folders are left out, because launch scripts give each rank its own copy of the code."""
    return tuple((posixpath.basename(frame.file), frame.line, frame.function) for frame in stack)


def is_in_own_code(stack: list[Frame]) -> bool:
    return any(not frame.file.startswith(("/", "<")) for frame in stack)


def put_question(attempt: Attempt, token: str) -> None:
    attempt.put_mark(_QUESTION, 0, token)


def question(attempt: Attempt) -> str | None:
    return attempt.mark(_QUESTION, 0)


def put_answer(attempt: Attempt, node: int, stacks: NodeStacks) -> None:
    attempt.put_mark(_ANSWER, node, stacks.model_dump_json())


def answer(attempt: Attempt, node: int) -> NodeStacks | None:
    text = attempt.mark(_ANSWER, node)
    return NodeStacks.model_validate_json(text) if text else None
