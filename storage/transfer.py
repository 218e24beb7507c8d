"""Copies a file or a folder between any two places, skipping what is already there."""

import contextlib
import logging
import os
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from mslaunch.storage import files, local, loop, movers, stores, upload
from mslaunch.storage.download import Progress
from mslaunch.storage.errors import Changed, CopyFailed, Denied, NoBucket, NotFound, Refused, Unreachable
from mslaunch.storage.listing import list_tree
from mslaunch.storage.movers import Place
from mslaunch.storage.progress import progress_bar
from mslaunch.storage.retry import retried
from mslaunch.storage.spans import Version
from mslaunch.storage.stores import Entry
from mslaunch.storage.urls import Location, as_prefix, below, is_local, join, normalise, path_for

LANES = 64
MEMORY = 128 << 20
MOST_FAILURES = 100
TRIES_WHILE_CHANGING = 3

log = logging.getLogger("mslaunch.storage")


class Copied(NamedTuple):
    """`key` is relative to the source folder; `checksum` is in the form of an ETag, and "" in a dry run."""

    key: str
    size: int
    checksum: str
    verified: bool


@dataclass
class Report:
    copied: list[Copied] = field(default_factory=list)
    unchanged: list[Copied] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)


def copy(
    source: Location,
    destination: Location,
    *,
    delete: bool = False,
    dry_run: bool = False,
    only: Callable[[str], bool] | None = None,
    missing_ok: bool = False,
    progress: bool | None = None,
) -> Report:
    """Copy a file, or put a folder's contents under `destination`.

    `only` picks keys. `delete` removes what the source lacks, once all else has been copied. With `missing_ok`, a
    missing source counts as an empty folder.
    """
    entry = files.named_file(source)
    origin, target = normalise(source), normalise(destination)
    if entry is None:
        return _copy_folder(origin, target, _Copier(dry_run), delete, only, missing_ok, progress)
    if delete:
        raise Refused(f"{origin} is a file, and only a folder can be mirrored. Leave out --delete.")
    if os.fspath(destination).endswith("/") or files.is_folder(target):
        target = join(target, entry.key)
    copier = _Copier(dry_run)
    if _identity(origin) != _identity(target) and (only is None or only(entry.key)):
        try:
            present = files.file_entry(target)
        except Denied:  # keys may be allowed to write and not to read
            present = None
        with progress_bar(origin, entry.size, progress) as advance:
            loop.run(copier.file(entry, _place(origin), _place(target), present and present.version, advance))
    return copier.report


def _place(url: str) -> Place:
    return Place(None, url) if is_local(url) else Place(*stores.locate(url))


def _identity(url: str) -> str:
    store, key = _place(url)
    return f"{store.identity}/{key}".rstrip("/") if store else os.path.realpath(key)


def _inside(folder: Place, key: str) -> Place:
    return Place(folder.store, as_prefix(folder.key) + key)


class _Copier:
    def __init__(self, dry_run: bool) -> None:
        self.dry_run, self.report = dry_run, Report()
        self._budget = loop.Budget(MEMORY)

    async def file(
        self, entry: Entry, source: Place, target: Place, present: Version | None, advance: Progress
    ) -> None:
        version = entry.version
        async with self._budget.hold(entry.size):
            if present and (checksum := await movers.shared_checksum(source, version, target, present)):
                self.report.unchanged.append(Copied(entry.key, entry.size, checksum, True))
                advance(entry.size)
                return
            if self.dry_run:
                self.report.copied.append(Copied(entry.key, entry.size, "", False))
                return
            for tries_left in reversed(range(TRIES_WHILE_CHANGING)):
                try:
                    self.report.copied.append(Copied(entry.key, *await movers.move(source, version, target, advance)))
                    return
                except Changed:
                    if not tries_left:
                        raise
                    if source.store:
                        version = (await retried(source.store, source.store.stat, source.key)).version

    async def folder(self, target: Place) -> None:
        if self.dry_run:
            return
        if target.store:
            await upload.put(target.store, as_prefix(target.key), b"")
        else:
            os.makedirs(target.key, exist_ok=True)


def _list(place: Place, leftovers: list[str] | None = None) -> Iterable[Entry] | None:
    """Files and folders in byte order, starting with the folder itself ("") if it is recorded. None if it is missing."""
    if place.store:
        return loop.run(list_tree(place.store, as_prefix(place.key))) or (None if place.key else [])
    if not os.path.isdir(place.key):
        return None
    entries = [Entry("")]
    for key in local.walk(place.key, leftovers):
        path = f"{place.key}/{key}"
        status = None
        if key.endswith("/"):
            entries.append(Entry(key))
            continue
        with contextlib.suppress(FileNotFoundError):
            status = os.lstat(path)
            status = os.stat(path) if stat.S_ISLNK(status.st_mode) and os.path.exists(path) else status
        if status and stat.S_ISREG(status.st_mode):
            entries.append(Entry(key, status.st_size))
        elif status and leftovers is None:
            log.warning(f"{path} is a broken link, a pipe, a socket or a device, and is not copied.")
    return entries


