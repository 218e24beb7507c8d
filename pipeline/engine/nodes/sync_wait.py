"""`sync_wait`: holds tickets back until the training loop releases them."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mslaunch.pipeline.engine.plan import RowForRow
from mslaunch.pipeline.engine.run import PassSeeds, RunState, Stopped
from mslaunch.pipeline.engine.tickets import Stream
from mslaunch.pipeline.errors import warn_once


class Gate:
    """Counts the rows that may pass. `batch_rows` is how many of them make one batch further down."""

    def __init__(self, name: str, batches: int, callback: Callable[[Any], object] | None) -> None:
        self.name, self._callback = name, callback
        self._batches: float = batches
        self._batch_rows = 1
        self._allowed: float = 0
        self._granted: float = 0  # batches that this epoch may give in all
        self._changed = threading.Condition()

    def begin_epoch(self, batch_rows: int, sunk_steps: int) -> None:
        """Start afresh, unless the updates of the `sunk_steps` of the epoch before may still be to come."""
        with self._changed:
            goes_on = sunk_steps and self._allowed != math.inf
            self._granted = self._granted - sunk_steps if goes_on else self._batches
            self._batch_rows, self._allowed = batch_rows, self._granted * batch_rows

    def release(self, batches: int | None, data: Any) -> None:
        if self._callback:
            self._callback(data)
        with self._changed:
            self._granted += batches or self._batches
            self.allow((batches or self._batches) * self._batch_rows)

    def disable(self) -> None:
        self._batches = math.inf
        self.allow(math.inf)

    def allow(self, rows: float) -> None:
        with self._changed:
            self._allowed += rows
            self._changed.notify_all()

    def admit(self, run: RunState, wanted: int) -> int:
        timeout = run.settings.callback_timeout
        with self._changed:
            remaining: float = timeout
            while not self._changed.wait_for(lambda: self._allowed > 0 or run.stopped.done(), remaining):
                # Only time that the script spends waiting for a row counts: in a long step, it can still update.
                remaining = timeout - run.waited()
                if remaining > 0:
                    continue
                self._allowed = math.inf
                warn_once(
                    f"sync_wait({self.name!r}): no sync_update came within {timeout} s, so this epoch runs on "
                    "without waiting. Call sync_update after each batch, or raise config.set_callback_timeout."
                )
            if run.stopped.done():
                raise Stopped
            admitted = int(min(wanted, self._allowed))
            self._allowed -= admitted
            return admitted


@dataclass(frozen=True, eq=False)
class SyncWait(RowForRow):
    gate: Gate

    def open(self, run: RunState) -> None:
        run.on_close(lambda: self.gate.allow(0))

    def begin_epoch(self, run: RunState, epoch: int, batch_rows: int = 1) -> None:
        self.gate.begin_epoch(batch_rows, run.sunk_steps)
        super().begin_epoch(run, epoch, batch_rows)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        for block in self.child.stream(run, seeds, start):
            while len(block):
                admitted = len(block) if run.measuring else self.gate.admit(run, len(block))
                yield block[:admitted]
                block = block[admitted:]
