"""Iterators over a dataset: epochs, saved states and timings."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.base.settings import loaded_mindspore, settings
from mslaunch.pipeline.datasets import paired_draws
from mslaunch.pipeline.datasets.meter import Meter
from mslaunch.pipeline.engine import autotune, saved_state, tables
from mslaunch.pipeline.engine.executor import force
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.row_kernels import RowKernels
from mslaunch.pipeline.engine.run import PassSeeds, RunState, Seeds
from mslaunch.pipeline.engine.scaling import Scaler
from mslaunch.pipeline.engine.series import Series
from mslaunch.pipeline.engine.timings import Timings
from mslaunch.pipeline.engine.transform import SeededOp
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.native.steps import ImageKernel

RowT = TypeVar("RowT")
SelfT = TypeVar("SelfT")


class Array(np.ndarray):
    """Takes the place of `mindspore.Tensor` where MindSpore is not loaded."""

    def asnumpy(self) -> np.ndarray:
        return self.view(np.ndarray)


def _converter(output_numpy: bool, do_copy: bool) -> Callable[[Any], Any]:
    mindspore = loaded_mindspore()

    def convert(value: Any) -> Any:
        if type(value) is not np.ndarray:
            return convert_entry(value)
        value = value.copy() if do_copy else tables.owned(value)
        if output_numpy or (mindspore and value.dtype.kind in "SUO"):
            return value
        return mindspore.Tensor.from_numpy(value) if mindspore else value.view(Array)

    def convert_entry(value: Any) -> Any:
        """A dict column or anything inside it. As in MindSpore, numbers and text become arrays at any depth."""
        if isinstance(value, dict):
            return {key: convert(entry) for key, entry in value.items()}
        if isinstance(value, (list, tuple)):
            return list(map(convert, value)) if isinstance(value, list) else tuple(map(convert, value))
        if not isinstance(value, (int, float, str, np.generic)):
            return value
        return convert(np.asarray(value))

    return convert


def seeds_for(plan: Node) -> Seeds:
    return Seeds.choose(any(node.is_sharded for node in plan.walk()))


def fuse(operations: Sequence[SeededOp], earlier: Sequence[SeededOp], **how: bool) -> ImageKernel | None:
    from mslaunch.pipeline import fusion  # it imports the image transforms, which are slow to load

    return fusion.fuse(operations, earlier, **how)


RowKernels.fuser = fuse


def open_run(plan: Node, measuring: bool = False, earlier_iterators: dict[int, int] | None = None) -> RunState:
    run = RunState(autotune.pool_size(plan), measuring, fuse)
    run.earlier_iterators = earlier_iterators
    try:
        for node in plan.walk():
            node.open(run)
    except BaseException:
        run.close()
        raise
    return run


def rows_of(run: RunState, plan: Node, seeds: PassSeeds, start: int = 0) -> Iterator[tables.Row]:
    is_lazy = all(node.is_lazy for node in plan.walk())
    for loaded in force(run, plan.stream(run, seeds, start), "iterator", is_lazy=is_lazy):
        rows = tables.rows(loaded.table)[::-1]
        del loaded  # so that a batch's memory is free as soon as its receiver drops it
        while rows:
            yield rows.pop()


def _confirmed(rows: Iterator[tables.Row], series: Series) -> Iterator[tables.Row]:
    """Give no row until the replays of the user's code have passed their checks. Making the first row starts them."""
    first = list(islice(rows, 1))
    series.confirm()
    if first:
        yield first.pop()
        yield from rows


