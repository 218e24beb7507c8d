"""Fills a folder with links to cache entries, fetching those that the node lacks."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from mslaunch.storage.base import event_loop
from mslaunch.storage.base.settings import format_size
from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix, path_for
from mslaunch.storage.cache import read_through
from mslaunch.storage.cache.directory import DISK_BLOCK, Cache, entry_name, on_disk
from mslaunch.storage.errors import Refused, WontFit
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.status import activity
from mslaunch.storage.status.progress import progress_bar
from mslaunch.storage.stores import registry

CONCURRENCY = 64
READERS, BATCH = 4, 256
MEMORY = 128 << 20


def check_names(listed: Snapshot) -> None:
    """Refuse a dataset that no file system could show."""
    for name in listed.folders:
        path_for(listed.url, name)
        if listed.find(name) is not None:
            raise Refused(f"{listed.url}/{name} is both a file and a folder. Remove or rename one of them.")
    for key in listed.keys:
        path_for(listed.url, key)


def fill(cache: Cache, listed: Snapshot, folder: str) -> None:
    """Refuses before the first download if the dataset will not fit. Its names must have been checked."""
    store, root = registry.locate(listed.url)
    root = as_prefix(root)
    needed = sum(on_disk(listed.size(index)) for index in range(len(listed))) + DISK_BLOCK
    if needed > cache.limit:
        raise cache.wont_fit(f"A copy of {listed.url}", needed)
    folders = [folder, *(f"{folder}/{name}" for name in listed.folders)]
    for path in folders:
        os.mkdir(path)

    def objects(indices: range | list[int]) -> Iterator[tuple[int, str, Version]]:
        for index in indices:
            version = listed.spans([index])[0].version
            assert version
            yield index, listed.keys[index], version

    def link_cached(start: int) -> list[int]:
        """Returns the files of a batch that the cache lacks."""
        return [
            index
            for index, key, version in objects(range(len(listed))[start : start + BATCH])
            if not cache.link(entry_name(store.identity, root + key, version.etag), version.size, f"{folder}/{key}")
        ]

    # Linking what is here first keeps it from being evicted for the rest. Each entry is read, to check it.
    with ThreadPoolExecutor(READERS) as readers:
        missing = [index for batch in readers.map(link_cached, range(0, len(listed), BATCH)) for index in batch]
    _check_room(cache, listed, needed, sum(on_disk(listed.size(index)) for index in missing))
    budget, to_fetch = event_loop.Budget(MEMORY), sum(map(listed.size, missing))
    activity.count("cached", listed.total_size - to_fetch)
    with progress_bar(listed.url, to_fetch) as progress:

        async def place(item: tuple[int, str, Version]) -> None:
            _, key, version = item
            async with budget.hold(version.size):
                await read_through.place(cache, store, root + key, version, f"{folder}/{key}", progress)

        event_loop.run(event_loop.for_each(objects(missing), place, CONCURRENCY))
    for path in folders:
        os.chmod(path, 0o555)


def _check_room(cache: Cache, listed: Snapshot, needed: int, missing: int) -> None:
    free = shutil.disk_usage(cache.folder).free
    if not missing or (cache.recorded_size() + missing + DISK_BLOCK <= cache.limit and missing <= free):
        return
    usage = cache.usage()
    if missing > free + usage.size - usage.in_use:
        raise WontFit(
            f"A copy of {listed.url} needs {format_size(missing)} more, and the disk of {cache.folder} has "
            f"{format_size(free)} free. Move the cache with MSLAUNCH_CACHE_DIR, or use `mode: fuse`."
        )
    if usage.in_use + missing + DISK_BLOCK > cache.limit:
        raise cache.wont_fit(f"A copy of {listed.url}", needed, max(0, usage.in_use - (needed - DISK_BLOCK - missing)))
    if missing > free:
        cache.prune(usage.size - (missing - free))
