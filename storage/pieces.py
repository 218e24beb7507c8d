"""Fills a file with an object: long requests side by side, each written at its offset and hashed as it comes."""

import asyncio
import ctypes
import hashlib
import io
import os
import struct
import sys
from collections.abc import Callable
from typing import Any

from mslaunch.storage import checksums
from mslaunch.storage.checksums import MIB, Layout, cut
from mslaunch.storage.errors import Transient
from mslaunch.storage.loop import for_each, in_order, in_thread, together
from mslaunch.storage.retry import retried
from mslaunch.storage.spans import Version
from mslaunch.storage.stores import Store

LANES = 16
SHORTEST, LONGEST = 4 * MIB, 64 * MIB  # long requests cost the server less
WRITTEN_AT_ONCE = MIB  # libcurl hands over 16 KiB at a time
HASHED_AT_ONCE = 2 * MIB
COUNT = struct.Struct("<Q")


class _Sink(io.RawIOBase):
    def __init__(self, keep: Callable[[memoryview], int]) -> None:
        self._keep = keep

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        return self._keep(data)


def _reserve(descriptor: int, size: int) -> None:
    """Makes writes cheaper where it works. Elsewhere `os.posix_fallocate` would write the whole file."""
    if sys.platform == "linux":
        ctypes.CDLL(None).fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))


def _piece_size(size: int, layout: Layout) -> int:
    """Whole parts where that can be, so that those hashed side by side also arrive side by side."""
    wanted = min(max(SHORTEST, size // (16 * MIB) * MIB), LONGEST)
    part = len(layout[0]) if layout and size else wanted
    return round(wanted / part) * part or wanted


class Filling:
    """A resumable file has a record after the object's end until it is full: a tag, then each piece's bytes so far.

    The record only saves requests. What it claims is hashed like the rest.
    """

    def __init__(self, store: Store, key: str, version: Version, layout: Layout, descriptor: int, resumable: bool):
        self._store, self._key, self._version, self._layout = store, key, version, layout
        self._descriptor, self._resumable = descriptor, resumable
        self._step = _piece_size(version.size, layout)
        self._pieces = cut(version.size, self._step)
        self._tag = hashlib.sha256(f"1 {version.etag} {version.size} {self._step}".encode()).digest()
        self._counts = self._resume() if resumable else [0] * len(self._pieces)
        self._grown = asyncio.Event()
        self.found = sum(self._counts)

    def _resume(self) -> list[int]:
        size, empty = self._version.size, self._tag + bytes(COUNT.size * len(self._pieces))
        length = os.fstat(self._descriptor).st_size
        if length == size:  # stopped while it was being checked
            return [len(piece) for piece in self._pieces]
        record = os.pread(self._descriptor, len(empty), size)
        if len(record) != len(empty) or not record.startswith(self._tag):
            os.pwrite(self._descriptor, record := empty, size)
        counts = COUNT.iter_unpack(record[len(self._tag) :])
        return [min(count, len(piece)) for (count,), piece in zip(counts, self._pieces, strict=True)]

    async def run(self, progress: Callable[[int], object]) -> str:
        """Returns the file's checksum."""
        digests: list[bytes] = []

        async def note(found: list[bytes]) -> None:
            digests.extend(found)

        await in_thread(_reserve, self._descriptor, self._version.size)
        groups = checksums.in_groups(self._layout or [range(self._version.size)])
        fetching = for_each(range(len(self._pieces)), lambda index: self._fetch(index, progress), LANES)
        progress(self.found)
        await together([fetching, in_order(map(self._hash, groups), note, max(2, checksums.THREADS))])
        os.ftruncate(self._descriptor, self._version.size)
        return checksums.combine(digests, bool(self._layout))

    async def _fetch(self, index: int, progress: Callable[[int], object]) -> None:
        def missing() -> range:
            return self._pieces[index][self._counts[index] :]

        def keep(data: memoryview) -> int:
            count = os.pwrite(self._descriptor, data, missing().start)
            self._counts[index] += count
            if self._resumable:
                place = self._version.size + len(self._tag) + index * COUNT.size
                os.pwrite(self._descriptor, COUNT.pack(self._counts[index]), place)
            self._grown.set()
            progress(count)
            return count

        async def go_on(key: str) -> None:
            wanted = missing()
            try:
                with io.BufferedWriter(_Sink(keep), WRITTEN_AT_ONCE) as sink:
                    await self._store.stream(key, self._version.etag, wanted, sink.write)
            except Transient:
                if missing() and len(wanted) - len(missing()) < MIB:  # one that got further earns new patience
                    raise

        while missing():
            await retried(self._store, go_on, self._key)

    def _has(self, span: range) -> bool:
        return all(
            self._pieces[index].start + self._counts[index] >= min(span.stop, self._pieces[index].stop)
            for index in range(span.start // self._step, -(-span.stop // self._step))
        )

    async def _hash(self, group: list[range]) -> list[bytes]:
        running = checksums.GroupHash(self._descriptor, group, self._key)
        for stretch in cut(len(group[0]), HASHED_AT_ONCE):
            for part in group:
                while not self._has(part[stretch.start : stretch.stop]):
                    self._grown.clear()
                    await self._grown.wait()
            await in_thread(running.advance, stretch)
        return running.digests()
