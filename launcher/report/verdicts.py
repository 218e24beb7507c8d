"""Turns a job's figures into verdicts: what went wrong or took long, and what to do about it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

from mslaunch.launcher.records.documents import Status
from mslaunch.launcher.records.text import duration, node_words, wait_words
from mslaunch.launcher.report.figures import AttemptReport, DataReport, Line, Verdict, VerdictKind
from mslaunch.launcher.spec import JobSpec
from mslaunch.storage.status.activity import plain

# A wait is worth a verdict once it takes both this share of the time and this many seconds.
DATA_SHARE, LEAST_DATA_SECONDS = 0.1, 0.5
OTHER_SHARE, LEAST_OTHER_SECONDS = 0.25, 5
STALLED_SECONDS = 120
_STRAGGLER_RATIO = 3  # A rank stands out if it waits this many times as much as the others.

_Cost = tuple[float, Verdict]  # The seconds lost, and the verdict that explains them.

# For each kind of stage: how the verdict ends, and the advice. {name} is the stage's.
_LIMITS: dict[VerdictKind, tuple[str, str]] = {
    "download": (
        "downloading is the limit, bring the data nearer",
        "Run in the bucket's region, and make MSLAUNCH_CACHE_SIZE hold the whole dataset, so that only the first "
        "epoch downloads. For many small files, `mslaunch convert` packs them into a few. More CPUs will not help.",
    ),
    "read": (
        "reading the files is the limit, give it a faster disk or more CPUs",
        "The stage `{name}` reads and parses files. If they are on a network file system, copy them to a local disk, "
        "or pack small ones with `mslaunch convert`.",
    ),
    "decode": (
        "decoding is the limit, give it more CPUs",
        "The stage is `{name}`. Raise `resources.cpus`, and `num_parallel_workers` if the script sets it. "
        "Images that are stored smaller also decode faster.",
    ),
    "transform": (
        "the stage `{name}` is the limit, give it more CPUs",
        "Raise `resources.cpus`, and `num_parallel_workers` if the script sets it. "
        "Transforms cost less after a crop or resize than before it.",
    ),
    "function": (
        "your Python function `{name}` is the limit, give it more workers",
        "Pass a higher `num_parallel_workers` and `python_multiprocessing=True` where it is applied, "
        "or replace it with built-in transforms, which use every CPU.",
    ),
    "generator": (
        "the source of your GeneratorDataset is the limit, make it do less",
        "Move decoding and augmentation out of it, into `map` with built-in transforms. A source with `__getitem__` "
        "and `__len__` can also run on several `num_parallel_workers`; one that only yields cannot.",
    ),
    "data": (
        "no stage accounts for it",
        "The time went to starting iterators and handing rows over, so use larger batches and longer epochs; "
        "or a stage was stuck, since its time counts only when it finishes rows.",
    ),
}
_OTHER_WAITS: dict[str, tuple[VerdictKind, str, str]] = {
    "queued": (
        "queue",
        "Waiting for the back end to start the job",
        "The cluster was busy, or an image was being pulled. Ask for fewer `resources`, or use a smaller image.",
    ),
    "staging": (
        "staging",
        "Staging",
        "With `mode: fuse` the script starts at once and datasets are fetched as they are read. A MSLAUNCH_CACHE_DIR "
        "that outlasts the job makes the next copy free, and an image that has the `requirements` saves installing.",
    ),
    "waiting": (
        "nodes",
        "Waiting for the slowest node",
        "Nodes started or finished staging at different times. The timeline shows which were late.",
    ),
    "uploading": (
        "uploading",
        "Uploading after the script had ended",
        "Files are uploaded while the script runs, once they are closed: save earlier, save less at the end, "
        "or pack many small files into one.",
    ),
    # Typically one rank copies while the others wait at a barrier, so the copy is the cause and comes first.
    "copying": (
        "copying",
        "The script's own copying",
        "List what it downloads under `datasets`, to be mounted and cached, and write results to an output folder.",
    ),
    "barriers": (
        "barrier",
        "Waiting at barriers",
        "The ranks that waited least, in the table of ranks, are those that the others were waiting for.",
    ),
}
_FAILURES = {
    "script": "The code is packed, so a fix needs a new `mslaunch submit`; "
    "if the cause has passed, `mslaunch resume {id}` goes on with the stored outputs.",
    "outputs": "Copy the files from where they are kept before that machine or container goes.",
    "setup": "The script did not get to run. Correct this and submit again.",
    "engine": "The back end did not run the job. `mslaunch submit --dry-run` shows what it was asked.",
    "timeout": "`mslaunch resume {id}` goes on with the stored outputs. For a new job, raise `timeout`.",
    "preempted": "`mslaunch resume {id}` goes on with the stored outputs. With `retries` that happens by itself.",
    "lost": "`mslaunch resume {id}` goes on with the stored outputs. With `retries` that happens by itself.",
}
_KILLED = 137


def judge(
    spec: JobSpec,
    status: Status,
    attempts: Sequence[AttemptReport],
    seconds: Mapping[str, float],
    data: DataReport | None,
    log: Sequence[Line],
) -> list[Verdict]:
    """Return at least one verdict. That on a failed, cancelled, pending or stalled job leads, then the costliest."""
    findings = [*_data_waits(attempts, data), *_other_waits(attempts, seconds)]
    ranked = [verdict for _, verdict in sorted(findings, key=lambda finding: -finding[0])]
    ran = any(span.phase == "running" for attempt in attempts for node in attempt.nodes for span in node.phases)
    if ran and data is None:
        ranked.append(_unmeasured(spec, status))
    elif data and not ranked:
        ranked.append(_kept_up(data))
    state = _state(status, log)
    return [state, *ranked] if state else ranked or [_unmeasured(spec, status)]


def _kept_up(data: DataReport) -> Verdict:
    amount = f"{data.waiting:.0%} of the time" if data.waiting < DATA_SHARE else f"for only {duration(data.waited)}"
    advice = "A faster pipeline would gain little."
    if data.iterating < 0.5:
        advice += f" The script spent {1 - data.iterating:.0%} of its time before its first row or after its last."
    return Verdict(kind="fine", text=f"The data kept up: the script waited for it {amount}.", advice=advice)


def _state(status: Status, log: Sequence[Line]) -> Verdict | None:
    if status.state == "failed":
        advice = _FAILURES.get(status.cause or "", "").format(id=status.id)
        said = [line.text.strip() for line in log if line.rank == status.rank and line.text.strip()]
        if status.exit_code == _KILLED:
            advice = f"SIGKILL usually means that memory ran out: raise `resources.memory`, or use less. {advice}"
        elif status.rank is not None and said:
            advice = f"Its last line was `{plain(said[-1][:200])}`. {advice}"
        return Verdict(kind="failed", text=f"The job failed. {status.reason}", advice=advice)
    if status.state == "cancelled":
        advice = f"`mslaunch resume {status.id}` goes on with the stored outputs."
        return Verdict(kind="cancelled", text="The job was cancelled.", advice=advice)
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
    advice = "Only `mindspore.dataset` and `mslaunch.pipeline` are measured; another loader is not."
    if spec.engine == "mindspore":
        advice = "The job has `engine: mindspore`. Without that line, `mindspore.dataset` is measured."
    return Verdict(kind="unmeasured", text=f"{text}, so how long it waited for data is not known.", advice=advice)


def _data_waits(attempts: Sequence[AttemptReport], data: DataReport | None) -> Iterator[_Cost]:
    if data is None:
        return
    if data.waiting >= DATA_SHARE and data.waited >= LEAST_DATA_SECONDS:
        kind, name = (data.limit.kind, data.limit.name) if data.limit else (None, None)
        yield data.waited, _limited(f"Waited for data {data.waiting:.0%} of the time", kind, name)
    # Ranks move in step, so one that waits for data holds back the rest, although their own figures look fine.
    measured = ([rank for rank in attempt.ranks if rank.waiting is not None] for attempt in reversed(attempts))
    *others, worst = sorted(next(filter(None, measured)), key=lambda rank: rank.waiting or 0)
    share, usual = worst.waiting or 0, fmean([rank.waiting or 0 for rank in others] or [1])
    if share >= max(2 * DATA_SHARE, _STRAGGLER_RATIO * usual) and share * worst.seconds >= LEAST_DATA_SECONDS:
        start = f"Rank {worst.rank} waited for data {share:.0%} of the time, and the others {usual:.0%}"
        yield share * worst.seconds, _limited(start, worst.limit_kind, worst.limit)


def _limited(start: str, stage_kind: str | None, name: str | None) -> Verdict:
    kind: VerdictKind = next((known for known in _LIMITS if known == stage_kind), "data")
    ending, advice = (text.format(name=name) for text in _LIMITS[kind])
    return Verdict(kind=kind, text=f"{start}: {ending}.", advice=advice)


def _other_waits(attempts: Sequence[AttemptReport], seconds: Mapping[str, float]) -> Iterator[_Cost]:
    started = [attempt.ranks for attempt in attempts if attempt.ranks]
    copying = sum(max(rank.copying for rank in ranks) for ranks in started)
    at_barriers = sum(fmean(rank.at_barriers for rank in ranks) for ranks in started)
    costs = {**seconds, "copying": copying, "barriers": at_barriers}
    total = sum(seconds.values())
    for name, (kind, subject, advice) in _OTHER_WAITS.items():
        if costs[name] >= max(LEAST_OTHER_SECONDS, OTHER_SHARE * total):
            text = f"{subject} took {duration(costs[name])}, {min(1, costs[name] / total):.0%} of the job's time."
            yield costs[name], Verdict(kind=kind, text=text, advice=advice)
