"""Feeds our rows to the real `GeneratorDataset`, for what only MindSpore's engine can do: sinking to a device."""

from __future__ import annotations

import copy
import math
import threading
import weakref
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import islice
from typing import Any

from mslaunch.pipeline.base.settings import Settings, settings
from mslaunch.pipeline.datasets import size_and_shapes
from mslaunch.pipeline.datasets.iterators import TupleIterator
from mslaunch.pipeline.datasets.model_training import Training, calling_training
from mslaunch.pipeline.errors import DataError

# Our dataset answers these for the bridge. MindSpore would run the pipeline to find out.
_QUESTIONS = (
    *("get_dataset_size", "get_batch_size", "get_repeat_count"),
    *("output_shapes", "output_types", "num_classes", "get_class_indexing"),
)
_copied_prefetch_size = Settings.prefetch_size


class _Epochs:
    """The source of one MindSpore pipeline. Each pass is the next epoch of one iterator, which keeps its workers."""

    def __init__(self, rows: TupleIterator, first: tuple[int, int]) -> None:
        self.first = first  # the epoch and the position at which a new reader starts
        self._rows = rows
        self._reader: int | None = None
        self._closed = False

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if self._closed:
            return
        # To recover from a fault, MindSpore builds its pipeline again around this same source, on a new thread.
        if self._reader != threading.get_native_id():
            self._reader = threading.get_native_id()
            self._start()
        try:
            for row in self._one_pass():
                yield tuple(row)
                if self._closed:
                    return
        except BaseException:
            if not self._closed:  # closing interrupts the wait for a row, which is no fault
                raise

    def _start(self) -> None:
        self._rows._move_to(*self.first)

    def _one_pass(self) -> Iterator[list[Any]]:
        return self._rows

    def close(self) -> None:
        self._closed = True
        self._rows.close()


class _Steps(_Epochs):
    """Exactly the steps that `Model` will take. The device would wait for ever for those that a short epoch lacks."""

    def __init__(self, rows: TupleIterator, first: tuple[int, int], steps: int, epoch_size: int) -> None:
        super().__init__(rows, first)
        self._steps, self._epoch_size = steps, epoch_size

    def _start(self) -> None:
        super()._start()
        self._stream = _across_epochs(self._rows, self.first[1], self._steps, self._epoch_size)
        self._left = self._steps

    def _one_pass(self) -> Iterator[list[Any]]:
        """Passes have the dataset's nominal size, since `TimeMonitor` looks up MindSpore's figures by epoch."""
        is_last = self._left <= self._epoch_size
        self._left -= self._epoch_size
        return self._stream if is_last else islice(self._stream, self._epoch_size)


def _across_epochs(rows: TupleIterator, position: int, steps: int, epoch_size: int) -> Iterator[list[Any]]:
    while steps:
        row = next(rows, None)
        if row is not None:
            position, steps = position + 1, steps - 1
            yield row
        elif position:
            position = 0
        else:
            raise DataError(f"An epoch gave no rows, with {steps} steps left to train. Check its source and filters.")
    if position == epoch_size:
        next(rows, None)  # so that callbacks hear of the last epoch's end
    rows.close()


class _Link:
    """What a bridge shares with its copies. MindSpore deep-copies a dataset each time that it starts a pipeline."""

    def __init__(self, dataset: Any, bridge: object) -> None:
        self.dataset, self._bridge = dataset, bridge
        self.is_sunk = False
        self.sources: weakref.WeakSet[_Epochs] = weakref.WeakSet()

    def __deepcopy__(self, memo: dict) -> _Link:
        return self

    def training(self) -> Training | None:
        return calling_training(self.dataset, self._bridge)

    def new_source(self) -> _Epochs:
        training = self.training()
        first = self.dataset._first_step(training)
        rows = self.dataset._iterator(TupleIterator, -1, True, False, first)
        rows._is_sunk = self.is_sunk
        if training and training.sink_size:
            size = self.dataset.get_dataset_size()
            source: _Epochs = _Steps(rows, first, training.sunk_steps(size), size)
        else:
            source = _Epochs(rows, first)
        self.sources.add(source)
        return source


def _copy_prefetch_size() -> None:
    """Bound MindSpore's queue of our rows. A size that was set on MindSpore itself stays until ours changes."""
    global _copied_prefetch_size
    if _copied_prefetch_size != settings.prefetch_size:
        _copied_prefetch_size = settings.prefetch_size
        # `vars` gives MindSpore's own function even after `activate()`.
        vars(import_module("mindspore.dataset.core.config"))["set_prefetch_size"](settings.prefetch_size)


