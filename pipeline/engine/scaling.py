"""Gives a parallel function more workers while the script waits for it, or processes if its threads only queue."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.cpus import spare_memory, usable_cpus
from mslaunch.pipeline.engine.autotune import MOST_THREADS
from mslaunch.pipeline.engine.function_state import FunctionState, state_of
from mslaunch.pipeline.engine.run import RunState
from mslaunch.pipeline.engine.timings import NOTICEABLE_WAIT
from mslaunch.pipeline.engine.user_functions import Caller, Usage

REVIEW_SECONDS = 0.5
BUSY = 0.6  # the share of their time that workers must be at a task
RUNNING = 0.7  # the share of a task that a thread must be awake for
LEAST_CPUS = 0.5  # threads that use fewer are waiting for something other than the GIL
MEMORY_SHARE = 0.25  # of this rank's free memory, for one function's added workers
WORKER_BYTES = 64 << 20  # the least that a worker is taken to need
TASKS_HELD = 4  # by each worker: in its queue, and as temporaries
# What a row costs to send to a process and back.
ROW_SECONDS, BYTE_SECONDS = 100e-6, 1e-9
QUIET_SECONDS = 2


class Scaler:
    """Looks at a run now and then, on the thread that reads its rows."""

    def __init__(self, run: RunState, waited: float) -> None:
        self._time, self._waited = time.perf_counter(), waited
        self._functions = [_Function(run, caller) for caller in run.parallel_callers]

    def review(self, now: float, waited: float) -> None:
        elapsed = now - self._time
        if elapsed < REVIEW_SECONDS:
            return
        has_waited = waited - self._waited > NOTICEABLE_WAIT * elapsed
        for function in self._functions:
            function.review(elapsed, has_waited)
        self._time, self._waited = time.perf_counter(), waited


class _Function:
    def __init__(self, run: RunState, caller: Caller) -> None:
        self._run, self._caller, self._asked = run, caller, caller.count
        self._usage, self._delay = Usage(), 0.0
        self._may_move = caller.may_move and run.settings.multiprocessing_start_method == "fork"
        self._state: FunctionState | None = None

    def review(self, elapsed: float, has_waited: bool) -> None:
        caller = self._caller
        usage, delay = caller.usage, _waited_for_cpus(caller.thread_ids())
        new = Usage(*(now - before for now, before in strict_zip(usage, self._usage)))
        runnable = new.cpu_seconds + delay - self._delay
        self._usage, self._delay = usage, delay
        if not has_waited or new.seconds < BUSY * caller.count * elapsed:
            return
        # Threads that queue for the GIL keep about one CPU busy, and are otherwise asleep.
        is_queueing = caller.processes is None and LEAST_CPUS * elapsed < runnable < RUNNING * new.seconds
        if not is_queueing:
            self._grow()
        elif self._may_move and new.cpu_seconds > new.rows * ROW_SECONDS + new.bytes_moved * BYTE_SECONDS:
            self._move()

    def _grow(self) -> None:
        caller, processes = self._caller, self._caller.processes
        most = len(processes.pids()) if processes else min(usable_cpus(), MOST_THREADS)
        if caller.count < most:
            each = self._worker_bytes(_private_bytes(processes.pids()) if processes else 0)
            fitting = self._asked + int(MEMORY_SHARE * spare_memory() / each)
            caller.use_workers(max(caller.count, min(2 * caller.count, most, fitting)))

    def _worker_bytes(self, measured: int) -> int:
        return max(measured, WORKER_BYTES) + TASKS_HELD * self._caller.task_bytes

    def _move(self) -> None:
        """The first call only notes the function's state, so that one which keeps changing it is never forked."""
        import multiprocessing

        caller = self._caller
        if self._state is None:
            self._state = state_of(caller.work.user_code)
            self._may_move = self._state is not None and not multiprocessing.current_process().daemon
            return
        self._may_move = False
        if self._state.has_changed() or caller.count * self._worker_bytes(0) > MEMORY_SHARE * spare_memory():
            return
        self._run.may_call.clear()
        try:
            if _threads_come_to_rest() and not self._state.has_changed():
                caller.move_to_processes(self._state)
        except OSError:
            pass  # the system has no more processes or files to give, so the function stays on threads
        finally:
            self._run.may_call.set()


def _waited_for_cpus(thread_ids: Iterable[int | None]) -> float:
    """The seconds for which these threads could have run, but every CPU was taken."""
    seconds = 0.0
    for number in thread_ids:
        with suppress(OSError, IndexError):
            seconds += int(Path(f"/proc/self/task/{number}/schedstat").read_text().split()[1]) / 1e9
    return seconds


def _private_bytes(pids: list[int]) -> int:
    """What the largest of these processes shares with no other."""
    import psutil

    largest = 0
    with suppress(psutil.Error):
        busiest = max(map(psutil.Process, pids), key=lambda process: sum(process.cpu_times()[:2]))
        largest = busiest.memory_full_info().uss
    return largest


def _threads_come_to_rest() -> bool:
    """Wait for tasks to end and queues to fill. A fork must not copy a lock that one of its threads holds."""
    deadline, quiet_looks = time.monotonic() + QUIET_SECONDS, 0
    while quiet_looks < 3:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.005)
        quiet_looks = quiet_looks + 1 if _are_asleep() else 0
    return True


def _are_asleep() -> bool:
    frames = sys._current_frames()
    for thread in threading.enumerate():
        is_ours = thread.name.startswith(("mslaunch-load", "mslaunch-call", "mslaunch-feed"))
        if is_ours and thread is not threading.current_thread() and thread.ident in frames:
            frame = frames[thread.ident]
            place = frame.f_globals.get("__name__"), frame.f_code.co_name
            if place not in (("threading", "wait"), ("concurrent.futures.thread", "_worker")):
                return False
    return True
