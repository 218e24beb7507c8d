"""Fills a file with an object: long requests side by side, each written at its offset and hashed as it comes."""

import contextlib
import ctypes
import hashlib
import os
import struct
import sys
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import takewhile

from mslaunch.storage.base import checksums
from mslaunch.storage.base.checksums import GRAIN, MIB, Layout, cut
from mslaunch.storage.base.event_loop import for_each, in_thread, together
from mslaunch.storage.base.spans import Version
from mslaunch.storage.errors import StorageError, Transient
from mslaunch.storage.objects import aligned_writer
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import Store

LANES = 24
SHORTEST, LONGEST = 4 * MIB, 64 * MIB  # long requests cost the server less
HASHED_EVERY = 4 * MIB
MOST_HASHED_AT_ONCE = 8 * MIB  # of each part, so that Ctrl-C need not wait long
PARTS_LOOKED_AT, ABREAST = 64, 8
HASHER_NICENESS = 10
COUNT = struct.Struct("<Q")


def _reserve(descriptor: int, size: int) -> None:
    """Makes writes cheaper where it works. Elsewhere `os.posix_fallocate` would write the whole file."""
    if sys.platform == "linux":
        ctypes.CDLL(None).fallocate(descriptor, 0, ctypes.c_int64(0), ctypes.c_int64(size))


def _give_way() -> None:
    """Hashing then takes the time that receiving leaves. Only on Linux has each thread a niceness of its own."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.nice(HASHER_NICENESS)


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
        self._hashes = checksums.PartHashes(descriptor, layout or [range(version.size)], key)
        # Parts that wait are hashed together for less. One MD5 is slower than the network, and must not wait.
        self._hasher = ThreadPoolExecutor(1, "mslaunch-hash", _give_way if self._hashes.side_by_side else None)
        self._hashing: Future[None] = Future()
        self._hashing.set_result(None)
        self._receiving = True
        self._fresh = self._frontier = 0  # bytes since hashing last began; the end of the last piece that was begun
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
        await in_thread(_reserve, self._descriptor, self._version.size)
        progress(self.found)
        try:
            await for_each(range(len(self._pieces)), lambda index: self._fetch(index, progress), LANES)
        finally:
            self._receiving = False
            await in_thread(self._hasher.shutdown)
        self._hashing.result()
        await self._hash_the_rest()
        os.ftruncate(self._descriptor, self._version.size)
        return checksums.combine(self._hashes.digests(), bool(self._layout))

    async def _fetch(self, index: int, progress: Callable[[int], object]) -> None:
        def missing() -> range:
            return self._pieces[index][self._counts[index] :]

        def note(count: int) -> None:
            self._counts[index] += count
            if self._resumable:
                place = self._version.size + len(self._tag) + index * COUNT.size
                os.pwrite(self._descriptor, COUNT.pack(self._counts[index]), place)
            self._hash_meanwhile(count)
            progress(count)

        async def go_on(key: str) -> None:
            wanted = missing()
            try:
                with aligned_writer.writing(self._descriptor, wanted, note) as write:
                    await self._store.stream(key, self._version.etag, wanted, write)
                if missing():
                    raise Transient(f"the reply lacks its last {len(missing())} bytes")
            except OverflowError:
                asked = f"{len(wanted)} bytes at {wanted.start}"
                raise StorageError(f"{self._store.name}/{key}: asked for {asked}, and got more.") from None
            except Transient:
                if missing() and len(wanted) - len(missing()) < MIB:  # one that got further earns new patience
                    raise

        self._frontier = max(self._frontier, self._pieces[index].stop)
        while missing():
            await retried(self._store, go_on, self._key)

    def _unbroken(self, span: range) -> int:
        """How much of a span is in the file, counted from its start."""
        for index in range(span.start // self._step, -(-span.stop // self._step)):
            piece = self._pieces[index]
            if self._counts[index] < len(piece):
                return len(span[: max(0, piece.start + self._counts[index] - span.start)])
        return len(span)

    def _hash_meanwhile(self, count: int) -> None:
        """Started from the writes, since one turn of a busy loop can last for most of a download."""
        self._fresh += count
        if self._fresh >= HASHED_EVERY and self._hashing.done() and not self._hashing.exception():
            self._fresh = 0
            with contextlib.suppress(RuntimeError):  # Python is exiting, and it is all hashed at the end
                self._hashing = self._hasher.submit(self._hash_what_waits)

    def _unhashed(self, parts: int) -> list[tuple[int, int]]:
        """The parts of which most is waiting in the file, each with how much to hash next."""
        waiting = Counter[int]()
        for index, rest in takewhile(lambda item: item[1].start < self._frontier, self._hashes.left.items()):
            there = self._unbroken(rest[:LONGEST])  # a part may be the whole object, with thousands of pieces
            if there := there if there == len(rest) else there // GRAIN * GRAIN:
                waiting[index] = there
            if len(waiting) == PARTS_LOOKED_AT:
                break
        return [(index, min(there, MOST_HASHED_AT_ONCE)) for index, there in waiting.most_common(parts)]

    def _abreast(self) -> dict[int, int]:
        """A call lasts as long as its longest stretch, so parts wait for company. Long ones for less, near the end."""
        chosen = self._unhashed(checksums.LANES)
        if not (chosen and self._hashes.side_by_side):
            return dict(chosen)
        company, longest = min(ABREAST, len(self._hashes.left)), max(map(len, self._hashes.left.values()))
        if longest > MOST_HASHED_AT_ONCE:
            company = max(1, min(company, (self._version.size - sum(self._counts)) // longest))
        if len(chosen) < company:
            return {}
        level = -(-chosen[company - 1][1] // GRAIN) * GRAIN
        return {index: min(length, level) for index, length in chosen}

    def _hash_what_waits(self) -> None:
        while self._receiving and (lengths := self._abreast()):
            self._hashes.advance(lengths)

    async def _hash_the_rest(self) -> None:
        """On two threads where that is quicker, now that receiving needs none."""
        while chosen := self._unhashed(2 * checksums.LANES):
            threads = 1 if self._hashes.side_by_side and len(chosen) <= ABREAST else 2
            await together(in_thread(self._hashes.advance, dict(chosen[at::threads])) for at in range(threads))
