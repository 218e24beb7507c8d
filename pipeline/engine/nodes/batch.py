"""Nodes that group tickets into batches. A batch is itself a lazy ticket, so skipping one reads nothing."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, count, repeat
from typing import Any

import numpy as np

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.chunks import Load, PendingTable
from mslaunch.pipeline.engine.collate import Collate
from mslaunch.pipeline.engine.executor import force_rows
from mslaunch.pipeline.engine.feed import replayed
from mslaunch.pipeline.engine.nodes.sync_wait import SyncWait
from mslaunch.pipeline.engine.plan import Count, Node, Traced
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.source import Column, Table
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets
from mslaunch.pipeline.errors import DataError, add_place


@dataclass(frozen=True)
class BatchInfo:
    """Tells `batch_size` and `per_batch_map` functions where they are. Both numbers start at 0."""

    _batch: int = 0
    _epoch: int = 0

    def get_batch_num(self) -> int:
        """The number of this batch in its epoch."""
        return self._batch

    def get_epoch_num(self) -> int:
        """The number of the epoch."""
        return self._epoch


@dataclass(frozen=True, eq=False)
class _Batches:
    """The origin of tickets whose payload is the tickets of their rows."""

    collate: Collate
    name = "batch"
    is_cut_into_chunks = False

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> PendingTable:
        batches: list[Tickets] = tickets.payload.tolist()
        bounds = list(pairwise(accumulate(map(len, batches), initial=0)))
        start = load.prepare(batches[0] if len(batches) == 1 else Tickets.join(batches))

        def collated(number: int, column: Column, rows: Tickets) -> Any:
            in_place = load.run.batch_blocks.stacked(column) if number in self.collate.plain else None
            return self.collate(number, column, rows, load.run.buffers.empty) if in_place is None else in_place

        def cut(wanted: slice, table: Table) -> Table:
            pairs = list(strict_zip(batches[wanted], bounds[wanted]))
            return [
                [collated(number, column[low:high], rows) for rows, (low, high) in pairs]
                for number, column in enumerate(table)
            ]

        return PendingTable(
            partial(cut, slice(None)), lambda: [start()], lambda at, table: cut(slice(at, at + 1), table)
        )


def _batch_recipe(collate: Collate) -> Recipe:
    return Recipe(_Batches(collate), "batch {}".format)


def _batch_tickets(recipe: Recipe, first: int, batches: Sequence[Tickets]) -> Tickets:
    keys = np.array([batch.keys[0] for batch in batches], np.uint64)
    return Tickets.of(recipe, np.arange(first, first + len(batches)), keys, batches)


@dataclass(frozen=True, eq=False)
class Batch(Node):
    size: int | Callable[[BatchInfo], int]
    drop_remainder: bool
    collate: Collate

    def open(self, run: RunState) -> None:
        if isinstance(self.size, int):
            self.child.goes_to_batch(run, self.size, frozenset(self.columns[number] for number in self.collate.plain))

    def begin_epoch(self, run: RunState, epoch: int, batch_rows: int = 1) -> None:
        super().begin_epoch(run, epoch, batch_rows * (self.size if isinstance(self.size, int) else 1))

    def _sizes(self, seeds: PassSeeds) -> Iterator[int]:
        if isinstance(self.size, int):
            yield from repeat(self.size)
        else:
            for number in count():
                size = self.size(BatchInfo(number, seeds.epoch))
                if not isinstance(size, (int, np.integer)) or size < 1:
                    raise DataError(f"batch: the batch_size function must return a positive integer, got {size!r}")
                yield int(size)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        if isinstance(self.size, int):
            yield from self._grouped(run, seeds, self.child.stream(run, seeds, start * self.size), start)
        else:
            batches = self._grouped(run, seeds, self.child.stream(run, seeds), 0)
            yield from replayed(run, self.id, "The batch_size function", batches, start)

    def _grouped(self, run: RunState, seeds: PassSeeds, stream: Stream, number: int) -> Stream:
        """Cut the stream into batches, numbered from `number`."""
        recipe = run.keep((self.id, Recipe), lambda: _batch_recipe(self.collate))
        sizes = self._sizes(seeds)
        pending: list[Tickets] = []
        waiting = 0  # rows in `pending`
        size = 0  # of the next batch; a user's function is asked for it only once that batch has a row
        for block in stream:
            pending.append(block)
            waiting += len(block)
            size = size or next(sizes)
            if waiting < size:
                continue
            rows = block if len(pending) == 1 else Tickets.join(pending)
            batches, at = [], 0
            while 0 < size <= waiting:
                batches.append(rows[at : at + size])
                at += size
                waiting -= size
                size = next(sizes) if waiting else 0
            pending = [rows[at:]] if waiting else []
            yield _batch_tickets(recipe, number, batches)
            number += len(batches)
        if not waiting:
            return
        for node in self.child.walk():
            if isinstance(node, SyncWait) and not run.measuring:
                # For `sync_wait`, a short batch counts as a whole one, and a dropped one as none.
                node.gate.allow(waiting if self.drop_remainder else waiting - size)
        if not self.drop_remainder:
            yield _batch_tickets(recipe, number, [Tickets.join(pending)])

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        if not isinstance(self.size, int) and not run.measuring:
            return None
        rows = self.child.count(run, seeds)
        if rows is None or rows in (0, math.inf):
            return rows
        if isinstance(self.size, int):
            return rows // self.size if self.drop_remainder else -(-rows // self.size)
        number, end = next((n, end) for n, end in enumerate(accumulate(self._sizes(seeds)), 1) if end >= rows)
        return number - 1 if end > rows and self.drop_remainder else number

    def trace(self, run: RunState, seeds: PassSeeds, positions: np.ndarray) -> Traced:
        if not isinstance(self.size, int):
            return super().trace(run, seeds, positions)
        rows = (positions[:, None] * self.size + np.arange(self.size)).ravel()
        return self.child.trace(run, seeds, rows[rows < (self.child.count(run, seeds) or 0)])

    def identity(self) -> object:
        return "batch", isinstance(self.size, int)


@dataclass(frozen=True, eq=False)
class BucketBatch(Node):
    """Batches rows of like length together. Each bucket has its own batch size and padding."""

    inputs: tuple[str, ...]
    length_of: Callable[..., Any] | None
    boundaries: tuple[int, ...]
    sizes: tuple[int, ...]
    collates: tuple[Collate | None, ...]  # None for a bucket that may not be used
    drop_remainder: bool

    is_lazy = False

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return replayed(run, self.id, "bucket_batch_by_length", self._batches(run, seeds), start)

    def _bucket(self, row: tables.Row, inputs: tuple[int, ...]) -> int:
        values = [tables.owned(row[column]) for column in inputs]
        length = int(np.asarray(self.length_of(*values)).item()) if self.length_of else len(values[0])
        bucket = bisect.bisect_right(self.boundaries, length)
        if self.collates[bucket] is None:
            raise DataError(
                f"bucket_batch_by_length: a length of {length} is past the last boundary, so there is no boundary "
                "to pad to. Add a larger one, or turn pad_to_bucket_boundary off."
            )
        return bucket

    def _batches(self, run: RunState, seeds: PassSeeds) -> Stream:
        inputs = self.child.column_numbers("bucket_batch_by_length", self.inputs)
        recipes = run.keep((self.id, Recipe), lambda: {n: _batch_recipe(c) for n, c in enumerate(self.collates) if c})
        buckets: list[list[Tickets]] = [[] for _ in self.sizes]
        numbers = count()

        def emptied(bucket: int) -> Tickets:
            rows, buckets[bucket] = Tickets.join(buckets[bucket]), []
            return _batch_tickets(recipes[bucket], next(numbers), [rows])

        for block in force_rows(run, self.child.stream(run, seeds), self.id):
            for position, row in enumerate(block.payload.tolist()):
                try:
                    bucket = self._bucket(row, inputs)
                except Exception as error:
                    add_place(error, block.describe(position))
                    raise
                buckets[bucket].append(block[np.array([position])])
                if len(buckets[bucket]) == self.sizes[bucket]:
                    yield emptied(bucket)
        if not self.drop_remainder:
            yield from (emptied(bucket) for bucket in range(len(buckets)) if buckets[bucket])

    def identity(self) -> object:
        return "bucket", self.boundaries, self.sizes
