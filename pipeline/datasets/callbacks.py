"""`DSCallback`: a user's code, told about each epoch and row of a `map`."""

from typing import Any

from mslaunch.pipeline.base.checks import check_int
from mslaunch.pipeline.engine.run import RunState


class DSCallback:
    """Pass it to `map(callbacks=...)`, with the events that you want. Step events come every `step_size` rows."""

    step_size = 1

    def __init__(self, step_size: int = 1) -> None:
        check_int(f"{type(self).__name__}: step_size", step_size, 1)
        self.step_size = step_size

    def _attach(self, run: RunState) -> None:
        """An iterator is starting."""

    def ds_begin(self, ds_run_context: Any) -> None:
        """Called once for each iterator, before its first epoch."""

    def ds_epoch_begin(self, ds_run_context: Any) -> None:
        """Called before an epoch's first row. The context's `cur_epoch_num` counts from 1."""

    def ds_epoch_end(self, ds_run_context: Any) -> None:
        """Called once an epoch's last row has gone through the `map`."""

    def ds_step_begin(self, ds_run_context: Any) -> None:
        """Called before a row enters the `map`. The context has `cur_step_num` and `cur_step_num_in_epoch`."""

    def ds_step_end(self, ds_run_context: Any) -> None:
        """Called after that row, and before the next `ds_step_begin`."""
