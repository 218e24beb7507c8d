"""Connects pdb to the terminal that follows the job. This runs in the script's interpreter, from Python 3.7 on.

The follower listens on a socket in a folder that only the job's user can enter. It shows whatever it is sent, and
answers each WANTS_LINE with a line that the user has typed, or with INTERRUPTED or ENDED.
"""

from __future__ import annotations

import contextlib
import io
import os
import socket
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from typing import Any

FOLDER_VARIABLE = "_MSLAUNCH_DEBUGGER"  # It is empty in a job that cannot have a debugger.
NOTES_VARIABLE = "_MSLAUNCH_DEBUG_NOTES"
SOCKET = "socket"
WANTS_LINE, INTERRUPTED, ENDED = b"\0", b"\x03\n", b"\x04\n"
_FIRST_WAIT_SECONDS = 5  # The command that follows the job may still be starting.
_RETURN_SECONDS = 3600


@contextlib.contextmanager
def short_path(path: str) -> Iterator[str]:
    """Another name for `path`, since a socket's may have only about 100 bytes."""
    if len(os.fsencode(path)) < 100:
        yield path
        return
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.symlink(os.path.dirname(path), os.path.join(folder, "link"))
        yield os.path.join(folder, "link", os.path.basename(path))


def is_private(folder: str) -> bool:
    status = os.lstat(folder)
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def adapt(spec: ModuleSpec) -> ModuleSpec:
    """`spec` is that of pdb."""
    loader: Any = spec.loader
    execute = loader.exec_module

    def execute_and_adapt(module: Any) -> None:
        execute(module)
        if hasattr(module, "Pdb"):  # The job may have a pdb.py of its own.
            _adapt_class(module.Pdb)

    loader.exec_module = execute_and_adapt
    return spec


def _adapt_class(pdb_class: Any) -> None:
    stop_at, interact = pdb_class.interaction, pdb_class.do_interact

    def interaction(debugger: Any, frame: Any, traceback: Any) -> Any:
        if type(debugger) is pdb_class and debugger.use_rawinput and _has_no_input():
            debugger.stdin = debugger.stdout = _Terminal(debugger.stdout)
            debugger.use_rawinput = False
        terminal = debugger.stdin
        if not isinstance(terminal, _Terminal) or terminal.is_stopped:
            return stop_at(debugger, frame, traceback)
        # After a crash, and under `python -m pdb`, the end of input closes the debugger and breaks nothing.
        is_breakpoint = frame is not None and not getattr(debugger, "mainpyfile", "")
        with terminal.stopped(lambda: _place(debugger), debugger.prompt, is_breakpoint):
            return stop_at(debugger, frame, traceback)

    def do_interact(debugger: Any, argument: str) -> Any:
        streams = sys.stdin, sys.stdout, sys.stderr
        if isinstance(debugger.stdin, _Terminal):
            sys.stdin = sys.stdout = sys.stderr = debugger.stdin
        try:
            return interact(debugger, argument)
        finally:
            sys.stdin, sys.stdout, sys.stderr = streams

    do_interact.__doc__ = interact.__doc__
    pdb_class.interaction, pdb_class.do_interact = interaction, do_interact


def _has_no_input() -> bool:
    """A script that is given input of its own, as in `mslaunch shell`, keeps it."""
    try:
        return os.path.samestat(os.fstat(sys.stdin.fileno()), os.stat(os.devnull))
    except (OSError, ValueError, AttributeError):
        return sys.stdin is None or getattr(sys.stdin, "closed", False)


def _place(debugger: Any) -> str:
    frame, line = debugger.stack[debugger.curindex]
    return f"{os.path.basename(frame.f_code.co_filename)}, line {line}"


class _Terminal(io.TextIOBase):
    """Input and output for pdb. What nobody is there to see goes to `fallback`."""

    encoding = "utf-8"

    def __init__(self, fallback: Any) -> None:
        self._fallback = fallback
        self._folder = os.environ.get(FOLDER_VARIABLE, "")
        self._job = os.environ.get("MSLAUNCH_JOB_ID", "ID")
        self._connection: socket.socket | None = None
        self._was_answered = False
        self.is_stopped = False

    @contextlib.contextmanager
    def stopped(self, place: Callable[[], str], prompt: str, is_breakpoint: bool) -> Iterator[None]:
        """Meanwhile a note tells the agent that this process is not idle."""
        self._place, self._prompt, self._is_breakpoint, self.is_stopped = place, prompt, is_breakpoint, True
        note = os.path.join(os.environ.get(NOTES_VARIABLE, os.devnull), f"{os.getpid()}.prompt")
        with contextlib.suppress(OSError):
            open(note, "w").close()
        try:
            yield
        finally:
            self.is_stopped = False
            self._disconnect()
            with contextlib.suppress(OSError):
                os.unlink(note)

    def write(self, text: str) -> int:
        is_shown = self._send(text.encode(errors="backslashreplace").replace(WANTS_LINE, b""))
        if not is_shown and not (self.is_stopped and text == self._prompt):
            self._fallback.write(text)
        if not self.is_stopped:
            self._disconnect()
        return len(text)

    def readline(self, size: int | None = -1) -> str:  # type: ignore[override]
        while self._connection or self._await_follower():
            line = self._ask()
            if line == INTERRUPTED:
                raise KeyboardInterrupt
            if line:
                return "" if line == ENDED else line.decode(errors="replace")
        if self._is_breakpoint:
            raise RuntimeError(self._why_nobody())
        print(f"mslaunch: {self._why_nobody()}", file=sys.__stderr__, flush=True)
        return ""

    def _ask(self) -> bytes:
        """The answer is empty if the follower has gone."""
        line = b""
        with contextlib.suppress(OSError):
            if self._send(WANTS_LINE) and self._connection:
                self._was_answered = True
                with self._connection.makefile("rb") as answer:
                    line = answer.readline()
        if not line.endswith(b"\n"):
            self._disconnect()
            return b""
        return line

    def _await_follower(self) -> bool:
        if not self._folder:
            return False
        if self._was_answered:
            said = f"The debugger waits at {self._place()} for an hour. Return with `mslaunch logs -f {self._job}`."
            print(f"mslaunch: {said}", file=sys.__stderr__, flush=True)
        deadline = time.monotonic() + (_RETURN_SECONDS if self._was_answered else _FIRST_WAIT_SECONDS)
        while not self._send(f"> {self._place()}\n{self._prompt}".encode(errors="backslashreplace")):
            if time.monotonic() > deadline:
                return False
            time.sleep(0.2)
        return True

    def _why_nobody(self) -> str:
        remedy = (
            "No terminal follows this job: submit it from one, without --detach or --sweep."
            if self._folder
            else "It needs a job of one rank on the local back end, followed from a terminal, or `mslaunch shell`."
        )
        return (
            f"The debugger stopped at {self._place()}, and nobody can answer it. {remedy} "
            "To pass over breakpoint(), add `--set env.PYTHONBREAKPOINT=0`."
        )

    def _send(self, data: bytes) -> bool:
        try:
            if not self._connection:
                if not is_private(self._folder):
                    return False
                self._connection = socket.socket(socket.AF_UNIX)
                self._connection.settimeout(None)  # The script may have set a default.
                with short_path(os.path.join(self._folder, SOCKET)) as path:
                    self._connection.connect(path)
            self._connection.sendall(data, getattr(socket, "MSG_NOSIGNAL", 0))
        except OSError:
            self._disconnect()
            return False
        return True

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None
