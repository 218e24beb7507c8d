"""Worker processes for a user's function. Large arrays cross through shared memory that has no name to leak."""

import multiprocessing
import os
import pickle
import queue
import signal
import traceback
from collections.abc import Callable
from multiprocessing import connection, reduction
from typing import Any

import numpy as np

from mslaunch.pipeline.engine.heap import keep_freed_memory
from mslaunch.pipeline.errors import WorkerDied

SHARED_FROM_BYTES = 32 * 1024
PARENT_CHECK_SECONDS = 1


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker: its traceback there."""


class _Channel:
    """A pipe whose two ends take turns, so one shared file serves both ways."""

    def __init__(self, pipe: Any, shared: int | None) -> None:
        self.pipe, self.shared = pipe, shared

    def send(self, message: Any) -> None:
        sizes: list[int] = []
        end = 0

        def keep_in_pipe(buffer: pickle.PickleBuffer) -> bool:
            nonlocal end
            view = buffer.raw()
            if self.shared is None or view.nbytes < SHARED_FROM_BYTES:
                return True
            sizes.append(view.nbytes)
            while view:
                written = os.pwrite(self.shared, view, end)
                view, end = view[written:], end + written
            return False

        body = pickle.dumps(message, 5, buffer_callback=keep_in_pipe)
        self.pipe.send((sizes, body))

    def receive(self) -> Any:
        sizes, body = self.pipe.recv()
        buffers, end = [np.empty(size, np.uint8).data for size in sizes], 0
        for view in buffers:
            while view and self.shared is not None:
                read = os.preadv(self.shared, [view], end)
                view, end = view[read:], end + read
        return pickle.loads(body, buffers=buffers)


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


def portable(error: Exception) -> tuple[Exception, str]:
    """An error as it can cross to the parent, with its traceback as text."""
    text = "".join(traceback.format_exception(error))
    try:
        return pickle.loads(pickle.dumps(error)), text
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}"), text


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
            # Ours to kill: at exit multiprocessing would wait for a worker that ignores its SIGTERM.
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
        """Only once no thread is calling."""
        for process, channel in self._all:
            process.join()
            process.close()
            channel.pipe.close()
            if channel.shared is not None:
                os.close(channel.shared)
