"""Spans of objects, through the cache. Whoever asks first fetches; other tasks and processes wait for the entry."""

from __future__ import annotations

import functools
import logging
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from mslaunch.storage.base.checksums import MIB, SMALL
from mslaunch.storage.base.event_loop import in_thread, together
from mslaunch.storage.base.spans import Version
from mslaunch.storage.cache import directory, entry_checksums
from mslaunch.storage.cache.directory import Cache, entry_name
from mslaunch.storage.errors import BadSetting, NotFound, WontFit
from mslaunch.storage.objects import download
from mslaunch.storage.status import activity
from mslaunch.storage.stores.protocol import Store

BLOCK = 4 * MIB
FETCHED_WHOLE = 2 * BLOCK  # up to this size, a read of any part fetches the object, which can then be verified

log = logging.getLogger("mslaunch.storage")


class Wanted(NamedTuple):
    store: Store
    key: str
    version: Version
    part: range

    def entry(self, block: int | None = None) -> str:
        return entry_name(self.store.identity, self.key, self.version.etag, block)

    def blocks(self) -> list[tuple[int, range, range]]:
        """The number of each block that is needed, its place in the object, and the wanted part of it."""
        start, stop = self.part.start, self.part.stop
        return [
            (
                at // BLOCK,
                range(at, min(at + BLOCK, self.version.size)),
                range(max(start - at, 0), min(stop - at, BLOCK)),
            )
            for at in range(start - start % BLOCK, stop, BLOCK)
        ]


def usable_cache() -> Cache | None:
    """Reading goes on without a cache that cannot be written."""
    try:
        return directory.current()
    except BadSetting:
        raise
    except OSError as error:
        _warn_uncached(error.strerror or str(error))
        return None


@functools.cache
def _warn_uncached(reason: str) -> None:
    log.warning(
        f"The cache cannot be written ({reason}), so objects are fetched each time. "
        "Set MSLAUNCH_CACHE_DIR to a writable folder with free space."
    )


def look_up(cache: Cache | None, wanted: Wanted) -> bytes | None:
    if not wanted.part:
        return b""
    if cache is None:
        return None
    data = _read(cache, wanted.entry(), wanted.version.size, wanted.part)
    if data is not None or wanted.version.size <= FETCHED_WHOLE:
        return data
    pieces = []
    for number, block, part in wanted.blocks():
        piece = _read(cache, wanted.entry(number), len(block), part)
        if piece is None:
            return None
        pieces.append(piece)
    return b"".join(pieces)


def _read(cache: Cache, name: str, size: int, part: range) -> bytes | None:
    data = cache.read(name, size, part)
    if data:
        activity.count("cached", len(data))
    return data


async def fetch(cache: Cache | None, wanted: Wanted) -> bytes:
    store, key, version, part = wanted

    async def whole() -> bytes:
        return (await download.fetch(store, key, version))[0]

    try:
        if version.size <= FETCHED_WHOLE or len(part) == version.size:
            return await fetch_once(cache, wanted.entry(), version.size, part, whole)
        one_block = functools.partial(download.fetch_range, store, key, version)
        pieces = await together(
            fetch_once(cache, wanted.entry(number), len(block), piece, functools.partial(one_block, block))
            for number, block, piece in wanted.blocks()
        )
        return b"".join(pieces)
    except NotFound:
        raise NotFound(
            f"{store.name}/{key} was removed after it was listed or opened. Put it back, or start again."
        ) from None


async def fetch_once(
    cache: Cache | None, name: str, size: int, part: range, get: Callable[[], Awaitable[bytes]]
) -> bytes:
    if cache is None or size > cache.limit:
        activity.count("downloaded", size)
        return (await get())[part.start : part.stop]
    async with cache.locks.claim(name, "a download into the cache"):
        found = _read(cache, name, size, part)
        if found is not None:
            return found
        data = await get()
        activity.count("downloaded", size)
        try:
            await _keep(cache, name, data)
        except WontFit:
            pass  # all of it is in use
        except OSError as error:
            _warn_uncached(error.strerror or str(error))
        return data[part.start : part.stop]


async def _keep(cache: Cache, name: str, data: bytes, link: str | None = None) -> None:
    def write() -> None:
        with cache.writing(name, len(data), link) as file:
            file.write(data)

    if len(data) <= SMALL:
        write()
    else:
        await in_thread(write)


async def place(cache: Cache, store: Store, key: str, version: Version, path: str, progress: download.Progress) -> None:
    """Make a whole object appear at `path`, as a link to its entry."""
    name = entry_name(store.identity, key, version.etag)
    async with cache.locks.claim(name, "a download into the cache"):
        link = functools.partial(cache.link, name, version.size, path)
        if link() if version.size <= SMALL else await in_thread(link):
            activity.count("cached", version.size)
            progress(version.size)
            return
        if version.size <= download.CHUNK:
            await _keep(cache, name, (await download.fetch(store, key, version, progress))[0], path)
        else:
            with cache.writing(name, version.size, path) as file:
                await download.fetch_into(store, key, version, file, progress)
                await in_thread(entry_checksums.record, file)  # here, it holds up no other download
        activity.count("downloaded", version.size)
