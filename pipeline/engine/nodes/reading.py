"""The leaves of a plan: numbered rows, and a user's iterable."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.feed import Feed
from mslaunch.pipeline.engine.loading import MOST_CHUNK_ROWS, Origin, SourceRows
from mslaunch.pipeline.engine.plan import Count, Node
from mslaunch.pipeline.engine.randomness import derive, keys_at
from mslaunch.pipeline.engine.run import Lap, Run
from mslaunch.pipeline.engine.sampling import Sampling
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets
from mslaunch.pipeline.errors import add_place

BLOCK = 4 * MOST_CHUNK_ROWS
ITERATED_ROWS_AHEAD = 256
ITERATED_BYTES_AHEAD = 8 << 20  # with the chunks in work, under the 64 MiB past which glibc maps and unmaps a heap
LINGER_SECONDS = 0.004  # handing rows on one by one costs more than many transforms do


@dataclass(frozen=True, eq=False)
class Read(Node):
    name: str
    source: Source
    sampling: Sampling
    handle: Any = None  # the dataset that this was compiled from, for `to_json`

    @property
    def columns(self) -> tuple[str, ...]:
        return self.source.columns

    @property
    def takes_a_share(self) -> bool:
        return self.sampling.shards.count > 1 or self.sampling.sharded_within

    def origin(self, run: Run) -> Origin:
        return SourceRows(self.source, f"read {self.name}")

    def order(self, run: Run, lap: Lap) -> np.ndarray:
        latest: dict[int, np.ndarray] = run.keep((self.id, "order"), dict)
        if self.sampling.opaque or lap.order not in latest:
            latest.clear()
            latest[lap.order] = self.sampling.order(self.source, np.random.default_rng(lap.order))
        return latest[lap.order]

    def _positions(self, run: Run, lap: Lap, total: int) -> np.ndarray:
        shards = self.sampling.shards
        rng = np.random.default_rng(derive(lap.order, shards.id))
        if (seen := run.seen.get((self.id, lap.draws))) is None:
            return shards.deal(total, rng)
        left = np.flatnonzero(~seen)
        return left[replace(shards, pad=False).deal(len(left), rng)]

    def stream(self, run: Run, lap: Lap, start: int = 0) -> Stream:
        recipe = run.keep((self.id, Recipe), lambda: Recipe(self.origin(run), self.source.describe))
        order = self.order(run, lap)
        positions = self._positions(run, lap, len(order))
        for at in range(start, len(positions), BLOCK):
            block = positions[at : at + BLOCK]
            indices = order[block % len(order)]
            keys = keys_at(derive(lap.draws, self.id), block)
            if self.sampling.sharded_within:  # ranks then share positions, and must not share random numbers
                keys = keys_at(derive(self.id), keys ^ indices.astype(np.uint64))
            yield Tickets.of(recipe, indices, keys)

    def count(self, run: Run, lap: Lap) -> Count:
        if not self.sampling.opaque:
            total = run.keep((self.id, "total"), lambda: len(self.order(run, lap)))
        elif run.measuring:
            total = self.sampling.length() if self.sampling.length else len(self.order(run, lap))
        else:
            return None
        return len(self._positions(run, lap, total))

    def trace(self, run: Run, lap: Lap, positions: np.ndarray) -> Iterator[tuple[Node, Lap, np.ndarray]]:
        if self.sampling.opaque or self.sampling.sharded_within or self.sampling.shards.limit:
            yield from super().trace(run, lap, positions)
        total = len(self.order(run, lap))
        yield self, lap, self._positions(run, lap, total)[positions] % max(total, 1)

    def identity(self) -> object:
        return "read", self.source.fingerprint(), self.sampling.name


@dataclass(frozen=True, eq=False)
class Iterate(Node):
    """Rows that can only be had one after another. A thread of its own asks for them, since asking may block."""

    name: str
    names: tuple[str, ...]
    rows: Callable[[], Iterable[tables.Row]]
    length: int | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.names

    @property
    def is_lazy(self) -> bool:
        return False

    def count(self, run: Run, lap: Lap) -> Count:
        # A stated length is reported, and never relied on to skip rows.
        return self.length if run.measuring and self.length is not None else super().count(run, lap)

    def _timed_rows(self, start: int) -> Iterator[tuple[tables.Row, float]]:
        number, began = 0, time.perf_counter()
        try:
            for row in self.rows():
                if number >= start:
                    yield row, time.perf_counter() - began
                number, began = number + 1, time.perf_counter()
        except Exception as error:
            add_place(error, self._describe(number))
            raise

    def _describe(self, number: int) -> str:
        return f"row {number} of {self.name}"

    def stream(self, run: Run, lap: Lap, start: int = 0) -> Stream:
        recipe = run.keep((self.id, Recipe), lambda: Recipe(None, self._describe))
        feed = Feed(run, self._timed_rows(start), _enough_ahead)
        linger = 0.0  # the workers are idle until the first rows come
        keys = np.empty(0, np.uint64)
        try:
            while taken := feed.take(ITERATED_ROWS_AHEAD, linger):
                linger = LINGER_SECONDS
                rows, seconds = zip(*taken, strict=True)
                run.ledger.add(self.name, sum(seconds), len(rows))
                numbers = np.arange(start, start + len(rows))
                if len(keys) < len(rows):  # a few keys cost as much as many
                    keys = keys_at(derive(lap.draws, self.id), np.arange(start, start + 4 * ITERATED_ROWS_AHEAD))
                yield Tickets.of(recipe, numbers, keys[: len(rows)], rows)
                start, keys = start + len(rows), keys[len(rows) :]
        finally:
            feed.close()

    def identity(self) -> object:
        return "iterate", self.names, self.length


def _enough_ahead(queue: deque[Any]) -> bool:
    return len(queue) >= ITERATED_ROWS_AHEAD or len(queue) * tables.size_in_bytes(queue[-1][0]) >= ITERATED_BYTES_AHEAD
