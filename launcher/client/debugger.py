"""The terminal's side of `breakpoint()` in a job. `compat/site/_mslaunch_debugger.py` is the script's."""

from __future__ import annotations

import contextlib
import fcntl
import os
import select
import socket
import threading
import time
from collections.abc import Iterator

from mslaunch.launcher.base.home import debugger_folder
from mslaunch.launcher.client.job import Job
from mslaunch.launcher.compat.site import _mslaunch_debugger as protocol
from mslaunch.launcher.errors import LaunchError

_LOG_SECONDS = 0.5  # What the script printed before it stopped takes about this long to arrive.
_POLL_SECONDS = 0.1


@contextlib.contextmanager
def attach_debugger(job: Job) -> Iterator[DebuggerPrompt]:
    """Answer the job's `breakpoint()` from this process's terminal: `with attach_debugger(job): job.wait()`.

    Raises LaunchError unless the job has one rank, runs on `local`, and standard input is a terminal.
    """
    if not can_attach(job):
        raise LaunchError(
            f"Cannot debug job {job.id}: debugging needs a job of one rank on the local back end, and a terminal as "
            "standard input. On docker, run the script in `mslaunch shell` instead."
        )
    folder = debugger_folder(job.id)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not protocol.is_private(str(folder)):
        raise LaunchError(f"Cannot debug job {job.id}: {folder} must be yours, and closed to other users.")
    prompt = DebuggerPrompt(str(folder))
    thread = threading.Thread(target=prompt._serve, daemon=True)
    thread.start()
    try:
        yield prompt
    finally:
        prompt._closed.set()
        thread.join(5)


def can_attach(job: Job) -> bool:
    return job.ranks == 1 and job._job.spec.backend == "local" and os.isatty(0)


class DebuggerPrompt:
    """Shows what the job's debugger prints, and reads the terminal only while that waits for a line."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._closed = threading.Event()
        self._is_asking = self._is_interrupted = False

    def interrupt(self) -> bool:
        """Pass on a Ctrl-C if the debugger waits for a line, and say whether it does. Safe in a signal handler."""
        self._is_interrupted = self._is_asking
        return self._is_asking

    def _serve(self) -> None:
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:  # The terminal may close.
            lock = stack.enter_context(open(os.path.join(self._folder, "lock"), "w"))
            if not self._await_turn(lock.fileno()):
                return
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            path = os.path.join(self._folder, protocol.SOCKET)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            with protocol.short_path(path) as short:
                listener.bind(short)
            stack.callback(os.unlink, path)
            listener.listen()
            last_prompt = 0.0
            while not self._closed.is_set():
                if select.select([listener], [], [], _POLL_SECONDS)[0]:
                    if time.monotonic() > last_prompt + _LOG_SECONDS:
                        time.sleep(_LOG_SECONDS)
                    with listener.accept()[0] as connection, contextlib.suppress(ConnectionError):
                        self._relay(connection)
                    last_prompt = time.monotonic()

    def _await_turn(self, lock: int) -> bool:
        """Of several terminals that follow a job, the first has the debugger."""
        while not self._closed.is_set():
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                self._closed.wait(_POLL_SECONDS)
        return False

    def _relay(self, connection: socket.socket) -> None:
        # Standard output may be a pipe or a file, so the prompt goes to the terminal itself.
        terminal = os.dup(2) if os.isatty(2) else os.open(os.ttyname(0), os.O_WRONLY | os.O_NOCTTY)
        with open(terminal, "wb") as screen:
            try:
                while not self._closed.is_set():
                    sources = [connection.fileno(), 0] if self._is_asking else [connection.fileno()]
                    ready = select.select(sources, [], [], _POLL_SECONDS)[0]
                    if connection.fileno() in ready:
                        data = connection.recv(1 << 16)
                        if not data:
                            return
                        self._is_asking = data.endswith(protocol.WANTS_LINE)
                        screen.write(data.removesuffix(protocol.WANTS_LINE))
                        screen.flush()
                    elif self._is_interrupted or ready:
                        line = protocol.INTERRUPTED if self._is_interrupted else _typed_line()
                        self._is_asking = self._is_interrupted = False
                        connection.sendall(line)
            finally:
                self._is_asking = self._is_interrupted = False


def _typed_line() -> bytes:
    """One byte is read at a time, so that lines that were typed ahead stay in the terminal until they are wanted."""
    line = b""
    while not line.endswith(b"\n"):
        byte = os.read(0, 1)
        if not byte:
            os.get_terminal_size(0)  # This raises if the terminal has closed, which must not count as Ctrl-D.
            return line + b"\n" if line else protocol.ENDED
        line += byte
    return line