def _copy_folder(
    origin: str,
    target: str,
    copier: _Copier,
    delete: bool,
    only: Callable[[str], bool] | None,
    missing_ok: bool,
    progress: bool | None,
) -> Report:
    source, destination = _place(origin), _place(target)
    listed = _list(source)
    if listed is None and not missing_ok:
        raise NotFound(f"{origin} does not exist, or is not a folder. Check its spelling with `mslaunch ls`.")
    if _identity(origin) == _identity(target):
        return copier.report
    entries = listed or []
    _check_overlap(origin, target, entries, delete)
    if not destination.store and files.file_entry(target):
        raise Refused(f"{target} is a file, so the folder {origin} cannot be copied into it. Are the two swapped?")
    leftovers: list[str] = []
    present = {entry.key: entry.version for entry in _list(destination, leftovers) or ()}
    if only:
        entries = [entry for entry in entries if not entry.key or only(entry.key)]
    extra = _extra(origin, target, entries, present, only) if delete else []
    folders, present_folders = _folders(entry.key for entry in entries), _folders(present)
    failures: dict[str, OSError] = {}

    async def one(entry: Entry) -> None:
        key = entry.key
        try:
            if not destination.store:
                path_for(target, key)
            if key + "/" in folders:
                raise Refused(f"{origin}/{key} is both a file and a folder. Remove or rename one of them.")
            if key + "/" in present_folders or not present.keys().isdisjoint(_parents(key)):
                raise Refused(
                    f"{target}/{key} would make one name both a file and a folder. Remove the one in its way."
                )
            if not key.endswith("/"):
                await copier.file(entry, _inside(source, key), _inside(destination, key), present.get(key), advance)
            elif key not in present_folders and not folders[key]:
                await copier.folder(_inside(destination, key))
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not source.store and not os.path.lexists(f"{origin}/{key}"):
                return  # a temporary file, renamed since it was listed
            failures[key] = error
            if isinstance(error, Unreachable | NoBucket) or len(failures) >= MOST_FAILURES:
                raise

    total = sum(entry.size for entry in entries)
    with progress_bar(origin, 0 if copier.dry_run else total, progress) as advance, contextlib.suppress(OSError):
        loop.run(loop.for_each((entry for entry in entries if entry.key), one, LANES))
    copier.report.copied.sort()
    copier.report.unchanged.sort()
    if failures:
        raise _failed(origin, target, copier.report, failures)
    if (
        not present
        and not any(entry.key for entry in entries)
        and destination.key
        and (listed or not destination.store)
    ):
        loop.run(copier.folder(destination))
    copier.report.deleted = extra
    if not copier.dry_run:
        for path in leftovers:
            local.Staged.remove_if_abandoned(path)
        _delete(destination, extra)
    return copier.report


def _parents(key: str) -> list[str]:
    parts = key.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts))]


def _folders(keys: Iterable[str]) -> dict[str, bool]:
    """Every folder that the keys name or imply, and whether anything is in it."""
    folders: dict[str, bool] = {}
    for key in keys:
        if key.endswith("/"):
            folders.setdefault(key, False)
        while (key := key[: key.rfind("/", 0, -1) + 1]) and not folders.get(key):
            folders[key] = True
    return folders


def _check_overlap(origin: str, target: str, entries: Iterable[Entry], delete: bool) -> None:
    source, destination = _identity(origin), _identity(target)
    if below(destination, source) is not None:
        raise Refused(f"{target} is inside {origin}, which cannot be copied into itself.")
    inner = below(source, destination)
    if inner is not None and (delete or any(below(entry.key, inner) is not None for entry in entries)):
        raise Refused(f"{origin} is inside {target}, and would be overwritten or deleted. Choose another destination.")


def _extra(
    origin: str, target: str, entries: Iterable[Entry], present: Iterable[str], only: Callable[[str], bool] | None
) -> list[str]:
    """The keys that only the destination has."""
    wanted = {entry.key for entry in entries}
    if all(as_prefix(key) == key for key in wanted) and any(as_prefix(key) != key for key in present):
        raise Refused(f"{origin} has no files, so mirroring it would empty {target}. Are the two swapped?")
    wanted.update(_folders(list(wanted)), [""])
    extra = [key for key in present if key not in wanted and (only is None or only(key))]
    if is_local(target):  # what lies behind a link is somebody else's
        root = os.path.realpath(target)
        extra = [key for key in extra if os.path.realpath(parent := os.path.dirname(f"{root}/{key}")) == parent]
    return extra


def _delete(destination: Place, keys: list[str]) -> None:
    names = [_inside(destination, key).key for key in keys]
    if destination.store:
        loop.run(files.delete_keys(destination.store, names))
        return
    for path in reversed(names):
        if not path.endswith("/"):
            os.unlink(path)
        elif not os.listdir(path):
            os.rmdir(path)


def _failed(origin: str, target: str, report: Report, failures: dict[str, OSError]) -> CopyFailed:
    key, first = next(iter(failures.items()))
    others = f" and {len(failures) - 1} more" if len(failures) > 1 else ""
    error = CopyFailed(f"Could not copy {key!r}{others} from {origin} to {target}: {first}")
    error.report, error.failures, error.__cause__ = report, failures, first
    return error
