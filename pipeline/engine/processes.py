"""Worker processes for a user's function. Large arrays go through anonymous shared memory, which cannot leak."""

from __future__ import annotations

import mmap
import multiprocessing
import os
import pickle
import queue
import signal
from collections.abc import Callable
from itertools import accumulate
from multiprocessing import connection, reduction
from typing import Any

import numpy as np

from mslaunch.backports import pairwise
from mslaunch.pipeline.engine.buffers import keep_freed_memory
from mslaunch.pipeline.errors import WorkerDied

SHARED_FROM_BYTES = 32 * 1024
PARENT_CHECK_SECONDS = 1


class _Channel:
    """A pipe and a shared file. The two ends take turns to send, so one file serves both directions."""

    def __init__(self, pipe: Any, shared: int | None) -> None:
        self.pipe, self.shared = pipe, shared
        self._memory = np.empty(0, np.uint8)

    def _shared_memory(self, size: int) -> np.ndarray:
        if size > len(self._memory) and self.shared is not None:
            if size > os.fstat(self.shared).st_size:
                os.ftruncate(self.shared, 2 * size)
            self._memory = np.frombuffer(mmap.mmap(self.shared, 0), np.uint8)
        return self._memory

    def send(self, message: Any) -> None:
        large: list[np.ndarray] = []

        def keep_in_pipe(buffer: pickle.PickleBuffer) -> bool:
            if self.shared is None or buffer.raw().nbytes < SHARED_FROM_BYTES:
                return True
            large.append(np.frombuffer(buffer.raw(), np.uint8))
            return False

        body = pickle.dumps(message, 5, buffer_callback=keep_in_pipe)
        bounds = list(accumulate(map(len, large), initial=0))
        if large:
            np.concatenate(large, out=self._shared_memory(bounds[-1])[: bounds[-1]])
        self.pipe.send((bounds, body))

    def receive(self) -> Any:
        bounds, body = self.pipe.recv()
        memory = self._shared_memory(bounds[-1])
        return pickle.loads(body, buffers=[memory[low:high].copy().data for low, high in pairwise(bounds)])

    def close(self) -> None:
        self._memory = np.empty(0, np.uint8)
        self.pipe.close()
        if self.shared is not None:
            os.close(self.shared)


def _serve(function: Callable[[Any], Any], pipe: Any, shares: bool, parent: int) -> None:
    # Ctrl-C and preemption reach the whole process group. The parent may want one more batch, and ends us itself.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    keep_freed_memory()
    channel = _Channel(pipe, reduction.recv_handle(pipe) if shares else None)
    try:
        while os.getppid() == parent:
            if pipe.poll(PARENT_CHECK_SECONDS):
                channel.send(function(channel.receive()))
    except (EOFError, ConnectionError):
        pass


class Processes:
    """Calls `function` in whichever worker is idle. Several threads call at once, one for each worker."""

    def __init__(self, name: str, function: Callable[[Any], Any], count: int, method: str, share: bool) -> None:
        self._name = name
        self._all: list[tuple[Any, _Channel]] = []
        self._idle: queue.SimpleQueue[tuple[Any, _Channel]] = queue.SimpleQueue()
        context: Any = multiprocessing.get_context(method)
        share = share and hasattr(os, "memfd_create")
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(
                target=_serve, args=(function, theirs, share, os.getpid()), name="mslaunch-worker"
            )
            process.start()
            # Make multiprocessing forget the worker, or at exit it would send SIGTERM, which is ignored, and wait.
            multiprocessing.process._children.discard(process)  # type: ignore[attr-defined]
            theirs.close()
            channel = _Channel(ours, os.memfd_create("mslaunch-rows") if share else None)
            if channel.shared is not None:
                reduction.send_handle(ours, channel.shared, process.pid)
            self._all.append((process, channel))
            self._idle.put((process, channel))

    def __call__(self, argument: Any) -> Any:
        process, channel = self._idle.get()
        try:
            channel.send(argument)
            if channel.pipe in connection.wait([channel.pipe, process.sentinel]):
                return channel.receive()
        except (EOFError, ConnectionError):
            pass
        finally:
            self._idle.put((process, channel))
        process.join(PARENT_CHECK_SECONDS)
        code = process.exitcode or 0
        ending = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with code {code}"
        raise WorkerDied(
            f"Worker process {process.pid} of {self._name} {ending}. SIGKILL usually means that memory ran out: "
            "use fewer workers. To debug the function, set num_parallel_workers=1."
        )

    def kill(self) -> None:
        for process, _ in self._all:
            process.kill()

    def close(self) -> None:
        """Call this only when no thread is using a worker any more."""
        for process, channel in self._all:
            process.join()
            process.close()
            channel.close()
