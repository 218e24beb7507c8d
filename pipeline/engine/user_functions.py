"""Calls a user's function on every row: in order on one thread, or on several threads or processes."""

from __future__ import annotations

import pickle
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.cpus import most_processes
from mslaunch.pipeline.base.settings import current_seed
from mslaunch.pipeline.engine import tables, thread_random
from mslaunch.pipeline.engine.buffers import keep_large_temporaries
from mslaunch.pipeline.engine.collate import Empty
from mslaunch.pipeline.engine.executor import Loaded
from mslaunch.pipeline.engine.feed import Feed, result_of
from mslaunch.pipeline.engine.function_state import FunctionState
from mslaunch.pipeline.engine.placement import NO_ROOM, Destination, ResultSizes, Room, Rooms
from mslaunch.pipeline.engine.randomness import derive, restart_eager_draws, restart_threads_eager_draws
from mslaunch.pipeline.engine.run import RunState, Stopped
from mslaunch.pipeline.engine.shared_memory import Arena, SharedMemory
from mslaunch.pipeline.engine.tickets import Tickets
from mslaunch.pipeline.errors import add_place

if TYPE_CHECKING:
    from mslaunch.pipeline.engine.processes import Processes, Task

HAND_ON_SECONDS = 0.004  # results are collected for this long and then passed on together, which is cheaper
TASK_SECONDS = 0.06  # handing a task to a process and back costs about a millisecond
TASK_BYTES = 8 << 20
MOST_TASK_ROWS = 1024


class Call(NamedTuple):
    values: tables.Row  # of the columns that the function reads
    key: int
    number: int  # of the row in its source, or of the batch
    epoch: int


Function = Callable[[Call], tables.Row]  # its results may still be the user's arrays


class Work(NamedTuple):
    """What a node has done to each row. Only the columns that `function` reads travel to a worker."""

    function: Function  # it can be pickled, for spawned workers, if the user's code can
    user_code: Sequence[Any]
    reads: Sequence[int]
    merge: Callable[[tables.Row, tables.Row], Any]  # makes the new row of the old one and the function's results


class Failed(NamedTuple):
    """Takes the place of a result when the call raised."""

    error: Exception
    remote_traceback: str | None = None


@dataclass(frozen=True)
class Workers:
    count: int = 1
    processes: bool = False
    may_move: bool = True  # from threads to processes


class Usage(NamedTuple):
    """Sums over a function's finished tasks."""

    seconds: float = 0
    cpu_seconds: float = 0  # of this process's threads
    rows: float = 0
    bytes_moved: float = 0  # arguments and results


class _Block(NamedTuple):
    tickets: Tickets
    rows: list[tables.Row]
    calls: list[Call]

    def part(self, low: int, high: int) -> _Block:
        return _Block(self.tickets[low:high], self.rows[low:high], self.calls[low:high])


