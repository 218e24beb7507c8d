"""Times, counts, lists of ranks and waits, in the words that the commands and the report share."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from mslaunch.storage.base.settings import format_size

if TYPE_CHECKING:  # The storage commands use this module too, and should not load pydantic.
    from mslaunch.launcher.records.documents import Heartbeat, ScriptError, Wait

_RUNS_NAMED = 12


def duration(seconds: float) -> str:
    if 0 < seconds < 0.05:
        return "under 0.1 s"
    if seconds < 120:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours < 2:
        return f"{60 * hours + minutes} minutes"
    return f"{hours} h {minutes} min" if minutes else f"{hours} h"


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def rank_label(rank: int) -> str:
    return "[scheduler] " if rank < 0 else f"[rank {rank}] "


def numbered(noun: str, numbers: Iterable[int], unnamed: int = 0) -> str:
    """Write a list such as "ranks 0-3, 5 and 9". `unnamed` counts further ones whose numbers are not known."""
    ordered, runs = sorted(numbers), list[list[int]]()
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        runs += [run] if len(run) > 2 else [[number] for number in run]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_RUNS_NAMED]]
    more = unnamed + sum(map(len, runs[_RUNS_NAMED:]))
    if more:
        words.append(f"{more:,} more")
    listed = " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
    return f"{noun}s {listed}" if len(ordered) + unnamed > 1 else f"{noun} {listed}"


def printable(text: str) -> str:
    """Keep a job's text on one line, and keep it from giving a terminal commands."""
    return "".join(letter if letter.isprintable() else " " for letter in text)


def cell_words(cell: str | float | None) -> str:
    if isinstance(cell, float):
        return "NaN" if math.isnan(cell) else f"{cell:.5g}"
    return "-" if cell is None else printable(cell)


def error_rows(error: ScriptError | None) -> list[tuple[str, str]]:
    if error is None:
        return []
    place = f"{error.place} ({rank_label(error.rank).strip('[] ')})" if error.place else ""
    rows = ("Error", error.text), ("Caused by", error.cause), ("Raised in", place)
    return [(label, printable(text)) for label, text in rows if text]


def wait_words(wait: Wait, now: float) -> str:
    """Describe a wait. `now` is the time of its heartbeat, so that only the node's own clock is involved."""
    age = now - wait.since
    lasting = ""  # Seconds are left out, so that ranks that wait for the same thing get the same words.
    if age >= 60:
        lasting = f" for {duration(age)}" if age >= 120 else " for over a minute"
    amount = f"{format_size(wait.done)} of {format_size(wait.total)}"
    noun = "node" if wait.kind == "nodes" else "rank"
    absent = numbered(noun, wait.missing, wait.missing_count - len(wait.missing)) if wait.missing else ""
    stage = f" in stage {wait.subject}" if wait.subject else ""
    by_kind = {
        "barrier": f"at barrier {wait.subject}{lasting}" + (f", waiting for {absent}" if absent else ""),
        "nodes": f"waiting for {absent or 'the other nodes'} to be ready{lasting}",
        "copy": f"copied {amount} from {wait.subject}" if wait.total else f"copying {wait.subject}{lasting}",
        "upload": f"stored {amount}",
        "download": f"downloading {wait.subject}{lasting}",
        "data": f"waiting for data{stage}{lasting}",
        "slow_data": f"has waited for data about {round(wait.share or 0, 1):.0%} of the time{stage}",
        "silence": f"no output{lasting or ' lately'}",
    }
    return by_kind.get(wait.kind, f"{wait.subject or wait.kind}{lasting}")


def node_words(node: Heartbeat) -> str:
    """What the agent itself is doing, where that takes time."""
    waits = [wait for wait in node.waits if wait.rank is None]
    return wait_words(max(waits, key=lambda wait: (wait.total > 0, wait.since)), node.time) if waits else ""


def rank_states(nodes: Sequence[Heartbeat], ended: bool) -> list[tuple[str, str]]:
    """Return rows such as ("Ranks 0-3", "running"). Ranks in the same state share a row."""
    alike = defaultdict(list)
    for node in nodes:
        for rank, code in node.ranks.items():
            waits = "; ".join(wait_words(wait, node.time) for wait in node.waits if wait.rank == rank)
            running = "last seen running" if ended else waits or "running"
            if rank >= 0:
                alike[running if code is None else f"exited {code}"].append(rank)
    return [(numbered("Rank", ranks), words) for words, ranks in alike.items()]
