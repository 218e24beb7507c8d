"""Reads and writes the small files of a barrier. No retry runs far past the barrier's deadline."""

from __future__ import annotations

import asyncio
import contextlib
import os
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

from mslaunch.storage.base.checksums import md5
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.errors import Unreachable
from mslaunch.storage.files.removal import delete_keys
from mslaunch.storage.objects import listing
from mslaunch.storage.objects.retry import retried, run
from mslaunch.storage.stores.registry import locate

T = TypeVar("T")
GRACE_SECONDS = 5


class FlagFiles:
    """The files in the folder `url` whose names start with `prefix`."""

    def __init__(self, url: str, prefix: str, deadline: float) -> None:
        self._url, self.deadline = url, deadline
        self._store, key = locate(url)
        self._start = as_prefix(key) + prefix

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError):
            if self._store.on_disk:
                os.listdir(self._url)  # NFS remembers for a minute that a name was missing, unless its folder is read.
            return self._ask(retried(self._store, self._store.get, self._start + name))[0]
        return None

    def write(self, name: str, text: str) -> None:
        data = text.encode()
        self._ask(retried(self._store, self._store.put, self._start + name, data, md5(data).digest()))

    def names(self) -> list[str]:
        return [entry.key[len(self._start) :] for entry in self._ask(listing.list_folder(self._store, self._start))]

    def remove(self, names: list[str]) -> None:
        self._ask(delete_keys(self._store, [self._start + name for name in names]))

    def _ask(self, request: Coroutine[Any, Any, T]) -> T:
        try:
            return run(self._store, request, max(0, self.deadline - time.monotonic()) + GRACE_SECONDS)
        except asyncio.TimeoutError:
            raise Unreachable(
                f"Barrier {self._url}: the store was still failing at the barrier's deadline. "
                "Check the network and the endpoint."
            ) from None
