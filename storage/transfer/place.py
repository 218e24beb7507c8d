"""One end of a copy, in any store. It needs only the store's verbs; `disk_place` has the faster ways of the disk."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable
from typing import NamedTuple

from mslaunch.storage.base import checksums, event_loop
from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.objects import download, upload
from mslaunch.storage.objects.download import Progress
from mslaunch.storage.objects.listing import list_tree
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import CopyingStore, Entry, Store

LARGEST_SERVER_COPY = 5 * 10**9


class Moved(NamedTuple):
    size: int
    checksum: str
    verified: bool = True


class Place(NamedTuple):
    """A file or a folder in a store."""

    store: Store
    key: str

    def __str__(self) -> str:
        """The URL, or on disk the path."""
        return f"{self.store.name}/{self.key}".rstrip("/") or "/"

    def identity(self) -> str:
        """The same for every spelling of the place."""
        return f"{self.store.identity}/{self.key}".rstrip("/")

    def inside(self, key: str) -> Place:
        return type(self)(self.store, as_prefix(self.key) + key)

    def list_as_source(self, passed_over: list[str]) -> Iterable[Entry] | None:
        """Files and folders in byte order, from the folder itself ("") if it is recorded. None if it is missing.

        The keys of what cannot be copied are added to `passed_over`.
        """
        return event_loop.run(self.list_objects())

    async def list_objects(self, early: Callable[[Iterable[Entry]], object] | None = None) -> Iterable[Entry] | None:
        return await list_tree(self.store, as_prefix(self.key), early) or (None if self.key else [])

    def list_as_destination(self, leftovers: list[str], markers: list[str]) -> dict[str, Version]:
        """Half-written files of ours are added to `leftovers`, and folders' markers that have no slash to `markers`."""
        listed = event_loop.run(list_tree(self.store, as_prefix(self.key)))
        markers += listed.bare_markers
        return {entry.key: entry.version for entry in listed.drain()}

    async def shared_checksum(self, version: Version, other: Place, other_version: Version) -> str | None:
        """The checksum of two files of one size, if they hold the same bytes. Times are never taken as proof."""
        return await other.matches_object(other_version, self, version)

    async def matches_object(self, version: Version, other: Place, other_version: Version) -> str | None:
        """As `shared_checksum`, for an `other` that is known by its ETag."""
        return version.etag if version.etag and version.etag == other_version.etag else None

    @contextlib.asynccontextmanager
    async def opened(self, version: Version) -> AsyncIterator[tuple[int, bool]]:
        """The descriptor of a local file that holds this file's bytes, and whether they are verified."""
        with tempfile.TemporaryFile() as spool:
            fetched = await download.fetch_into(*self, version, spool)
            spool.flush()
            yield spool.fileno(), fetched.verified

    async def receive(self, source: Place, version: Version, progress: Progress, is_new: bool = False) -> Moved:
        """Become a copy of the file `source`. `is_new` says that a listing found no file here."""
        if isinstance(self.store, CopyingStore) and self.store.can_copy_from(source.store):
            return await _copy_in_server(*source, version, self.store, self.key, progress)
        async with source.opened(version) as (descriptor, verified):
            return Moved(*await upload.put_file(*self, descriptor, str(source), progress), verified)

    # The rest guard against links, devices and paths that lead elsewhere, which only a file system has.

    def downloads_from(self, source: Place) -> bool:
        return False

    def behind_link(self) -> Place:
        return self

    def check_is_file(self) -> None:
        """Refuse a source that is neither a file nor a folder."""

    def check_key(self, key: str) -> None:
        """Refuse a key that cannot be written inside this folder."""

    def check_not_linked(self, source: Place, keys: Iterable[str], extra: list[str]) -> None:
        """Refuse to delete `extra` from this folder if one of the source's `keys` is a link to it."""

    def has_vanished(self) -> bool:
        return False

    def must_exist(self) -> bool:
        """Whether a script expects this folder to be there after a copy, even if the source was missing."""
        return False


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