class Caller:
    """Calls one node's function. It lives as long as the run, so that worker processes are started only once."""

    def __init__(self, run: RunState, op_seed: int, name: str, work: Work, workers: Workers) -> None:
        self._run, self._op_seed, self._name, self.work = run, op_seed, name, work
        self.count = 1 if run.settings.debug_mode else workers.count
        self.processes: Processes | None = None  # while it uses any
        self.may_move = workers.may_move and not workers.processes
        self.usage = Usage()
        self.task_bytes = 0
        self._task_rows = 1
        self._sizes = ResultSizes()
        self._state: FunctionState | None = None  # once it has moved from threads to processes
        self._on_threads = work.function
        self._lock = threading.Lock()
        keep_large_temporaries()
        if self.count == 1:
            return
        if "cv2" in sys.modules:
            sys.modules["cv2"].setNumThreads(0)  # the workers fill the CPUs, and its pool does not survive a fork
        self._threads = ThreadPoolExecutor(self.count, "mslaunch-call")
        if workers.processes:
            self._start_processes(partial(_call_in_worker, work.function, op_seed))
        else:
            run.adopt_pool(self._threads)
            if current_seed() is not None:
                thread_random.install()
                self._op_seed = _seed_on_threads(run, op_seed)
                self._on_threads = partial(_with_threads_seeds, work.function, self._op_seed)
        run.parallel_callers.append(self)

    def _start_processes(self, task: Task) -> None:
        """Spare workers are forked now too, so that all of them see the script as it is at this moment."""
        from mslaunch.pipeline.engine.processes import Processes  # multiprocessing is slow to import

        options = self._run.settings
        method = options.multiprocessing_start_method
        has_spares = options.worker_scaling and method == "fork" and not self._run.measuring
        count = max(self.count, most_processes()) if has_spares else self.count
        self._shared = self._run.keep(SharedMemory, SharedMemory)
        self.processes = processes = Processes(self._name, task, count, method, options.enable_shared_mem)

        def close() -> None:
            processes.kill()
            self._threads.shutdown(cancel_futures=True)
            processes.close()
            self._shared.leave()

        self._shared.join()
        self._run.on_close(close)

    def move_to_processes(self, state: FunctionState) -> None:
        """Go on in processes for as long as nothing changes `state`. No thread of the run may be at work."""
        self._state = state
        self._start_processes(partial(_call_unless_it_changes, state, self.work.function, self._op_seed))

    def use_workers(self, count: int) -> None:
        self.count = self._threads._max_workers = count

    def thread_ids(self) -> list[int | None]:
        return [thread.native_id for thread in self._threads._threads.copy()]  # type: ignore[attr-defined]

    def results(
        self, stream: Iterator[Loaded], epoch: int, destination: Destination
    ) -> Iterator[tuple[Tickets, list[Any]]]:
        """Tickets with the new row of each, or a `Failed` that names the row."""
        blocks = (_block(loaded, self.work.reads, epoch) for loaded in stream)
        rooms, merge = Rooms(destination, self._run.batch_blocks, self._sizes), self.work.merge
        for block, results in self._in_order(blocks, rooms) if self.count == 1 else self._in_parallel(blocks, rooms):
            for position, result in enumerate(results):
                if type(result) is Failed:
                    add_place(result.error, block.tickets.describe(position))
                else:
                    results[position] = merge(block.rows[position], result)
            yield block.tickets, results

    def _in_order(self, blocks: Iterator[_Block], rooms: Rooms) -> Iterator[tuple[_Block, list]]:
        function, clock, buffers, sizes = self.work.function, time.perf_counter, self._run.buffers, self._sizes
        done = 0
        for block in blocks:
            results: list[Any] = []
            first, began = 0, clock()
            for last, call in enumerate(block.calls, 1):
                room = rooms.for_rows(done + last - 1, 1, buffers.lend) if sizes.largest else NO_ROOM
                results.append(_attempt(function, call, room, 0, buffers.empty))
                if last == len(block.calls) or clock() - began > HAND_ON_SECONDS or type(results[-1]) is Failed:
                    self._run.totals.add(self._name, clock() - began, len(results))
                    sizes.observe(results[-1])
                    yield block.part(first, last), results
                    self._run.may_call.wait()
                    if self._run.stopped.done():
                        raise Stopped
                    results, first, began = [], last, clock()
            done += len(block.calls)

    def _in_parallel(self, blocks: Iterator[_Block], rooms: Rooms) -> Iterator[tuple[_Block, list[Any]]]:
        def tasks() -> Iterator[tuple[_Block, Future]]:
            done = 0
            for block in blocks:
                at = 0
                while at < len(block.calls):
                    part = block.part(at, at + self._task_rows)
                    yield part, self._submit(part.calls, rooms, done + at)
                    at += len(part.calls)
                done += at

        feed = Feed(self._run, tasks(), lambda queue: len(queue) > 2 * self.count)
        try:
            while taken := feed.take():
                block, future = taken.pop()
                yield block, result_of(self._run, future)
        finally:
            for _, future in feed.close():
                future.cancel()

    def _submit(self, calls: list[Call], rooms: Rooms, first: int) -> Future:
        processes, arena, room = self.processes, None, NO_ROOM
        if processes is None:
            room = rooms.for_rows(first, len(calls), self._run.buffers.lend)
        elif processes.shares:
            arena = self._shared.arena()
            room = rooms.for_rows(first, len(calls), arena.lend, with_spare=True) if arena else NO_ROOM
        return self._threads.submit(self._timed, calls, room, arena)

    def _timed(self, calls: Sequence[Call], room: Room, arena: Arena | None) -> list[Any]:
        self._run.may_call.wait()
        began, cpu_began = time.perf_counter(), time.thread_time()
        results = self._in_a_process(calls, room, arena)
        if results is None:
            results = _call_all(self._on_threads, calls, room, self._run.buffers.empty)
        seconds, size = time.perf_counter() - began, tables.size_in_bytes(results)
        self._run.totals.add(self._name, seconds, len(calls), self.count)
        self._sizes.observe(results[-1])
        self.task_bytes = size + len(calls) * tables.size_in_bytes(calls[0].values)
        used = seconds, time.thread_time() - cpu_began, len(calls), self.task_bytes
        with self._lock:
            self.usage = Usage(*map(sum, strict_zip(self.usage, used)))
        # Size the next task to fit the time and the memory, growing at most fourfold.
        growth = min(TASK_SECONDS / max(seconds, 1e-6), TASK_BYTES / max(size, 1), 4)
        self._task_rows = max(1, min(int(len(calls) * growth), MOST_TASK_ROWS))
        return results

    def _in_a_process(self, calls: Sequence[Call], room: Room, arena: Arena | None) -> list[Any] | None:
        """None if the task must run on this thread."""
        processes, state = self.processes, self._state
        if processes is None:
            return None
        may_go = state is None or (_only_arrays([call.values for call in calls]) and not state.has_changed())
        results = processes(calls, room, arena) if may_go else None
        if results is None:
            self.processes = None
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


