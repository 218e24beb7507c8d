"""Copies one file between any two stores, and tells whether it needs copying."""

from __future__ import annotations

import asyncio
import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from mslaunch.storage.base import checksums
from mslaunch.storage.base.disk import Staged, read_exactly, write_new
from mslaunch.storage.base.event_loop import in_thread
from mslaunch.storage.base.locks import pauses
from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.objects import download, upload
from mslaunch.storage.objects.download import Progress
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import CopyingStore, Store
from mslaunch.storage.stores.registry import locate

LARGEST_SERVER_COPY = 5 * 10**9


class Place(NamedTuple):
    """One end of a copy: a file or a folder in a store."""

    store: Store
    key: str

    @classmethod
    def of(cls, url: str, endpoint: str | None = None) -> Place:
        return cls(*locate(url, endpoint))

    def __str__(self) -> str:
        """The URL, or on disk the path."""
        return f"{self.store.name}/{self.key}".rstrip("/") or "/"

    @property
    def on_disk(self) -> bool:
        return self.store.on_disk

    def identity(self) -> str:
        """The same for every spelling of the place."""
        return os.path.realpath(str(self)) if self.on_disk else f"{self.store.identity}/{self.key}".rstrip("/")

    def inside(self, key: str) -> Place:
        return Place(self.store, as_prefix(self.key) + key)


def is_download(source: Place, target: Place) -> bool:
    return target.on_disk and not source.on_disk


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


async def _file_checksum(path: str, size: int, layout: checksums.Layout) -> str | None:
    """None if the file no longer has that size."""
    with _opened(path) as descriptor:
        if os.fstat(descriptor).st_size != size:
            return None
        return checksums.combine(await checksums.file_digests(descriptor, size, layout, path), bool(layout))


async def shared_checksum(source: Place, version: Version, target: Place, present: Version) -> str | None:
    """The checksum of two files that hold the same bytes. Times are never trusted; without proof, this is None."""
    size = version.size
    if size != present.size:
        return None
    try:
        if not source.on_disk and not target.on_disk:
            return version.etag if version.etag and version.etag == present.etag else None
        if not source.on_disk:
            return await _matches(str(target), *source, version)
        if not target.on_disk:
            return await _matches(str(source), *target, present)
        layout = checksums.upload_layout(size)
        checksum = await _file_checksum(str(source), size, layout)
        return checksum if checksum == await _file_checksum(str(target), size, layout) else None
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


async def copy_file(source: Place, version: Version, target: Place, progress: Progress, is_new: bool = False) -> Moved:
    """Read the source into a local file, and store that. `is_new` says that a listing found no file at `target`.

    No temporary file is needed if either end is on disk, or if the server can copy by itself.
    """
    if target.on_disk:
        return await _copy_to_disk(source, version, target, progress, is_new)
    if source.on_disk:
        with _opened(str(source)) as descriptor:
            return Moved(*await upload.put_file(*target, descriptor, str(source), progress))
    if isinstance(target.store, CopyingStore) and target.store.can_copy_from(source.store):
        return await _copy_in_server(*source, version, target.store, target.key, progress)
    with tempfile.TemporaryFile() as spool:
        fetched = await download.fetch_into(*source, version, spool)
        spool.flush()
        return Moved(*await upload.put_file(*target, spool.fileno(), source.key, progress), fetched.verified)


async def _stage(path: str) -> tuple[Staged, bool]:
    """Also tells whether another writer had to be waited for."""
    waits, waited = pauses(path), False
    while not (staged := Staged.take(path)):
        await asyncio.sleep(next(waits))
        waited = True
    return staged, waited


async def _copy_to_disk(source: Place, version: Version, target: Place, progress: Progress, is_new: bool) -> Moved:
    path = str(target)
    if source.on_disk:
        with _opened(str(source)) as descriptor:
            return await _copy_local_file(descriptor, str(source), path, progress)
    if version.size <= download.CHUNK:
        data, fetched = await download.fetch(*source, version, progress)
        if not (is_new and write_new(path, data)):
            staged, _ = await _stage(path)
            with staged:
                staged.cut_to(0)
                staged.file.write(data)
                staged.commit()
        return Moved(version.size, *fetched)
    staged, waited = await _stage(path)
    with staged:
        try:
            checksum = await shared_checksum(source, version, target, version) if waited else None
            if checksum:  # The other writer, probably another rank, has just fetched the same object.
                progress(version.size)
                return Moved(version.size, checksum)
            fetched = await download.fetch_into(*source, version, staged.file, progress, resumable=True)
            await in_thread(staged.commit)
        except (ConnectionError, asyncio.CancelledError):
            staged.close()  # Keep what has arrived, for the next run to resume from.
            raise
    return Moved(version.size, *fetched)


async def _copy_local_file(descriptor: int, source: str, path: str, progress: Progress) -> Moved:
    status = os.fstat(descriptor)
    running = checksums.Running(checksums.upload_layout(status.st_size))
    staged, _ = await _stage(path)

    def copy(part: range) -> None:
        data = read_exactly(descriptor, part, source)
        running.update(data)
        staged.file.write(data)

    with staged:
        staged.cut_to(0)
        for part in checksums.cut(status.st_size, download.CHUNK):
            await in_thread(copy, part)
            progress(len(part))
        await in_thread(staged.commit, status.st_mode | stat.S_IWUSR)
    return Moved(status.st_size, running.result())


async def _copy_in_server(
    origin: Store, source: str, version: Version, store: CopyingStore, key: str, progress: Progress
) -> Moved:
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
