"""Checksums in the form of S3's ETags: an MD5, or the MD5 of the parts' MD5s followed by their number."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Sequence
from typing import Any, Optional

from mslaunch.backports import strict_zip
from mslaunch.extras import built_extension
from mslaunch.storage.base.disk import read_exactly, shrank
from mslaunch.storage.base.event_loop import for_each, in_thread

MIB = 1 << 20
PART_SIZE = 8 * MIB
MOST_PARTS = 10_000
SMALL = 256 << 10  # Up to this size, handing work to a thread costs more than the work.
TINY = 16 << 10  # Up to this size, joining a batch costs more than it saves.
HASH_STEP = 4 * MIB
THREADS = min(8, os.cpu_count() or 1)
SIMD_LANES = 16  # The extension computes this many MD5s at once, in about the time of a few.
FEWEST_LANES = 4  # With fewer in use, hashlib is as fast.
WIDEST_VECTOR = 256
SETTLED_SECONDS = 2  # Some file systems round times to this, so a newer file may change unnoticed.
REMEMBERED_FILES = 50_000

Batch = list[tuple[bytes, asyncio.Future[bytes]]]

_FORM = re.compile(r"[0-9a-f]{32}(?:-([1-9]\d{0,4}))?", re.IGNORECASE)
_remembered: dict[tuple[Any, ...], list[bytes]] = {}
_batches: dict[asyncio.AbstractEventLoop, Batch] = {}

# The parts of a multipart object, each of which has its own MD5. None means one plain MD5.
Layout = Optional[Sequence[range]]


def md5(data: bytes = b"") -> Any:
    return hashlib.md5(data, usedforsecurity=False)


async def md5_of(data: bytes) -> bytes:
    """Small files that ask in the same turn of the event loop are hashed together, which the extension does faster."""
    if len(data) > SMALL:
        return (await in_thread(md5, data)).digest()
    if len(data) <= TINY or not native():
        return md5(data).digest()
    loop = asyncio.get_running_loop()
    if loop not in _batches:
        _batches[loop] = []
        loop.call_soon(lambda: _hash_batch(_batches.pop(loop)))
    digest = loop.create_future()
    _batches[loop].append((bytes(data), digest))
    return await digest


def _hash_batch(batch: Batch) -> None:
    batch.sort(key=lambda asked: -len(asked[0]))
    messages = [data for data, _ in batch]
    use_simd = sum(map(len, messages)) >= FEWEST_LANES * len(messages[0])
    digests = _split_digests(native().digests_of(*messages)) if use_simd else [md5(data).digest() for data in messages]
    for (_, waiting), digest in strict_zip(batch, digests):
        if not waiting.cancelled():
            waiting.set_result(digest)


def _split_digests(joined: bytes) -> list[bytes]:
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


def native() -> Any:
    return built_extension("mslaunch.storage.base._md5")


class PartGroup:
    """The MD5s of some parts of a file. They advance together in steps, so hashing can follow a download."""

    def __init__(self, descriptor: int, parts: Sequence[range], name: str) -> None:
        self._descriptor, self._parts, self._name = descriptor, parts, name
        self._use_simd = len(parts) >= FEWEST_LANES and bool(native())
        self._states: list[Any] = [b"" if self._use_simd else md5() for _ in parts]
        self._hashed = 0  # bytes of each part

    def next_step(self) -> dict[int, range]:
        """The range of the file that `advance` will read, for each unfinished part."""
        step = slice(self._hashed, self._hashed + HASH_STEP)
        return {index: part[step] for index, part in enumerate(self._parts) if part[step]}

    def advance(self) -> None:
        step = self.next_step()
        if self._use_simd:
            self._advance_with_simd(step)
        else:
            for index, span in step.items():
                for piece in cut(span.stop, SMALL, span.start):
                    self._states[index].update(read_exactly(self._descriptor, piece, self._name))
        self._hashed += HASH_STEP

    def _advance_with_simd(self, step: dict[int, range]) -> None:
        lanes = []
        for index, span in step.items():
            part = self._parts[index]
            lanes.append((part.start, len(part), self._hashed, self._hashed + len(span), self._states[index]))
        try:
            states = _split_digests(native().advance(self._descriptor, tuple(lanes), WIDEST_VECTOR))
        except EOFError:
            raise shrank(self._name) from None
        for index, state in strict_zip(step, states):
            self._states[index] = state

    def digests(self) -> list[bytes]:
        """Each part's MD5, once no step is left."""
        return [state if self._use_simd else state.digest() for state in self._states]


def in_groups(descriptor: int, parts: Sequence[range], name: str) -> list[PartGroup]:
    size = SIMD_LANES if native() and len(parts) >= FEWEST_LANES else 1
    return [PartGroup(descriptor, parts[at : at + size], name) for at in range(0, len(parts), size)]


async def all_digests(groups: Sequence[PartGroup]) -> list[bytes]:
    """Finish the groups on several threads, and return the MD5s in order."""

    async def finish(group: PartGroup) -> None:
        while group.next_step():  # One step at a time, so that Ctrl-C need not wait long.
            await in_thread(group.advance)

    await for_each(groups, finish, THREADS)
    return [digest for group in groups for digest in group.digests()]


async def file_digests(descriptor: int, size: int, layout: Layout, name: str) -> list[bytes]:
    """The MD5 of each part. Remembered, since a script copies its whole output folder again after every epoch."""
    if size <= SMALL and not layout:
        return [md5(read_exactly(descriptor, range(size), name)).digest()]
    parts = layout or [range(size)]
    status = os.fstat(descriptor)
    identity = (status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, hash(tuple(parts)))
    if identity in _remembered:
        return _remembered[identity]
    settled = time.time() - status.st_ctime > SETTLED_SECONDS
    digests = await all_digests(in_groups(descriptor, parts, name))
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
