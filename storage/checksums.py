"""Checksums in the form of S3's ETags: an MD5, or the MD5 of the parts' MD5s followed by their number."""

import asyncio
import functools
import hashlib
import os
import re
import time
from collections.abc import Sequence
from importlib import import_module
from itertools import groupby
from typing import Any

from mslaunch.storage.errors import Changed
from mslaunch.storage.loop import in_order, in_thread

MIB = 1 << 20
PART_SIZE = 8 * MIB
MOST_PARTS = 10_000
SMALL = 256 << 10  # handing less than this to a thread costs more than the work
TINY = 16 << 10  # and waiting for others to be hashed with costs more than this much
THREADS = min(8, os.cpu_count() or 1)
LANES, FEWEST_LANES, WIDEST_VECTOR = 16, 4, 512
SETTLED_SECONDS = 2  # some file systems keep times no finer than this
REMEMBERED_FILES = 50_000

_FORM = re.compile(r"[0-9a-f]{32}(?:-([1-9]\d{0,4}))?", re.IGNORECASE)
_remembered: dict[tuple[Any, ...], list[bytes]] = {}
_batches: dict[asyncio.AbstractEventLoop, list[tuple[bytes, asyncio.Future[bytes]]]] = {}

# The ranges that were hashed apart; None stands for a plain MD5.
Layout = Sequence[range] | None


def md5(data: bytes = b"") -> Any:
    return hashlib.md5(data, usedforsecurity=False)


async def md5_of(data: bytes) -> bytes:
    """Small files that ask in the same turn of the loop are hashed side by side."""
    if len(data) > SMALL:
        return (await in_thread(md5, data)).digest()
    if len(data) <= TINY or not native():
        return md5(data).digest()
    loop = asyncio.get_running_loop()
    if loop not in _batches:
        loop.call_soon(lambda: _hash_batch(_batches.pop(loop)))
    digest = loop.create_future()
    _batches.setdefault(loop, []).append((bytes(data), digest))
    return await digest


def _hash_batch(batch: list[tuple[bytes, asyncio.Future[bytes]]]) -> None:
    batch.sort(key=lambda asked: -len(asked[0]))
    messages = [data for data, _ in batch]
    side_by_side = sum(map(len, messages)) >= FEWEST_LANES * len(messages[0])
    digests = _apart(native().digests_of(*messages)) if side_by_side else [md5(data).digest() for data in messages]
    for (_, waiting), digest in zip(batch, digests, strict=True):
        if not waiting.cancelled():
            waiting.set_result(digest)


def _apart(joined: bytes) -> list[bytes]:
    return [joined[at : at + 16] for at in range(0, len(joined), 16)]


def part_count(etag: str) -> int | None:
    """0 for what looks like a plain MD5, and None for what cannot be a checksum."""
    form = _FORM.fullmatch(etag)
    return int(form[1] or 0) if form else None


def cut(size: int, step: int, start: int = 0) -> list[range]:
    return [range(at, min(at + step, size)) for at in range(start, size, step)]


def upload_layout(size: int) -> Layout:
    return cut(size, max(PART_SIZE, -(-size // (MOST_PARTS * MIB)) * MIB)) if size > PART_SIZE else None


def combine(digests: Sequence[bytes], multipart: bool) -> str:
    return f"{md5(b''.join(digests)).hexdigest()}-{len(digests)}" if multipart else digests[0].hex()


def _shrank(name: str) -> Changed:
    return Changed(f"{name} shrank while it was read. Try again once it is written.")


def read_exactly(descriptor: int, part: range, name: str) -> bytes:
    data = os.pread(descriptor, len(part), part.start)
    while len(data) < len(part):
        if not (more := os.pread(descriptor, len(part) - len(data), part.start + len(data))):
            raise _shrank(name)
        data += more
    return data


@functools.cache
def native() -> Any:
    """The C extension, where it could be built."""
    try:
        return import_module("mslaunch.storage._md5")
    except ImportError:
        return None


def in_groups(parts: Sequence[range]) -> list[list[range]]:
    """Neighbours that are hashed in one call: with the extension, equally long ones, side by side."""
    groups = []
    for _, equals in groupby(parts, key=len):
        run = list(equals)
        for group in (run[at : at + LANES] for at in range(0, len(run), LANES)):
            groups += [group] if native() and len(group) >= FEWEST_LANES else [[part] for part in group]
    return groups


class GroupHash:
    """The MD5s of one of `in_groups`, taken a stretch of each part at a time."""

    def __init__(self, descriptor: int, group: list[range], name: str) -> None:
        self._descriptor, self._first, self._count, self._name = descriptor, group[0], len(group), name
        self._alone, self._joined = md5(), b""

    def advance(self, stretch: range) -> None:
        """Stretches follow one another, and all but the last are whole MiB."""
        start, size = self._first.start, len(self._first)
        if self._count == 1:
            for piece in cut(start + stretch.stop, SMALL, start + stretch.start):
                self._alone.update(read_exactly(self._descriptor, piece, self._name))
            return
        try:
            self._joined = native().digests(
                self._descriptor, start, size, self._count, WIDEST_VECTOR, stretch.start, stretch.stop, self._joined
            )
        except EOFError:
            raise _shrank(self._name) from None

    def digests(self) -> list[bytes]:
        return _apart(self._joined or self._alone.digest())


def hash_group(descriptor: int, group: list[range], name: str) -> list[bytes]:
    running = GroupHash(descriptor, group, name)
    running.advance(range(len(group[0])))
    return running.digests()


async def file_digests(descriptor: int, size: int, layout: Layout, name: str) -> list[bytes]:
    """The MD5 of each part. Remembered, since a script copies its whole output folder again after every epoch."""
    if size <= SMALL and not layout:
        return hash_group(descriptor, [range(size)], name)
    parts = layout or [range(size)]
    status = os.fstat(descriptor)
    identity = (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, hash(tuple(parts)))
    if identity in _remembered:
        return _remembered[identity]
    settled = time.time() - status.st_ctime > SETTLED_SECONDS
    digests: list[bytes] = []

    async def note(found: list[bytes]) -> None:
        digests.extend(found)

    await in_order((in_thread(hash_group, descriptor, group, name) for group in in_groups(parts)), note, THREADS)
    if settled:
        if len(_remembered) >= REMEMBERED_FILES:
            _remembered.clear()
        _remembered[identity] = digests
    return digests


class Running:
    """The checksum of bytes that arrive in order."""

    def __init__(self, layout: Layout) -> None:
        self._multipart = bool(layout)
        self._ends = [part.stop for part in layout or ()][:-1]
        self._states = [md5()]
        self._position = 0

    def update(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            index = len(self._states) - 1
            room = self._ends[index] - self._position if index < len(self._ends) else len(rest)
            if not room:
                self._states.append(md5())
                continue
            self._states[-1].update(rest[:room])
            self._position += len(rest[:room])
            rest = rest[room:]

    def result(self) -> str:
        return combine([state.digest() for state in self._states], self._multipart)
