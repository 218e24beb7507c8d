"""What a mount does differently for files that are on disk already and for files in a bucket."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from mslaunch.storage.base import event_loop
from mslaunch.storage.base.spans import Span
from mslaunch.storage.base.urls import is_local, within
from mslaunch.storage.cache import read_through
from mslaunch.storage.cache.directory import Cache, entry_name
from mslaunch.storage.mounts.copy_mode import check_names, fill
from mslaunch.storage.snapshots import local_versions, take
from mslaunch.storage.snapshots.local_versions import Differences
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.status.progress import progress_bar
from mslaunch.storage.stores import registry
from mslaunch.storage.transfer.api import copy


class DiskSource:
    is_fetched = False

    def __init__(self, url: str) -> None:
        self._url = url

    def contains(self, folder: str) -> bool:
        return within(folder, os.path.realpath(self._url))

    def with_versions(self, listed: Snapshot) -> Snapshot:
        return local_versions.with_versions(listed)

    def check_names(self, listed: Snapshot) -> None:
        """A file system holds these names already."""

    def copy_into(self, folder: Path, listed: Snapshot, cache: Cache) -> Snapshot:
        """Copy a single file. The copy has a time of its own, and so a new snapshot."""
        with _unchanged(listed.spans([0])):
            copy(self._url, f"{folder}/")
        return self.with_versions(take.snapshot(folder))

    def identity(self, file: Span) -> str:
        local_versions.check_unchanged([file])
        status = os.stat(file.url)
        return repr((status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))

    @contextlib.contextmanager
    def as_file(self, file: Span, spare: Path, cache: Cache) -> Iterator[str]:
        with _unchanged([file]):
            yield file.url

    def differences(self, listed: Snapshot, copied_to: Path | None, whole_folder: bool) -> Differences:
        return local_versions.differences(listed, whole_folder)


class BucketSource:
    is_fetched = True

    def contains(self, folder: str) -> bool:
        return False

    def with_versions(self, listed: Snapshot) -> Snapshot:
        return listed

    def check_names(self, listed: Snapshot) -> None:
        check_names(listed)

    def copy_into(self, folder: Path, listed: Snapshot, cache: Cache) -> Snapshot:
        fill(cache, listed, str(folder))
        return listed

    def identity(self, file: Span) -> str:
        assert file.version
        store, key = registry.locate(file.url)
        return entry_name(store.identity, key, file.version.etag)

    @contextlib.contextmanager
    def as_file(self, file: Span, spare: Path, cache: Cache) -> Iterator[str]:
        """Fetch the object into the cache, and keep it there by a link at `spare`."""
        assert file.version
        if file.version.size > cache.limit:
            raise cache.wont_fit(file.url, file.version.size)
        with progress_bar(file.url, file.version.size) as progress:
            event_loop.run(read_through.place(cache, *registry.locate(file.url), file.version, str(spare), progress))
        yield str(spare)
        spare.unlink()

    def differences(self, listed: Snapshot, copied_to: Path | None, whole_folder: bool) -> Differences:
        if copied_to is None:  # Each read is checked.
            return Differences([], [], [])
        return local_versions.differences(listed.moved_to(str(copied_to)), whole_folder)


def source_of(url: str) -> DiskSource | BucketSource:
    return DiskSource(url) if is_local(url) else BucketSource()


@contextlib.contextmanager
def _unchanged(files: list[Span]) -> Iterator[None]:
    """Check, before and after they are read, that local files are still the snapshot's versions."""
    local_versions.check_unchanged(files)
    yield
    local_versions.check_unchanged(files)
