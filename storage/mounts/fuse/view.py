"""What the kernel asks of a mount: names and sizes from the snapshot, and bytes through the cache."""

from __future__ import annotations

import errno
import logging
import os
import stat
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Iterator
from concurrent.futures import Future
from itertools import accumulate, takewhile
from typing import Any

from mslaunch.backports import strict_zip
from mslaunch.storage.base.spans import Span
from mslaunch.storage.cache import read_through
from mslaunch.storage.cache.read_through import BLOCK, FETCHED_WHOLE
from mslaunch.storage.files import span_reader
from mslaunch.storage.mounts.sources import source_of
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.stores import registry

BLOCKS_AHEAD = 4
FILES_AHEAD, BYTES_AHEAD = 32, 16 << 20
MOST_HELD, MOST_BYTES_HELD = 1024, 128 << 20

log = logging.getLogger("mslaunch.storage")


class MountView:
    """The operations that mfusepy looks for. The kernel refuses all that would write."""

    use_ns = True

    def __init__(self, listed: Snapshot) -> None:
        self._listed, self._contents = listed, Contents(listed)
        self._folders: dict[str, list[str]] = {name: [] for name in ("", *listed.folders)}
        for folder in listed.folders:
            parent, _, name = folder.rpartition("/")
            self._folders[parent].append(name)
        times = dict.fromkeys(("st_atime", "st_mtime", "st_ctime"), time.time_ns())
        self._common = {"st_uid": os.getuid(), "st_gid": os.getgid(), **times}

    def getattr(self, path: str, handle: int | None = None) -> dict[str, Any]:
        inner = self._folders.get(path[1:])
        if inner is not None:
            return {**self._common, "st_mode": stat.S_IFDIR | 0o555, "st_nlink": 2 + len(inner)}
        size = self._listed.size(self._index(path))
        blocks = -(-size // 512)  # With fewer, cp and tar would treat the file as sparse.
        return {**self._common, "st_mode": stat.S_IFREG | 0o444, "st_nlink": 1, "st_size": size, "st_blocks": blocks}

    def readdir(self, path: str, handle: int) -> Iterator[tuple[str, int, int]]:
        for name in (".", "..", *self._folders[path[1:]]):
            yield name, stat.S_IFDIR, 0
        part, index = self._listed.below(path[1:]), 0
        while index < len(part):
            name, slash, _ = part.keys[index].partition("/")
            index += len(part.below(name)) if slash else 1
            if not slash:
                yield name, stat.S_IFREG, 0

    def read(self, path: str, size: int, offset: int, handle: int) -> bytes:
        try:
            return self._contents.read(self._index(path), offset, size)
        except OSError as error:
            log.error(f"A program could not read {path[1:]} from the mount: {error}")  # It sees only EIO.
            raise OSError(errno.EIO, str(error)) from None

    def _index(self, path: str) -> int:
        index = self._listed.find(path[1:])
        if index is None:
            raise FileNotFoundError(errno.ENOENT, path)
        return index


class Contents:
    """Fetches ahead of a reader that goes in order, within a file or from file to file.

    The latest blocks also stay in memory: the kernel reads in small pieces, and the cache may have no room for them.
    """

    def __init__(self, listed: Snapshot) -> None:
        self._listed, self._is_fetched = listed, source_of(listed.url).is_fetched
        self._held: OrderedDict[Span, Future[list[bytes]]] = OrderedDict()
        self._bytes_held = 0
        self._begun: deque[int] = deque(maxlen=64)
        self._lock = threading.Lock()

    def read(self, index: int, offset: int, size: int) -> bytes:
        whole, total = self._listed.spans([index])[0], self._listed.size(index)
        stop, pieces = min(offset + size, total), []
        if not self._is_fetched:
            return span_reader.read([whole._replace(offset=offset, length=stop - offset)])[0] if offset < stop else b""
        while offset < stop:
            block = _block_at(whole, offset)
            part = range(offset, min(stop, block.offset + (block.length or 0)))
            data = None if block in self._held else _from_cache(block, part)
            fetching = self._start(block) if data is None else None
            if offset == block.offset:
                self._read_ahead(index, block, total)
            if fetching:
                data = fetching.result()[0][part.start - block.offset : part.stop - block.offset]
            pieces.append(data or b"")
            offset = part.stop
        return b"".join(pieces)

    def _read_ahead(self, index: int, block: Span, total: int) -> None:
        if block.offset:
            offsets = range(block.offset + BLOCK, total, BLOCK)[:BLOCKS_AHEAD]
            wanted = [_block_at(block, offset) for offset in offsets]
        else:
            with self._lock:
                in_order = index - 1 in self._begun and index - 2 in self._begun
                self._begun.append(index)
            following = range(index + 1, len(self._listed))[:FILES_AHEAD] if in_order else range(0)
            wanted = [_block_at(whole, 0) for whole in self._listed.spans(following)]
        totals = accumulate(span.length or 0 for span in wanted)
        wanted = [span for span, so_far in strict_zip(wanted, totals) if span.length and so_far <= BYTES_AHEAD]
        # Once a reader is under way only the far end is new, so the search starts there.
        for span in reversed(list(takewhile(self._is_new, reversed(wanted)))):
            self._start(span)

    def _is_new(self, block: Span) -> bool:
        return block not in self._held and _from_cache(block, range(block.offset, block.offset + 1)) is None

    def _start(self, block: Span) -> Future[list[bytes]]:
        with self._lock:
            fetching = self._held.get(block)
            if not fetching or (fetching.done() and fetching.exception()):
                self._bytes_held += 0 if fetching else block.length or 0
                fetching = self._held[block] = span_reader.start_reading([block])
            self._held.move_to_end(block)
            while len(self._held) > MOST_HELD or self._bytes_held > MOST_BYTES_HELD:
                self._bytes_held -= self._held.popitem(last=False)[0].length or 0
            return fetching


def _block_at(span: Span, offset: int) -> Span:
    """The piece of an object that is fetched in one go."""
    assert span.version
    step = BLOCK if span.version.size > FETCHED_WHOLE else FETCHED_WHOLE
    start = offset - offset % step
    return Span(span.url, start, min(step, span.version.size - start), span.version)


def _from_cache(span: Span, part: range) -> bytes | None:
    assert span.version
    return read_through.look_up(
        read_through.usable_cache(), read_through.Wanted(*registry.locate(span.url), span.version, part)
    )
