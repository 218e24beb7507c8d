"""Fills a file with an object: long requests in parallel, each written at its offset and hashed as it arrives."""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import struct
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from mslaunch.backports import strict_zip
from mslaunch.storage.base import checksums
from mslaunch.storage.base.checksums import MIB, Layout, cut
from mslaunch.storage.base.event_loop import for_each, in_thread
from mslaunch.storage.base.spans import Version
from mslaunch.storage.errors import StorageError, Transient
from mslaunch.storage.objects import aligned_writer
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import Store

REQUESTS = 24
SHORTEST_PIECE, LONGEST_PIECE = 4 * MIB, 64 * MIB  # Long requests cost the server less.
GROUPS_WATCHED = 16  # Later groups have not been requested yet.
COUNT = struct.Struct("<Q")


def _reserve(descriptor: int, size: int) -> None:
    """Allocating first makes writes cheaper. Not `os.posix_fallocate`, which writes zeros where it is unsupported."""
    if sys.platform == "linux":
        ctypes.CDLL(None).fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))


def _piece_size(size: int, layout: Layout) -> int:
    """A whole number of parts if possible, so that many parts arrive together and can be hashed together."""
    wanted = min(max(SHORTEST_PIECE, size // (16 * MIB) * MIB), LONGEST_PIECE)
    part = len(layout[0]) if layout and size else wanted
    return round(wanted / part) * part or wanted


class ParallelDownload:
    """Downloads one object. A piece is the range of one request; a part is a range that has an MD5 of its own.

    Until a resumable file is full, a record follows the object's last byte: a tag that names the version, then the
    number of bytes received of each piece. The record only saves requests: the bytes it claims are still hashed.
    """

    def __init__(self, store: Store, key: str, version: Version, layout: Layout, descriptor: int, resumable: bool):
        self._store, self._key, self._version, self._layout = store, key, version, layout
        self._descriptor, self._resumable = descriptor, resumable
        self._step = _piece_size(version.size, layout)
        self._pieces = cut(version.size, self._step)
        self._tag = hashlib.sha256(f"1 {version.etag} {version.size} {self._step}".encode()).digest()
        self._received = self._resume() if resumable else [0] * len(self._pieces)
        self._groups = checksums.in_groups(descriptor, layout or [range(version.size)], key)
        self._unhashed = deque(self._groups)
        self._hasher = ThreadPoolExecutor(1, "mslaunch-hash")
        self._hashing: Future[None] | None = None
        self._receiving = True
        self.resumed_bytes = sum(self._received)

    def _resume(self) -> list[int]:
        size, empty = self._version.size, self._tag + bytes(COUNT.size * len(self._pieces))
        length = os.fstat(self._descriptor).st_size
        if length == size:  # The last run had received everything, and stopped while verifying.
            return [len(piece) for piece in self._pieces]
        record = os.pread(self._descriptor, len(empty), size)
        if len(record) != len(empty) or not record.startswith(self._tag):
            record = empty
            os.pwrite(self._descriptor, record, size)
        counts = COUNT.iter_unpack(record[len(self._tag) :])
        return [min(count, len(piece)) for (count,), piece in strict_zip(counts, self._pieces)]

    async def run(self, progress: Callable[[int], object]) -> str:
        """Returns the file's checksum."""
        await in_thread(_reserve, self._descriptor, self._version.size)
        progress(self.resumed_bytes)
        try:
            await for_each(range(len(self._pieces)), lambda index: self._fetch(index, progress), REQUESTS)
        finally:
            self._receiving = False
            await in_thread(self._hasher.shutdown)
        if self._hashing:
            self._hashing.result()
        digests = await checksums.all_digests(self._groups)
        os.ftruncate(self._descriptor, self._version.size)
        return checksums.combine(digests, bool(self._layout))

    async def _fetch(self, index: int, progress: Callable[[int], object]) -> None:
        def missing() -> range:
            return self._pieces[index][self._received[index] :]

        def record_progress(count: int) -> None:
            self._received[index] += count
            if self._resumable:
                place = self._version.size + len(self._tag) + index * COUNT.size
                os.pwrite(self._descriptor, COUNT.pack(self._received[index]), place)
            if self._received[index] % checksums.HASH_STEP < count or not missing():  # A step's end has been passed.
                self._start_hashing()
            progress(count)

        async def request_the_rest(key: str) -> None:
            wanted = missing()
            try:
                with aligned_writer.writing(self._descriptor, wanted, record_progress) as write:
                    await self._store.stream(key, self._version.etag, wanted, write)
                if missing():
                    raise Transient(f"the reply lacks its last {len(missing())} bytes")
            except OverflowError:
                asked = f"{len(wanted)} bytes at {wanted.start}"
                raise StorageError(
                    f"{self._store.name}/{key}: asked for {asked}, and got more. "
                    "The store or a proxy ignores byte ranges: check the endpoint."
                ) from None
            except Transient:
                if missing() and len(wanted) - len(missing()) < MIB:  # After real progress, the retry timer restarts.
                    raise

        while missing():
            await retried(self._store, request_the_rest, self._key)

    def _start_hashing(self) -> None:
        """Writes call this, rather than a task, because one turn of a busy event loop can last most of a download."""
        if self._hashing and (not self._hashing.done() or self._hashing.exception()):
            return
        if self._ready_group():
            with contextlib.suppress(RuntimeError):  # Python is exiting, so everything is hashed at the end.
                self._hashing = self._hasher.submit(self._hash_while_ready)

    def _hash_while_ready(self) -> None:
        while self._receiving and (group := self._ready_group()):
            group.advance()
            if not group.next_step():
                self._unhashed.remove(group)

    def _ready_group(self) -> checksums.PartGroup | None:
        """A group whose next step reads only bytes that are already in the file."""
        watched = islice(self._unhashed, GROUPS_WATCHED)
        return next((group for group in watched if all(map(self._has_arrived, group.next_step().values()))), None)

    def _has_arrived(self, span: range) -> bool:
        for index in range(span.start // self._step, -(-span.stop // self._step)):
            piece = self._pieces[index]
            if piece.start + self._received[index] < min(piece.stop, span.stop):
                return False
        return True
