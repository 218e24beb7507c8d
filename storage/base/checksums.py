"""Checksums in the form of S3's ETags: an MD5, or the MD5 of the parts' MD5s followed by their number."""

import asyncio
import hashlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from mslaunch.extras import built_extension
from mslaunch.storage.base.event_loop import in_order, in_thread
from mslaunch.storage.errors import Changed

MIB = 1 << 20
PART_SIZE = 8 * MIB
MOST_PARTS = 10_000
SMALL = 256 << 10  # handing less than this to a thread costs more than the work
TINY = 16 << 10  # and waiting for others to be hashed with costs more than this much
GRAIN = 128 << 10
THREADS = min(8, os.cpu_count() or 1)
LANES, FEWEST_LANES, WIDEST_VECTOR = 16, 4, 512
FULL_BATCH, PATIENCE_SECONDS = 2 * LANES, 0.05  # files differ in size, so it takes several each to keep the lanes busy
SETTLED_SECONDS = 2  # some file systems keep times no finer than this
REMEMBERED_FILES = 50_000

_FORM = re.compile(r"[0-9a-f]{32}(?:-([1-9]\d{0,4}))?", re.IGNORECASE)
_remembered: dict[tuple[Any, ...], list[bytes]] = {}
_batches: dict[asyncio.AbstractEventLoop, "_Batch"] = {}

# The ranges that were hashed apart; None stands for a plain MD5.
Layout = Sequence[range] | None


def md5(data: bytes = b"") -> Any:
    return hashlib.md5(data, usedforsecurity=False)


async def md5_of(data: bytes, patient: bool = False) -> bytes:
    """Small files that ask in the same turn of the loop are hashed side by side. A `patient` one waits for more."""
    if len(data) > (MIB if patient and native() else SMALL):
        return (await in_thread(md5, data)).digest()
    if len(data) <= TINY or not native():
        return md5(data).digest()
    loop = asyncio.get_running_loop()
    batch = _batches.get(loop) or _batches.setdefault(loop, _Batch(loop))
    digest = loop.create_future()
    batch.asked.append((bytes(data), digest))
    if not patient or len(batch.asked) >= FULL_BATCH:
        batch.hurry()
    return await digest


class _Batch:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.asked: list[tuple[bytes, asyncio.Future[bytes]]] = []
        self._loop, self._hurried = loop, False
        self._timer = loop.call_later(PATIENCE_SECONDS, self.hurry)

    def hurry(self) -> None:
        if not self._hurried:
            self._hurried = True
            self._timer.cancel()
            self._loop.call_soon(lambda: _hash_batch(_batches.pop(self._loop).asked))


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


def native() -> Any:
    return built_extension("mslaunch.storage.base._md5")


class PartHashes:
    """The MD5s of a file's parts, each taken at its own pace. The extension takes sixteen side by side."""

    def __init__(self, descriptor: int, parts: Sequence[range], name: str) -> None:
        self._descriptor, self._parts, self._name = descriptor, parts, name
        self.side_by_side = bool(native()) and len(parts) >= FEWEST_LANES
        self._states: list[Any] = [b"" if self.side_by_side else md5() for _ in parts]
        self.left = dict(enumerate(parts))  # of each part that is not finished

    def advance(self, lengths: Mapping[int, int]) -> None:
        """Hash so much more of each of these parts: whole grains, or all that is left."""
        stretches = {index: self.left[index][: lengths[index]] for index in sorted(lengths, key=lambda n: -lengths[n])}
        if self.side_by_side:
            self._advance_lanes(stretches)
        for index, stretch in stretches.items():
            for piece in () if self.side_by_side else cut(stretch.stop, SMALL, stretch.start):
                self._states[index].update(read_exactly(self._descriptor, piece, self._name))
            self.left[index] = self.left[index][len(stretch) :]
            if not self.left[index]:
                del self.left[index]

    def _advance_lanes(self, stretches: dict[int, range]) -> None:
        asked = []
        for index, stretch in stretches.items():
            start, size = self._parts[index].start, len(self._parts[index])
            asked.append((start, size, stretch.start - start, stretch.stop - start, self._states[index]))
        try:
            states = _apart(native().advance(self._descriptor, tuple(asked), WIDEST_VECTOR))
        except EOFError:
            raise _shrank(self._name) from None
        for index, state in zip(stretches, states, strict=True):
            self._states[index] = state

    def digests(self) -> list[bytes]:
        """Finishes what is left."""
        self.advance({index: len(rest) for index, rest in self.left.items()})
        return [state if self.side_by_side else state.digest() for state in self._states]


def _in_groups(parts: Sequence[range]) -> list[Sequence[range]]:
    """What one thread hashes in one call."""
    step = LANES if native() and len(parts) >= FEWEST_LANES else 1
    return [parts[at : at + step] for at in range(0, len(parts), step)]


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
    digests: list[bytes] = []

    async def note(found: list[bytes]) -> None:
        digests.extend(found)

    groups = (PartHashes(descriptor, group, name) for group in _in_groups(parts))
    await in_order((in_thread(group.digests) for group in groups), note, THREADS)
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
