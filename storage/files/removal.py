"""What removing a folder takes: in a bucket its keys and markers, on disk its real folders and links."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterable

from mslaunch.storage.base import disk, event_loop
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.errors import NotFound, Refused
from mslaunch.storage.files import metadata
from mslaunch.storage.objects import listing
from mslaunch.storage.objects.retry import retried, run
from mslaunch.storage.stores.protocol import Store
from mslaunch.storage.stores.registry import locate

DELETE_BATCH = 1000


def removal_of(url: str, endpoint: str | None = None) -> Removal:
    store, key = locate(url, endpoint)
    return _DiskRemoval(store, key) if store.on_disk else Removal(store, key)


class Removal:
    def __init__(self, store: Store, key: str) -> None:
        self._store, self._key = store, key
        self._markers: list[str] = []

    def is_link(self) -> bool:
        return False

    def survey(self) -> list[str]:
        """The keys in the folder, relative to it. The folder's own is empty. Call this before removing any."""
        store, folder = self._store, self._key
        listed = run(store, listing.list_tree(store, as_prefix(folder)))
        # Some tools mark a folder with an empty object whose key has no trailing slash.
        self._markers = [as_prefix(folder) + key for key in listed.bare_markers]
        with contextlib.suppress(NotFound), metadata.unless_denied():
            if folder and listed and not run(store, retried(store, store.stat, folder)).version.size:
                self._markers.append(folder)
        return [entry.key for entry in listed.drain()]

    def remove_file(self) -> None:
        run(self._store, delete_keys(self._store, [self._key]))

    def remove_folder(self, surveyed: list[str]) -> None:
        keys = [as_prefix(self._key) + key for key in surveyed]
        run(self._store, delete_keys(self._store, list(filter(None, keys)), self._markers))

    def remove_files(self, keys: list[str]) -> None:
        """Remove these files and the folders that leaves empty. A file that has appeared meanwhile stays."""
        self.remove_folder(keys + [key for key in self.survey() if as_prefix(key) == key])


class _DiskRemoval(Removal):
    @property
    def _path(self) -> str:
        return f"/{self._key}"

    def is_link(self) -> bool:
        return os.path.islink(self._path)

    def survey(self) -> list[str]:
        if self._path in ("/", os.path.expanduser("~")):
            raise Refused(f"{self._path} is the root or your home folder, which is never removed. Name what is in it.")
        return listing.leaves(["", *disk.walk(self._path, follow_links=False)]) if os.path.isdir(self._path) else []

    def remove_folder(self, surveyed: list[str]) -> None:
        shutil.rmtree(self._path)  # This also takes half-written files, which listings hide.

    def remove_files(self, keys: list[str]) -> None:
        if self.is_link():
            self.remove_file()
            return
        wanted = set(keys)
        for key in reversed(["", *disk.walk(self._path, follow_links=False)]):
            path = f"{self._path}/{key}"
            if key in wanted or (os.path.islink(path) and os.path.isdir(path)):
                os.unlink(path)
            elif as_prefix(key) == key and not os.listdir(path):
                os.rmdir(path)


async def delete_keys(store: Store, keys: list[str], markers: Iterable[str] = ()) -> None:
    """`markers` are deleted last, so that their folders are still folders after a failure."""

    async def delete(batch: list[str]) -> None:
        with contextlib.suppress(NotFound):
            await retried(store, store.delete, batch)

    for group in (keys, markers):
        ordered = sorted(group, reverse=True)  # A real folder can go only after what is in it.
        batches = (ordered[start : start + DELETE_BATCH] for start in range(0, len(ordered), DELETE_BATCH))
        await event_loop.for_each(batches, delete, 1 if store.on_disk else 4)
