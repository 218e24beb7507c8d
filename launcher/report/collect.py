"""Reads a job's record and works out the report's figures."""

import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise

import click
import numpy as np

from mslaunch.launcher.records import record as records
from mslaunch.launcher.records.documents import CacheUse, LogLine, MeasuredHeartbeat, RankFigures, Status, Submission
from mslaunch.launcher.records.pipeline_stages import load, summed, to_blame
from mslaunch.launcher.report import verdicts
from mslaunch.launcher.report.figures import Attempt, Cache, Data, Interval, Line, Node, Rank, Report, Span, Stage

MOST_ATTEMPTS = 20
LOG_LINES = 100
_LONGEST_LINE = 2000
_MOST_LOG_CHUNKS = 128
_INTERVALS = 60
_NOTICEABLE_SHARE = 0.05
_READERS = 16


def gather(job: Submission, record: records.Record, status: Status) -> Report:
    stored = list(map(record.attempt, range(1, status.attempt + 1)[-MOST_ATTEMPTS:]))
    with ThreadPoolExecutor(_READERS) as pool:
        beats = [list(filter(None, pool.map(one.measurements, sorted(one.heartbeat_versions())))) for one in stored]
        attempts = [_attempt(job, status, one, nodes) for one, nodes in zip(stored, beats, strict=True)]
        tails = (_log_tail(pool, one, status.rank, job.spec.procs_per_node) for one in reversed(stored))
        log = next(filter(None, tails), [])
    every_beat = [beat for nodes in beats for beat in nodes]
    seconds, data = _seconds(attempts), _data(beats)
    verdict, *findings = verdicts.judge(job.spec, status, attempts, seconds, data, log)
    # A status has the receipt only once the job has ended.
    outputs = status.outputs or [file for receipt in record.receipts() for file in receipt.files]
    return Report(
        **status.model_dump(include={"id", "name", "state", "backend", "submitted", "unsaved", "warnings"}),
        ended=status.ended if status.done else None,
        verdict=verdict,
        findings=findings,
        seconds=seconds,
        data=data,
        cache=Cache(staging=_use([beat.staged for beat in every_beat]), running=_use([b.read for b in every_beat])),
        attempts=attempts,
        outputs=outputs,
        log=log,
    )


def _attempt(job: Submission, status: Status, stored: records.Attempt, beats: list[MeasuredHeartbeat]) -> Attempt:
    launch, outcome = stored.launch(), stored.outcome()
    is_latest = stored.number == status.attempt
    ending = status if is_latest else (outcome and outcome.stop) or stored.stop()
    moments = [moment for beat in beats for moment in (*beat.phases.values(), beat.time)]
    began = min([launch.time, *moments] if launch else moments or [job.time])
    last_word = outcome.time if outcome else time.time() if is_latest and not status.done else began
    return Attempt(
        number=stored.number,
        began=began,
        ended=max(moments or [began, last_word]),
        cause=ending.cause if ending else None,
        reason=ending.reason if ending else "",
        failed_rank=ending.rank if ending else None,
        nodes=[_node(beat, job.spec.procs_per_node) for beat in beats],
        throughput=_throughput(beats),
    )


def _node(beat: MeasuredHeartbeat, procs: int) -> Node:
    ends = [*list(beat.phases.values())[1:], beat.time]
    phases = [
        Span(phase=phase, began=began, ended=max(began, ended))
        for (phase, began), ended in zip(beat.phases.items(), ends, strict=True)
        if phase != "done"
    ]
    unmeasured = RankFigures(seconds=sum(span.ended - span.began for span in phases if span.phase == "running"))
    numbers = range(beat.node * procs, (beat.node + 1) * procs)
    ranks = [_rank(number, beat.ranks.get(number), beat.figures.get(number, unmeasured)) for number in numbers]
    return Node(node=beat.node, host=beat.host, phases=phases, ranks=ranks)


def _rank(number: int, exit_code: int | None, figures: RankFigures) -> Rank:
    limit = figures.limit if figures.share >= _NOTICEABLE_SHARE else None
    return Rank(
        rank=number,
        exit_code=exit_code,
        seconds=figures.seconds,
        rows=figures.rows if figures.first_row else None,
        waiting=figures.share if figures.first_row else None,
        limit=limit.name if limit else None,
        limit_kind=limit.kind if limit else None,
        at_barriers=figures.at_barriers,
        copying=figures.copying,
    )


