"""`WaitedDSCallback`: keeps a `map` in step with `Model.train`. Importing it imports MindSpore, if installed."""

import threading
from typing import Any

from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.datasets.callbacks import DSCallback
from mslaunch.pipeline.engine.run import RunState, Stopped
from mslaunch.pipeline.errors import DataError

try:
    from mindspore.train.callback import Callback as TrainCallback  # `Model` takes no other kind
except ImportError:
    TrainCallback = object


class WaitedDSCallback(DSCallback, TrainCallback):
    """Give it both to `map` and to `Model.train`, with `step_size` equal to the batch size."""

    def __init__(self, step_size: int = 1) -> None:
        super().__init__(step_size)
        self.train_run_context: Any = None
        self._ended = {"step": threading.Semaphore(0), "epoch": threading.Semaphore(0)}
        self._begun: set[str] = set()

    def sync_epoch_begin(self, train_run_context: Any, ds_run_context: Any) -> None:
        """Called between the end of a training epoch and the first row of the next."""

    def sync_step_begin(self, train_run_context: Any, ds_run_context: Any) -> None:
        """Called between the end of a training step and the first row of the next."""

    def _attach(self, run: RunState) -> None:
        self._ended = ended = {"step": threading.Semaphore(0), "epoch": threading.Semaphore(0)}
        self._begun, self._stopped = set(), run.stopped
        run.on_close(ended["step"].release)

    def _begin(self, unit: str, ds_run_context: Any) -> None:
        method = f"sync_{unit}_begin"
        if getattr(type(self), method) is getattr(WaitedDSCallback, method):
            return
        if unit not in self._begun:  # the first has nothing to wait for
            self._begun.add(unit)
            return
        stopped = self._stopped
        if not self._ended[unit].acquire(timeout=settings.callback_timeout):
            raise DataError(
                f"{type(self).__name__}: no training {unit} ended within {settings.callback_timeout} s. Pass it to "
                "Model.train as well, with step_size equal to the batch size, or raise config.set_callback_timeout."
            )
        if stopped.done():
            raise Stopped
        getattr(self, method)(self.train_run_context, ds_run_context)

    def _end(self, unit: str, run_context: Any) -> None:
        self.train_run_context = run_context
        self._ended[unit].release()

    def ds_epoch_begin(self, ds_run_context: Any) -> None:
        self._begin("epoch", ds_run_context)

    def ds_step_begin(self, ds_run_context: Any) -> None:
        self._begin("step", ds_run_context)

    def epoch_end(self, run_context: Any) -> None:
        """Let the `map` start its next epoch. This is the event's name in MindSpore 1.x."""
        self._end("epoch", run_context)

    def step_end(self, run_context: Any) -> None:
        """Let the `map` start its next step. This is the event's name in MindSpore 1.x."""
        self._end("step", run_context)

    def on_train_epoch_end(self, run_context: Any) -> None:
        """`Model` calls it, and it calls `epoch_end`."""
        self.epoch_end(run_context)

    def on_train_step_end(self, run_context: Any) -> None:
        """`Model` calls it, and it calls `step_end`."""
        self.step_end(run_context)
