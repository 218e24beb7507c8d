"""Reads a job's record and works out the report's figures."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import click
import numpy as np

from mslaunch.backports import pairwise, strict_zip
from mslaunch.launcher.metrics.collect import read_metrics
from mslaunch.launcher.metrics.watch import LogWatch
from mslaunch.launcher.records.documents import (
    CacheUse,
    LogLine,
    MeasuredHeartbeat,
    RankFigures,
    ScriptError,
    Status,
    Stop,
    Submission,
)
from mslaunch.launcher.records.failures import cause_of
from mslaunch.launcher.records.pipeline_stages import load, summed, to_blame
from mslaunch.launcher.records.record import Attempt, Record
from mslaunch.launcher.report import figures, verdicts
from mslaunch.launcher.report.advice import Facts

MOST_ATTEMPTS = 20
LOG_LINES = 100
_LONGEST_LINE = 2000
_MOST_LOG_CHUNKS = 128
_INTERVALS = 60
_NOTICEABLE_SHARE = 0.05
_READERS = 16


def gather(job: Submission, record: Record, status: Status) -> figures.JobReport:
    """Build the report from each node's last heartbeat in each of the latest attempts."""
    stored = list(map(record.attempt, range(1, status.attempt + 1)[-MOST_ATTEMPTS:]))
    with ThreadPoolExecutor(_READERS) as pool:
        beats = [list(filter(None, pool.map(one.measurements, sorted(one.heartbeat_versions())))) for one in stored]
        attempts = [_attempt(job, status, one, nodes) for one, nodes in strict_zip(stored, beats)]
        tails = (_log_tail(pool, one, status.rank, job.spec.procs_per_node) for one in reversed(stored))
        log = next(filter(None, tails), [])
    cache = figures.CacheReport(
        staging=_total([beat.staged for nodes in beats for beat in nodes]),
        running=_total([beat.read for nodes in beats for beat in nodes]),
    )
    seconds, staging, data = _seconds(attempts), _staging(beats), _data(beats)
    error = status.error or _error_in(log, status)
    # A status lists the outputs only once the job has ended.
    outputs = status.outputs or [file for receipt in record.receipts() for file in receipt.files]
    facts = Facts(job.spec, status, attempts, seconds, staging, data, cache, outputs, error, log)
    verdict, *findings = verdicts.judge(facts)
    return figures.JobReport(
        **status.model_dump(include={"id", "name", "state", "backend", "submitted", "sweep", "unsaved", "warnings"}),
        ended=status.ended if status.done else None,
        error=error,
        verdict=verdict,
        findings=findings,
        seconds=seconds,
        staging=staging,
        data=data,
        cache=cache,
        attempts=attempts,
        outputs=outputs,
        log=log,
        metrics=read_metrics(job, record, status),
    )


def _error_in(log: Sequence[figures.Line], status: Status) -> ScriptError | None:
    """Search the end of the log, for a record whose agent noted no exception: it is older, or the agent was lost."""
    if status.cause != "script" or status.rank is None:
        return None
    watch = LogWatch({}, warn=lambda _: None)
    watch.follow(status.rank)([line.text for line in log if line.rank == status.rank])
    stop = Stop(cause="script", reason="", exit_code=status.exit_code, rank=status.rank, time=math.inf)
    return cause_of(stop, watch.errors())


def _staging(attempts: list[list[MeasuredHeartbeat]]) -> figures.StagingReport:
    seconds: defaultdict[str, float] = defaultdict(float)
    for beats in attempts:
        for beat in beats:
            for step, taken in beat.steps.items():
                seconds[step] += taken / len(beats)
    mounted = next((beat.mounted for beats in reversed(attempts) for beat in beats if beat.mounted), {})
    return figures.StagingReport(seconds=seconds, mounted=mounted)


def _attempt(job: Submission, status: Status, stored: Attempt, beats: list[MeasuredHeartbeat]) -> figures.AttemptReport:
    launch, outcome = stored.launch(), stored.outcome()
    is_latest = stored.number == status.attempt
    stop = outcome.stop if outcome else None
    ending = status if is_latest else stop or stored.stop()
    moments = [moment for beat in beats for moment in (*beat.phases.values(), beat.time)]
    began = min([launch.time, *moments] if launch else moments, default=job.time)
    last_known = time.time() if is_latest and not status.done else began  # Used if no node has started.
    return figures.AttemptReport(
        number=stored.number,
        began=began,
        ended=max(moments or [began, outcome.time if outcome else last_known]),
        cause=ending.cause if ending else None,
        reason=ending.reason if ending else "",
        failed_rank=ending.rank if ending else None,
        nodes=[_node(beat, job.spec.procs_per_node) for beat in beats],
        throughput=_throughput(beats),
    )


def _node(beat: MeasuredHeartbeat, procs: int) -> figures.NodeReport:
    ends = [*list(beat.phases.values())[1:], beat.time]  # Each phase ends when the next begins.
    phases = [
        figures.PhaseSpan(phase=phase, began=began, ended=max(began, ended))
        for (phase, began), ended in strict_zip(beat.phases.items(), ends)
        if phase != "done"
    ]
    unmeasured = RankFigures(seconds=sum(span.ended - span.began for span in phases if span.phase == "running"))
    numbers = range(beat.node * procs, (beat.node + 1) * procs)
    ranks = [_rank(number, beat.ranks.get(number), beat.figures.get(number, unmeasured)) for number in numbers]
    return figures.NodeReport(node=beat.node, host=beat.host, phases=phases, ranks=ranks)


