"""Moves one file, in each of the four directions, and tells whether it needs moving."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from mslaunch.storage.base import checksums
from mslaunch.storage.base.disk import Staged, write_new
from mslaunch.storage.base.event_loop import in_thread
from mslaunch.storage.base.locks import pauses
from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix, is_local
from mslaunch.storage.objects import download, upload
from mslaunch.storage.objects.download import Progress
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import Store, locate

LARGEST_SERVER_COPY = 5 * 10**9


class Place(NamedTuple):
    """A key of a store, or with no store a local path."""

    store: Store | None
    key: str

    @classmethod
    def of(cls, url: str, endpoint: str | None = None) -> "Place":
        return cls(None, url) if is_local(url) else cls(*locate(url, endpoint))

    def __str__(self) -> str:
        return f"{self.store.name}/{self.key}".rstrip("/") if self.store else self.key

    def identity(self) -> str:
        """The same for every spelling of the place."""
        return f"{self.store.identity}/{self.key}".rstrip("/") if self.store else os.path.realpath(self.key)

    def inside(self, key: str) -> "Place":
        return Place(self.store, as_prefix(self.key) + key)


class Moved(NamedTuple):
    size: int
    checksum: str
    verified: bool = True


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


async def _file_checksum(path: str, size: int, layout: checksums.Layout) -> str:
    with _opened(path) as descriptor:
        if os.fstat(descriptor).st_size != size:
            return "resized"
        return checksums.combine(await checksums.file_digests(descriptor, size, layout, path), bool(layout))


async def shared_checksum(source: Place, version: Version, target: Place, present: Version) -> str | None:
    """The checksum of two files that hold the same bytes. Times are never trusted; without proof, this is None."""
    size = version.size
    if size != present.size:
        return None
    try:
        if source.store and target.store:
            return version.etag if version.etag and version.etag == present.etag else None
        if source.store:
            return await _matches(target.key, source.store, source.key, version)
        if target.store:
            return await _matches(source.key, target.store, target.key, present)
        layout = checksums.upload_layout(size)
        checksum = await _file_checksum(source.key, size, layout)
        return checksum if checksum == await _file_checksum(target.key, size, layout) != "resized" else None
    except (FileNotFoundError, PermissionError):
        return None


async def _matches(path: str, store: Store, key: str, version: Version) -> str | None:
    count, layout = checksums.part_count(version.etag), checksums.upload_layout(version.size)
    cut_as_ours = count in (0, len(layout or ()))  # then the listing's ETag is enough
    if cut_as_ours and await _file_checksum(path, version.size, layout if count else None) == version.etag:
        return version.etag
    details = await retried(store, store.stat, key)
    expected = download.expected_checksum(details)
    if not expected or details.version != version:
        return None
    for layout in await download.likely_layouts(store, key, details):
        if await _file_checksum(path, version.size, layout) == expected:
            return expected
    return None


async def move(source: Place, version: Version, target: Place, progress: Progress, is_new: bool = False) -> Moved:
    """`is_new` is for a file that a folder's copy has found missing."""
    if source.store and target.store:
        return await _between_stores(source.store, source.key, version, target.store, target.key, progress)
    if source.store:
        return await _download(source.store, source.key, version, target.key, progress, is_new)
    with _opened(source.key) as descriptor:
        if target.store:
            return Moved(*await upload.put_file(target.store, target.key, descriptor, source.key, progress))
        return await _copy_file(descriptor, source.key, target.key, progress)


async def _stage(path: str) -> tuple[Staged, bool]:
    """Also tells whether another writer had to be waited for."""
    waits, waited = pauses(path), False
    while not (staged := Staged.take(path)):
        await asyncio.sleep(next(waits))
        waited = True
    return staged, waited


async def _download(store: Store, key: str, version: Version, path: str, progress: Progress, is_new: bool) -> Moved:
    if version.size <= download.CHUNK:
        data, fetched = await download.fetch(store, key, version, progress)
        if is_new and write_new(path, data):
            return Moved(version.size, *fetched)
        staged, _ = await _stage(path)
        try:
            staged.cut_to(0)
            staged.file.write(data)
            staged.commit()
        finally:
            staged.discard()
        return Moved(version.size, *fetched)
    staged, waited = await _stage(path)
    try:
        if waited and (checksum := await shared_checksum(Place(store, key), version, Place(None, path), version)):
            staged.discard()  # another rank has just fetched it
            progress(version.size)
            return Moved(version.size, checksum)
        fetched = await download.fetch_into(store, key, version, staged.file, progress, resumable=True)
        await in_thread(staged.commit)
    except (ConnectionError, asyncio.CancelledError):
        staged.close()
        raise
    finally:
        staged.discard()
    return Moved(version.size, *fetched)


async def _copy_file(descriptor: int, source: str, path: str, progress: Progress) -> Moved:
    status = os.fstat(descriptor)
    running = checksums.Running(checksums.upload_layout(status.st_size))
    staged, _ = await _stage(path)

    def copy(part: range) -> None:
        data = checksums.read_exactly(descriptor, part, source)
        running.update(data)
        staged.file.write(data)

    try:
        staged.cut_to(0)
        for part in checksums.cut(status.st_size, download.CHUNK):
            await in_thread(copy, part)
            progress(len(part))
        await in_thread(staged.commit, status.st_mode | 0o200)
    finally:
        staged.discard()
    return Moved(status.st_size, running.result())


async def _between_stores(
    origin: Store, source: str, version: Version, store: Store, key: str, progress: Progress
) -> Moved:
    from mslaunch.storage.stores.s3 import S3Store

    if not (isinstance(origin, S3Store) and isinstance(store, S3Store) and store.can_copy_from(origin)):
        with tempfile.TemporaryFile() as spool:
            fetched = await download.fetch_into(origin, source, version, spool)
            spool.flush()
            return Moved(*await upload.put_file(store, key, spool.fileno(), source, progress), fetched.verified)
    if checksums.part_count(version.etag) or version.size > LARGEST_SERVER_COPY:
        # Cut as the source was, the copy gets the same ETag: that verifies it, and lets the next run skip it.
        details = await download.pinned_details(origin, source, version)
        layout = (await download.likely_layouts(origin, source, details))[0] or checksums.upload_layout(version.size)
        if layout and version.size:

            async def send(target: upload.Upload, number: int) -> str:
                part = (origin, source, version.etag, layout[number - 1], key, target.id, number)
                return await retried(store, store.copy_part_from, *part)

            await upload.put_parts(store, key, details.checksum, layout, send, progress)
            etag = (await retried(store, store.stat, key)).version.etag
            return Moved(version.size, etag, etag == version.etag)
    etag = await retried(store, store.copy_from, origin, source, version.etag, key)
    progress(version.size)
    return Moved(version.size, etag, etag == version.etag)
