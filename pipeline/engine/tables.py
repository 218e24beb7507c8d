"""Rows, and tables of rows side by side."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine.source import Column, Table
from mslaunch.pipeline.errors import DataError

Row = tuple[Any, ...]


def as_value(value: Any, copy: bool = False) -> Any:
    """What a column may hold: an array, or a dict of anything. Copy what a user's code may write to again."""
    if type(value) is np.ndarray and value.dtype.kind != "O":
        return value.copy() if copy else value
    if isinstance(value, dict):
        return _copied(dict(value)) if copy else value
    array = np.array(value.asnumpy() if hasattr(value, "asnumpy") else value)
    if array.dtype.kind == "O":
        if array.size and all(isinstance(item, str) for item in array.flat):  # as pandas holds text
            return array.astype(str)
        raise DataError(f"A column must hold arrays, numbers, text or a dict, not {value!r:.80}")
    return array


def as_value_if_possible(value: Any) -> Any:
    """`as_value`, but what no column can hold, such as None or a ragged list, stays as it is."""
    try:
        return as_value(value)
    except ValueError:
        return value


def _copied(entry: Any) -> Any:
    """A copy of the arrays and plain containers in a dict column. Other objects are shared."""
    if type(entry) is dict:
        return {key: _copied(inner) for key, inner in entry.items()}
    if type(entry) in (list, tuple):
        return type(entry)(map(_copied, entry))
    return entry.copy() if isinstance(entry, np.ndarray) else entry


def owned(value: Any) -> Any:
    """A value that its receiver may write to without changing a source or a cache."""
    if type(value) is np.ndarray and not value.flags.carray:  # writable, aligned and contiguous
        return value.copy()
    return value


def values(column: Column) -> list[Any]:
    if isinstance(column, list):
        return column
    return [column[row, ...] for row in range(len(column))]  # the ellipsis keeps a scalar a 0-d array


def rows(table: Table) -> list[Row]:
    return list(strict_zip(*map(values, table)))


def from_rows(table_rows: Sequence[Row]) -> Table:
    return [list(column) for column in strict_zip(*table_rows)]


def join(parts: Sequence[Column]) -> Column:
    if len(parts) == 1:
        return parts[0]
    forms = {(part.shape[1:], part.dtype) if isinstance(part, np.ndarray) else None for part in parts}
    if len(forms) == 1 and None not in forms:
        return np.concatenate(parts)
    return list(chain.from_iterable(map(values, parts)))


def pick(column: Column, positions: np.ndarray) -> Column:
    return column[positions] if isinstance(column, np.ndarray) else [column[row] for row in positions.tolist()]


def form(value: Any) -> Any:
    """What must agree for values to be stacked. Text of any length is one type."""
    if not isinstance(value, np.ndarray):
        return type(value)
    return value.shape, value.dtype.kind if value.dtype.kind in "SU" else value.dtype


def size_in_bytes(value: Any) -> int:
    """An estimate for a value, a row, a column or a table. A long list is judged by its ends."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if not isinstance(value, (tuple, list)):
        return size_in_bytes(tuple(value.values())) if isinstance(value, dict) else 0
    if len(value) > 32 and isinstance(value, list):
        return size_in_bytes((value[0], value[-1])) * len(value) // 2
    size = 0
    for part in value:
        size += part.nbytes if type(part) is np.ndarray else size_in_bytes(part)
    return size