def _rank(number: int, exit_code: int | None, measured: RankFigures) -> figures.RankReport:
    limit = measured.limit if measured.share >= _NOTICEABLE_SHARE else None
    return figures.RankReport(
        **measured.model_dump(include={"seconds", "at_barriers", "copying"}),
        rank=number,
        exit_code=exit_code,
        rows=measured.rows if measured.first_row else None,
        waiting=measured.share if measured.first_row else None,
        limit=limit.name if limit else None,
        limit_kind=limit.kind if limit else None,
    )


def _throughput(beats: list[MeasuredHeartbeat]) -> list[figures.Interval]:
    """Turn the nodes' running totals into rates. Each node samples at its own moments, so they are interpolated."""
    histories = [np.array(sorted(beat.history)) for beat in beats if len(beat.history) > 2]
    if not histories:
        return []
    began, ended = min(history[0, 0] for history in histories), max(history[-1, 0] for history in histories)
    edges = np.linspace(began, ended, min(_INTERVALS + 1, max(map(len, histories)) - 1))
    # A history's columns are the time, the rows and the seconds waited. `totals` is indexed by node, column and edge.
    totals = np.array([[np.interp(edges, history[:, 0], history[:, n]) for n in (1, 2)] for history in histories])
    rows, waited = np.diff(totals.sum(axis=0)).clip(min=0) / max(edges[1] - edges[0], 1e-3)
    ranks = max(1, sum(bool(rank.first_row) for beat in beats for rank in beat.figures.values()))
    return [
        figures.Interval(began=low, ended=high, rows_per_second=rate, waiting=min(1, waiting / ranks))
        for (low, high), rate, waiting in strict_zip(pairwise(edges.tolist()), rows.tolist(), waited.tolist())
    ]


def _seconds(attempts: Sequence[figures.AttemptReport]) -> dict[str, float]:
    """Add up how long the average node spent in each phase. The time between attempts does not count."""
    seconds = dict.fromkeys(("queued", "staging", "waiting", "running", "stopping", "uploading"), 0.0)
    for attempt in attempts:
        seconds["queued"] += 0 if attempt.nodes else attempt.ended - attempt.began
        for node in attempt.nodes:
            seconds["queued"] += (node.phases[0].began - attempt.began) / len(attempt.nodes)
            for span in node.phases:
                seconds[span.phase] += (span.ended - span.began) / len(attempt.nodes)
    return seconds


def _data(attempts: list[list[MeasuredHeartbeat]]) -> figures.DataReport | None:
    """Sum up the ranks that used the pipeline. Returns None if there are none."""
    used = [[rank for beat in beats for rank in beat.figures.values() if rank.first_row] for beats in attempts]
    ranks = [rank for group in used for rank in group]
    if not ranks:
        return None
    # An attempt's ranks run side by side, so its training loop lasts as long as the longest of theirs.
    looping = sum(max(min(rank.iterating, rank.seconds) for rank in group) for group in used if group)
    waited = sum(rank.waited for rank in ranks)
    span = max(sum(rank.span for rank in ranks), 1e-9)
    iterating = max(sum(rank.iterating for rank in ranks), 1e-9)
    totals = summed(stage for beats in attempts for beat in beats for stage in beat.stages)
    stages = [figures.StageReport(**stage.model_dump(), busy=min(1, load(stage) / iterating)) for stage in totals]
    limit = to_blame(totals, waited) if waited >= span * _NOTICEABLE_SHARE else None
    rows = sum(rank.rows for rank in ranks)
    return figures.DataReport(
        rows=rows,
        rows_per_second=rows / max(looping, 1e-9),
        waited=sum(rank.share * rank.seconds / len(group) for group in used for rank in group),
        waiting=waited / span,
        iterating=iterating / span,
        limit=stages[totals.index(limit)] if limit else None,
        stages=stages,
    )


def _total(nodes: list[CacheUse]) -> CacheUse:
    return CacheUse(cached=sum(use.cached for use in nodes), downloaded=sum(use.downloaded for use in nodes))


def _log_tail(pool: ThreadPoolExecutor, attempt: Attempt, failed: int | None, procs: int) -> list[figures.Line]:
    """Read the last lines of the rank that failed, or else of node 0, going back four chunks at a time."""
    node, lines = (failed or 0) // procs, list[LogLine]()
    numbers = range(attempt.log_chunks(node))[::-1][:_MOST_LOG_CHUNKS]
    for at in range(0, len(numbers), 4):
        for chunk in pool.map(partial(attempt.log, node), numbers[at : at + 4]):
            wanted = [line for line in chunk or () if failed is None or line.rank in (failed, None)]
            lines = _without_overwritten([*wanted, *lines])[-LOG_LINES:]
        if len(lines) == LOG_LINES:
            break
    return [figures.Line(attempt=one.attempt, rank=one.rank, time=one.time, text=_shown(one.text)) for one in lines]


def _without_overwritten(lines: Iterable[LogLine]) -> list[LogLine]:
    """Keep only the last state of a progress bar, as a terminal would. Its earlier states end in a carriage return."""
    kept, followed = [], set()
    for line in reversed(list(lines)):
        if not (line.text.endswith("\r") and (line.rank in followed or not line.text.strip())):
            kept.append(line)
            followed.add(line.rank)
    return kept[::-1]


def _shown(text: str) -> str:
    text = click.unstyle(text).rstrip("\r\n")
    return f"{text[:_LONGEST_LINE]}…" if len(text) > _LONGEST_LINE else text
