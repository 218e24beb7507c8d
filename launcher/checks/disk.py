"""Whether a job fits this machine's disks. Those of a cluster's nodes cannot be seen from here."""

import os
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from mslaunch.launcher.base.home import nearest_existing, work_folder
from mslaunch.launcher.checks.findings import Finding
from mslaunch.launcher.spec import Input, JobSpec
from mslaunch.storage.base.settings import format_size
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.cache import directory as caches
from mslaunch.storage.mounts.archives import is_archive
from mslaunch.storage.mounts.fuse.session import DEVICE
from mslaunch.storage.snapshots.snapshot import Snapshot

LOW_DISK_BYTES = 10**9


def check_disk(spec: JobSpec, listings: Mapping[str, Snapshot]) -> Iterator[Finding]:
    if spec.backend not in ("local", "docker"):
        return
    places = {work_folder(): ("the job's /cache and /tmp", "Make room, or move them with MSLAUNCH_WORK_DIR.")}
    for output in spec.outputs:
        if is_local(output.url):
            places[Path(output.url)] = ("its outputs", "Make room, or change the output's `url`.")
    disks = {nearest_existing(path).stat().st_dev: path for path in reversed(places)}
    for path in disks.values():
        folder = nearest_existing(path)
        free = shutil.disk_usage(folder).free
        if free < LOW_DISK_BYTES:
            what, fix = places[path]
            yield Finding("warning", "disk", f"Only {format_size(free)} is free at {folder}, for {what}.", fix)
    cached = [item for item in spec.inputs if is_archive(item.url) or not is_local(item.url)]
    sizes = {item: listings[item.path].total_size for item in cached if item.path in listings}
    if sizes:
        yield from _check_cache(spec, sizes)


def _check_cache(spec: JobSpec, sizes: dict[Input, int]) -> Iterator[Finding]:
    cache = caches.current()
    room = min(cache.limit, shutil.disk_usage(cache.folder).free + cache.recorded_size())
    has_room = f"the cache at {cache.folder} has room for {format_size(room)}"
    fix = "Move it with MSLAUNCH_CACHE_DIR, or raise MSLAUNCH_CACHE_SIZE."
    may_fuse = spec.backend == "local" and os.access(DEVICE, os.R_OK | os.W_OK)
    copied = {item: size for item, size in sizes.items() if item.mode == "copy" or is_archive(item.url)}
    too_large = [item for item, size in copied.items() if size > room]
    for item in too_large:
        yield Finding("error", "disk", f"A copy of {item.url} needs {format_size(sizes[item])}, and {has_room}.", fix)
    total = sum({item.url: size for item, size in sizes.items()}.values())  # A URL that is listed twice counts once.
    if not too_large and total > room:
        on_demand = all(item not in copied and (may_fuse or item.mode == "fuse") for item in sizes)
        effect = "Each epoch will download them again." if on_demand else "Copying them will probably fail."
        yield Finding("warning", "disk", f"The job's inputs hold {format_size(total)}, and {has_room}. {effect}", fix)
