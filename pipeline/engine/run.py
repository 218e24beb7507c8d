"""The running state of one iterator: its seeds, threads and workers."""

from __future__ import annotations

import copy
import math
import os
import secrets
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import numpy as np

from mslaunch.pipeline.base.settings import current_seed, settings
from mslaunch.pipeline.engine.buffers import Buffers, keep_freed_memory
from mslaunch.pipeline.engine.placement import BatchBlocks
from mslaunch.pipeline.engine.randomness import derive
from mslaunch.pipeline.engine.series import RecordedPass, Series
from mslaunch.pipeline.engine.steps import Fuser
from mslaunch.pipeline.engine.timings import StageTotals

T = TypeVar("T")
DEFAULT_SEED = 5489
JOIN_SECONDS = 5


class Stopped(BaseException):
    """Unwinds a background thread whose run has been closed."""


class PassSeeds(NamedTuple):
    """The seeds of one pass over a node: `draws` for its random transforms, and `order` for its shuffles.

    An epoch is one pass over the plan, in which `repeat` makes several over its child.
    """

    epoch: int
    draws: int
    order: int
    seeded: bool

    def repetition(self, number: int) -> PassSeeds:
        return self._replace(draws=derive(self.draws, number), order=derive(self.order, number))


class Seeds(NamedTuple):
    draws: int
    order: int
    seeded: bool  # whether the order comes from a seed that other processes share

    @classmethod
    def choose(cls, sharded: bool) -> Seeds:
        seed = current_seed()
        if seed is not None:
            return cls(seed, seed, True)
        seed = secrets.randbits(48)
        return cls(seed, DEFAULT_SEED if sharded else seed, sharded)  # all ranks must shuffle alike

    def for_epoch(self, epoch: int) -> PassSeeds:
        return PassSeeds(epoch, derive(self.draws, epoch, 0), derive(self.order, epoch, 1), self.seeded)


class RunState:
    """Everything that changes while a plan runs. Closing it ends its threads and processes."""

    def __init__(self, workers: int = 1, measuring: bool = False, fuse: Fuser | None = None) -> None:
        keep_freed_memory()
        self.settings = copy.copy(settings)
        self.workers = workers
        self.fuse = fuse if settings.fusing else None
        self.measuring = measuring  # true while asking for a size or a shape: unknown counts are found by reading
        self.totals = StageTotals()
        self.buffers = Buffers()
        self.batch_blocks = BatchBlocks()
        self.parallel_callers: list[Any] = []  # each a `user_functions.Caller`
        self.may_call = threading.Event()  # cleared to hold back the user's functions for a fork
        self.may_call.set()
        self.pool = ThreadPoolExecutor(workers, "mslaunch-load")
        self.stopped: Future[None] = Future()
        # For an epoch resumed on other ranks: by source and pass, the positions that were seen before.
        self.seen: dict[tuple[int, int], np.ndarray] = {}
        self.pads_remainder = False  # whether what is left of such an epoch is padded to give every rank as many rows
        self.series = Series()
        # For each function on threads, how many iterators ran it before this one. None counts as none for all.
        self.earlier_iterators: dict[int, int] | None = None
        # When sinking, an epoch begins before the script has taken the last one's steps. This is how many those were.
        self.sunk_steps = 0
        self.waited: Callable[[], float] = lambda: math.inf  # seconds since the script asked for the row it lacks
        self._scope = ""  # the ids of the nodes that this run is within
        self._kept: dict[Any, Any] = {}
        self._threads: dict[threading.Thread, Callable[[], object]] = {}
        self._prune_at = 0
        self._closers: list[Callable[[], object]] = []
        self._pools = [self.pool]
        self._lock = threading.RLock()
        self._pid = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """True in a forked child, where a lock may be held for ever by a thread that was left behind."""
        return os.getpid() != self._pid

    def keep(self, key: Any, make: Callable[[], T]) -> T:
        """The value stored under `key`, made on first use. Nodes are frozen, so they keep their state here."""
        with self._lock:
            if key not in self._kept:
                self._kept[key] = make()
            return self._kept[key]

    def new_pass(self, node_id: int, who: str, owner: Any) -> RecordedPass:
        return self.series.new_pass(f"{self._scope}{node_id}", who, owner)

    def on_close(self, close: Callable[[], object]) -> None:
        self._closers.append(close)

    def adopt_pool(self, pool: ThreadPoolExecutor) -> None:
        self._pools.append(pool)

    def adopt(self, thread: threading.Thread, stop: Callable[[], object]) -> None:
        """Start a thread, and call `stop` when the run is closed."""
        with self._lock:
            if self.stopped.done():
                raise Stopped
            if len(self._threads) >= self._prune_at:  # Doing this each time would take quadratic time in a long plan.
                self._threads = {known: end for known, end in self._threads.items() if known.is_alive()}
                self._prune_at = len(self._threads) * 9 // 8
            self._threads[thread] = stop
            thread.start()

    @contextmanager
    def inner(self, node_id: int) -> Iterator[RunState]:
        """A run for a plan within this one's, which ends no later than this one."""
        inner = RunState(self.workers, self.measuring, self.fuse)
        inner.settings, inner.totals, inner.earlier_iterators = self.settings, self.totals, self.earlier_iterators
        inner.series, inner._scope = self.series, f"{self._scope}{node_id}."
        with self._lock:
            self._closers.append(inner.close)
        try:
            yield inner
        finally:
            inner.close()
            if not self.is_inherited:
                with self._lock:
                    self._closers = [close for close in self._closers if close != inner.close]

    def thread_positions(self) -> str:
        frames = sys._current_frames()
        ours = [thread.ident for thread in threading.enumerate() if thread.name.startswith("mslaunch")]
        return "".join(traceback.format_stack(frames[ident], 1)[0] for ident in ours if ident in frames)

    def close(self) -> None:
        if self.is_inherited:
            return
        with self._lock:
            if self.stopped.done():
                return
            self.stopped.set_result(None)
        for close in (*self._threads.values(), *self._closers):
            close()
        for pool in self._pools:
            pool.shutdown(wait=False, cancel_futures=True)
        # The garbage collector may call this on a thread of ours, which must not wait for itself or the others.
        if not threading.current_thread().name.startswith("mslaunch"):
            deadline = time.monotonic() + JOIN_SECONDS
            for thread in (*self._threads, *(thread for pool in self._pools for thread in pool._threads)):
                thread.join(max(0, deadline - time.monotonic()))
        self._threads, self._closers, self._kept = {}, [], {}
        self.parallel_callers = []
        self.buffers.clear()
