"""What is kept of a dataset's output, and how two engines' outputs are compared.

Each engine reads a dataset twice, with two seeds. Whatever is the same both times is deterministic, and must agree.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

MOST_BATCHES = 24
MOST_VALUES = 20_000  # kept of one sample's column
TOLERANCE = 1e-5  # of floats, as a share of the largest value


@dataclass
class Reading:
    """One pass over a dataset. A sample is one entry along a batch's first axis."""

    size: int
    batches: int = 0
    types: dict[str, set[str]] = field(default_factory=dict)
    shapes: dict[str, set[tuple]] = field(default_factory=dict)
    samples: dict[str, list[np.ndarray]] = field(default_factory=dict)


def read(size: int, batches: Iterable[Mapping[str, np.ndarray]]) -> Reading:
    reading = Reading(size)
    for batch in islice(batches, MOST_BATCHES):
        reading.batches += 1
        for name, value in batch.items():
            reading.types.setdefault(name, set()).add("str" if value.dtype.kind == "U" else value.dtype.name)
            reading.shapes.setdefault(name, set()).add(value.shape)
            # A long first axis is no batch of ours, but the inside of one row.
            samples = value if value.ndim and len(value) <= MOST_BATCHES else [value]
            reading.samples.setdefault(name, []).extend(condensed(sample) for sample in samples)
    return reading


def condensed(sample: np.ndarray) -> np.ndarray:
    """A large sample is kept as the sums of its runs of values, so that each value still counts."""
    values = np.ravel(sample)
    if values.size <= MOST_VALUES or values.dtype.kind in "SU":
        return values.copy()
    starts = np.linspace(0, values.size, MOST_VALUES, endpoint=False, dtype=int)
    return np.add.reduceat(values, starts, dtype=float if values.dtype.kind == "f" else np.int64)


def differences(theirs: Sequence[Reading], ours: Sequence[Reading]) -> list[str]:
    """How our two readings differ from MindSpore's two, beyond what the seed changes."""
    facts = {
        "columns": lambda reading: list(reading.types),
        "get_dataset_size()": lambda reading: reading.size,
        "batches": lambda reading: reading.batches,
        "types": lambda reading: reading.types,
    }
    for title, fact in facts.items():
        if fact(theirs[0]) != fact(ours[0]):
            return [f"{title}: {fact(ours[0])}, not {fact(theirs[0])}"]
    found = []
    fixed, fixed_here = fixed_columns(theirs), fixed_columns(ours)
    for name in theirs[0].types:
        if not shapes_agree([reading.shapes[name] for reading in theirs], [reading.shapes[name] for reading in ours]):
            found.append(f"shapes of {name}: {ours[0].shapes[name]}, not {theirs[0].shapes[name]}")
        elif name in fixed and not same_rows(theirs[0], ours[0], [name]):
            found.append(f"values of {name}")
        elif (name in fixed) != (name in fixed_here):
            found.append(f"{name} is random under one engine only")
    if found or not fixed:
        return found
    paired = alongside(theirs[0], fixed[0], fixed)
    if not same_rows(theirs[0], ours[0], paired):
        return [f"which values of {paired} share a row"]
    if same_order(*theirs, paired) and not same_order(theirs[0], ours[0], paired):
        return ["order of the rows"]
    return []


def fixed_columns(readings: Sequence[Reading]) -> list[str]:
    """A random flag may come up as often with both seeds, but hardly beside the same rows."""
    fixed: list[str] = []
    for name in readings[0].types:
        if same_rows(*readings, [name, *alongside(readings[0], name, fixed)]):
            fixed.append(name)
    return fixed


def alongside(reading: Reading, name: str, others: Sequence[str]) -> list[str]:
    """Only columns with as many samples can be paired row by row."""
    return [other for other in others if len(reading.samples[other]) == len(reading.samples[name])]


def shapes_agree(theirs: Sequence[set[tuple]], ours: Sequence[set[tuple]]) -> bool:
    """An axis whose length varies in MindSpore may have any length."""
    if theirs[0] == ours[0]:
        return True
    expected, actual = set().union(*theirs), set().union(*ours)
    if theirs[0] == theirs[1] or {len(shape) for shape in expected} != {len(shape) for shape in actual}:
        return False
    return all(len(set(a)) > 1 or set(a) == set(b) for a, b in zip(zip(*expected), zip(*actual)))


def rows(reading: Reading, names: Sequence[str]) -> list[tuple[np.ndarray, ...]]:
    return list(zip(*(reading.samples[name] for name in names)))


def same_order(first: Reading, second: Reading, names: Sequence[str]) -> bool:
    return all(map(same_row, rows(first, names), rows(second, names)))


def same_rows(first: Reading, second: Reading, names: Sequence[str]) -> bool:
    """In any order. Of a dataset that was not read to its end, how often a row came says nothing."""
    if first.batches == MOST_BATCHES:
        return contains(first, second, names) and contains(second, first, names)
    unmatched = rows(second, names)
    for row in rows(first, names):
        match = next((index for index, other in enumerate(unmatched) if same_row(row, other)), None)
        if match is None:
            return False
        del unmatched[match]
    return not unmatched


def contains(whole: Reading, part: Reading, names: Sequence[str]) -> bool:
    known = rows(whole, names)
    return all(any(same_row(row, other) for other in known) for row in rows(part, names))


def same_row(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    return all(map(same_values, first, second))


def same_values(first: np.ndarray, second: np.ndarray) -> bool:
    if np.array_equal(first, second):
        return True
    if first.shape != second.shape or first.dtype.kind != "f":
        return False
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    return np.allclose(first, second, rtol=0, atol=TOLERANCE * float(largest), equal_nan=True)
