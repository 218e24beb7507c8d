"""Makes one value of a batch's column."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Optional

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.source import Column
from mslaunch.pipeline.engine.tickets import Tickets
from mslaunch.pipeline.errors import DataError

# A shape in which None means the batch's largest, or None for all of them; and the value to pad with.
Padding = tuple[Optional[Sequence[Optional[int]]], Any]
Empty = Callable[[tuple[int, ...], np.dtype], np.ndarray]
LARGE_VALUE_BYTES = 16 * 1024


@dataclass(frozen=True)
class Collate:
    names: tuple[str, ...]
    padding: Mapping[int, Padding] = field(default_factory=dict)
    as_lists: frozenset[int] = frozenset()  # columns that a user's function will put together

    @cached_property
    def plain(self) -> frozenset[int]:
        """The columns that are only stacked."""
        return frozenset(range(len(self.names))) - self.as_lists - set(self.padding)

    def __call__(self, number: int, column: Column, rows: Tickets, empty: Empty) -> Any:
        if number in self.as_lists:
            return tables.values(column)
        if number in self.padding:
            return _padded(self.names[number], tables.values(column), *self.padding[number])
        return column if isinstance(column, np.ndarray) else stack(self.names[number], column, rows.describe, empty)


def stack(
    name: str, values: Sequence[Any], describe: Callable[[int], str] = "item {}".format, empty: Empty = np.empty
) -> Any:
    first = values[0]
    if isinstance(first, dict):
        if any(not isinstance(value, dict) or value.keys() != first.keys() for value in values):
            raise DataError(f"batch: the dicts in column {name!r} do not all have the keys {list(first)}")
        return {key: _stack_entries(f"{name}.{key}", [value[key] for value in values], describe) for key in first}
    expected = tables.form(first)
    for position, value in enumerate(values):
        if tables.form(value) != expected:
            raise DataError(
                f"batch: column {name!r} is {_shown(first)} in {describe(0)} and {_shown(value)} in "
                f"{describe(position)}. Resize or cast it in `map`, or use `padded_batch`."
            )
    if first.nbytes < LARGE_VALUE_BYTES or first.dtype.kind in "SU":
        return np.array(values)
    return np.stack(values, out=empty((len(values), *first.shape), first.dtype))


def _stack_entries(name: str, entries: list[Any], describe: Callable[[int], str]) -> Any:
    """One array of a key's values, in a type that holds them all. What no array can hold stays a list."""
    if isinstance(entries[0], dict):
        return stack(name, entries, describe)
    arrays = [tables.as_value_if_possible(entry) for entry in entries]
    if not all(isinstance(array, np.ndarray) for array in arrays):
        return entries
    if len({array.shape for array in arrays}) > 1 and isinstance(entries[0], (list, tuple)):
        return entries
    types = {array.dtype for array in arrays}
    if len(types) > 1 and all(dtype.kind in "biufc" for dtype in types):
        arrays = [array.astype(np.result_type(*types)) for array in arrays]
    return stack(name, arrays, describe)


def _shown(value: Any) -> str:
    return f"{value.dtype} {list(value.shape)}" if isinstance(value, np.ndarray) else type(value).__name__


def _padded(name: str, values: list[Any], shape: Sequence[int | None] | None, fill: Any) -> np.ndarray:
    ranks = {value.ndim for value in values} | ({len(shape)} if shape else set())
    if len(ranks) > 1:
        raise DataError(
            f"padded_batch: the rows of column {name!r} and its pad_info differ in their number of axes: "
            f"{sorted(ranks)}"
        )
    largest = [max(sizes) for sizes in strict_zip(*(value.shape for value in values))]
    sizes = [most if size in (None, -1) else size for size, most in strict_zip(shape or largest, largest)]
    is_text = values[0].dtype.kind in "SU"
    if fill is not None and is_text != isinstance(fill, (str, bytes)):
        raise DataError(f"padded_batch: column {name!r} is {values[0].dtype}, and cannot be padded with {fill!r}")
    dtype = np.result_type(*{value.dtype for value in values})
    if is_text and fill:
        dtype = np.result_type(dtype, np.array(fill).dtype)
    batch = np.zeros((len(values), *sizes), dtype)
    if fill:
        batch[...] = np.array(fill).astype(dtype)
    for row, value in enumerate(values):
        kept = tuple(slice(min(have, want)) for have, want in strict_zip(value.shape, sizes))
        batch[(row, *kept)] = value[kept]
    return batch
