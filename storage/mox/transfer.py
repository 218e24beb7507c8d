"""Copying and moving. The tuning arguments are accepted and have nothing to act on."""

from __future__ import annotations

import logging
import os
import shutil
from collections.abc import Iterable

from mslaunch.storage.base.urls import Location, below, is_local, join, normalise
from mslaunch.storage.errors import IsFolder, NotFound, Refused
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.files.removal import removal_of
from mslaunch.storage.mox.errors import as_moxing
from mslaunch.storage.snapshots import mount_table
from mslaunch.storage.status import journal
from mslaunch.storage.transfer import api
from mslaunch.storage.transfer.disk_place import place_of

log = logging.getLogger("mslaunch.storage")


@as_moxing()
def copy(src_url: Location, dst_url: Location, client_id: int = 0) -> None:
    """Copy one file. For a dataset that the job has unpacked, that is its archive, as OpenI's scripts expect."""
    archive = mount_table.archive_behind(normalise(src_url))
    if archive and _same(normalise(src_url), normalise(dst_url)):
        raise Refused(f"{archive} is unpacked at {os.fspath(dst_url)} already. Give the dataset another `path`.")
    src_url = archive or src_url
    with journal.watching(src_url, dst_url):  # the look at the source can fail too
        if metadata.named_file(src_url) is None and metadata.is_folder(src_url):
            raise IsFolder(f"{os.fspath(src_url)} is a folder. Use mox.file.copy_parallel to copy its contents.")
        api.copy(src_url, dst_url)


@as_moxing()
def copy_parallel(
    src_url: Location,
    dst_url: Location,
    file_list: Iterable[str] | None = None,
    threads: int = 16,
    is_processing: bool = True,
    use_queue: bool = False,
) -> None:
    """Put a folder's contents under `dst_url`, skipping what is there already; or copy one file.

    `file_list` holds paths relative to `src_url`, or whole ones.

    All of those must exist. Without them, an empty or missing source is only logged, and a local destination is made.
    """
    source = normalise(src_url)
    wanted = None if file_list is None else {_key_in(source, os.fspath(name)) for name in file_list}
    report = api.copy(src_url, dst_url, missing_ok=True, only=None if wanted is None else wanted.__contains__)
    found = {file.key for file in report.copied + report.unchanged}
    if _same(source, normalise(dst_url)):
        return
    absent = [key for key in sorted((wanted or set()) - found) if not metadata.is_folder(join(source, key))]
    if absent:
        with journal.watching(join(source, absent[0]), join(dst_url, absent[0])):
            raise NotFound(f"{source} lacks {len(absent)} of the files in file_list, such as {absent[0]!r}.")
    if not found:
        log.warning(f"There is nothing to copy in {source}.")


def _key_in(folder: str, name: str) -> str:
    if is_local(name) and not os.path.isabs(name) and (not is_local(folder) or os.path.lexists(f"{folder}/{name}")):
        return name.removeprefix("./")
    return below(normalise(name), folder) or name


def _same(first: str, second: str) -> bool:
    return place_of(first).identity() == place_of(second).identity()


@as_moxing()
def rename(src_url: Location, dst_url: Location) -> None:
    """Move a file or a folder. Nothing is removed before all of it has been copied.

    In a bucket, this is not atomic.
    """
    source, target = normalise(src_url), normalise(dst_url)
    if is_local(source) and is_local(target):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if not os.path.isdir(target):
            shutil.move(source, target)
            return
    if _same(source, target):
        return
    if below(source, target) is not None and not metadata.named_file(src_url):
        raise Refused(f"{source} is inside {target}, and cannot take its place. Move it somewhere else first.")
    entry = metadata.named_file(src_url)
    if entry:
        if _same(source, join(target, entry.key)):
            return
        api.copy(src_url, dst_url)
        operations.remove(source)
        return
    report = api.copy(src_url, dst_url)
    removal_of(source).remove_files([file.key for file in report.copied + report.unchanged])
