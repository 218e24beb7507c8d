"""Calls a user's function on every row: in order on one thread, or on the threads or processes that were asked for."""

from __future__ import annotations

import pickle
import random
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.settings import current_seed
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.executor import Loaded
from mslaunch.pipeline.engine.feed import Feed, result_of
from mslaunch.pipeline.engine.randomness import derive, restart_eager_draws
from mslaunch.pipeline.engine.run import RunState, Stopped
from mslaunch.pipeline.engine.tickets import Tickets
from mslaunch.pipeline.errors import add_place, warn_once

HAND_ON_SECONDS = 0.004  # results are collected for this long and then passed on together, which is cheaper
TASK_SECONDS = 0.03
TASK_BYTES = 4 << 20
MOST_TASK_ROWS = 1024


class Call(NamedTuple):
    row: tables.Row
    key: int
    number: int  # of the row in its source, or of the batch
    epoch: int


class Failed(NamedTuple):
    """Takes the place of a result when the call raised."""

    error: Exception
    remote_traceback: str | None = None


@dataclass(frozen=True)
class Workers:
    count: int = 1
    processes: bool = False


class Caller:
    """Calls one node's function. It lives as long as the run, so that worker processes are started only once."""

    def __init__(
        self, run: RunState, op_seed: int, name: str, function: Callable[[Call], Any], workers: Workers
    ) -> None:
        self._run, self._name, self._function = run, name, function
        self._count = 1 if run.settings.debug_mode else workers.count
        self._task_rows = 1
        if self._count == 1:
            return
        self._threads = ThreadPoolExecutor(self._count, "mslaunch-call")
        self._task: Callable[[Sequence[Call]], list[Any]] = partial(_call_all, function)
        if workers.processes:
            self._start_processes(partial(_call_reseeded, function, op_seed))
            return
        run.adopt_pool(self._threads)
        if current_seed() is not None:
            warn_once(
                f"{name} runs on several threads, so any random numbers that it draws will not repeat with the seed. "
                "For results that do, pass python_multiprocessing=True or num_parallel_workers=1."
            )

    def _start_processes(self, task: Callable[[Sequence[Call]], list[Any]]) -> None:
        from mslaunch.pipeline.engine.processes import Processes  # multiprocessing is slow to import

        options = self._run.settings
        processes = Processes(
            self._name, task, self._count, options.multiprocessing_start_method, options.enable_shared_mem
        )
        self._task = processes

        def close() -> None:
            processes.kill()
            self._threads.shutdown(cancel_futures=True)
            processes.close()

        self._run.on_close(close)

    def results(self, stream: Iterator[Loaded], epoch: int) -> Iterator[tuple[Tickets, list[Any]]]:
        """Tickets with what the function gave for each, or a `Failed` that names the row."""
        blocks = ((loaded.tickets, _calls(loaded, epoch)) for loaded in stream)
        for tickets, results in self._in_order(blocks) if self._count == 1 else self._in_parallel(blocks):
            for position, result in enumerate(results):
                if type(result) is Failed:
                    add_place(result.error, tickets.describe(position))
            yield tickets, results

    def _in_order(self, blocks: Iterator[tuple[Tickets, list[Call]]]) -> Iterator[tuple[Tickets, list]]:
        function, clock = self._function, time.perf_counter
        for tickets, calls in blocks:
            results: list[Any] = []
            first, began = 0, clock()
            for last, call in enumerate(calls, 1):
                results.append(_attempt(function, call))
                if last == len(calls) or clock() - began > HAND_ON_SECONDS or type(results[-1]) is Failed:
                    self._run.totals.add(self._name, clock() - began, len(results))
                    yield tickets[first:last], results
                    if self._run.stopped.done():
                        raise Stopped
                    results, first, began = [], last, clock()

    def _in_parallel(self, blocks: Iterator[tuple[Tickets, list[Call]]]) -> Iterator[tuple[Tickets, list[Any]]]:
        def tasks() -> Iterator[tuple[Tickets, Future]]:
            for tickets, calls in blocks:
                at = 0
                while part := calls[at : at + self._task_rows]:
                    yield tickets[at : at + len(part)], self._threads.submit(self._timed, part)
                    at += len(part)

        feed = Feed(self._run, tasks(), lambda queue: len(queue) > 2 * self._count)
        try:
            while taken := feed.take():
                tickets, future = taken.pop()
                yield tickets, result_of(self._run, future)
        finally:
            for _, future in feed.close():
                future.cancel()

    def _timed(self, calls: Sequence[Call]) -> list[Any]:
        began = time.perf_counter()
        results = self._task(calls)
        seconds = time.perf_counter() - began
        self._run.totals.add(self._name, seconds, len(calls), self._count)
        # Size the next task to fit the time and the memory, growing at most fourfold.
        growth = min(TASK_SECONDS / max(seconds, 1e-6), TASK_BYTES / max(tables.size_in_bytes(results), 1), 4)
        self._task_rows = max(1, min(int(len(calls) * growth), MOST_TASK_ROWS))
        return results


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker: its traceback there."""


def _picklable(error: Exception) -> tuple[Exception, str]:
    """The error in a form that can be pickled for the parent, and its traceback as text."""
    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    try:
        return pickle.loads(pickle.dumps(error)), text
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}"), text


def raise_failure(failed: Failed) -> None:
    if failed.remote_traceback:
        raise failed.error from WorkerTraceback(f"\n{failed.remote_traceback}")
    raise failed.error


def _calls(loaded: Loaded, epoch: int) -> list[Call]:
    keys, indices = loaded.tickets.keys.tolist(), loaded.tickets.indices.tolist()
    return [Call(*parts, epoch) for parts in strict_zip(tables.rows(loaded.table), keys, indices)]


def _attempt(function: Callable[[Call], Any], call: Call) -> Any:
    try:
        return function(call)
    except Exception as error:
        return Failed(error)


def _call_all(function: Callable[[Call], Any], calls: Sequence[Call]) -> list[Any]:
    return [_attempt(function, call) for call in calls]


def _call_reseeded(function: Callable[[Call], Any], op_seed: int, calls: Sequence[Call]) -> list[Any]:
    """In a worker process: a row's random numbers then depend neither on the worker nor on the rows before it."""

    def reseeded(call: Call) -> Any:
        seed = derive(call.key, op_seed)
        random.seed(seed)
        np.random.seed(seed >> 32)
        restart_eager_draws(seed >> 1)
        torch = sys.modules.get("torch")
        if torch:
            torch.default_generator.manual_seed(seed >> 1)
        return function(call)

    results = [Failed(*_picklable(each.error)) if type(each) is Failed else each for each in _call_all(reseeded, calls)]
    sys.stdout.flush()  # workers are killed, and would lose what they printed
    return results