def _block(loaded: Loaded, reads: Sequence[int], epoch: int) -> _Block:
    tickets, columns = loaded.tickets, list(map(tables.values, loaded.table))
    read = strict_zip(*(columns[number] for number in reads))
    calls = list(map(Call, read, tickets.keys.tolist(), tickets.indices.tolist(), repeat(epoch)))
    return _Block(tickets, list(strict_zip(*columns)), calls)


def _attempt(function: Function, call: Call, room: Room, position: int, empty: Empty) -> Any:
    try:
        return room.put(position, function(call), empty)
    except Exception as error:
        return Failed(error)


def _call_all(function: Function, calls: Sequence[Call], room: Room, empty: Empty = np.empty) -> list[Any]:
    return [_attempt(function, call, room, position, empty) for position, call in enumerate(calls)]


def _seed_on_threads(run: RunState, op_seed: int) -> int:
    """The first iterator after `set_seed` draws what processes would, and each later one draws anew, as in MindSpore.

    Otherwise a script that makes an iterator for each epoch would augment every epoch alike.
    """
    earlier, counts = run.earlier_iterators, run.settings.iterators_since_seed
    if earlier is None:
        return op_seed
    earlier.setdefault(op_seed, counts[op_seed])  # A loaded state has the number already.
    counts[op_seed] = max(counts[op_seed], earlier[op_seed] + 1)
    return derive(op_seed, earlier[op_seed]) if earlier[op_seed] else op_seed


def _with_threads_seeds(function: Function, op_seed: int, call: Call) -> tables.Row:
    """A row's random numbers then depend neither on the worker nor on the rows before it."""
    seed = derive(call.key, op_seed)
    thread_random.seed_this_thread(seed, seed >> 32)
    restart_threads_eager_draws(seed >> 1)
    return function(call)


def _with_process_seeds(function: Function, op_seed: int, call: Call) -> tables.Row:
    """Gives the same numbers as `_with_threads_seeds`."""
    seed = derive(call.key, op_seed)
    random.seed(seed)
    np.random.seed(seed >> 32)
    restart_eager_draws(seed >> 1)
    torch = sys.modules.get("torch")
    if torch:
        torch.default_generator.manual_seed(seed >> 1)
    return function(call)


def _call_in_worker(function: Function, op_seed: int, calls: Sequence[Call], room: Room) -> list[Any]:
    results = _call_all(partial(_with_process_seeds, function, op_seed), calls, room)
    sys.stdout.flush()  # workers are killed, and would lose what they printed
    return [Failed(*_picklable(each.error)) if type(each) is Failed else each for each in results]


def _call_unless_it_changes(
    state: FunctionState, function: Function, op_seed: int, calls: Sequence[Call], room: Room
) -> list[Any] | None:
    """None if the script could tell that this ran in a process. The parent then does the task again itself."""
    results = _call_all(partial(_with_process_seeds, function, op_seed), calls, room)
    return results if _only_arrays(results) and not state.has_changed() else None


def _only_arrays(rows: Sequence[Any]) -> bool:
    """A dict may hold the script's own objects, and so may an error."""
    return all(type(row) is tuple and not any(map(_holds_objects, row)) for row in rows)


def _holds_objects(value: Any) -> bool:
    return any(map(_holds_objects, value)) if type(value) is list else not isinstance(value, np.ndarray)
