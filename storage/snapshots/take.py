"""Takes a snapshot of a folder."""

from __future__ import annotations

import os

from mslaunch.storage.base import disk
from mslaunch.storage.base.urls import Location, is_local, normalise
from mslaunch.storage.errors import NotFound
from mslaunch.storage.snapshots import mount_table
from mslaunch.storage.snapshots.file_format import UNKNOWN_SIZE
from mslaunch.storage.snapshots.snapshot import Snapshot


def snapshot(url: Location, endpoint: str | None = None) -> Snapshot:
    """List a folder or prefix. At or below one of the job's mounts, take it from the job's snapshot instead."""
    url = normalise(url)
    mounted = mount_table.find(url, endpoint)
    if mounted:
        listed, folder = mounted
        if not folder or folder in listed.folders:
            return listed.below(folder)
    if is_local(url):
        if os.path.isfile(url):
            raise NotFound(f"{url} is a file, and a folder was expected. Give the folder that holds it.")
        listed = Snapshot.of(url, ((key, UNKNOWN_SIZE, "") for key in disk.walk(url)))
    else:
        from mslaunch.storage.snapshots.shared_listing import list_once  # asyncio is slow to import.

        listed = list_once(url, endpoint)
    if not listed.keys and not listed.folders:
        raise NotFound(f"There is nothing in {url}. Check its spelling with `mslaunch ls`.")
    return listed
