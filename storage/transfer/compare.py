"""Compares the two folders of a copy, and refuses a copy that could destroy data."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from mslaunch.storage.base.urls import as_prefix, below, within
from mslaunch.storage.errors import NotFound, Refused
from mslaunch.storage.files.removal import delete_keys
from mslaunch.storage.objects.retry import run
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.transfer.place import Place


def check_source(source: Place, listed: Iterable[Entry] | None, missing_ok: bool) -> None:
    if listed is None and not missing_ok:
        raise NotFound(f"{source} does not exist, or is not a folder. Check its spelling with `mslaunch ls`.")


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
        raise Refused(
            f"{destination} is inside {source}, which cannot be copied into itself. Choose another destination."
        )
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
    destination.check_not_linked(source, wanted, extra)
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
    run(destination.store, delete_keys(destination.store, whole_keys, whole_markers))