class _RowIterator(Generic[RowT]):
    dataset: Any  # the one that made this iterator
    _as_row: Any  # makes a row of a list of values
    _is_sunk = False  # whether MindSpore's device queue reads the rows, ahead of the script

    def __init__(
        self,
        plan: Node,
        num_epochs: int,
        output_numpy: bool,
        do_copy: bool,
        first_step: tuple[int, int],
        on_tuned: Callable[[Node, Timings], None],
    ) -> None:
        check_int("num_epochs", num_epochs, -1)
        if num_epochs == 0:
            raise ValueError("num_epochs must be -1 or at least 1, got 0")
        for name, flag in ("output_numpy", output_numpy), ("do_copy", do_copy):
            check_type(name, False if flag is None else flag, bool)
        self._unaligned_plan, self._columns = plan, plan.columns
        self._epochs_left = num_epochs
        self._convert = _converter(output_numpy, do_copy or settings.do_copy)
        self._cursor = saved_state.Cursor(seeds_for(plan), saved_state.alignment_if_seeded(), *first_step)
        self._plan = paired_draws.RULES[self._cursor.alignment](plan)
        self._meter = Meter()
        self._tuned_at, self._on_tuned = Timings((), 0, 0), on_tuned
        self._run: RunState | None = None
        self._rows: Iterator[tables.Row] | None = None
        self._scaler: Scaler | None = None
        self._close_run: Callable[[], object] = lambda: None
        self._pid = os.getpid()

    def __iter__(self: SelfT) -> SelfT:
        return self

    def __next__(self) -> RowT:
        return self._as_row(self._next_row())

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
        if self._scaler:
            self._scaler.review(meter.latest, meter.waited)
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
            self._run = open_run(self._plan, earlier_iterators=self._cursor.earlier_iterators)
            self._run.totals, self._run.waited = self._meter.totals, self._meter.present_wait
            self._close_run = weakref.finalize(self, self._run.close)
            scales = self._run.parallel_callers and self._run.settings.worker_scaling
            self._scaler = Scaler(self._run, self._meter.waited) if scales else None
        run, cursor = self._run, self._cursor
        run.seen = saved_state.rows_seen(cursor, self._plan) if cursor.earlier else {}
        run.pads_remainder = cursor.padded
        records = cursor.series.records() if cursor.position else []
        run.series = cursor.series = Series(records)
        self._plan.begin_epoch(run, cursor.epoch)
        self._began_at = cursor.position
        rows = rows_of(run, self._plan, self._pass_seeds(), cursor.position)
        self._rows = _confirmed(rows, run.series) if records else rows
        return self._rows

    def _pass_seeds(self) -> PassSeeds:
        return self._cursor.seeds.for_epoch(self._cursor.epoch)

    def _end_epoch(self) -> None:
        assert self._run
        self._plan.end_epoch(self._run)
        if self._is_sunk:
            self._run.sunk_steps = self._cursor.position - self._began_at
        self._cursor.next_epoch()
        self._rows = None
        self._epochs_left -= 1
        if self._epochs_left == 0:
            self.close()

    def _autotune(self) -> None:
        """Tune at the start of each epoch, and every `autotune_interval` steps if restarting there reads nothing."""
        position, interval = self._cursor.position, settings.autotune_interval
        is_due = position == 0 or (interval and position % interval == 0)
        if not is_due or (position and self._plan.count(RunState(), self._pass_seeds()) is None):
            return
        now = self.timings()
        better = autotune.tuned(self._plan, now.since(self._tuned_at))
        self._tuned_at = now
        if better:
            self.close()  # the next row starts a new run at the same place
            self._plan = better
        self._on_tuned(self._plan, now)

    def close(self) -> None:
        """End the threads and workers now. Iterating again starts new ones at the same place."""
        self._close_run()
        self._run = self._rows = self._scaler = None

    def _move_to(self, epoch: int, position: int) -> None:
        self.close()
        self._cursor.next_epoch()
        self._cursor.epoch, self._cursor.position = epoch, position

    @cached_property
    def _fingerprint(self) -> str:
        return saved_state.fingerprint(self._plan)

    def state_dict(self) -> dict[str, Any]:
        """Where this iterator stands: small, and fit for JSON. Any rank's state resumes every rank.

        If your own generator, sampler or filter is random, save a state for each rank. The state then holds the
        generators of `random`, NumPy and PyTorch, and any that are attributes of your source or sampler or variables of
        your generator function, at up to 20 kB each. It also holds integer attributes with `epoch` or `seed` in their
        name.
        """
        return saved_state.save(self._cursor, self._plan, self._fingerprint)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved place, with the seed that it was saved with.

        Most pipelines read nothing before that place. A `shuffle` after a function of yours calls it again for the rows
        in its buffer. These go through the epoch again up to the place: `filter`, `flat_map`, `bucket_batch_by_length`,
        a `batch_size` function, skipped bad rows, your own sampler, and a `GeneratorDataset` that can only be iterated.
        If the rows then differ, the first `next` raises `DataError`. Values over 4 kB are compared only by a sample,
        and a state of version 1 has no checksum to compare with.
        """
        cursor = saved_state.restore(state, self._plan, self._fingerprint)
        self.close()
        if cursor.alignment != self._cursor.alignment:
            self._plan = paired_draws.RULES[cursor.alignment](self._unaligned_plan)
        self._cursor = cursor

    def timings(self) -> Timings:
        """The time that each stage took so far, and the one to blame for waiting."""
        return self._meter.timings()

    def get_col_names(self) -> list[str]:
        """The column names, in the order of a row's values."""
        return list(self._columns)

    def get_next(self) -> RowT:
        """The 1.x spelling: the next row, or an empty one at the end of an epoch."""
        return next(self, self._as_row([]))

    stop = release = terminate = close


class TupleIterator(_RowIterator[list[Any]]):
    """Gives rows as lists. It raises StopIteration at the end of each epoch, and then goes on with the next."""

    _as_row = list


class DictIterator(_RowIterator[dict[str, Any]]):
    """Gives rows as dicts. It raises StopIteration at the end of each epoch, and then goes on with the next."""

    def _as_row(self, values: list[Any]) -> dict[str, Any]:
        return dict(zip(self._columns, values))
