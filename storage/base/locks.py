"""Locks between the processes of a machine. They end with their holder, and a forked child does not inherit them."""

import asyncio
import contextlib
import errno
import fcntl
import functools
import hashlib
import os
import threading
import time
from collections.abc import AsyncIterator, Iterator

from mslaunch.storage.errors import StorageError

LONGEST_WAIT = 6 * 3600  # the holder may be moving a very large file; its own requests have their deadlines


def try_lock(descriptor: int, offset: int = 0) -> bool:
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
    except OSError as error:
        if error.errno not in (errno.EAGAIN, errno.EACCES):
            raise
        return False
    return True


def pauses(what: str, seconds: float = LONGEST_WAIT, first: float = 0.002) -> Iterator[float]:
    """How long to sleep between tries for a lock."""
    deadline, pause = time.monotonic() + seconds, first
    while time.monotonic() < deadline:
        yield pause
        pause = min(1.5 * pause, 50 * first)
    raise StorageError(f"Another process has held {what} for {seconds:g} s. Is it suspended? Resume or end it.")


def digest(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:32]


class Locks:
    """Any number of named locks, each a byte of one file. Use `locks_in`: closing a second copy would drop them."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        self._held: set[int] = set()  # the system tells processes apart, but not threads or tasks
        self._guard = threading.Lock()

    def take(self, name: str) -> bool:
        offset = int(digest(name)[:15], 16)
        with self._guard:
            if offset in self._held or not try_lock(self._descriptor, offset):
                return False
            self._held.add(offset)
            return True

    def release(self, name: str) -> None:
        offset = int(digest(name)[:15], 16)
        with self._guard:
            if offset in self._held:
                fcntl.lockf(self._descriptor, fcntl.LOCK_UN, 1, offset)
                self._held.remove(offset)

    @contextlib.asynccontextmanager
    async def claim(self, name: str, what: str) -> AsyncIterator[None]:
        waits = pauses(what)
        while not self.take(name):
            await asyncio.sleep(next(waits))
        try:
            yield
        finally:
            self.release(name)

    @contextlib.contextmanager
    def hold(self, name: str, what: str, briefly: bool = False) -> Iterator[None]:
        """As `claim`, but blocking the thread."""
        waits = pauses(what, 120, first=0.0001) if briefly else pauses(what)
        while not self.take(name):
            time.sleep(next(waits))
        try:
            yield
        finally:
            self.release(name)


_opened: dict[str, Locks] = {}


@functools.cache
def locks_in(folder: str) -> Locks:
    os.makedirs(folder, exist_ok=True)
    path = os.path.realpath(f"{folder}/locks")
    return _opened.get(path) or _opened.setdefault(path, Locks(path))


os.register_at_fork(after_in_child=_opened.clear)
os.register_at_fork(after_in_child=locks_in.cache_clear)
