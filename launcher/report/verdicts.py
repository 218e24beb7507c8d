"""Turns a job's figures into verdicts: what went wrong, or took long."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from statistics import fmean

from mslaunch.launcher.records.documents import Status
from mslaunch.launcher.records.text import duration, node_words, wait_words
from mslaunch.launcher.report import advice
from mslaunch.launcher.report.advice import Facts
from mslaunch.launcher.report.figures import DataReport, Verdict, VerdictKind
from mslaunch.launcher.spec import JobSpec

# A wait is worth a verdict once it takes both this share of the time and this many seconds.
DATA_SHARE, LEAST_DATA_SECONDS = 0.1, 0.5
OTHER_SHARE, LEAST_OTHER_SECONDS = 0.25, 5
STALLED_SECONDS = 120
_STRAGGLER_RATIO = 3  # A rank stands out if it waits this many times as much as the others.

_Cost = tuple[float, Verdict]  # The seconds lost, and the verdict that explains them.

# How the verdict ends for each kind of stage. {name} is the stage's.
_LIMITS: dict[VerdictKind, str] = {
    "download": "downloading is the limit, bring the data nearer",
    "read": "reading the files is the limit, give it a faster disk or more CPUs",
    "decode": "decoding is the limit, give it more CPUs",
    "transform": "the stage `{name}` is the limit, give it more CPUs",
    "function": "your Python function `{name}` is the limit, give it more workers",
    "generator": "the source of your GeneratorDataset is the limit, make it do less",
    "data": "no stage accounts for it",
}
_OTHER_WAITS: dict[str, tuple[VerdictKind, str, Callable[[Facts], str]]] = {
    "queued": ("queue", "Waiting for the back end to start the job", advice.on_queue),
    "staging": ("staging", "Staging", advice.on_staging),
    "waiting": ("nodes", "Waiting for every node to be ready", advice.on_nodes),
    "uploading": ("uploading", "Uploading after the script had ended", advice.on_uploading),
    # Typically one rank copies while the others wait at a barrier, so the copy is the cause and comes first.
    "copying": ("copying", "The script's own copying", advice.on_copying),
    "barriers": ("barrier", "Waiting at barriers", advice.on_barriers),
}


def judge(facts: Facts) -> list[Verdict]:
    """Return at least one verdict. That on a failed, cancelled, pending or stalled job leads, then the costliest."""
    findings = [*_data_waits(facts), *_other_waits(facts)]
    ranked = [verdict for _, verdict in sorted(findings, key=lambda finding: -finding[0])]
    ran = any(span.phase == "running" for attempt in facts.attempts for node in attempt.nodes for span in node.phases)
    if ran and facts.data is None:
        ranked.append(_unmeasured(facts.spec, facts.status))
    elif facts.data and not ranked:
        ranked.append(_kept_up(facts.data))
    state = _state(facts)
    return [state, *ranked] if state else ranked or [_unmeasured(facts.spec, facts.status)]


def _kept_up(data: DataReport) -> Verdict:
    amount = f"{data.waiting:.0%} of the time" if data.waiting < DATA_SHARE else f"for only {duration(data.waited)}"
    words = "A faster pipeline would gain little."
    if data.iterating < 0.5:
        words += f" The script spent {1 - data.iterating:.0%} of its time before its first row or after its last."
    return Verdict(kind="fine", text=f"The data kept up: the script waited for it {amount}.", advice=words)


def _state(facts: Facts) -> Verdict | None:
    status = facts.status
    if status.state == "failed":
        return Verdict(kind="failed", text=f"The job failed. {status.reason}", advice=advice.on_failure(facts))
    if status.state == "cancelled":
        return Verdict(kind="cancelled", text="The job was cancelled.", advice=f"{advice.resuming(facts)}.")
    if status.state == "pending":
        if status.cause:
            return Verdict(kind="pending", text=f"The job is waiting for its next attempt. {status.reason}")
        doing = next(filter(None, map(node_words, status.nodes)), status.reason)
        doing = doing or ("it is being staged" if status.nodes else "the back end has not started it")
        return Verdict(kind="pending", text=f"The script has not started yet: {doing.rstrip('.')}.")
    return _stall(status) if status.state == "running" else None


def _stall(status: Status) -> Verdict | None:
    """Look for a long wait at a barrier or for data. Silence does not count, since many scripts print rarely."""
    stuck = [
        (wait, node.time)
        for node in status.nodes
        for wait in node.waits
        if wait.kind in ("barrier", "data") and node.time > wait.since + STALLED_SECONDS
    ]
    if not stuck:
        return None
    # Prefer a wait for data, which is what holds up a barrier. Then prefer the rank that knows who is missing.
    wait, now = max(stuck, key=lambda pair: (pair[0].kind == "data", pair[0].missing_count))
    text = f"The job is standing still: rank {wait.rank} is {wait_words(wait, now)}."
    return Verdict(kind="stalled", text=text, advice=f"`mslaunch status {status.id}` shows where each rank stands.")


def _unmeasured(spec: JobSpec, status: Status) -> Verdict:
    text = f"The script {'did not use' if status.done else 'has not used'} mslaunch's pipeline"
    if status.done and status.state != "succeeded":
        text = "No rows were seen to come from mslaunch's pipeline"
    words = "Only `mindspore.dataset` and `mslaunch.pipeline` are measured; another loader is not."
    if spec.engine == "mindspore":
        words = "The job has `engine: mindspore`. Without that line, `mindspore.dataset` is measured."
    return Verdict(kind="unmeasured", text=f"{text}, so how long it waited for data is not known.", advice=words)


def _data_waits(facts: Facts) -> Iterator[_Cost]:
    attempts, data = facts.attempts, facts.data
    if data is None:
        return
    if data.waiting >= DATA_SHARE and data.waited >= LEAST_DATA_SECONDS:
        kind, name = (data.limit.kind, data.limit.name) if data.limit else (None, None)
        yield data.waited, _limited(facts, f"Waited for data {data.waiting:.0%} of the time", kind, name)
    # Ranks move in step, so one that waits for data holds back the rest, although their own figures look fine.
    measured = ([rank for rank in attempt.ranks if rank.waiting is not None] for attempt in reversed(attempts))
    *others, worst = sorted(next(filter(None, measured)), key=lambda rank: rank.waiting or 0)
    share, usual = worst.waiting or 0, fmean([rank.waiting or 0 for rank in others] or [1])
    if share >= max(2 * DATA_SHARE, _STRAGGLER_RATIO * usual) and share * worst.seconds >= LEAST_DATA_SECONDS:
        start = f"Rank {worst.rank} waited for data {share:.0%} of the time, and the others {usual:.0%}"
        yield share * worst.seconds, _limited(facts, start, worst.limit_kind, worst.limit)


def _limited(facts: Facts, start: str, stage_kind: str | None, name: str | None) -> Verdict:
    kind: VerdictKind = next((known for known in _LIMITS if known == stage_kind), "data")
    text = f"{start}: {_LIMITS[kind].format(name=name)}."
    return Verdict(kind=kind, text=text, advice=advice.on_data(facts, kind, name))


def _other_waits(facts: Facts) -> Iterator[_Cost]:
    attempts, seconds = facts.attempts, facts.seconds
    started = [attempt.ranks for attempt in attempts if attempt.ranks]
    copying = sum(max(rank.copying for rank in ranks) for ranks in started)
    at_barriers = sum(fmean(rank.at_barriers for rank in ranks) for ranks in started)
    costs = {**seconds, "copying": copying, "barriers": at_barriers}
    total = sum(seconds.values())
    for name, (kind, subject, advise) in _OTHER_WAITS.items():
        if costs[name] >= max(LEAST_OTHER_SECONDS, OTHER_SHARE * total):
            text = f"{subject} took {duration(costs[name])}, {min(1, costs[name] / total):.0%} of the job's time."
            yield costs[name], Verdict(kind=kind, text=text, advice=advise(facts))
