"""Where the results of a user's function are put.

They must be copied once, since the function may write to the same array again. A large value is copied straight to its
final place: its slot in the batch if it goes there unchanged, and else memory that a worker shares with the parent.
"""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any, NamedTuple, Optional

import numpy as np

from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.buffers import address
from mslaunch.pipeline.engine.collate import Empty, stack

LARGE_BYTES = 32 * 1024
MOST_BATCH_BYTES = 1 << 30  # a larger batch_size may only mean all the rows
ALIGNMENT = 64
Lend = Callable[[int], Optional[np.ndarray]]  # gives so many bytes, if it can


class Unstacked(NamedTuple):
    """The rows of a batch's column, which are to be stacked as they are put in place."""

    name: str
    values: list[Any]


class Room(NamedTuple):
    """The bytes set aside for one task's results, by column: a slot for each row, and spare ones for what fits none."""

    slots: Sequence[dict[int, Any]]
    spare: dict[int, Any]

    def converted(self, convert: Callable[[Any], Any]) -> Room:
        """With each piece converted, such as from an array to its offset."""
        slots = [{column: convert(piece) for column, piece in row.items()} for row in self.slots]
        return Room(slots, {column: convert(piece) for column, piece in self.spare.items()})

    def pieces(self) -> list[Any]:
        return [piece for by_column in (*self.slots, self.spare) for piece in by_column.values()]

    def put(self, position: int, row: tables.Row, empty: Empty) -> tables.Row:
        """The row with values that the function can no longer change."""
        return tuple(
            [
                row[column].copy()
                if type(row[column]) is np.ndarray and row[column].nbytes < LARGE_BYTES
                else self._put_value(position, row, column, empty)
                for column in range(len(row))
            ]
        )

    def _put_value(self, position: int, row: tables.Row, column: int, empty: Empty) -> Any:
        is_ours = _references(row, column) == _ONLY_THE_ROW
        value = row[column]
        if type(value) is Unstacked:
            return stack(*value, empty=partial(self._empty, position, column, empty))
        if type(value) is not np.ndarray:
            return tables.as_value(value, copy=True)
        has_place = column in self.spare or (self.slots and column in self.slots[position])
        if is_ours and not has_place and value.flags.owndata and value.flags.carray:
            return value
        place = self._empty(position, column, np.empty, value.shape, value.dtype)
        place[...] = value
        return place

    def _empty(self, position: int, column: int, otherwise: Empty, shape: tuple[int, ...], dtype: np.dtype) -> Any:
        size = math.prod(shape) * dtype.itemsize
        slot = self.slots[position].get(column) if self.slots else None
        if slot is not None and len(slot) == size:
            return np.ndarray(shape, dtype, slot)
        spare = self.spare.get(column)
        if spare is None or len(spare) < size:
            return otherwise(shape, dtype)
        self.spare[column] = spare[size + -size % ALIGNMENT :]
        return np.ndarray(shape, dtype, spare)


def _references(row: tables.Row, column: int) -> int:
    return sys.getrefcount(row[column])


_ONLY_THE_ROW = _references((np.empty(0),), 0)
NO_ROOM = Room((), {})


class BatchBlocks:
    """The blocks that were set aside for batches, so that rows which lie in one need no stacking."""

    def __init__(self) -> None:
        self._by_address: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    def add(self, block: np.ndarray) -> None:
        self._by_address[address(block)] = block

    def stacked(self, values: Any) -> np.ndarray | None:
        """The values as one array, if they fill a block from its start. Each block is given out only once."""
        first = values[0]
        if type(values) is not list or type(first) is not np.ndarray or first.nbytes < LARGE_BYTES:
            return None
        start = address(first)
        block = self._by_address.pop(start, None)
        if block is None or len(block) < len(values) * first.nbytes:
            return None
        for position, value in enumerate(values):
            is_alike = type(value) is np.ndarray and (value.shape, value.dtype) == (first.shape, first.dtype)
            if not is_alike or not value.flags.c_contiguous or address(value) != start + position * first.nbytes:
                return None
        return np.ndarray((len(values), *first.shape), first.dtype, block)


class Destination(NamedTuple):
    """The batch that a node's rows go to in order, and which of its results get there unchanged."""

    batch_size: int = 1
    columns: Collection[int] = ()


class Rooms:
    """Sets room aside for each task of one pass, going by the sizes of earlier results."""

    def __init__(self, destination: Destination, blocks: BatchBlocks, sizes: ResultSizes) -> None:
        self._destination, self._blocks, self._sizes = destination, blocks, sizes
        self._batch = -1
        self._filling: dict[int, np.ndarray] = {}  # for each column, that batch's block with a line for each row

    def for_rows(self, first: int, count: int, lend: Lend, with_spare: bool = False) -> Room:
        largest = self._sizes.largest
        if not largest:
            return NO_ROOM
        slots = [self._slots(row, lend) for row in range(first, first + count)] if self._destination.columns else []
        spare = {}
        for column, size in largest.items() if with_spare else ():
            has_slots = slots and all(column in row for row in slots)
            block = None if has_slots else lend(count * (size + size // 4))
            if block is not None:
                spare[column] = block
        return Room(slots, spare)

    def _slots(self, row: int, lend: Lend) -> dict[int, np.ndarray]:
        rows, columns = self._destination
        batch, position = divmod(row, rows)
        if batch != self._batch:
            self._batch, self._filling = batch, {}
            for column, size in self._sizes.latest.items() if position == 0 else ():
                block = lend(rows * size) if column in columns and rows * size <= MOST_BATCH_BYTES else None
                if block is not None:
                    self._blocks.add(block)
                    self._filling[column] = block.reshape(rows, size)
        slots = {column: lines[position] for column, lines in self._filling.items()}
        if position == rows - 1:
            self._filling = {}
        return slots


class ResultSizes:
    """The bytes of a function's large values, by column. Results never depend on them."""

    def __init__(self) -> None:
        self.latest: dict[int, int] = {}
        self.largest: dict[int, int] = {}  # of late

    def observe(self, row: Sequence[Any]) -> None:
        sizes = {column: value.nbytes for column, value in enumerate(row) if type(value) is np.ndarray}
        fading = {column: max(size, self.largest.get(column, 0) * 15 // 16) for column, size in sizes.items()}
        self.latest = {column: size for column, size in sizes.items() if size >= LARGE_BYTES}
        self.largest = {column: size for column, size in fading.items() if size >= LARGE_BYTES}
