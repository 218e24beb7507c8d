"""One metric's values in bounded memory, and how several attempts' values become one curve."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mslaunch.backports import pairwise
from mslaunch.launcher.metrics.figures import Axis, Curve, Point
from mslaunch.launcher.metrics.names import goal_of

MOST_POINTS = 1000


class Sample(NamedTuple):
    attempt: int
    number: int  # How many values the metric had before this one, over all attempts.
    epoch: int | None
    step: int | None
    value: float


class Series:
    """Keeps evenly spaced values. When it is full it drops every other one, and takes half as many from then on."""

    def __init__(self, first_number: int = 0) -> None:
        self.count = first_number
        self._spaced: list[Sample] = []
        self._stride = 1
        self._notable: dict[str, Sample] = {}

    def add(self, attempt: int, epoch: int | None, step: int | None, value: float) -> None:
        sample, notable = Sample(attempt, self.count, epoch, step, value), self._notable
        if self.count % self._stride == 0:
            self._spaced.append(sample)
            if len(self._spaced) > MOST_POINTS:
                self._thin()
        self.count += 1
        notable["last"] = sample
        notable.setdefault("first", sample)
        if not math.isfinite(value):
            notable.setdefault("not finite", sample)
        elif "lowest" not in notable:
            notable["lowest"] = notable["highest"] = sample
        elif value < notable["lowest"].value:
            notable["lowest"] = sample
        elif value > notable["highest"].value:
            notable["highest"] = sample

    def _thin(self) -> None:
        self._stride *= 2
        self._spaced = [sample for sample in self._spaced if sample.number % self._stride == 0]

    def shrink(self, most: int) -> None:
        while len(self._spaced) > most:
            self._thin()

    def samples(self) -> list[Sample]:
        return sorted({sample.number: sample for sample in (*self._spaced, *self._notable.values())}.values())


@dataclass
class Counting:
    """How a job counts its steps, as learned from its log."""

    first_epoch: int = 1
    steps_an_epoch: int = 0
    restarts_each_epoch: bool = False

    def position(self, sample: Sample, axis: Axis) -> int | None:
        if axis != "step":
            return sample.epoch if axis == "epoch" else sample.number + 1
        if sample.step is None or sample.epoch is None or not self.restarts_each_epoch:
            return sample.step
        return (sample.epoch - self.first_epoch) * self.steps_an_epoch + sample.step


def joined(metrics: dict[str, list[Series]], counting: Counting) -> dict[str, Curve]:
    """Make a curve of each metric's series, of which there is one for each attempt that printed it."""
    runs = {name: [series.samples() for series in attempts] for name, attempts in metrics.items()}
    axes = {name: _axis(own, counting) for name, own in runs.items()}
    offsets = {
        axis: _offsets([run for name in runs if axes[name] == axis for run in runs[name]], axis, counting)
        for axis in set(axes.values())
    }
    return {
        name: _curve(name, runs[name], metrics[name][-1].count, axes[name], offsets[axes[name]], counting)
        for name in runs
    }


def _positions(run: Sequence[Sample], axis: Axis, counting: Counting) -> list[int]:
    """Values that were printed before any epoch or step get the place of the first that has one."""
    known = [position for position in (counting.position(sample, axis) for sample in run) if position is not None]
    return known[:1] * (len(run) - len(known)) + known


def _axis(runs: Sequence[Sequence[Sample]], counting: Counting) -> Axis:
    """Take the first of steps and epochs that never goes back within an attempt, and tells most values apart."""
    axis: Axis
    for axis in ("step", "epoch"):
        placed = [_positions(run, axis, counting) for run in runs]
        if all(xs and len(set(xs)) * 2 >= len(xs) and all(a <= b for a, b in pairwise(xs)) for xs in placed):
            return axis
    return "value"


def _offsets(runs: Sequence[Sequence[Sample]], axis: Axis, counting: Counting) -> dict[int, int]:
    """For each attempt, what to add to its positions. One that counts from the start again follows the others."""
    spans: dict[int, list[int]] = {}
    for run in runs:
        positions = _positions(run, axis, counting)
        spans.setdefault(run[0].attempt, []).extend([positions[0], positions[-1]])
    origin = min(spans[min(spans)])
    offsets: dict[int, int] = {}
    offset = end = 0
    for attempt, ends in sorted(spans.items()):
        if offsets and min(ends) <= origin:
            offset = end + (min(ends) == 0)
        offsets[attempt], end = offset, offset + max(ends)
    return offsets


def _curve(
    name: str, runs: Sequence[Sequence[Sample]], count: int, axis: Axis, offsets: dict[int, int], counting: Counting
) -> Curve:
    points: list[Point] = []
    for run in runs:
        xs = [position + offsets[run[0].attempt] for position in _positions(run, axis, counting)]
        while points and points[-1].x >= xs[0]:  # The work since the checkpoint was done again.
            points.pop()
        for x, (attempt, _, epoch, step, value) in zip(xs, run):
            points.append(Point(x=x, value=value, attempt=attempt, epoch=epoch, step=step))
    finite = [sample.value for run in runs for sample in run if math.isfinite(sample.value)]
    lowest, highest, goal = min(finite, default=None), max(finite, default=None), goal_of(name)
    return Curve(
        last=points[-1].value,
        best={"min": lowest, "max": highest, None: None}[goal],
        lowest=lowest,
        highest=highest,
        goal=goal,
        count=count,
        axis=axis,
        points=points,
    )
