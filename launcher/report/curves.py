"""Draws a plot for each metric, with a line for each job. The lines are SVG; the labels are HTML, so never shrink."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from xml.etree.ElementTree import Element

from mslaunch.backports import pairwise
from mslaunch.launcher.metrics.figures import Curve, JobMetrics, MetricsTable, Point
from mslaunch.launcher.records.text import cell_words
from mslaunch.launcher.report.markup import Child, prose, table, tag

_COLOURS = 8
_DASHES = ("none", "7 3", "2 3", "9 3 2 3")
_MOST_DOTS = 30  # A curve with no more points than this shows each one.
_LOG_RATIO = 1000  # Positive values that span this much get a logarithmic scale.
_LARGEST = 1e300  # Differences of larger values overflow.
_AXIS_WORDS = {"step": "step", "epoch": "epoch", "value": "values printed"}


@dataclass(frozen=True)
class _Scale:
    low: float
    high: float
    is_log: bool = False

    def along(self, value: float) -> float:
        """From 0 at the low end to 100 at the high end."""
        place = math.log10(value) if self.is_log else value
        return 50 if self.low == self.high else 100 * (place - self.low) / (self.high - self.low)

    def ticks(self, whole: bool = False) -> list[float]:
        least = (self.high - self.low) / 7
        if least <= max(1e-300, abs(self.high) * 1e-9):
            return [self.low]
        unit = 10.0 ** math.floor(math.log10(least))
        step = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= least)
        step = max(step, 1) if whole or self.is_log else step
        places = [number * step for number in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [10**place for place in places] if self.is_log else places


def metrics_section(found: MetricsTable) -> Iterator[Child]:
    if not found.metrics:
        return
    several = len(found.jobs) > 1
    if several:
        yield tag("p.legend", *(_key(number, _label(found, job)) for number, job in enumerate(found.jobs)))
    yield tag("div.plots", *(_plot(found, name) for name in found.metrics))
    if any(len({point.attempt for point in curve.points}) > 1 for job in found.jobs for curve in job.metrics.values()):
        yield tag("p.faint", "A large dot marks where another attempt began.")
    for job in found.jobs:
        for warning in job.warnings:
            yield tag("p.faint", f"{job.id}: " if several else None, *prose(warning))


def comparison_table(found: MetricsTable) -> Element:
    headings, *rows = ([cell_words(cell) for cell in row] for row in found.rows())
    cells: list[list[Child]] = [[_key(number, row[0]), *row[1:]] for number, row in enumerate(rows)]
    return table(headings, cells, numbers=range(2 + len(found.settings), len(headings)))


def _label(found: MetricsTable, job: JobMetrics) -> str:
    """The settings that differ, if they are short and tell the jobs apart. Otherwise the id."""
    labels = {one.id: ", ".join(f"{key}={one.settings.get(key, '')}" for key in found.settings) for one in found.jobs}
    are_usable = len(set(labels.values())) == len(labels) > 1 and max(map(len, labels.values())) <= 48
    return labels[job.id] if are_usable else job.id


def _pen(number: int) -> dict[str, str]:
    return {"stroke": f"var(--line{number % _COLOURS})", "stroke_dasharray": _DASHES[number // _COLOURS % len(_DASHES)]}


def _key(number: int, label: str) -> Element:
    return tag("span.key", tag("svg", tag("path", d="M0 5H22", **_pen(number))), label)


def _plot(found: MetricsTable, name: str) -> Element:
    curves = {number: job.metrics[name] for number, job in enumerate(found.jobs) if name in job.metrics}
    axes = dict.fromkeys(curve.axis for curve in curves.values())
    points = [point for curve in curves.values() for point in curve.points]
    values = [point.value for point in points if abs(point.value) < _LARGEST] or [0.0]
    across = _Scale(min(point.x for point in points), max(point.x for point in points))
    low, high = min(values), max(values)
    is_log = low > 0 and high >= _LOG_RATIO * low
    up = _Scale(math.log10(low), math.log10(high), is_log) if is_log else _Scale(low, high)
    grid = [tag("path.grid", d=f"M0 {100 - up.along(tick):.2f}H100") for tick in up.ticks()]
    drawn = [_line(number, found.jobs[number].id, curve, across, up) for number, curve in curves.items()]
    labels = [
        *(tag("span.up", f"{tick:.4g}", style=f"bottom:{up.along(tick):.2f}%") for tick in up.ticks()),
        *(tag("span.across", _short(tick), style=f"left:{across.along(tick):.2f}%") for tick in across.ticks(True)),
    ]
    for number, curve in curves.items():
        broken = next((point for point in curve.points if not math.isfinite(point.value)), None)
        if broken:
            style = f"left:{across.along(broken.x):.2f}%;color:{_pen(number)['stroke']}"
            labels.append(tag("b.broken", f"✕ {cell_words(broken.value)}", style=style))
    notes = ["log scale"] if is_log else []
    if len(found.jobs) == 1:
        best = [] if curves[0].best is None else [f"best {cell_words(curves[0].best)}"]
        notes = [f"last {cell_words(curves[0].last)}", *best, *notes]
    return tag(
        "figure.plot",
        tag("figcaption", tag("b", name), tag("span.faint", "".join(f" · {note}" for note in notes))),
        tag("div.area", tag("svg", *grid, *drawn, viewBox="0 0 100 100", preserveAspectRatio="none"), *labels),
        tag("p.faint.unit", " or ".join(_AXIS_WORDS[axis] for axis in axes)),
    )


def _short(count: float) -> str:
    if count >= 1e6:
        return f"{count / 1e6:g}M"
    return f"{count / 1e3:g}k" if count >= 1e3 else f"{count:g}"


def _line(number: int, job_id: str, curve: Curve, across: _Scale, up: _Scale) -> Element:
    """Draw one job's curve, with a gap where it is not finite."""

    def places(points: Sequence[Point]) -> list[str]:
        drawable = (point for point in points if abs(point.value) < _LARGEST)
        return [f"{across.along(point.x):.2f} {100 - up.along(point.value):.2f}" for point in drawable]

    groups = groupby(curve.points, lambda point: abs(point.value) < _LARGEST)
    stretches = [places(list(points)) for is_finite, points in groups if is_finite]
    dots = [place for stretch in stretches for place in stretch if len(curve.points) <= _MOST_DOTS or len(stretch) == 1]
    starts = places([point for before, point in pairwise(curve.points) if point.attempt != before.attempt])
    return tag(
        "g",
        tag("title", f"{job_id}: last {cell_words(curve.last)}"),
        tag("path.curve", d="".join(f"M{'L'.join(stretch)}" for stretch in stretches)),
        tag("path.dots", d="".join(f"M{place}h0" for place in dots)),
        tag("path.dots.starts", d="".join(f"M{place}h0" for place in starts)),
        **_pen(number),
    )
