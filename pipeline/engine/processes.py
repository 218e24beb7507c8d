"""Worker processes for a user's function. Large arrays go through anonymous shared memory, which cannot leak."""

from __future__ import annotations

import bisect
import ctypes
import mmap
import multiprocessing
import os
import pickle
import queue
import select
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate
from multiprocessing import reduction
from pathlib import Path
from typing import Any

import numpy as np

from mslaunch.backports import pairwise
from mslaunch.pipeline.engine.buffers import keep_freed_memory, keep_large_temporaries
from mslaunch.pipeline.engine.placement import LARGE_BYTES, NO_ROOM, Room
from mslaunch.pipeline.engine.shared_memory import Arena
from mslaunch.pipeline.errors import WorkerDied

PARENT_CHECK_SECONDS = 1
CAN_SHARE = hasattr(os, "memfd_create")
_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
Task = Callable[[Any, Room], Any]


class _Channel:
    """A pipe and a shared file. The two ends take turns to send, so one file serves both directions.

    An array that lies in the arena is sent as its offset, and any other large one is copied through the file.
    """

    def __init__(self, pipe: Any, shared: int | None) -> None:
        self.pipe, self.shared = pipe, shared
        self.arena: Arena | None = None
        self._memory = np.empty(0, np.uint8)

    def is_readable(self, seconds: float | None = None, or_ended: int | None = None) -> bool:
        """Wait for a message. This costs a fraction of what `multiprocessing.connection.wait` does."""
        poll = select.poll()
        for file in (self.pipe, or_ended) if or_ended else (self.pipe,):
            poll.register(file, select.POLLIN)
        return self.pipe.fileno() in dict(poll.poll(seconds and 1000 * seconds))

    def _shared_memory(self, size: int) -> np.ndarray:
        if size > len(self._memory) and self.shared is not None:
            if size > os.fstat(self.shared).st_size:
                os.ftruncate(self.shared, 2 * size)
            self._memory = np.frombuffer(mmap.mmap(self.shared, 0), np.uint8)
        return self._memory

    def pack(self, message: Any) -> tuple[list[tuple[int | None, int]], bytes]:
        """Returns the offset in the arena, if any, and the size of each large array; and the rest, pickled."""
        places: list[tuple[int | None, int]] = []
        copied: list[np.ndarray] = []

        def keep_in_pipe(buffer: pickle.PickleBuffer) -> bool:
            if self.shared is None or buffer.raw().nbytes < LARGE_BYTES:
                return True
            data = np.frombuffer(buffer.raw(), np.uint8)
            places.append((self.arena.offset_of(data) if self.arena else None, len(data)))
            if places[-1][0] is None:
                copied.append(data)
            return False

        body = pickle.dumps(message, 5, buffer_callback=keep_in_pipe)
        if copied:
            size = sum(map(len, copied))
            np.concatenate(copied, out=self._shared_memory(size)[:size])
        return places, body

    def unpack(self, places: list[tuple[int | None, int]], body: bytes, in_arena: Callable[[int, int], Any]) -> Any:
        bounds = list(accumulate((size for offset, size in places if offset is None), initial=0))
        memory = self._shared_memory(bounds[-1])
        copies = (memory[low:high].copy() for low, high in pairwise(bounds))
        arrays = [next(copies) if offset is None else in_arena(offset, size) for offset, size in places]
        return pickle.loads(body, buffers=[array.data for array in arrays])

    def close(self) -> None:
        self._memory, self.arena = np.empty(0, np.uint8), None
        self.pipe.close()
        if self.shared is not None:
            os.close(self.shared)


def _serve(task: Task, pipe: Any, shares: bool, parent: int) -> None:
    # Ctrl-C and preemption reach the whole process group. The parent may want one more batch, and ends us itself.
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
    keep_freed_memory()
    keep_large_temporaries()
    channel = _Channel(pipe, reduction.recv_handle(pipe) if shares else None)

    def in_arena(offset: int, size: int) -> np.ndarray:
        assert channel.arena
        return channel.arena.mapping.memory[offset : offset + size]

    is_first = True
    with suppress(EOFError, ConnectionError):
        while os.getppid() == parent:
            if not channel.is_readable(PARENT_CHECK_SECONDS):
                continue
            has_new_arena, room, (places, body) = pipe.recv()
            if has_new_arena:
                channel.arena = Arena(reduction.recv_handle(pipe))
            if is_first:
                _use_one_thread()
                is_first = False
            # The function gets copies, since it may keep a row for longer than the parent does.
            argument = channel.unpack(places, body, lambda offset, size: in_arena(offset, size).copy())
            pipe.send(channel.pack(task(argument, room.converted(lambda piece: in_arena(*piece)))))