def _throughput(beats: list[MeasuredHeartbeat]) -> list[Interval]:
    """Nodes sample at moments of their own, so their totals are first read off at common ones."""
    histories = [np.array(sorted(beat.history)) for beat in beats if len(beat.history) > 2]
    if not histories:
        return []
    began, ended = min(history[0, 0] for history in histories), max(history[-1, 0] for history in histories)
    edges = np.linspace(began, ended, min(_INTERVALS + 1, max(map(len, histories)) - 1))
    totals = np.array([[np.interp(edges, history[:, 0], history[:, n]) for n in (1, 2)] for history in histories])
    rows, waited = np.diff(totals.sum(axis=0)).clip(min=0) / max(edges[1] - edges[0], 1e-3)
    ranks = max(1, sum(bool(rank.first_row) for beat in beats for rank in beat.figures.values()))
    return [
        Interval(began=low, ended=high, rows_per_second=rate, waiting=min(1, waiting / ranks))
        for (low, high), rate, waiting in zip(pairwise(edges.tolist()), rows.tolist(), waited.tolist(), strict=True)
    ]


def _seconds(attempts: Sequence[Attempt]) -> dict[str, float]:
    """For the average node, over all attempts. The time between attempts is not the job's."""
    seconds = dict.fromkeys(("queued", "staging", "waiting", "running", "stopping", "uploading"), 0.0)
    for attempt in attempts:
        seconds["queued"] += 0 if attempt.nodes else attempt.ended - attempt.began
        for node in attempt.nodes:
            seconds["queued"] += (node.phases[0].began - attempt.began) / len(attempt.nodes)
            for span in node.phases:
                seconds[span.phase] += (span.ended - span.began) / len(attempt.nodes)
    return seconds


def _data(attempts: list[list[MeasuredHeartbeat]]) -> Data | None:
    """Over the ranks that used the pipeline."""
    used = [[rank for beat in beats for rank in beat.figures.values() if rank.first_row] for beats in attempts]
    if not (ranks := [rank for group in used for rank in group]):
        return None
    waited, span = sum(rank.waited for rank in ranks), max(sum(rank.span for rank in ranks), 1e-9)
    iterating = max(sum(rank.iterating for rank in ranks), 1e-9)
    totals = summed(stage for beats in attempts for beat in beats for stage in beat.stages)
    stages = {stage.name: Stage(**stage.model_dump(), busy=min(1, load(stage) / iterating)) for stage in totals}
    limit = to_blame(totals, waited) if waited >= span * _NOTICEABLE_SHARE else None
    rows = sum(rank.rows for rank in ranks)
    return Data(
        rows=rows,
        rows_per_second=rows / max(sum(_loop_seconds(group) for group in used if group), 1e-9),
        waited=sum(rank.share * rank.seconds / len(group) for group in used for rank in group),
        waiting=waited / span,
        iterating=iterating / span,
        limit=stages[limit.name] if limit else None,
        stages=list(stages.values()),
    )


def _loop_seconds(ranks: list[RankFigures]) -> float:
    return max(min(rank.iterating, rank.seconds) for rank in ranks)


def _use(nodes: list[CacheUse]) -> CacheUse:
    return CacheUse(cached=sum(use.cached for use in nodes), downloaded=sum(use.downloaded for use in nodes))


def _log_tail(pool: ThreadPoolExecutor, attempt: records.Attempt, failed: int | None, procs: int) -> list[Line]:
    """That of the rank that failed, or else of node 0. Chunks are read from the end, a few at a time."""
    node, lines = (failed or 0) // procs, list[LogLine]()
    numbers = range(attempt.log_chunks(node))[::-1][:_MOST_LOG_CHUNKS]
    for at in range(0, len(numbers), 4):
        for chunk in pool.map(partial(attempt.log, node), numbers[at : at + 4]):
            wanted = [line for line in chunk or () if failed is None or line.rank in (failed, None)]
            lines = _without_overwritten([*wanted, *lines])[-LOG_LINES:]
        if len(lines) == LOG_LINES:
            break
    return [Line(attempt=line.attempt, rank=line.rank, time=line.time, text=_shown(line.text)) for line in lines]


def _without_overwritten(lines: Iterable[LogLine]) -> list[LogLine]:
    """Of a progress bar, as a terminal would, only its last state."""
    kept, followed = [], set()
    for line in reversed(list(lines)):
        if not (line.text.endswith("\r") and (line.rank in followed or not line.text.strip())):
            kept.append(line)
            followed.add(line.rank)
    return kept[::-1]


def _shown(text: str) -> str:
    text = click.unstyle(text).rstrip("\r\n")
    return f"{text[:_LONGEST_LINE]}…" if len(text) > _LONGEST_LINE else text
