"""Reads a job's metrics from its log, a line at a time."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from mslaunch.launcher.metrics.figures import Curve, JobMetrics
from mslaunch.launcher.metrics.lines import LineReader, Patterns, Reading, not_finite_words
from mslaunch.launcher.metrics.names import goal_of, is_loss
from mslaunch.launcher.metrics.series import MOST_POINTS, Counting, Series, joined
from mslaunch.launcher.metrics.settings import settings_of
from mslaunch.launcher.records.documents import LogLine, Status, Submission
from mslaunch.launcher.records.record import Record

MOST_METRICS = 32  # Of losses and scores, and as many again of other names. The job file's own come on top.
_MOST_SOURCES = 8192
# The agent puts this before the lines of each background log file but the first.
_FILE_LABEL = re.compile(r"\[[^\s\]/]{0,255}/(?=[^\s\]/]{0,255}(?:log|out|txt|err))[^\s\]/]{1,255}\] ")


def read_metrics(job: Submission, record: Record, status: Status) -> JobMetrics:
    reader = _JobReader(job.spec.metrics)
    for attempt in map(record.attempt, range(1, status.attempt + 1)):
        reader.read_attempt(line for node in range(job.spec.nodes) for line in attempt.log_lines(node))
    curves = reader.curves()
    if status.done:
        for name in job.spec.metrics:
            if name not in curves:
                reader.warn(
                    f"The pattern of the metric {name!r} found no number in the log. "
                    f"Compare it with a line of `mslaunch logs {job.id}`."
                )
    return JobMetrics(
        id=job.id,
        name=job.spec.name,
        state=status.state,
        settings=settings_of(job),
        metrics=curves,
        warnings=list(reader.warnings),
    )


@dataclass
class _Source:
    """A rank, or one of its log files. A line that names no epoch or step belongs to the latest that were named."""

    reader: LineReader
    epoch: int | None = None
    step: int | None = None
    is_training: bool = False  # Before that, `name: value` is usually a setting.
    last_counted: tuple[int, int] | None = None


@dataclass
class _Metric:
    is_certain: bool  # An unknown name that only ever stood among the settings, with one value, is no metric.
    first_value: float
    source: tuple[int, str] | None = None  # In the current attempt.
    attempts: list[Series] = field(default_factory=list)


class _JobReader:
    def __init__(self, patterns: dict[str, str]) -> None:
        self.warnings: dict[str, None] = {}
        self._patterns = Patterns(patterns, self.warn)
        self._counting = Counting()
        self._sources: dict[tuple[int, str], _Source] = {}
        self._metrics: dict[str, _Metric] = {}
        self._has_nan = False

    def warn(self, text: str) -> None:
        self.warnings[text] = None

    def read_attempt(self, lines: Iterable[LogLine]) -> None:
        for attempt, _, rank, _, text in lines:
            if rank is None:
                continue
            label = _FILE_LABEL.match(text) if len(self._sources) < _MOST_SOURCES else None
            key = rank, label[0] if label else ""
            if key not in self._sources:
                self._sources[key] = _Source(LineReader(self._patterns))
            source = self._sources[key]
            reading = source.reader.read(text[len(key[1]) :])
            self._advance(source, reading)
            for name, value in reading.values.items():
                self._add(name, value, attempt, key)
        for source in self._sources.values():
            source.epoch, source.step, source.is_training = None, None, False
        for metric in self._metrics.values():
            metric.source = None
            for series in metric.attempts:
                series.shrink(max(1, MOST_POINTS // len(metric.attempts)))

    def curves(self) -> dict[str, Curve]:
        found = {name: metric.attempts for name, metric in self._metrics.items() if metric.is_certain}
        return joined(found, self._counting)

    def _advance(self, source: _Source, reading: Reading) -> None:
        counting = self._counting
        if reading.epoch is not None:
            source.epoch = reading.epoch
        if not reading.values:
            return
        is_result = any(map(goal_of, reading.values))
        source.is_training |= is_result or reading.step is not None
        if is_result and source.epoch == 0:
            counting.first_epoch = 0
        if reading.step is None:
            return
        source.step = reading.step
        counting.steps_an_epoch = max(counting.steps_an_epoch, reading.step, reading.steps or 0)
        if source.epoch is not None:
            epoch, step = source.last_counted or (source.epoch, 0)
            counting.restarts_each_epoch |= source.epoch > epoch and reading.step <= step
            source.last_counted = source.epoch, reading.step

    def _add(self, name: str, value: float, attempt: int, key: tuple[int, str]) -> None:
        source = self._sources[key]
        if not math.isfinite(value) and not self._has_nan and is_loss(name):
            self._has_nan = True
            self.warn(not_finite_words(name, value, source.epoch, source.step, key[0]))
        metric = self._metrics.get(name) or self._new_metric(name, value)
        if metric is None:
            return
        # Every rank prints its own loss. The curve is that of the lowest rank that prints the name.
        if metric.source is None or key < metric.source:
            if metric.source is not None:
                metric.attempts.pop()
            metric.source = key
            metric.attempts.append(Series(metric.attempts[-1].count if metric.attempts else 0))
        if key == metric.source:
            metric.is_certain |= source.is_training or value != metric.first_value
            metric.attempts[-1].add(attempt, source.epoch, source.step, value)

    def _new_metric(self, name: str, value: float) -> _Metric | None:
        is_own, has_goal = name in self._patterns.names, bool(goal_of(name))
        alike = [other for other in self._metrics.keys() - self._patterns.names if bool(goal_of(other)) == has_goal]
        if not is_own and len(alike) >= MOST_METRICS:
            setting = next((other for other, metric in self._metrics.items() if not metric.is_certain), None)
            if has_goal or setting is None:
                self.warn(
                    "The log has too many names of metrics, so some are left out. "
                    "If you miss one, add a pattern for it under `metrics`."
                )
                return None
            del self._metrics[setting]
        self._metrics[name] = _Metric(is_certain=is_own or has_goal, first_value=value)
        return self._metrics[name]
