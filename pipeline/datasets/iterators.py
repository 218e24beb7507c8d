"""Iterators over a dataset: epochs, saved states and timings."""

import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.base.settings import loaded_mindspore, settings
from mslaunch.pipeline.datasets import paired_draws, paired_draws_v1
from mslaunch.pipeline.datasets.meter import Meter
from mslaunch.pipeline.engine import autotune, saved_state, tables
from mslaunch.pipeline.engine.executor import force
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.run import Lap, Run, Seeds
from mslaunch.pipeline.engine.series import Series
from mslaunch.pipeline.engine.timings import Timings
from mslaunch.pipeline.errors import DataError


class Array(np.ndarray):
    """What stands for `mindspore.Tensor` where MindSpore is not loaded."""

    def asnumpy(self) -> np.ndarray:
        return self.view(np.ndarray)


def _converter(output_numpy: bool, do_copy: bool) -> Callable[[Any], Any]:
    mindspore = loaded_mindspore()

    def convert(value: Any) -> Any:
        if type(value) is not np.ndarray:
            if isinstance(value, dict):
                return {key: convert(np.asarray(v) if np.isscalar(v) else v) for key, v in value.items()}
            return value
        value = value.copy() if do_copy else tables.owned(value)
        if output_numpy or (mindspore and value.dtype.kind in "SU"):
            return value
        return mindspore.Tensor.from_numpy(value) if mindspore else value.view(Array)

    return convert


def seeds_for(plan: Node) -> Seeds:
    return Seeds.choose(any(node.takes_a_share for node in plan.walk()))


def open_run(plan: Node, measuring: bool = False) -> Run:
    run = Run(autotune.pool_size(plan), measuring)
    try:
        for node in plan.walk():
            node.open(run)
    except BaseException:
        run.close()
        raise
    return run


def rows_of(run: Run, plan: Node, lap: Lap, start: int = 0) -> Iterator[tables.Row]:
    for loaded in force(run, plan.stream(run, lap, start), "iterator"):
        rows = tables.rows(loaded.table)[::-1]
        del loaded  # so that a batch's memory is free as soon as its receiver drops it
        while rows:
            yield rows.pop()


def _confirmed(rows: Iterator[tables.Row], series: Series) -> Iterator[tables.Row]:
    """Making the first row starts every user's series that the rows before it came from."""
    first = list(islice(rows, 1))
    series.confirm()
    if first:
        yield first.pop()
        yield from rows


def _aligned(plan: Node, alignment: int) -> Node:
    if not alignment:
        return plan
    return paired_draws_v1.aligned(plan) if alignment == 1 else paired_draws.aligned(plan)