def _use_one_thread() -> None:
    """The workers fill the CPUs already, so a pool of threads in each would only cost. The user's own number stands."""
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")  # for an OpenCV that is imported only now
    if "OMP_NUM_THREADS" in os.environ or "OPENBLAS_NUM_THREADS" in os.environ:
        return
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    if "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)
    with suppress(OSError):
        mapped = {line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
        for library in (path for path in mapped if "openblas" in os.path.basename(path)):
            # After a fork, `openblas_set_num_threads` would itself start the pool, so this sets its variable.
            with suppress(OSError, ValueError):
                ctypes.c_int.in_dll(ctypes.CDLL(library), "blas_cpu_number").value = 1


def _views_of(pieces: Sequence[np.ndarray], arena: Arena | None) -> Callable[[int, int], np.ndarray]:
    """Turns an offset into a view of the piece that holds it, which keeps that piece from being lent again."""
    by_offset = {arena.offset_of(piece) or 0: piece for piece in pieces} if arena else {}
    starts = sorted(by_offset)

    def view(offset: int, size: int) -> np.ndarray:
        start = starts[bisect.bisect_right(starts, offset) - 1]
        return by_offset[start][offset - start : offset - start + size]

    return view


class Processes:
    """Calls `task` in an idle worker. Several threads call at once, and workers that they do not need stay asleep."""

    def __init__(self, name: str, task: Task, count: int, method: str, share: bool) -> None:
        self._name = name
        self._all: list[tuple[Any, _Channel]] = []
        self._idle: queue.LifoQueue[tuple[Any, _Channel]] = queue.LifoQueue()
        self._joining = threading.Lock()
        context: Any = multiprocessing.get_context(method)
        self.shares = share and CAN_SHARE
        try:
            for _ in range(count):
                self._start(context, task)
        except BaseException:
            self.kill()
            self.close()
            raise

    def _start(self, context: Any, task: Task) -> None:
        ours, theirs = context.Pipe()
        arguments = task, theirs, self.shares, os.getpid()
        process = context.Process(target=_serve, args=arguments, name="mslaunch-worker")
        # The worker inherits this mask, which holds the signals back until it has begun to ignore them.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        try:
            process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        # Make multiprocessing forget the worker, or at exit it would send SIGTERM, which is ignored, and wait.
        multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]
        theirs.close()
        channel = _Channel(ours, None)
        self._all.append((process, channel))
        if self.shares:
            channel.shared = os.memfd_create("mslaunch-channel")
            reduction.send_handle(ours, channel.shared, process.pid)
        self._idle.put((process, channel))

    def __call__(self, argument: Any, room: Room, arena: Arena | None) -> Any:
        """The task's result. Only those of the room's pieces that lie in `arena` are used."""
        if arena is None or None in map(arena.offset_of, room.pieces()):
            room = NO_ROOM
        offsets = room.converted(lambda piece: (arena and arena.offset_of(piece), len(piece)))
        process, channel = self._idle.get()
        try:
            has_new_arena = arena is not None and arena is not channel.arena
            channel.arena = arena
            channel.pipe.send((has_new_arena, offsets, channel.pack(argument)))
            if arena and has_new_arena:
                reduction.send_handle(channel.pipe, arena.file, process.pid)
            if channel.is_readable(or_ended=process.sentinel):
                places, body = channel.pipe.recv()
                return channel.unpack(places, body, _views_of(room.pieces(), arena))
        except (EOFError, ConnectionError):
            pass
        finally:
            self._idle.put((process, channel))
        with self._joining:  # Of two threads that wait for one process, only one would learn its exit code.
            process.join(PARENT_CHECK_SECONDS)
            code = process.exitcode or 0
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        raise WorkerDied(
            f"Worker process {process.pid} of {self._name} {ending}. SIGKILL usually means that memory ran out: "
            "use fewer workers. To debug the function, set num_parallel_workers=1."
        )

    def pids(self) -> list[int]:
        return [process.pid for process, _ in self._all]

    def kill(self) -> None:
        for process, _ in self._all:
            process.kill()

    def close(self) -> None:
        """Call this only when no thread is using a worker any more."""
        for process, channel in self._all:
            process.join()
            process.close()
            channel.close()
