"""Copies a file or a folder between any two places, skipping what is already there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable

from mslaunch.storage.base import disk, event_loop
from mslaunch.storage.base.urls import Location, as_prefix, join, normalise
from mslaunch.storage.errors import Refused
from mslaunch.storage.files import metadata
from mslaunch.storage.status import journal
from mslaunch.storage.status.progress import progress_bar
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.transfer import compare
from mslaunch.storage.transfer.disk_place import place_of
from mslaunch.storage.transfer.folder import Copier, FolderCopy
from mslaunch.storage.transfer.report import CopyFailed, CopyReport


def copy(
    source: Location,
    destination: Location,
    *,
    delete: bool = False,
    dry_run: bool = False,
    only: Callable[[str], bool] | None = None,
    missing_ok: bool = False,
    progress: bool | None = None,
    endpoint: str | None = None,
) -> CopyReport:
    """Copy a file, or put a folder's contents under `destination`.

    Files that are already the same are skipped, so running `copy("s3://data/train", "~/train")` again resumes it.
    `only(key)` picks the files. `delete` removes what the source lacks, once all else has been copied. `dry_run` only
    reports. With `missing_ok`, a missing source counts as an empty folder. `progress` is by default shown only on a
    terminal. `endpoint` names a server other than the default. If only some files fail, this raises `CopyFailed`.

    A file that is copied to an existing folder, or to a name that ends in a slash, goes inside it. Symbolic links in
    the source are followed, except into their own parents, and those in the destination never are. Broken links, pipes
    and sockets are skipped with a warning. A key with an empty, `.` or `..` part is reported and not written to disk.
    """
    copier = Copier(dry_run)
    with contextlib.ExitStack() as stack:
        arrived = [] if dry_run else stack.enter_context(journal.watching(source, destination, only))
        entry = metadata.named_file(source, endpoint=endpoint)
        origin, target = normalise(source), normalise(destination)
        if entry and delete:
            raise Refused(f"{origin} is a file, and only a folder can be mirrored. Leave out --delete.")
        if entry:
            if only is None or only(entry.key):
                arrived.append(_copy_file(entry, origin, destination, copier, progress, endpoint))
            return copier.report
        try:
            return _copy_folder(origin, target, copier, delete, only, missing_ok, progress, endpoint)
        finally:
            if journal.VARIABLE in os.environ:
                arrived += [as_prefix(target) + file.key for file in (*copier.report.copied, *copier.report.unchanged)]


def _copy_file(
    entry: Entry, origin: str, destination: Location, copier: Copier, progress: bool | None, endpoint: str | None
) -> str:
    """Returns where it went."""
    source = place_of(origin, endpoint)
    source.check_is_file()
    named = place_of(normalise(destination), endpoint)
    target, present = str(named.behind_link()), None  # A link that the user names is written through.
    with metadata.unless_denied():
        if os.fspath(destination).endswith("/") or metadata.is_folder(target, endpoint=endpoint):
            target = join(target, entry.key)
    with metadata.unless_denied():
        present = metadata.file_entry(target, endpoint=endpoint)
    copied = place_of(target, endpoint)
    if source.identity() != copied.identity():
        with progress_bar(origin, entry.size, progress) as advance:
            event_loop.run(copier.file(entry, source, copied, present and present.version, advance))
    return target


def _copy_folder(
    origin: str,
    target: str,
    copier: Copier,
    delete: bool,
    only: Callable[[str], bool] | None,
    missing_ok: bool,
    progress: bool | None,
    endpoint: str | None,
) -> CopyReport:
    source, destination = place_of(origin, endpoint), place_of(target, endpoint)
    # A download starts while its listing goes on. It cannot overlap its source, so there is nothing to check first.
    downloading = destination.downloads_from(source)
    listed = None
    passed_over: list[str] = []
    if not downloading:
        listed = source.list_as_source(passed_over)
        compare.check_source(source, listed, missing_ok)
        if source.identity() == destination.identity():
            return copier.report
        compare.check_overlap(source, destination, listed or (), delete)
    leftovers: list[str] = []
    markers: list[str] = []
    present, file_in_the_way = {}, None
    with contextlib.nullcontext() if delete else metadata.unless_denied():
        present = destination.list_as_destination(leftovers, markers)
        file_in_the_way = None if present else metadata.file_entry(target, endpoint=endpoint)
    if file_in_the_way:
        raise Refused(f"{target} is a file, so the folder {origin} cannot be copied into it. Are the two swapped?")
    work = FolderCopy(copier, source, destination, present, only)
    with progress_bar(origin, 0 if copier.dry_run else lambda: work.total, progress) as advance:
        listed = event_loop.run(work.run(listed, downloading, advance))
    copier.report.copied.sort()
    copier.report.unchanged.sort()
    if work.failures:
        raise _failed(origin, target, copier.report, work.failures)
    compare.check_source(source, listed, missing_ok)
    if delete:
        # A broken link may lead to a disk that is not mounted just now, and its copy may be the only one.
        candidates = compare.outside(present, passed_over)
        copier.report.deleted = compare.extra_keys(source, destination, listed or (), candidates, only)
    is_empty = not present and not any(entry.key for entry in listed or ())
    if is_empty and destination.key and (listed or destination.must_exist()):
        event_loop.run(copier.folder(destination))
    if not copier.dry_run:
        for path in leftovers:
            disk.Staged.remove_if_abandoned(path)
        emptied = compare.emptied(markers, listed or (), present, copier.report.deleted)
        compare.delete(destination, copier.report.deleted, emptied)
    return copier.report


def _failed(origin: str, target: str, report: CopyReport, failures: dict[str, OSError]) -> CopyFailed:
    key, first = min(failures.items())
    others = f" and {len(failures) - 1} more" if len(failures) > 1 else ""
    error = CopyFailed(f"Could not copy {key!r}{others} from {origin} to {target}: {first}")
    error.report, error.failures, error.__cause__ = report, failures, first
    return error
