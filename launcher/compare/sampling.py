"""A sample of a dataset's first batches, taken the same way from either engine.

The first batches are read several times, each time with another seed. How these passes differ from each other shows
how much shuffling and augmentation can change by chance. Only a digest and a few statistics of each row are kept.
"""

from __future__ import annotations

import hashlib
import json
import math
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

PASSES = 6
PASS_ROWS, PASS_BYTES, PASS_SECONDS = 256, 256 << 20, 10
TIMING_SECONDS = 2
EXAMPLES, EXAMPLE_SIDE = 6, 160
_AXES, _STRETCHES = 3, 12
_MOST_LIST_ITEMS = 16
# A row's statistics, in order. The last two kinds notice values that are swapped, such as channels or a mirrored image.
STATISTICS = (
    *("mean", "standard deviation", "minimum", "maximum", "number of values", "share of NaN and infinity"),
    *(f"balance between the halves of axis {axis}" for axis in range(_AXES)),
    *(f"mean of part {part + 1} of {_STRETCHES}" for part in range(_STRETCHES)),
)
MEAN, DEVIATION, MINIMUM, MAXIMUM, COUNT, NOT_FINITE = range(6)
_SETTINGS = {"mindspore": "mindspore.dataset.core.config", "mslaunch": "mslaunch.pipeline.config"}

Batch = dict[str, np.ndarray]


@dataclass
class Column:
    """`types` and `shapes` are those that whole batches had. The other lists have an entry for each row."""

    types: list[str] = field(default_factory=list)
    shapes: list[list[int]] = field(default_factory=list)
    digests: list[int] = field(default_factory=list)
    statistics: list[list[float]] = field(default_factory=list)
    examples: list[Any] = field(default_factory=list)  # The first rows, shrunk, if they may be pictures.

    def add_batch(self, value: np.ndarray) -> None:
        kind = {"U": "str", "S": "bytes"}.get(value.dtype.kind, value.dtype.name)
        if kind not in self.types:
            self.types.append(kind)
        if list(value.shape) not in self.shapes:
            self.shapes.append(list(value.shape))

    def add_row(self, value: np.ndarray) -> None:
        if value.dtype.kind not in "biufc":
            text = repr(value.tolist()) if value.dtype.kind in "SU" else ""
            value = np.frombuffer(text.encode(), np.uint8)
        elif value.ndim in (2, 3) and value.dtype.kind != "c" and len(self.examples) < EXAMPLES:
            step = math.ceil(max(*value.shape, 1) / EXAMPLE_SIDE)
            self.examples.append(value[tuple(slice(None, None, step if n > 4 else 1) for n in value.shape)].tolist())
        numbers = np.array(np.abs(value) if value.dtype.kind == "c" else value, np.float64, order="C")
        self.digests.append(int.from_bytes(hashlib.sha256(numbers.tobytes()).digest()[:7], "little"))
        self.statistics.append(_statistics(numbers))


@dataclass
class Sample:
    engine: str
    place: str  # The line of the script that asked for rows.
    error: str = ""
    columns: dict[str, Column] = field(default_factory=dict)
    passes: list[int] = field(default_factory=list)  # The pass that each row came from.
    classes: dict[str, Any] = field(default_factory=dict)
    batches: int | None = None  # In an epoch. None if chance may change that.
    batch_rows: int = 1
    rows_per_second: float = 0

    def save(self, path: Path) -> None:
        draft = path.with_suffix(".draft")
        draft.write_text(json.dumps(self, default=vars))
        draft.replace(path)

    @classmethod
    def load(cls, path: Path) -> Sample:
        fields = json.loads(path.read_text())
        fields["columns"] = {name: Column(**column) for name, column in fields["columns"].items()}
        return cls(**fields)


def is_batched(dataset: Any) -> bool:
    return any("Batch" in step for step in _steps(dataset))


def take_sample(dataset: Any, engine: str, place: str, first_seed: int) -> Sample:
    sample, settings = Sample(engine, place), import_module(_SETTINGS[engine])
    scripts_seed, batched = settings.get_seed(), is_batched(dataset)
    if dataset.is_sync():  # It would wait for training steps that never come.
        dataset.disable_sync()
    most_batches = None
    for number in range(PASSES):
        settings.set_seed(first_seed + number)
        with closing(_batches(dataset)) as batches:
            taken = list(islice(batches, most_batches)) if most_batches else _first_pass(batches, batched)
        if not taken:
            break
        most_batches = most_batches or len(taken)
        _add_pass(sample, number, taken, batched)
    if not sample.passes:
        sample.error = "the dataset has no rows"
        return sample
    sample.rows_per_second = _speed(dataset, batched)
    sample.classes = _classes(dataset)
    # A filter or buckets may keep another number of batches each time, and counting them means reading everything.
    if not any(word in step for step in _steps(dataset) for word in ("Filter", "Bucket")) and _has_length(dataset):
        sample.batches = int(dataset.get_dataset_size())
    settings.set_seed(scripts_seed)
    return sample


