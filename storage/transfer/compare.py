"""Compares the two folders of a copy, and refuses a copy that could destroy data."""

from __future__ import annotations

import logging
import os
import stat
from collections.abc import Callable, Iterable

from mslaunch.storage.base import disk, event_loop
from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix, below, within
from mslaunch.storage.errors import NotFound, Refused
from mslaunch.storage.files import operations
from mslaunch.storage.objects.listing import list_tree
from mslaunch.storage.objects.retry import run
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.transfer.file import Place

NOT_A_FILE = Version(-1, "")

log = logging.getLogger("mslaunch.storage")


def list_source(place: Place, passed_over: list[str]) -> Iterable[Entry] | None:
    """Files and folders in byte order, from the folder itself ("") if it is recorded. None if it is missing.

    The keys of what cannot be copied are added to `passed_over`.
    """
    if not place.on_disk:
        return event_loop.run(list_objects(place))
    if not os.path.isdir(str(place)):
        return None
    entries = [Entry("")]
    for key in disk.walk(str(place)):
        version = _local_version(f"{place}/{key}")
        if version != NOT_A_FILE:
            entries.append(Entry(key, *version))
        elif os.path.lexists(f"{place}/{key}"):
            passed_over.append(key)
            log.warning(f"{place}/{key} is a broken link, a pipe, a socket or a device, and is not copied.")
    return entries


async def list_objects(
    place: Place, early: Callable[[Iterable[Entry]], object] | None = None
) -> Iterable[Entry] | None:
    return await list_tree(place.store, as_prefix(place.key), early) or (None if place.key else [])


def check_source(source: Place, listed: Iterable[Entry] | None, missing_ok: bool) -> None:
    if listed is None and not missing_ok:
        raise NotFound(f"{source} does not exist, or is not a folder. Check its spelling with `mslaunch ls`.")


def list_destination(place: Place, leftovers: list[str], markers: list[str]) -> dict[str, Version]:
    """A link to a folder is one entry: what lies behind it is somebody else's, to be neither written nor deleted.

    Half-written files of ours are added to `leftovers`, and folders' markers that have no slash to `markers`.
    """
    if not place.on_disk:
        listed = event_loop.run(list_tree(place.store, as_prefix(place.key)))
        markers += listed.bare_markers
        return {entry.key: entry.version for entry in listed.drain()}
    if not os.path.isdir(str(place)):
        return {}
    return {key: _local_version(f"{place}/{key}") for key in disk.walk(str(place), leftovers, follow_links=False)}


def _local_version(path: str) -> Version:
    if path.endswith("/"):
        return Version(0, "")
    try:
        status = os.stat(path)
    except OSError as error:
        if not isinstance(error, FileNotFoundError) and not os.path.islink(path):
            raise
        return NOT_A_FILE
    return Version(status.st_size, "") if stat.S_ISREG(status.st_mode) else NOT_A_FILE


def parents(key: str) -> list[str]:
    parts = key.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def implied(keys: Iterable[str]) -> dict[str, bool]:
    """Every folder that the keys name or lie in, and whether anything is in it."""
    folders: dict[str, bool] = {}
    for key in keys:
        if key.endswith("/"):
            folders.setdefault(key, False)
        while (key := key[: key.rfind("/", 0, -1) + 1]) and not folders.get(key):
            folders[key] = True
    return folders


def check_overlap(source: Place, destination: Place, entries: Iterable[Entry], delete: bool) -> None:
    if within(destination.identity(), source.identity()):
        raise Refused(f"{destination} is inside {source}, which cannot be copied into itself.")
    inner = below(source.identity(), destination.identity())
    if inner is not None and (delete or any(below(entry.key, inner) is not None for entry in entries)):
        raise Refused(f"{source} is inside {destination}, and would be overwritten or deleted. Copy it elsewhere.")


def extra_keys(
    source: Place,
    destination: Place,
    entries: Iterable[Entry],
    present: Iterable[str],
    only: Callable[[str], bool] | None,
) -> list[str]:
    """What only the destination has."""
    wanted = {entry.key for entry in entries}
    if all(as_prefix(key) == key for key in wanted) and any(as_prefix(key) != key for key in present):
        raise Refused(f"{source} has no files, so mirroring it would empty {destination}. Are the two swapped?")
    kept = {*wanted, *implied(wanted), ""}
    extra = [key for key in present if key not in kept and (only is None or only(key))]
    if extra and source.on_disk and destination.on_disk:
        root, real = destination.identity(), {source.inside(key).identity() for key in wanted}
        linked = next((key for key in extra if f"{root}/{key}" in real), None)
        if linked:
            raise Refused(f"{source} links to {destination}/{linked}, which mirroring would delete.")
    return extra


def outside(keys: Iterable[str], names: list[str]) -> list[str]:
    """The keys that are neither one of `names` nor below one."""
    left_out = set(names)
    return [key for key in keys if not left_out or left_out.isdisjoint([key, *parents(key)])]


def emptied(markers: list[str], copied: Iterable[Entry], present: Iterable[str], deleted: list[str]) -> list[str]:
    """The markers of the folders that deleting leaves nothing in. They would turn into empty files."""
    if not markers or not deleted:
        return []
    kept = implied({*present, *(entry.key for entry in copied)}.difference(deleted))
    return [marker for marker in markers if f"{marker}/" not in kept]


def delete(destination: Place, keys: list[str], markers: list[str]) -> None:
    whole_keys = [destination.inside(key).key for key in keys]
    whole_markers = [destination.inside(key).key for key in markers]
    run(destination.store, operations.delete_keys(destination.store, whole_keys, whole_markers))
