"""Tells a job's processes which paths are mounts, so that they use the job's snapshots and list nothing."""

import functools
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix, below, is_local, normalise

if TYPE_CHECKING:
    from mslaunch.storage.mounts.mount import Mount
    from mslaunch.storage.snapshots.snapshot import Snapshot

VARIABLE = "MSLAUNCH_MOUNTS"


def announce(mounts: Mapping[str, "Mount"]) -> dict[str, str]:
    """The environment for processes that see each mount at the path that is its key."""
    table = [
        {
            "path": normalise(path),
            "folder": str(mount.folder),
            "url": mount.url,
            "on_demand": mount.mode == "fuse",
            "snapshot": str(mount.snapshot_file),
        }
        for path, mount in mounts.items()
    ]
    return {VARIABLE: json.dumps(table)}


def find(url: str, endpoint: str | None = None) -> "tuple[Snapshot, str] | None":
    """The snapshot of the innermost mount that holds a normalised path or URL, and its key in there."""
    if endpoint and not is_local(url):  # the mounts are of this process's own server
        return None
    mounts = json.loads(os.environ.get(VARIABLE) or "[]")
    spellings = {url, os.path.realpath(url)} if mounts and is_local(url) else {url}
    found = [
        (key, index, mount[name])
        for index, mount in enumerate(mounts)
        for name in ("path", "folder", "url")
        for spelling in spellings
        if (key := below(spelling, mount[name])) is not None and (name != "url" or not is_local(mount["url"]))
    ]
    if not found:
        return None
    key, index, root = min(found, key=lambda match: len(match[0]))
    mount = mounts[index]
    if not os.path.exists(mount["snapshot"]):  # the mount has ended, or is out of this process's sight
        return None
    listed = _load(mount["snapshot"])
    if not is_local(url) and listed.url != mount["url"]:  # an archive, or a single file
        return None
    return listed if mount["on_demand"] or not is_local(url) else listed.moved_to(root), key


def version_of(path: str) -> Version | None:
    """What the snapshot of a mount says of a file that is read from disk. None for any other file."""
    folder, _, name = path.rpartition("/")
    mounted = _find_on_disk(os.environ.get(VARIABLE), folder or "/")
    if not mounted:
        return None
    listed, key = mounted
    index = listed.find(as_prefix(key) + name)
    return None if index is None else listed.spans([index])[0].version


@functools.lru_cache(maxsize=4096)
def _find_on_disk(_table: str | None, folder: str) -> "tuple[Snapshot, str] | None":
    mounted = find(folder)
    return mounted if mounted and is_local(mounted[0].url) else None


@functools.cache
def _load(path: str) -> "Snapshot":
    from mslaunch.storage.snapshots.snapshot import Snapshot

    return Snapshot.load(path)