@cache
def _bridge_class() -> Any:
    """Made on first use, as it needs MindSpore. `vars` gives MindSpore's own classes even after `activate()`."""
    generator_dataset: Any = vars(import_module("mindspore.dataset.engine.datasets_user_defined"))["GeneratorDataset"]
    transfer_dataset: Any = vars(import_module("mindspore.dataset.engine.datasets"))["TransferDataset"]

    class GeneratorDataset(generator_dataset):
        def __init__(self, dataset: Any) -> None:
            columns = list(dataset._visible_plan().columns)
            super().__init__(lambda: iter(()), columns, shuffle=False)  # `parse` gives the source
            self._link = _Link(dataset, self)
            for question in _QUESTIONS:
                setattr(self, question, _asker(dataset, question))

        def parse(self, children: Any = None) -> Any:
            """MindSpore calls this once for each pipeline that it starts, so each gets an iterator of its own."""
            _copy_prefetch_size()
            source = self._link.new_source()
            plain = generator_dataset(source, self.column_names, shuffle=False)
            # MindSpore fails an epoch that differs from a stated length. Only its own later operations need one.
            if not self._link.is_sunk and not source.first[1]:
                plain.source_len = size_and_shapes.fixed_size(self._link.dataset._plan()) or -1
            return copy.deepcopy(plain).parse(children)  # older releases prepare the source while copying

        def get_col_names(self) -> list[str]:
            return list(self.column_names)

        def set_init_step(self, init_step: int) -> None:
            self._link.dataset.set_init_step(init_step)

        def get_init_step(self) -> int:
            return 0  # our iterator starts at that step, so MindSpore must not skip rows too

        def device_que(self, *options: Any, **named: Any) -> Any:
            _copy_prefetch_size()
            self._link.is_sunk = True
            queue = super().device_que(*options, **named)
            queue.__class__ = TransferDataset
            queue._bridge_link = self._link
            return queue

    class TransferDataset(transfer_dataset):
        def send(self, num_epochs: int = -1) -> None:
            link = self._bridge_link
            _copy_total_batch(link.dataset, self.children[0])
            training = link.training()
            if training:
                size = link.dataset.get_dataset_size()
                num_epochs = math.ceil(training.sunk_steps(size) / size)
            self._close_sources()
            super().send(num_epochs)

        def _reset(self, step: int, dataset_size: int) -> None:
            """Go back to `step` after a fault. MindSpore only restarts; our iterator finds the place."""
            if not hasattr(transfer_dataset, "get_init_step"):  # 2.0 hangs here on a source with no length.
                raise NotImplementedError(
                    "Before 2.2, MindSpore cannot rewind this dataset to recover within a run. Start the job again "
                    "with initial_epoch, or set `engine: mindspore` in job.yaml."
                )
            for source in self._bridge_link.sources:
                source.first = self._bridge_link.dataset._place_of(step)
            super()._reset(0, dataset_size)

        def release(self) -> None:
            self._close_sources()  # first, since MindSpore waits for its reader, which may be held at a `sync_wait`
            super().release()

        def _close_sources(self) -> None:
            for source in list(self._bridge_link.sources):
                source.close()

    return GeneratorDataset


def _asker(dataset: Any, question: str) -> Any:
    """A function, since MindSpore would deep-copy the dataset of a bound method and so lose its known answers."""
    return lambda *arguments, **named: getattr(dataset, question)(*arguments, **named)


def _copy_total_batch(dataset: Any, bridge: Any) -> None:
    """`Model` leaves the number of steps of each run on the dataset that it was given."""
    total = getattr(dataset, "__total_batch__", settings.sending_batches)
    if total:
        bridge.__total_batch__ = total


def wrap(dataset: Any) -> Any:
    return _bridge_class()(dataset)


def device_queue(dataset: Any, send_epoch_end: bool, create_data_info_queue: bool, queue_name: str) -> Any:
    bridge = wrap(dataset)
    _copy_total_batch(dataset, bridge)
    named = {"queue_name": queue_name} if queue_name else {}  # the oldest releases have no such argument
    return bridge.device_que(send_epoch_end, create_data_info_queue, **named)
