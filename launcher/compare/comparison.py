"""Runs a job's script under both engines, and puts what it got side by side."""

from __future__ import annotations

import logging
import textwrap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.client.plan import code_of
from mslaunch.launcher.compare.differences import LEAST_PASSES, Difference, find_differences, shape_text
from mslaunch.launcher.compare.sampling import COUNT, DEVIATION, MAXIMUM, MEAN, MINIMUM, NOT_FINITE, Column, Sample
from mslaunch.launcher.compare.trial import NoMindSpore, TrialFailed, run_trial
from mslaunch.launcher.jobfile.load import JobSource, load_job
from mslaunch.launcher.records.text import counted

log = logging.getLogger("mslaunch.launcher")

TOPIC = "compare"
SHEET = "compare.png"
_TITLES = {"mindspore": "MindSpore", "mslaunch": "mslaunch"}
_SEED, _OTHER_SEED = 1000, 2000
_CELL_WIDTH = 40
_CLASSES_SHOWN = 6
_WAY_OUT = "To train on MindSpore's own data engine, set `engine: mindspore` in the job file."


class Row(NamedTuple):
    aspect: str
    column: str
    mindspore: str
    mslaunch: str
    differs: bool = False


@dataclass
class Comparison:
    findings: list[Finding] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    sheet: str | None = None

    def as_json(self) -> dict[str, Any]:
        return {"rows": [row._asdict() for row in self.rows], "sheet": self.sheet}

    def table(self) -> str:
        cells = [("", *_TITLES.values(), "")]
        for row in self.rows:
            title = f"{row.column}: {row.aspect}" if row.column else row.aspect
            cells.append((title, row.mindspore, row.mslaunch, "differs" if row.differs else ""))
        lines = [line for row in cells for line in zip_longest(*map(_wrapped, row), fillvalue="")]
        widths = [max(map(len, column)) for column in zip(*lines)]
        text = "\n".join("   ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        return f"{text}\n\nThe first pictures of both are in {self.sheet}." if self.sheet else text


def _wrapped(text: str) -> list[str]:
    # The names of columns and classes could otherwise steer the terminal.
    return textwrap.wrap("".join(letter if letter.isprintable() else "?" for letter in text), _CELL_WIDTH)


def compare_engines(job: JobSource, overrides: Mapping[str, Any] | None = None, seconds: float = 600) -> Comparison:
    """Run the script on this machine under each engine, each time for `seconds` at most."""
    spec = load_job(job, {**(overrides or {}), "backend": "local"})
    code = code_of(spec)
    samples: dict[str, list[Sample]] = {}
    failures: dict[str, str] = {}
    for engine, title in _TITLES.items():
        log.info(f"Running the script up to its first batches under {title}.")
        try:
            samples[engine] = run_trial(spec, code, engine, _SEED, seconds)
        except NoMindSpore:
            message = "MindSpore is not installed for the job's Python, so there is no second engine to compare with."
            return _refusal(message, "Run `pip install mindspore` there, or add it to the job's `requirements`.")
        except TrialFailed as error:
            failures[engine] = str(error)
    if failures:
        return Comparison(list(_explain(failures)))
    by_place = {sample.place: sample for sample in samples["mindspore"]}
    ours = next((sample for sample in reversed(samples["mslaunch"]) if sample.place in by_place), None)
    if ours is None:
        places = (f"at {found[-1].place} under {_TITLES[engine]}" for engine, found in samples.items())
        return _refusal(f"The script reads its first batches {', and '.join(places)}.", _WAY_OUT)
    theirs = by_place[ours.place]
    if theirs.engine == ours.engine:
        message = f"The dataset at {ours.place} is {_TITLES[ours.engine]}'s own under either `engine`."
        return _refusal(message, "To compare the engines, import its classes from `mindspore.dataset`.")
    differences, excused = find_differences(theirs, ours), []
    if not all(difference.certain for difference in differences):
        log.info("The engines seem to differ. Running MindSpore again, to see whether it differs from itself.")
        try:
            repeats = run_trial(spec, code, "mindspore", _OTHER_SEED, seconds)
        except TrialFailed as error:
            return _refusal(f"In a second run under MindSpore, the script {error}", "")
        own = [each for again in repeats if again.place == ours.place for each in find_differences(theirs, again)]
        excused = [each for each in differences if not each.certain and any(each.is_like(other) for other in own)]
    return _conclude(theirs, ours, [each for each in differences if each not in excused], excused)


def _refusal(message: str, fix: str) -> Comparison:
    return Comparison([Finding("error", TOPIC, message, fix)])


def _explain(failures: dict[str, str]) -> Iterator[Finding]:
    if len(set(failures.values())) < len(failures):
        yield Finding("error", TOPIC, f"Under both engines alike, the script {failures['mindspore']}")
        return
    for engine, failure in failures.items():
        only = "Only under" if len(failures) == 1 else "Under"
        fix = _WAY_OUT if list(failures) == ["mslaunch"] else ""
        yield Finding("error", TOPIC, f"{only} {_TITLES[engine]}, the script {failure}", fix)


def _conclude(theirs: Sample, ours: Sample, differences: list[Difference], excused: list[Difference]) -> Comparison:
    by_row: dict[tuple[str, str], Difference] = {}
    for difference in differences:
        by_row.setdefault((difference.aspect, difference.column), difference)
    findings = [Finding("error", TOPIC, difference.message) for difference in by_row.values()]
    if findings:
        findings[-1] = findings[-1]._replace(fix=_WAY_OUT)
    if excused:
        subjects = ", ".join(dict.fromkeys(f"{each.column} {each.aspect}".strip() for each in excused))
        message = (
            f"Two runs under MindSpore differ from each other too, so these are compared less strictly: {subjects}."
        )
        findings.append(
            Finding(
                "warning", TOPIC, message, "Seed the script's random number generators before it makes the dataset."
            )
        )
    if min(theirs.passes[-1], ours.passes[-1]) + 1 < LEAST_PASSES:
        message = "The dataset can be read only once, so its values are shown but not compared."
        findings.append(Finding("warning", TOPIC, message, "Give GeneratorDataset a function or an indexable object."))
    their_cells, our_cells = _cells(theirs), _cells(ours)
    rows = [
        Row(*key, their_cells.get(key, "-"), our_cells.get(key, "-"), key in by_row) for key in their_cells | our_cells
    ]
    comparison = Comparison(findings, rows)
    _save_sheet(comparison, {_TITLES["mindspore"]: theirs, _TITLES["mslaunch"]: ours})
    return comparison


def _save_sheet(comparison: Comparison, samples: dict[str, Sample]) -> None:
    if not any(column.examples for sample in samples.values() for column in sample.columns.values()):
        return
    try:
        from mslaunch.launcher.compare.sheet import draw_sheet  # It needs OpenCV, which a job without images may lack.

        sheet = draw_sheet(samples)
        if sheet:
            sheet.save(Path(SHEET), "PNG")
            comparison.sheet = SHEET
    except (ImportError, OSError) as error:
        comparison.findings.append(Finding("warning", TOPIC, f"{SHEET} was not written: {error}"))


def _cells(sample: Sample) -> dict[tuple[str, str], str]:
    """One engine's side of the table, by aspect and column."""
    classes = [f"{name}={number}" for name, number in sorted(sample.classes.items())]
    if len(classes) > _CLASSES_SHOWN:
        classes[_CLASSES_SHOWN:] = [f"and {len(classes) - _CLASSES_SHOWN:,} more"]
    cells = {
        ("read at", ""): sample.place,
        ("sampled", ""): counted(len(sample.passes), "row"),
        ("columns", ""): ", ".join(sample.columns),
        ("batches an epoch", ""): "not counted" if sample.batches is None else f"{sample.batches:,}",
        ("label mapping", ""): ", ".join(classes) or "no table",
        ("rows a second", ""): f"{sample.rows_per_second:,.0f}" if sample.rows_per_second else "not measured",
    }
    for name, column in sample.columns.items():
        cells["type", name] = " or ".join(column.types)
        cells["shape", name] = shape_text(column)
        cells["values", name] = _range_text(column)
    return cells


def _range_text(column: Column) -> str:
    if not {"str", "bytes", "object"}.isdisjoint(column.types):
        return f"{len(set(column.digests)):,} different"
    rows = np.array([row for row in column.statistics if row[COUNT]])
    if not len(rows):
        return "empty"
    mean = np.average(rows[:, MEAN], weights=rows[:, COUNT])
    deviation = np.average(rows[:, DEVIATION] ** 2 + (rows[:, MEAN] - mean) ** 2, weights=rows[:, COUNT]) ** 0.5
    text = f"{rows[:, MINIMUM].min():.4g} to {rows[:, MAXIMUM].max():.4g}, mean {mean:.3g}, sd {deviation:.3g}"
    return f"{text}, with NaN or infinity" if rows[:, NOT_FINITE].any() else text
