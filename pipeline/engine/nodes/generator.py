"""The leaf of a plan that is a user's iterable."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.plan import Count, Node
from mslaunch.pipeline.engine.randomness import derive, key_at, keys_at
from mslaunch.pipeline.engine.replay import checking_feed
from mslaunch.pipeline.engine.run import Lap, Run
from mslaunch.pipeline.engine.series import Pass
from mslaunch.pipeline.engine.steps import Step
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets
from mslaunch.pipeline.errors import add_place

ROWS_AHEAD = 256
BYTES_AHEAD = 8 << 20  # with the chunks in work, under the 64 MiB past which glibc maps and unmaps a heap
LINGER_SECONDS = 0.004  # handing rows on one by one costs more than many transforms do
LARGE_BYTES = 128 << 10  # smaller values are quicker to transform by the chunk

Taken = tuple[tables.Row, float, bool]  # a row, the seconds that it took, and whether it has had the step


@dataclass(frozen=True, eq=False)
class Iterate(Node):
    """Rows that can only be had one after another. A thread of its own asks for them, since asking may block."""

    name: str
    names: tuple[str, ...]
    rows: Callable[[bool], Iterable[tables.Row]]  # copies if True; or else each is good until the next is asked for
    length: int | None
    owner: object  # the user's object or function

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.names

    @property
    def is_lazy(self) -> bool:
        return False

    def count(self, run: Run, lap: Lap) -> Count:
        # A stated length is reported, and never relied on to skip rows.
        return self.length if run.measuring and self.length is not None else super().count(run, lap)

    def _timed_rows(self, this_pass: Pass, start: int, step: Step | None, key: int) -> Iterator[Taken]:
        number, began = 0, time.perf_counter()
        try:
            with this_pass:
                for row in self.rows(step is None):
                    this_pass.add(row)
                    if number >= start:
                        row, done = _kept(row, step, key, number) if step else (row, False)
                        yield row, time.perf_counter() - began, done
                    number, began = number + 1, time.perf_counter()
        except Exception as error:
            add_place(error, self._describe(number))
            raise

    def _describe(self, number: int) -> str:
        return f"row {number} of {self.name}"

    def stream(self, run: Run, lap: Lap, start: int = 0, step: Step | None = None) -> Stream:
        """`step` follows at once, and may cost no more than a copy. Its result then serves as the row's copy."""
        recipe = run.keep((self.id, Recipe), lambda: Recipe(None, self._describe))
        key, keys = derive(lap.draws, self.id), np.empty(0, np.uint64)
        this_pass = run.new_pass(self.id, self.name, self.owner)
        linger = 0.0  # the workers are idle until the first rows come
        with checking_feed(run, this_pass, self._timed_rows(this_pass, start, step, key), _enough_ahead) as feed:
            while taken := feed.take(ROWS_AHEAD, linger):
                linger = LINGER_SECONDS
                rows, seconds, done = zip(*taken, strict=True)
                run.ledger.add(self.name, sum(seconds), len(rows))
                if len(keys) < len(rows):  # a few keys cost as much as many
                    keys = keys_at(key, np.arange(start, start + 4 * ROWS_AHEAD))
                block = Tickets.of(recipe, np.arange(start, start + len(rows)), keys[: len(rows)], rows)
                if step and not all(done):
                    block.recipes[np.logical_not(done)] = recipe.then(step)
                yield block
                start, keys = start + len(rows), keys[len(rows) :]

    def identity(self) -> object:
        return "iterate", self.names, self.length


def _kept(row: tables.Row, step: Step, key: int, number: int) -> tuple[tables.Row, bool]:
    """A row that shares nothing with the iterable's, and whether it has had the step."""
    first, fresh, done = row[step.inputs[0]], None, False
    if type(first) is np.ndarray and first.nbytes >= LARGE_BYTES and step.costs_a_copy(first):
        with suppress(Exception):  # the workers will fail alike, and treat the error as they are set to
            values = tuple([row[column] for column in step.inputs])
            results = step.compute_row(values, key_at(key, number), step.operations)
            fresh = None if np.may_share_memory(results[0], first) else results[0]
            row, done = tuple(step.arrange(row, results)), True
    return tuple([each if each is fresh else tables.as_value(each, True) for each in row]), done


def _enough_ahead(queue: deque[Taken]) -> bool:
    return len(queue) >= ROWS_AHEAD or len(queue) * tables.size_in_bytes(queue[-1][0]) >= BYTES_AHEAD
