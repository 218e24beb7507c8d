"""One end of a copy on the local disk. All that a copy does differently there is in this file."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import stat
from collections.abc import AsyncIterator, Iterable, Iterator

from mslaunch.storage.base import checksums, disk
from mslaunch.storage.base.disk import Staged, read_exactly, write_new
from mslaunch.storage.base.event_loop import in_thread
from mslaunch.storage.base.locks import pauses
from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import path_for
from mslaunch.storage.errors import Refused
from mslaunch.storage.objects import download
from mslaunch.storage.objects.download import Progress
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.stores.registry import locate
from mslaunch.storage.transfer.place import Moved, Place

NOT_A_FILE = Version(-1, "")

log = logging.getLogger("mslaunch.storage")


def place_of(url: str, endpoint: str | None = None) -> Place:
    store, key = locate(url, endpoint)
    return DiskPlace(store, key) if store.on_disk else Place(store, key)


class DiskPlace(Place):
    """It is read and written with no temporary copy, and hashed because it has no ETag."""

    __slots__ = ()

    def identity(self) -> str:
        return os.path.realpath(str(self))

    def list_as_source(self, passed_over: list[str]) -> Iterable[Entry] | None:
        if not os.path.isdir(str(self)):
            return None
        entries = [Entry("")]
        for key in disk.walk(str(self)):
            version = _version(f"{self}/{key}")
            if version != NOT_A_FILE:
                entries.append(Entry(key, *version))
            elif os.path.lexists(f"{self}/{key}"):
                passed_over.append(key)
                log.warning(f"{self}/{key} is a broken link, a pipe, a socket or a device, and is not copied.")
        return entries

    def list_as_destination(self, leftovers: list[str], markers: list[str]) -> dict[str, Version]:
        """A link to a folder is one entry: what lies behind it is somebody else's, and is never written or deleted."""
        if not os.path.isdir(str(self)):
            return {}
        return {key: _version(f"{self}/{key}") for key in disk.walk(str(self), leftovers, follow_links=False)}

    async def shared_checksum(self, version: Version, other: Place, other_version: Version) -> str | None:
        if not isinstance(other, DiskPlace):
            return await self.matches_object(version, other, other_version)
        layout = checksums.upload_layout(version.size)
        checksum = await self._checksum(version.size, layout)
        return checksum if checksum == await other._checksum(version.size, layout) else None

    async def matches_object(self, version: Version, other: Place, other_version: Version) -> str | None:
        size, etag = other_version
        count, layout = checksums.part_count(etag), checksums.upload_layout(size)
        is_cut_as_ours = count in (0, len(layout or ()))  # Then the listing's ETag is enough.
        if is_cut_as_ours and await self._checksum(size, layout if count else None) == etag:
            return etag
        details = await retried(other.store, other.store.stat, other.key)
        expected = download.expected_checksum(details)
        if not expected or details.version != other_version:
            return None
        for layout in await download.likely_layouts(*other, details):
            if await self._checksum(size, layout) == expected:
                return expected
        return None

    @contextlib.asynccontextmanager
    async def opened(self, version: Version) -> AsyncIterator[tuple[int, bool]]:
        with _opened(str(self)) as descriptor:
            yield descriptor, True

    async def receive(self, source: Place, version: Version, progress: Progress, is_new: bool = False) -> Moved:
        if not self.downloads_from(source):
            with _opened(str(source)) as descriptor:
                return await _copy_local_file(descriptor, str(source), str(self), progress)
        if version.size > download.CHUNK:
            return await self._download_large(source, version, progress)
        data, fetched = await download.fetch(*source, version, progress)
        if not (is_new and write_new(str(self), data)):
            staged, _ = await _stage(str(self))
            with staged:
                staged.cut_to(0)
                staged.file.write(data)
                staged.commit()
        return Moved(version.size, *fetched)

    def downloads_from(self, source: Place) -> bool:
        return not isinstance(source, DiskPlace)

    def behind_link(self) -> Place:
        return place_of(self.identity()) if os.path.islink(str(self)) else self

    def check_is_file(self) -> None:
        if not os.path.isfile(str(self)):
            raise Refused(f"{self} is a pipe, a socket or a device. Only files and folders are copied.")

    def check_key(self, key: str) -> None:
        path_for(str(self), key)

    def check_not_linked(self, source: Place, keys: Iterable[str], extra: list[str]) -> None:
        if self.downloads_from(source) or not extra:
            return
        root, real_paths = self.identity(), {source.inside(key).identity() for key in keys}
        for key in extra:
            if f"{root}/{key}" in real_paths:
                raise Refused(f"{source} links to {self}/{key}, which mirroring would delete. Leave out --delete.")

    def has_vanished(self) -> bool:
        return not os.path.lexists(str(self))

    def must_exist(self) -> bool:
        return True

    async def _checksum(self, size: int, layout: checksums.Layout) -> str | None:
        """None if the file no longer has that size."""
        with _opened(str(self)) as descriptor:
            if os.fstat(descriptor).st_size != size:
                return None
            return checksums.combine(await checksums.file_digests(descriptor, size, layout, str(self)), bool(layout))

    async def _download_large(self, source: Place, version: Version, progress: Progress) -> Moved:
        staged, waited = await _stage(str(self))
        with staged:
            try:
                if waited:  # The other writer, probably another rank, may have just fetched the same object.
                    with contextlib.suppress(FileNotFoundError, PermissionError):
                        checksum = await self.matches_object(version, source, version)
                        if checksum:
                            progress(version.size)
                            return Moved(version.size, checksum)
                fetched = await download.fetch_into(*source, version, staged.file, progress, resumable=True)
                await in_thread(staged.commit)
            except (ConnectionError, asyncio.CancelledError):
                staged.close()  # Keep what has arrived, for the next run to resume from.
                raise
        return Moved(version.size, *fetched)


@contextlib.contextmanager
def _opened(path: str) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _version(path: str) -> Version:
    if path.endswith("/"):
        return Version(0, "")
    try:
        status = os.stat(path)
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and not os.path.islink(path):
            raise
        return NOT_A_FILE
    return Version(status.st_size, "") if stat.S_ISREG(status.st_mode) else NOT_A_FILE


async def _stage(path: str) -> tuple[Staged, bool]:
    """Also tells whether another writer had to be waited for."""
    waits, waited = pauses(path), False
    while not (staged := Staged.take(path)):
        await asyncio.sleep(next(waits))
        waited = True
    return staged, waited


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
