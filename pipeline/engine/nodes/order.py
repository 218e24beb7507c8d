"""Nodes that move the tickets of one stream without reading them."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, islice
from typing import Any

import numpy as np

from mslaunch.pipeline.engine.plan import Count, Node, RowForRow, Traced
from mslaunch.pipeline.engine.randomness import derive, keys_at
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets, window

_REKEYED = 1  # goes into the keys of `Rekey`, so that they differ from those of the sources


@dataclass(frozen=True, eq=False)
class Skip(Node):
    rows: int

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return self.child.stream(run, seeds, start + self.rows)

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        total = self.child.count(run, seeds)
        return None if total is None else max(total - self.rows, 0)

    def identity(self) -> object:
        return "skip", self.rows


@dataclass(frozen=True, eq=False)
class Take(Node):
    rows: int  # -1 for all

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return window(self.child.stream(run, seeds, start), 0, math.inf if self.rows < 0 else self.rows - start)

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        if self.rows < 0:
            return self.child.count(run, seeds)
        total = self.child.count(RunState() if run.measuring else run, seeds)
        # A child of unknown size may never end, so only the rows that are taken are counted.
        return super().count(run, seeds) if total is None else min(total, self.rows)

    def identity(self) -> object:
        return "take", self.rows


@dataclass(frozen=True, eq=False)
class Stride(Node):
    """One rank's share of any stream, with no padding."""

    ranks: int
    rank: int

    @property
    def is_sharded(self) -> bool:
        return self.ranks > 1

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        seen = 0
        for block in self.child.stream(run, seeds, start * self.ranks):
            share = block[(self.rank - seen) % self.ranks :: self.ranks]
            seen += len(block)
            if len(share):
                yield share

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        total = self.child.count(run, seeds)
        return total if total is None or total == math.inf else len(range(self.rank, int(total), self.ranks))

    def identity(self) -> object:
        return "stride", self.ranks


@dataclass(frozen=True, eq=False)
class Repeat(Node):
    times: int  # -1 for ever
    keeps_seeds: bool = False  # for `repeat(1)` on a side of a zip, which must shuffle and draw as the other sides do

    def _repetitions(self, seeds: PassSeeds) -> Iterator[PassSeeds]:
        if self.keeps_seeds:
            return iter([seeds])
        return map(seeds.repetition, count() if self.times < 0 else range(self.times))

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        if self.child.count(run, next(self._repetitions(seeds))) is None:
            yield from self._uncounted(run, seeds, start)
            return
        for each in self._repetitions(seeds):
            size = self.child.count(run, each)
            assert size is not None
            if start < size:
                yield from self.child.stream(run, each, start)
            elif size == 0 and not run.seen:
                return
            start = int(max(start - size, 0))

    def _uncounted(self, run: RunState, seeds: PassSeeds, start: int) -> Stream:
        if self.times == 1:
            return self.child.stream(run, next(self._repetitions(seeds)), start)

        def blocks() -> Stream:
            for each in self._repetitions(seeds):
                stream = self.child.stream(run, each)
                first = next(stream, None)
                if first is not None:
                    yield first
                    yield from stream
                elif self.times < 0:
                    return

        return window(blocks(), start)

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        size = self.child.count(run, next(self._repetitions(seeds)))
        if size is None or (size == 0 and not run.seen):
            return size
        if self.times < 0:
            return math.inf
        if not run.seen:
            return size * self.times
        return size + sum(self.child.count(run, each) or 0 for each in islice(self._repetitions(seeds), 1, None))

    def trace(self, run: RunState, seeds: PassSeeds, positions: np.ndarray) -> Traced:
        for each in self._repetitions(seeds):
            size = self.child.count(run, each)
            if not len(positions) or size is None:
                return
            yield from self.child.trace(run, each, positions[positions < size])
            positions = (positions[positions >= size] - size).astype(np.int64)

    def identity(self) -> object:
        return "repeat", self.times


@dataclass(frozen=True, eq=False)
class ShuffleBuffer(RowForRow):
    """A sliding buffer: each arrival takes a random slot, and the ticket that was there goes out."""

    size: int

    @cached_property
    def _number(self) -> int:
        """Seeds the shuffle. Unlike the node's id, it is equal for equal chains, such as the two sides of a `zip`."""
        return sum(isinstance(node, ShuffleBuffer) for node in self.walk())

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        # To resume, shuffle bare positions to find the oldest row still in the buffer. Rows before it have been
        # given out already, so dummy tickets take their place and they are not made again.
        total = self.child.count(run, seeds) if start else None
        first = 0
        if total is not None:
            if start >= total:
                return iter(())
            first = int(self._permutation(seeds, int(min(total, start + self.size)))[start:].min())
        gone = [Tickets.of(_GONE, np.zeros(first, np.int64), np.zeros(first, np.uint64))] if first else []
        return window(self._slide(seeds, chain(gone, self.child.stream(run, seeds, first)), Tickets.join), start)

    def _permutation(self, seeds: PassSeeds, total: int) -> np.ndarray:
        return np.concatenate([np.arange(0), *self._slide(seeds, iter([np.arange(total)]), np.concatenate)])

    def _slide(self, seeds: PassSeeds, blocks: Iterator[Any], join: Callable[[list[Any]], Any]) -> Iterator[Any]:
        """Works on tickets and on bare positions alike, and gives one order however they are cut into blocks."""
        key = derive(seeds.order, self._number)
        filling, filled = [], 0
        for block in blocks:
            filling.append(block)
            filled += len(block)
            if filled >= self.size:
                break
        if not filled:
            return
        start = join(filling)
        buffer, arrived = join([start[: self.size]]), 0
        blocks = chain([join([start[self.size :]])], blocks)
        del start, filling
        for block in filter(len, blocks):
            slots = (keys_at(key, np.arange(arrived, arrived + len(block))) % np.uint64(self.size)).astype(np.int64)
            arrived += len(block)
            leaving = buffer[slots]
            # Where a block hits a slot twice, the second arrival pushes out the first.
            by_slot = np.argsort(slots, kind="stable")
            again = slots[by_slot[1:]] == slots[by_slot[:-1]]
            leaving[by_slot[1:][again]] = block[by_slot[:-1][again]]
            staying = by_slot[np.append(~again, True)]
            buffer[slots[staying]] = block[staying]
            yield leaving
        yield buffer[np.random.default_rng(key).permutation(len(buffer))]

    def trace(self, run: RunState, seeds: PassSeeds, positions: np.ndarray) -> Traced:
        total = min(self.child.count(run, seeds) or 0, int(positions.max(initial=0)) + 1 + self.size)
        return self.child.trace(run, seeds, self._permutation(seeds, int(total))[positions])

    def identity(self) -> object:
        return "shuffle", self.size


_GONE = Recipe(None, str)


@dataclass(frozen=True, eq=False)
class Rekey(RowForRow):
    """Gives each row a random key by its position here, so that the rows that a zip will pair have the same."""

    part: int  # differs between the parts of a concat
    ranks: int
    rank: int

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        key = derive(seeds.draws, self.part, _REKEYED)
        for block in self.child.stream(run, seeds, start):
            positions = np.arange(start, start + len(block)) * self.ranks + self.rank
            start += len(block)
            yield Tickets(block.recipes, block.indices, keys_at(key, positions), block.payload)


@dataclass(frozen=True, eq=False)
class FixedOrder(RowForRow):
    """Everything below is shuffled the same way on every pass, so that the parts of a `split` never overlap."""

    seed: int

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return self.child.stream(run, seeds._replace(order=derive(self.seed), seeded=True), start)

    def identity(self) -> object:
        return "fixed", self.seed
