"""Checksums in the form of S3's ETags: an MD5, or the MD5 of the parts' MD5s followed by their number."""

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
THREADS = min(8, os.cpu_count() or 1)
LANES, FEWEST_LANES = 16, 4
SETTLED_SECONDS = 2  # some file systems keep times no finer than this
REMEMBERED_FILES = 50_000

_FORM = re.compile(r"[0-9a-f]{32}(?:-([1-9]\d{0,4}))?", re.IGNORECASE)
_remembered: dict[tuple[Any, ...], list[bytes]] = {}

# The ranges that were hashed apart; None stands for a plain MD5.
Layout = Sequence[range] | None


def md5(data: bytes = b"") -> Any:
    return hashlib.md5(data, usedforsecurity=False)


async def md5_of(data: bytes) -> bytes:
    return (md5(data) if len(data) <= SMALL else await in_thread(md5, data)).digest()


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


def _hash_range(descriptor: int, part: range, name: str) -> bytes:
    state = md5()
    for piece in cut(part.stop, SMALL, part.start):
        state.update(read_exactly(descriptor, piece, name))
    return state.digest()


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


def hash_group(descriptor: int, group: list[range], name: str) -> list[bytes]:
    if len(group) == 1:
        return [_hash_range(descriptor, group[0], name)]
    try:
        joined = native().digests(descriptor, group[0].start, len(group[0]), len(group))
    except EOFError:
        raise _shrank(name) from None
    return [joined[at : at + 16] for at in range(0, len(joined), 16)]


async def file_digests(descriptor: int, size: int, layout: Layout, name: str) -> list[bytes]:
    """The MD5 of each part. Remembered, since a script copies its whole output folder again after every epoch."""
    if size <= SMALL and not layout:
        return [_hash_range(descriptor, range(size), name)]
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
