"""The small files of a barrier, at one request each, and with no retry running far past the barrier's deadline."""

import asyncio
import contextlib
import os
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import TypeVar

from mslaunch.storage.base import event_loop
from mslaunch.storage.base.urls import as_prefix, is_local, split
from mslaunch.storage.errors import NotFound, Unreachable
from mslaunch.storage.files import operations
from mslaunch.storage.objects import listing, upload
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores import protocol

T = TypeVar("T")
GRACE_SECONDS = 5


class Board:
    """The files in the folder `url` whose names start with `prefix`."""

    def __init__(self, url: str, prefix: str, deadline: float) -> None:
        self._url, self._prefix, self.deadline = url, prefix, deadline
        self._store = None if is_local(url) else protocol.locate(url)[0]
        self._start = as_prefix(split(url)[2] if self._store else url) + prefix

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(NotFound, FileNotFoundError):
            if self._store:
                return self._ask(retried(self._store, self._store.get, self._start + name))[0]
            if name in self.names():  # NFS remembers for a minute that a name was missing, until its folder is read
                return Path(self._start + name).read_bytes()
        return None

    def write(self, name: str, text: str) -> None:
        if self._store:
            self._ask(upload.put(self._store, self._start + name, text.encode()))
        else:
            operations.write_bytes(self._start + name, text.encode())

    def names(self) -> list[str]:
        if self._store:
            return [entry.key[len(self._start) :] for entry in self._ask(listing.list_folder(self._store, self._start))]
        try:
            return [name[len(self._prefix) :] for name in os.listdir(self._url) if name.startswith(self._prefix)]
        except FileNotFoundError:
            return []

    def remove(self, names: list[str]) -> None:
        if self._store:
            self._ask(operations.delete_keys(self._store, [self._start + name for name in names]))
        else:
            for name in names:
                Path(self._start + name).unlink(missing_ok=True)

    def _ask(self, request: Awaitable[T]) -> T:
        try:
            return event_loop.run(asyncio.wait_for(request, max(0, self.deadline - time.monotonic()) + GRACE_SECONDS))
        except asyncio.TimeoutError:
            raise Unreachable(f"Barrier {self._url}: the store was still failing at the barrier's deadline.") from None