class TupleIterator:
    """Gives rows as lists. It raises StopIteration at the end of each epoch, and then goes on with the next."""

    _row_type: type = list

    def __init__(self, plan: Node, num_epochs: int, output_numpy: bool, do_copy: bool, first_step: tuple[int, int]):
        check_int("num_epochs", num_epochs, -1)
        if num_epochs == 0:
            raise ValueError("num_epochs must be -1 or at least 1, got 0")
        check_type("output_numpy", output_numpy, bool)
        check_type("do_copy", do_copy, bool)
        self._unaligned_plan, self._columns = plan, plan.columns
        self._epochs_left = num_epochs
        self._convert = _converter(output_numpy, do_copy or settings.do_copy)
        self._cursor = saved_state.Cursor(seeds_for(plan), saved_state.alignment_if_seeded(), *first_step)
        self._plan = _aligned(plan, self._cursor.alignment)
        self._meter = Meter()
        self._tuned_at = Timings((), 0, 0)
        self._run: Run | None = None
        self._rows: Iterator[tables.Row] | None = None
        self._close_run: Callable[[], object] = lambda: None
        self._pid = os.getpid()

    def __iter__(self) -> "TupleIterator":
        return self

    def __next__(self) -> Any:
        return self._next_row()

    def _next_row(self) -> list[Any]:
        if self._pid != os.getpid():  # threads do not survive a fork, but the position does
            self._pid, self._run, self._rows, self._meter = os.getpid(), None, None, Meter()
        meter = self._meter
        meter.asked = time.perf_counter()
        try:
            row = next(self._rows or self._begin_epoch(), None)
            if row is None:
                self._end_epoch()
            else:
                values = list(map(self._convert, row))
                self._cursor.position += 1
        except BaseException:
            self.close()
            raise
        finally:
            meter.latest = time.perf_counter()
            meter.waited += meter.latest - meter.asked
        if settings.enable_autotune:
            self._autotune()
        if row is None:
            raise StopIteration
        return values

    def _begin_epoch(self) -> Iterator[tables.Row]:
        if self._epochs_left == 0:
            raise DataError("This iterator has given all its epochs. Create another, or raise its num_epochs.")
        if not self._meter.began:
            self._meter.begin(self, self._plan)
        if self._run is None:
            self._run = open_run(self._plan)
            self._run.ledger, self._run.waited = self._meter.ledger, self._meter.present_wait
            self._close_run = weakref.finalize(self, self._run.close)
        run, cursor = self._run, self._cursor
        run.seen = saved_state.rows_seen(cursor, self._plan) if cursor.earlier else {}
        run.pads_rest = cursor.padded
        records = cursor.series.records() if cursor.position else []
        run.series = cursor.series = Series(records)
        self._plan.begin_epoch(run, cursor.epoch)
        rows = rows_of(run, self._plan, self._lap(), cursor.position)
        self._rows = _confirmed(rows, run.series) if records else rows
        return self._rows

    def _lap(self) -> Lap:
        return self._cursor.seeds.lap(self._cursor.epoch)

    def _end_epoch(self) -> None:
        assert self._run
        self._plan.end_epoch(self._run)
        self._cursor.next_epoch()
        self._rows = None
        self._epochs_left -= 1
        if self._epochs_left == 0:
            self.close()

    def _autotune(self) -> None:
        position, interval = self._cursor.position, settings.autotune_interval
        if position and not (
            interval and position % interval == 0 and self._plan.count(Run(), self._lap()) is not None
        ):
            return
        now = self.timings()
        better = autotune.tuned(self._plan, now.since(self._tuned_at))
        self._tuned_at = now
        if better:
            self.close()  # resuming is exact, so the rows cannot tell
            self._plan = better
        if settings.autotune_prefix:
            from mslaunch.pipeline.json_tree import save_tuned

            save_tuned(self._plan, now, settings.autotune_prefix)

    def close(self) -> None:
        """End the threads and workers now. Iterating again starts new ones at the same place."""
        self._close_run()
        self._run = self._rows = None

    @cached_property
    def _fingerprint(self) -> str:
        return saved_state.fingerprint(self._plan)

    def state_dict(self) -> dict[str, Any]:
        """Where this iterator stands: small, and fit for JSON. Any rank's state resumes every rank."""
        return saved_state.save(self._cursor, self._plan, self._fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place, with the seed that it was saved with."""
        cursor = saved_state.restore(state, self._plan, self._fingerprint)
        self.close()
        if cursor.alignment != self._cursor.alignment:
            self._plan = _aligned(self._unaligned_plan, cursor.alignment)
        self._cursor = cursor

    def timings(self) -> Timings:
        """The time that each stage took so far, and the one to blame for waiting."""
        return self._meter.timings()

    def get_col_names(self) -> list[str]:
        """In the order of a row's values."""
        return list(self._columns)

    def get_next(self) -> Any:
        """The 1.x spelling: the next row, or an empty one at the end of an epoch."""
        return next(self, self._row_type())

    stop = release = close


class DictIterator(TupleIterator):
    """Gives rows as dicts."""

    _row_type = dict

    def __next__(self) -> dict[str, Any]:
        return dict(zip(self._columns, self._next_row(), strict=True))
