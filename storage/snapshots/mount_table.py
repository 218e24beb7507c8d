"""Tells a job's processes which paths are mounts, so that they use the job's snapshots and list nothing."""

from __future__ import annotations

import functools
import json
import os

from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix, below, is_local
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.snapshots.writable import Layer, WritableMount

VARIABLE = "MSLAUNCH_MOUNTS"


def find(url: str, endpoint: str | None = None) -> tuple[Snapshot, str] | None:
    """The snapshot of the innermost mount that holds a normalised path or URL, and its key in there."""
    on_disk = is_local(url)
    if endpoint and not on_disk:  # The mounts are of this process's own server.
        return None
    mounts = json.loads(os.environ.get(VARIABLE) or "[]")
    spellings = {url, os.path.realpath(url)} if mounts and on_disk else {url}
    found = []
    for index, mount in enumerate(mounts):
        for root in (mount["path"], mount["folder"]) if on_disk else (mount["url"],):
            keys = (below(spelling, root) for spelling in spellings)
            found += [(key, index, root) for key in keys if key is not None]
    if not found:
        return None
    key, index, root = min(found, key=lambda match: len(match[0]))
    mount = mounts[index]
    if not os.path.exists(mount["snapshot"]):  # the mount has ended, or is out of this process's sight
        return None
    listed = _load(mount["snapshot"])
    if not on_disk and listed.url != mount["url"]:  # an archive, or a single file
        return None
    if on_disk and not mount["on_demand"]:
        listed = listed.moved_to(root)
    is_writable = mount.get("layer") and root == mount["path"]
    return WritableMount(listed, Layer(*mount["layer"])) if is_writable else listed, key


def archive_behind(folder: str) -> str | None:
    """The URL of the archive that a mount shows unpacked at this normalised path."""
    for mount in json.loads(os.environ.get(VARIABLE) or "[]"):
        if folder in (mount["path"], mount["folder"]) and mount.get("unpacked"):
            return str(mount["url"])
    return None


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
def _find_on_disk(_table: str | None, folder: str) -> tuple[Snapshot, str] | None:
    mounted = find(folder)
    return mounted if mounted and is_local(mounted[0].url) else None


_load = functools.cache(Snapshot.map_file)
