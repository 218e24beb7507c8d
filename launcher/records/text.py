"""Times, lists of ranks and waits, in the words that `status` and `report` share."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from mslaunch.launcher.records.documents import Heartbeat, Wait
from mslaunch.storage.base.settings import format_size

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
    return f"{count:,} {noun}{'s' * (count != 1)}"


def numbered(noun: str, numbers: Iterable[int], unnamed: int = 0) -> str:
    """Such as "ranks 0-3, 5 and 9"."""
    ordered, runs = sorted(numbers), list[list[int]]()
    for _, pairs in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in pairs]
        runs += [run] if len(run) > 2 else [[number] for number in run]
    words = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_RUNS_NAMED]]
    if more := unnamed + sum(map(len, runs[_RUNS_NAMED:])):
        words.append(f"{more:,} more")
    listed = " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))
    return f"{noun}{'s' * (len(ordered) + unnamed > 1)} {listed}"


def wait_words(wait: Wait, now: float) -> str:
    """`now` is the heartbeat's time, so that only one clock is involved."""
    age = now - wait.since
    # Without seconds, so that ranks in the same plight read the same.
    lasting = f" for {duration(age)}" if age >= 120 else " for over a minute" if age >= 60 else ""
    amount = f"{format_size(wait.done)} of {format_size(wait.total)}"
    absent = wait.missing and numbered(
        "node" if wait.kind == "nodes" else "rank", wait.missing, wait.missing_count - len(wait.missing)
    )
    stage = f" in stage {wait.subject}" if wait.subject else ""
    match wait.kind:
        case "barrier":
            return f"at barrier {wait.subject}{lasting}" + (f", waiting for {absent}" if absent else "")
        case "nodes":
            return f"waiting for {absent or 'the other nodes'} to be ready{lasting}"
        case "copy":
            return f"copied {amount} from {wait.subject}" if wait.total else f"copying {wait.subject}{lasting}"
        case "upload":
            return f"stored {amount}"
        case "download":
            return f"downloading {wait.subject}{lasting}"
        case "data":
            return f"waiting for data{stage}{lasting}"
        case "slow_data":
            return f"has waited for data about {round(wait.share or 0, 1):.0%} of the time{stage}"
        case "silence":
            return f"no output{lasting or ' lately'}"
    return f"{wait.subject or wait.kind}{lasting}"


def node_words(node: Heartbeat) -> str:
    """What the agent itself is doing, where that takes time."""
    waits = [wait for wait in node.waits if wait.rank is None]
    return wait_words(max(waits, key=lambda wait: (wait.total > 0, wait.since)), node.time) if waits else ""


def rank_standings(nodes: Sequence[Heartbeat], ended: bool) -> list[tuple[str, str]]:
    """Who, and where they stand, with ranks that stand alike in one row."""
    alike = defaultdict(list)
    for node in nodes:
        for rank, code in node.ranks.items():
            waits = "; ".join(wait_words(wait, node.time) for wait in node.waits if wait.rank == rank)
            words = f"exited {code}" if code is not None else "last seen running" if ended else waits or "running"
            if rank >= 0:
                alike[words].append(rank)
    return [(numbered("Rank", ranks), words) for words, ranks in alike.items()]