def _parts(dataset: Any) -> Iterator[Any]:
    yield dataset
    for child in dataset.children:
        yield from _parts(child)


def _steps(dataset: Any) -> list[str]:
    """The class names of the pipeline's operations."""
    return [type(step).__name__ for step in (dataset._plan().walk() if hasattr(dataset, "_plan") else _parts(dataset))]


def _has_length(dataset: Any) -> bool:
    """False for a generator that has to be run to its end to be counted, which it may never reach."""
    sources = (getattr(part, "source", None) for part in _parts(dataset) if not part.children)
    return all(source is None or hasattr(source, "__len__") for source in sources)


def _classes(dataset: Any) -> dict[str, Any]:
    try:
        classes = dataset.get_class_indexing()
    except (RuntimeError, NotImplementedError):  # MindSpore raises for some loaders that have no such table.
        return {}
    return {str(name): np.asarray(number).squeeze().tolist() for name, number in classes.items()}


def _batches(dataset: Any) -> Any:
    names = dataset.get_col_names()
    rows = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    try:
        for row in rows:
            ordered = [name for name in dict.fromkeys([*names, *row]) if name in row]
            yield dict(chain.from_iterable(_arrays(name, row[name]) for name in ordered))
    finally:
        rows.stop()


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Each array inside a dict column counts as a column of its own."""
    if isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _arrays(f"{name}.{key}", value[key])
    elif isinstance(value, (list, tuple)):
        for number, item in enumerate(value[:_MOST_LIST_ITEMS]):
            yield from _arrays(f"{name}[{number}]", item)
    else:
        yield name, np.asarray(value)


def _row_count(batch: Batch, batched: bool) -> int:
    return next((len(value) for value in batch.values() if value.ndim), 1) if batched else 1


def _first_pass(batches: Iterator[Batch], batched: bool) -> list[Batch]:
    taken, rows, size, began = [], 0, 0, time.monotonic()
    for batch in batches:
        taken.append(batch)
        rows += _row_count(batch, batched)
        size += sum(value.nbytes for value in batch.values())
        if rows >= PASS_ROWS or size >= PASS_BYTES or time.monotonic() - began > PASS_SECONDS:
            break
    return taken


def _add_pass(sample: Sample, number: int, batches: list[Batch], batched: bool) -> None:
    sample.columns = sample.columns or {name: Column() for name in batches[0]}
    room = PASS_ROWS
    for batch in batches:
        count = _row_count(batch, batched)
        kept = min(count, room)
        room -= kept
        sample.passes += [number] * kept
        sample.batch_rows = max(sample.batch_rows, count)
        for name, column in sample.columns.items():
            value = batch.get(name, np.empty(0))
            column.add_batch(value)
            has_rows = batched and value.shape[:1] == (count,)
            for at in range(kept):
                column.add_row(value[at, ...] if has_rows else value)


def _speed(dataset: Any, batched: bool) -> float:
    """Rows a second with nothing else to do, from making the iterator on."""
    rows, seconds, began = 0, 0.0, time.perf_counter()
    with closing(_batches(dataset)) as batches:
        for batch in batches:
            rows += _row_count(batch, batched)
            seconds = time.perf_counter() - began
            if seconds > TIMING_SECONDS:
                break
    return rows / seconds if rows else 0


def _statistics(numbers: np.ndarray) -> list[float]:
    if not numbers.size:
        return [0.0] * len(STATISTICS)
    is_finite = np.isfinite(numbers)
    numbers = numbers if is_finite.all() else np.where(is_finite, numbers, 0)
    flat, mean = numbers.ravel(), numbers.mean()
    halves = [
        numbers.swapaxes(0, axis)[: max(1, numbers.shape[axis] // 2)].mean() - mean if axis < numbers.ndim else 0
        for axis in range(_AXES)
    ]
    starts = [part * flat.size // _STRETCHES for part in range(_STRETCHES)]
    stretches = np.add.reduceat(flat, starts) / np.maximum(np.diff([*starts, flat.size]), 1)
    found = [mean, flat.std(), flat.min(), flat.max(), flat.size, 1 - is_finite.mean(), *halves, *stretches]
    return list(map(float, found))
