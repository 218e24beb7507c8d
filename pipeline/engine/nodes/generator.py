"""The leaf of a plan that is a user's iterable."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.feed import checking_feed
from mslaunch.pipeline.engine.plan import Count, NamedColumns
from mslaunch.pipeline.engine.randomness import derive, keys_at
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.series import RecordedPass
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets
from mslaunch.pipeline.errors import add_place

ROWS_AHEAD = 256
BYTES_AHEAD = 8 << 20
LINGER_SECONDS = 0.004  # rows are collected for this long, since passing them on singly costs more than many transforms

Taken = tuple[tables.Row, float]  # a row, and the seconds that it took


@dataclass(frozen=True, eq=False)
class Iterate(NamedColumns):
    """Rows that can only be had one after another. A thread of its own asks for them, since asking may block."""

    name: str
    rows: Callable[[], Iterable[tables.Row]]  # starts a pass, whose rows share no memory with the user's
    length: int | None
    owner: object  # the user's object or function

    is_lazy = False

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        # A stated length is reported, and never relied on to skip rows.
        return self.length if run.measuring and self.length is not None else super().count(run, seeds)

    def _timed_rows(self, this_pass: RecordedPass, start: int) -> Iterator[Taken]:
        number, began = 0, time.perf_counter()
        try:
            with this_pass:
                for row in self.rows():
                    this_pass.add(row)
                    if number >= start:
                        yield row, time.perf_counter() - began
                    number, began = number + 1, time.perf_counter()
        except Exception as error:
            add_place(error, self._describe(number))
            raise

    def _describe(self, number: int) -> str:
        return f"row {number} of {self.name}"

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        recipe = run.keep((self.id, Recipe), lambda: Recipe(None, self._describe))
        key, keys = derive(seeds.draws, self.id), np.empty(0, np.uint64)
        this_pass = run.new_pass(self.id, self.name, self.owner)
        linger = 0.0  # the workers are idle until the first rows come
        with checking_feed(run, this_pass, self._timed_rows(this_pass, start), _enough_ahead) as feed:
            while taken := feed.take(ROWS_AHEAD, linger):
                linger = LINGER_SECONDS
                rows, seconds = strict_zip(*taken)
                run.totals.add(self.name, sum(seconds), len(rows))
                if len(keys) < len(rows):  # made in advance, since many cost little more than a few
                    keys = keys_at(key, np.arange(start, start + 4 * ROWS_AHEAD))
                yield Tickets.of(recipe, np.arange(start, start + len(rows)), keys[: len(rows)], rows)
                start, keys = start + len(rows), keys[len(rows) :]

    def identity(self) -> object:
        return "iterate", self.names, self.length


def _enough_ahead(queue: deque[Taken]) -> bool:
    rows = len(queue)
    if 8 < rows < ROWS_AHEAD and rows % 4:  # measuring every small row would cost as much as making it
        return False
    return rows >= ROWS_AHEAD or rows * tables.size_in_bytes(queue[-1][0]) >= BYTES_AHEAD
