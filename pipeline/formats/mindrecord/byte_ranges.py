"""Exact byte ranges of a file that is on disk, in memory or in a bucket.

The storage layer fetches whole blocks, which here would be mostly padding and other ranks' rows. So this module
fetches only the extents (ranges of bytes) that it needs, and caches each as an entry of its own.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Union

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.formats.mindrecord.errors import damaged
from mslaunch.storage.base.spans import Span, Version
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.cache.directory import entry_name
from mslaunch.storage.files import span_reader
from mslaunch.storage.snapshots import local_versions
from mslaunch.storage.stores import registry

CONCURRENT_FETCHES = 32


class LocalFile:
    def __init__(self, url: str, size: int) -> None:
        self.url, self.size = url, size

    def read(self, extent: range, check: Callable[[bytes], bool] | None = None) -> bytes:
        """`check` is ignored: it only tells a `RemoteFile` that a download needs no second read."""
        return self.read_many([extent.start], [len(extent)])[0]

    def read_many(self, starts: Sequence[int], lengths: Sequence[int], writable: bool = False) -> list[Any]:
        """Read each range as bytes or, if `writable`, as an array that a script can be given without a copy."""
        descriptor, read = os.open(self.url, os.O_RDONLY), _read_array if writable else os.pread
        try:
            parts = [read(descriptor, length, start) for start, length in strict_zip(starts, lengths)]
            local_versions.check_unchanged([Span(self.url)])
            if sum(map(len, parts)) != sum(lengths):
                raise damaged(self.url, os.fstat(descriptor).st_size, "it was cut short while it was being read")
            return parts
        finally:
            os.close(descriptor)


def _read_array(descriptor: int, length: int, start: int) -> np.ndarray:
    array = np.empty(length, np.uint8)
    return array[: os.preadv(descriptor, [array.data], start)]


class MemoryFile(LocalFile):
    """The plain text of an encrypted file."""

    def __init__(self, url: str, data: Any) -> None:
        super().__init__(url, len(data))
        self._data = data

    def read_many(self, starts: Sequence[int], lengths: Sequence[int], writable: bool = False) -> list[Any]:
        return [self._data[start : start + length] for start, length in strict_zip(starts, lengths)]


class RemoteFile:
    def __init__(self, url: str, version: Version) -> None:
        self.url, self.size, self.version = url, version.size, version
        self.store, self.key = registry.locate(url)

    def read(self, extent: range, check: Callable[[bytes], bool] | None = None) -> bytes:
        return fetch([RangeRequest(self, extent, extent, check)])[0] if extent else b""

    def entry(self, extent: range) -> str:
        return entry_name(self.store.identity, f"{self.key}\0{extent.start}-{extent.stop}", self.version.etag)

    def cached(self, cache: Any, extent: range, part: range) -> bytes | None:
        return cache.read(self.entry(extent), len(extent), range(part.start - extent.start, part.stop - extent.start))

    def cached_parts(self, extent: range, parts: Sequence[range]) -> list[bytes] | None:
        """Ranges that are relative to `extent`, if the cache has that."""
        from mslaunch.storage.cache import read_through

        cache = read_through.usable_cache()
        return cache.read_many(self.entry(extent), len(extent), parts) if cache else None


File = Union[LocalFile, RemoteFile]


def open_file(url: str) -> File:
    """A file of a dataset that is mounted on demand is read from its bucket."""
    span = span_reader.locate_file(url)
    assert span.version
    if is_local(span.url):
        return LocalFile(span.url, span.version.size)
    return RemoteFile(span.url, span.version)


class RangeRequest(NamedTuple):
    """`part` is wanted, and `extent` around it is fetched and kept.

    The first read that passes `check` is kept. With no `check`, and without TLS, storage reads until two reads agree.
    """

    file: RemoteFile
    part: range
    extent: range
    check: Callable[[bytes], bool] | None = None
    page: range | None = None  # a larger extent that the cache may hold already


def cache_holds(size: int) -> bool:
    """Whether `size` bytes can stay in the cache, and leave as much room for others."""
    from mslaunch.storage.cache import read_through

    cache = read_through.usable_cache()
    return cache is not None and 2 * size <= cache.limit


def fetch(requests: Sequence[RangeRequest]) -> list[bytes]:
    """The wanted bytes of each request, from the cache or else from the bucket. The imports wait for a first bucket."""
    from mslaunch.storage.base import event_loop
    from mslaunch.storage.cache import read_through
    from mslaunch.storage.objects import download
    from mslaunch.storage.objects.retry import retried

    cache, found = read_through.usable_cache(), [b""] * len(requests)
    neighbours: dict[tuple[RemoteFile, range], list[int]] = {}
    for at, request in enumerate(requests):
        neighbours.setdefault((request.file, request.extent), []).append(at)

    def share_out(places: list[int], data: bytes, start: int) -> None:
        for at in places:
            found[at] = data[requests[at].part.start - start : requests[at].part.stop - start]

    missing = []
    for places in neighbours.values():  # one cache read for each extent, since every read releases the GIL
        file, _, extent, _, page = requests[places[0]]
        part = range(min(requests[at].part.start for at in places), max(requests[at].part.stop for at in places))
        data = file.cached(cache, page, part) if cache and page else None
        if cache and not data:
            data = file.cached(cache, extent, part)
        if data:
            share_out(places, data, part.start)
        else:
            missing.append(places)

    async def fill(places: list[int]) -> None:
        file, _, extent, check, _ = requests[places[0]]

        async def get() -> bytes:
            if check:
                # Two reads can be damaged alike, so only many failures show that the damage is the file's own.
                for _ in range(download.MOST_READS):
                    data, _ = await retried(file.store, file.store.get, file.key, file.version.etag, extent)
                    if check(data):
                        return data
            return await download.fetch_range(file.store, file.key, file.version, extent)

        data = await read_through.fetch_once(cache, file.entry(extent), len(extent), range(len(extent)), get)
        share_out(places, data, extent.start)

    if missing:
        event_loop.run(event_loop.for_each(missing, fill, min(CONCURRENT_FETCHES, len(missing))))
    return found
