"""A connection to a host, through the system's `ssh`. A process logs in once, and again if the connection drops.

The command line holds only the host's name and a fixed line of Python. All else travels on standard input, so no
shell ever reads a user's text, and no other user of either machine can see a key.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeVar

from mslaunch.launcher.backends.common import TAIL_LENGTH
from mslaunch.launcher.backends.shipped import ssh_host
from mslaunch.launcher.errors import LaunchError

_T = TypeVar("_T")
_SILENCE_SECONDS = 300  # without a byte either way, which leaves time to type a password
_PAUSE_AFTER_A_FAILURE = 5  # Servers ban a client that fails to log in many times in a row.
_BOOTSTRAP = "import json, sys; exec(json.loads(sys.stdin.buffer.readline().decode()))"


class _Dropped(Exception):
    pass


class _Session:
    """One run of `ssh`. Reading and writing raise _Dropped once it has ended, and it is ended if it falls silent."""

    def __init__(self, command: list[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors
            )
        except FileNotFoundError:
            self._errors.close()
            raise LaunchError("This back end needs `ssh`, which is not on PATH. Install it.") from None
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._waiting_since: float | None = None
        threading.Thread(target=self._watch, daemon=True).start()

    def write(self, data: bytes) -> None:
        with self._waiting():
            self._input.write(data)
            self._input.flush()

    def read(self, size: int) -> bytes:
        with self._waiting():
            data = self._output.read(size)
        if not data:
            raise _Dropped
        return data

    def request(self, *message: Any) -> None:
        self.write(json.dumps(message).encode() + b"\n")

    def reply(self) -> dict[str, Any]:
        with self._waiting():
            for line in self._output:
                if line.startswith(ssh_host.REPLY) and line.endswith(b"\n"):
                    return dict(json.loads(line.removeprefix(ssh_host.REPLY)))
        raise _Dropped

    def close(self) -> str:
        """Returns what `ssh` and the host said of any trouble."""
        self._process.terminate()
        self._process.wait()
        with contextlib.suppress(OSError):
            self._input.close()
        self._output.close()
        with self._errors:
            self._errors.seek(0)
            return self._errors.read().decode(errors="replace").strip()[-TAIL_LENGTH:]

    @contextlib.contextmanager
    def _waiting(self) -> Iterator[None]:
        self._waiting_since = time.monotonic()
        try:
            yield
        except BrokenPipeError:
            raise _Dropped from None
        finally:
            self._waiting_since = None

    def _watch(self) -> None:
        while self._process.poll() is None:
            since = self._waiting_since
            if since and time.monotonic() > since + _SILENCE_SECONDS:
                self._process.kill()
            time.sleep(5)


def ssh_command(host: str, python: str, config: str | None) -> list[str]:
    options = ["-T", "-o", "ServerAliveInterval=15", "-o", "ConnectTimeout=30"]
    options += ["-F", os.path.expanduser(config)] if config else []
    options += [] if os.isatty(0) else ["-o", "BatchMode=yes"]  # Nobody could answer a question.
    # The login starts in the home folder, and a quoted ~ would not be expanded.
    program = f"./{python[2:]}" if python.startswith("~/") else python
    return ["ssh", *options, "--", host, shlex.join([program, "-X", "utf8", "-c", _BOOTSTRAP])]


class Connection:
    """Calls the methods of `ssh_host.Host`. Each can be repeated, and is once if the connection drops meanwhile."""

    def __init__(self, host: str, python: str, folder: str, config: str | None) -> None:
        self.host, self._command, self._folder = host, ssh_command(host, python, config), folder
        self._lock = threading.Lock()
        self._session: _Session | None = None
        self._about: dict[str, str] = {}
        self._failure, self._failed_at = "", 0.0
        atexit.register(self._close)

    @property
    def about(self) -> dict[str, str]:
        """The host's own `name`, and the full path of mslaunch's `folder` there."""
        return self._about or self._exchange(lambda _: self._about)

    def call(self, method: str, *arguments: Any) -> Any:
        def exchange(session: _Session) -> Any:
            session.request(method, arguments)
            return self._result(session)

        return self._exchange(exchange)

    def upload(self, files: Mapping[str, Path | bytes], read_only: bool = False) -> None:
        """Store each file or content under its path on the host."""

        def exchange(session: Any) -> None:
            described = [(path, *_size_and_mode(source, read_only)) for path, source in files.items()]
            session.request("receive", [described])
            with contextlib.suppress(_Dropped):  # The host may have said why, such as a full disk.
                for path, size, _ in described:
                    _write_file(session, files[path], size)
            self._result(session)

        if files:
            self._exchange(exchange)

    def download(self, paths: Sequence[str], store: Callable[[str, dict[str, Any], IO[bytes]], None]) -> None:
        """For each file that exists, `store` gets its path, its `size`, `mode` and `stamp`, and must read all of it."""

        def exchange(session: Any) -> None:
            session.request("send", [paths])
            for path in paths:
                described = self._result(session)
                if described:
                    store(path, described, session)
            self._result(session)

        if paths:
            self._exchange(exchange)

    def _result(self, session: _Session) -> Any:
        reply = session.reply()
        if "error" in reply:
            raise LaunchError(f"On {self.host}: {reply['error']}")
        return reply["result"]

    def _exchange(self, exchange: Callable[[_Session], _T]) -> _T:
        with self._lock:
            for _ in range(2):
                try:
                    return exchange(self._session or self._connect())
                except _Dropped:
                    said = self._close()
                except BaseException:  # The exchange is half done, so the connection cannot serve another.
                    self._close()
                    raise
            raise LaunchError(f"The connection to {self.host} keeps dropping. {said}".strip())

    def _connect(self) -> _Session:
        if self._failure and time.monotonic() < self._failed_at + _PAUSE_AFTER_A_FAILURE:
            raise LaunchError(self._failure)
        self._session = session = _Session(self._command)
        try:
            session.write(json.dumps(Path(ssh_host.__file__).read_text()).encode() + b"\n")
            session.request("hello", [self._folder])
            self._about = self._result(session)
        except _Dropped:
            self._failure = (
                f"Cannot run Python on {self.host}: {self._close() or 'ssh gave no answer.'}\n"
                f"Check that `ssh {self.host}` logs in, and that `ssh.python` names Python 3.9 or later there."
            )
            self._failed_at = time.monotonic()
            raise LaunchError(self._failure) from None
        return session

    def _close(self) -> str:
        session, self._session = self._session, None
        return session.close() if session else ""


def _size_and_mode(source: Path | bytes, read_only: bool) -> tuple[int, int]:
    if isinstance(source, bytes):
        return len(source), 0o644
    status = source.stat()
    return status.st_size, (0o444 if read_only else 0o644) | (status.st_mode & 0o111)


def _write_file(session: Any, source: Path | bytes, size: int) -> None:
    if isinstance(source, bytes):
        session.write(source)
        return
    with source.open("rb") as file:
        try:
            ssh_host.copy_exactly(file, session, size)
        except EOFError:
            raise LaunchError(f"{source} changed while it was being sent. Submit the job again.") from None


@functools.cache
def connection(host: str, python: str, folder: str, config: str | None) -> Connection:
    return Connection(host, python, folder, config)


os.register_at_fork(after_in_child=connection.cache_clear)
