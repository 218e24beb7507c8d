"""What `mslaunch metrics` returns. These are the keys of its `--json`."""

from __future__ import annotations

import csv
import io
import json
import math
import re
from typing import Annotated, Literal, Optional, Union

from pydantic import Field, PlainSerializer

from mslaunch.launcher.metrics.names import Goal
from mslaunch.launcher.records.documents import Document, State

Axis = Literal["step", "epoch", "value"]
_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")


def _for_json(value: float) -> float | str:
    """JSON has no number for NaN or infinity, so those are the texts "NaN", "Infinity" and "-Infinity"."""
    return value if math.isfinite(value) else json.dumps(value)


Value = Annotated[float, PlainSerializer(_for_json, return_type=Union[float, str], when_used="json")]


class Point(Document):
    """One value. `x` counts along the curve's `axis` over all attempts; `epoch` and `step` are as printed."""

    x: int
    value: Value
    attempt: int
    epoch: Optional[int]
    step: Optional[int]


class Curve(Document):
    """One metric of one job. `last`, `best`, `lowest` and `highest` are exact, and a long curve's `points` a sample."""

    last: Value
    best: Optional[float] = Field(description="None if the name does not tell whether lower or higher is better")
    lowest: Optional[float]
    highest: Optional[float]
    goal: Goal
    count: int
    axis: Axis
    points: list[Point]


class JobMetrics(Document):
    """A job's `metrics` by name, and its `settings`: sweep values, the command's options and the job file's keys."""

    id: str
    name: str
    state: State
    settings: dict[str, str]
    metrics: dict[str, Curve]
    warnings: list[str]


class MetricsTable(Document):
    """Jobs side by side, from `get_metrics`. `settings` names those that differ, and `metrics` all that were found."""

    settings: list[str]
    metrics: list[str]
    jobs: list[JobMetrics]

    def rows(self) -> list[list[str | float | None]]:
        """The headings, and then a row for each job. A value that a job lacks is None."""
        with_best = {name for job in self.jobs for name, curve in job.metrics.items() if curve.goal}
        columns = [(name, "last") for name in self.metrics] + [(name, "best") for name in with_best & {*self.metrics}]
        columns.sort(key=lambda column: self.metrics.index(column[0]))
        rows: list[list[str | float | None]] = [["id", "state", *self.settings, *map(" ".join, columns)]]
        for job in self.jobs:
            values = [getattr(job.metrics[name], kind) if name in job.metrics else None for name, kind in columns]
            rows.append([job.id, job.state, *map(job.settings.get, self.settings), *values])
        return rows

    def to_csv(self) -> str:
        """The `rows` as CSV. Text that a spreadsheet would run as a formula has a `'` in front."""
        text = io.StringIO()
        csv.writer(text).writerows(map(_as_text, row) for row in self.rows())
        return text.getvalue()


def _as_text(cell: str | float | None) -> str | float | None:
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell):
        return f"'{cell}"
    return cell
