"""Tells a `map`'s callbacks about each epoch and each row."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from mslaunch.pipeline.engine.executor import Loaded, force, held
from mslaunch.pipeline.engine.plan import RowForRow
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.tickets import Stream


@dataclass
class Progress:
    """The `ds_run_context` of a callback. Epochs and steps count from 1, and a step is one row of the `map`."""

    cur_epoch_num: int = 0
    cur_step_num_in_epoch: int = 0
    cur_step_num: int = 0


@dataclass(frozen=True, eq=False)
class Notify(RowForRow):
    """Calls the callbacks, except while a size or a shape is being measured."""

    callbacks: tuple[Any, ...]

    is_lazy = False

    def _tell(self, run: RunState, event: str) -> None:
        progress = run.keep((self.id, Progress), Progress)
        for callback in () if run.measuring else self.callbacks:
            if "step" not in event or (progress.cur_step_num_in_epoch - 1) % callback.step_size == 0:
                getattr(callback, event)(replace(progress))

    def open(self, run: RunState) -> None:
        for callback in () if run.measuring else self.callbacks:
            callback._attach(run)

    def begin_epoch(self, run: RunState, epoch: int, batch_rows: int = 1) -> None:
        progress = run.keep((self.id, Progress), Progress)
        if not progress.cur_epoch_num:
            self._tell(run, "ds_begin")
        progress.cur_epoch_num, progress.cur_step_num_in_epoch = epoch + 1, 0
        self._tell(run, "ds_epoch_begin")
        super().begin_epoch(run, epoch, batch_rows)

    def end_epoch(self, run: RunState) -> None:
        super().end_epoch(run)
        self._tell(run, "ds_epoch_end")

    def steps(self, run: RunState, seeds: PassSeeds, start: int) -> Iterator[Loaded]:
        """Give one row at a time, so that the receiver's work on it falls between `ds_step_begin` and `ds_step_end`."""
        progress = run.keep((self.id, Progress), Progress)
        for tickets, table in force(run, self.child.stream(run, seeds, start), self.id):
            for at in range(len(tickets)):
                progress.cur_step_num += 1
                progress.cur_step_num_in_epoch += 1
                self._tell(run, "ds_step_begin")
                yield Loaded(tickets[at : at + 1], [column[at : at + 1] for column in table])
                self._tell(run, "ds_step_end")

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return map(held, self.steps(run, seeds, start))
