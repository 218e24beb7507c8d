"""Copies a file or a folder between any two places, skipping what is already there."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mslaunch.storage import files, folders, local, loop, movers, stores, upload
from mslaunch.storage.download import Progress
from mslaunch.storage.errors import BadKeys, Changed, CopyFailed, Denied, NoBucket, NotFound, Refused, Unreachable
from mslaunch.storage.movers import Place
from mslaunch.storage.progress import progress_bar
from mslaunch.storage.retry import retried
from mslaunch.storage.spans import Version
from mslaunch.storage.stores import Entry
from mslaunch.storage.urls import Location, as_prefix, is_local, join, normalise, path_for

LANES = 64
MEMORY = 128 << 20
MOST_FAILURES = 100
TRIES_WHILE_CHANGING = 3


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
    with _unless_write_only():
        if os.fspath(destination).endswith("/") or files.is_folder(target):
            target = join(target, entry.key)
    copier = _Copier(dry_run)
    if _place(origin).identity() != _place(target).identity() and (only is None or only(entry.key)):
        present = None
        with _unless_write_only():
            present = files.file_entry(target)
        with progress_bar(origin, entry.size, progress) as advance:
            loop.run(copier.file(entry, _place(origin), _place(target), present and present.version, advance))
    return copier.report


@contextlib.contextmanager
def _unless_write_only() -> Iterator[None]:
    """Keys may be allowed to write to a place and not to look at it."""
    try:
        yield
    except Denied as error:
        if isinstance(error, BadKeys):
            raise


def _place(url: str) -> Place:
    return Place(None, url) if is_local(url) else Place(*stores.locate(url))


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
    listed = folders.list_source(source)
    if listed is None and not missing_ok:
        raise NotFound(f"{origin} does not exist, or is not a folder. Check its spelling with `mslaunch ls`.")
    if source.identity() == destination.identity():
        return copier.report
    entries = [entry for entry in listed or () if not entry.key or only(entry.key)] if only else listed or []
    folders.check_overlap(source, destination, entries, delete)
    leftovers: list[str] = []
    present, file_in_the_way = {}, None
    with contextlib.nullcontext() if delete else _unless_write_only():
        present = folders.list_destination(destination, leftovers)
        file_in_the_way = None if present else files.file_entry(target)
    if file_in_the_way:
        raise Refused(f"{target} is a file, so the folder {origin} cannot be copied into it. Are the two swapped?")
    extra = folders.extra_keys(source, destination, entries, present, only) if delete else []
    with progress_bar(origin, 0 if copier.dry_run else sum(entry.size for entry in entries), progress) as advance:
        failures = loop.run(_copy_entries(copier, source, destination, entries, present, advance))
    copier.report.copied.sort()
    copier.report.unchanged.sort()
    if failures:
        raise _failed(origin, target, copier.report, failures)
    is_empty = not present and not any(entry.key for entry in entries)
    if is_empty and destination.key and (listed or not destination.store):
        loop.run(copier.folder(destination))
    copier.report.deleted = extra
    if not copier.dry_run:
        for path in leftovers:
            local.Staged.remove_if_abandoned(path)
        folders.delete(destination, extra)
    return copier.report


async def _copy_entries(
    copier: _Copier,
    source: Place,
    destination: Place,
    entries: Iterable[Entry],
    present: dict[str, Version],
    advance: Progress,
) -> dict[str, OSError]:
    """One file's failure does not hold back the others, but an outage ends it all."""
    wanted, there = folders.implied(entry.key for entry in entries), folders.implied(present)
    failures: dict[str, OSError] = {}

    async def one(entry: Entry) -> None:
        key = entry.key
        try:
            if not destination.store:
                path_for(destination.key, key)
            if key + "/" in wanted:
                raise Refused(f"{source}/{key} is both a file and a folder. Remove or rename one of them.")
            if present and (key + "/" in there or not present.keys().isdisjoint(folders.parents(key))):
                raise Refused(
                    f"{destination}/{key} would make one name both a file and a folder, or go through a link. "
                    "Remove what is in its way."
                )
            if not key.endswith("/"):
                await copier.file(entry, source.inside(key), destination.inside(key), present.get(key), advance)
            elif key not in there and not wanted[key]:
                await copier.folder(destination.inside(key))
        except OSError as error:
            if isinstance(error, FileNotFoundError) and not source.store and not os.path.lexists(f"{source}/{key}"):
                return  # a temporary file, renamed since it was listed
            failures[key] = error
            if isinstance(error, Unreachable | NoBucket) or len(failures) >= MOST_FAILURES:
                raise

    with contextlib.suppress(OSError):  # it is among the failures
        await loop.for_each((entry for entry in entries if entry.key), one, LANES)
    return failures


def _failed(origin: str, target: str, report: Report, failures: dict[str, OSError]) -> CopyFailed:
    key, first = next(iter(failures.items()))
    others = f" and {len(failures) - 1} more" if len(failures) > 1 else ""
    error = CopyFailed(f"Could not copy {key!r}{others} from {origin} to {target}: {first}")
    error.report, error.failures, error.__cause__ = report, failures, first
    return error
