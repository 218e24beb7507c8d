"""Copies many files at once in bounded memory, and reports on each."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator

from mslaunch.storage.base import event_loop
from mslaunch.storage.base.spans import Version
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.errors import Changed, NoBucket, Refused, Unreachable
from mslaunch.storage.objects import upload
from mslaunch.storage.objects.download import Progress
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.transfer import compare
from mslaunch.storage.transfer.place import Place
from mslaunch.storage.transfer.report import Copied, CopyReport

WORKERS = 64  # Each may hold a socket and a file open, and some systems allow a process only 256 descriptors.
DOWNLOAD_WORKERS = 256  # These share the pool's connections, and a small download opens its file only at the end.
MEMORY = 128 << 20
MOST_FAILURES = 100
TRIES_WHILE_CHANGING = 3


class Copier:
    """Copies single files within one memory budget, and adds each to `report`."""

    def __init__(self, dry_run: bool) -> None:
        self.dry_run, self.report = dry_run, CopyReport()
        self._budget = event_loop.Budget(MEMORY)

    async def file(
        self,
        entry: Entry,
        source: Place,
        target: Place,
        present: Version | None,
        advance: Progress,
        is_new: bool = False,
    ) -> None:
        version = entry.version
        async with self._budget.hold(entry.size):
            checksum = None
            if present and present.size == entry.size:
                with contextlib.suppress(FileNotFoundError, PermissionError):
                    checksum = await source.shared_checksum(version, target, present)
            if checksum:
                self.report.unchanged.append(Copied(entry.key, entry.size, checksum, True))
                advance(entry.size)
                return
            if self.dry_run:
                self.report.copied.append(Copied(entry.key, entry.size, "", False))
                return
            for tries_left in reversed(range(TRIES_WHILE_CHANGING)):
                try:
                    moved = await target.receive(source, version, advance, is_new)
                    self.report.copied.append(Copied(entry.key, *moved))
                    return
                except Changed:
                    if not tries_left:
                        raise
                    version = (await retried(source.store, source.store.stat, source.key)).version

    async def folder(self, target: Place) -> None:
        if not self.dry_run:
            await upload.put(target.store, as_prefix(target.key), b"")


class FolderCopy:
    """Lists, queues and copies a folder's files concurrently. One failure does not stop the rest; an outage does."""

    def __init__(
        self,
        copier: Copier,
        source: Place,
        destination: Place,
        present: dict[str, Version],
        only: Callable[[str], bool] | None,
    ) -> None:
        self._copier, self._source, self._destination, self._only = copier, source, destination, only
        self._present, self._present_folders = present, compare.implied(present)
        self._folders: dict[str, bool] = {}
        self.failures: dict[str, OSError] = {}
        self.total = 0

    async def run(self, listed: Iterable[Entry] | None, list_now: bool, advance: Progress) -> Iterable[Entry] | None:
        """Copy what is `listed`, or with `list_now` list the source meanwhile. Returns the source's listing."""
        workers = DOWNLOAD_WORKERS if self._destination.downloads_from(self._source) else WORKERS
        pieces: asyncio.Queue[Iterable[Entry] | None] = asyncio.Queue()  # holds no more than the listing does
        waiting: asyncio.Queue[Entry | None] = asyncio.Queue(4 * workers)

        def add(piece: Iterable[Entry]) -> None:
            self.total += sum(entry.size for entry in self._chosen(piece))
            pieces.put_nowait(piece)

        async def list_source() -> None:
            nonlocal listed
            if list_now:
                listed = await self._source.list_objects(add)
            self._folders = compare.implied(entry.key for entry in self._chosen(listed))
            if not list_now:
                add(listed or ())
            pieces.put_nowait(None)

        async def enqueue() -> None:
            while (piece := await pieces.get()) is not None:
                for entry in self._chosen(piece):
                    if not entry.key.endswith("/"):
                        await waiting.put(entry)
            for entry in self._chosen(listed):  # only now is it known which folders are empty, and which names clash
                if entry.key.endswith("/") or (list_now and entry.key + "/" in self._folders):
                    await waiting.put(entry)
            for _ in range(workers):
                await waiting.put(None)

        async def worker() -> None:
            while entry := await waiting.get():
                await self._copy(entry, advance)

        try:
            await event_loop.together([list_source(), enqueue(), *(worker() for _ in range(workers))])
        except OSError as error:
            if error not in self.failures.values():
                raise
        return listed

    def _chosen(self, entries: Iterable[Entry] | None) -> Iterator[Entry]:
        return (entry for entry in entries or () if entry.key and (self._only is None or self._only(entry.key)))

    async def _copy(self, entry: Entry, advance: Progress) -> None:
        source, destination, key = self._source, self._destination, entry.key
        try:
            self._check(key)
            if not key.endswith("/"):
                present = self._present.get(key)
                await self._copier.file(
                    entry, source.inside(key), destination.inside(key), present, advance, not present
                )
            elif key not in self._present and not self._folders[key]:
                await self._copier.folder(destination.inside(key))
        except OSError as error:
            if isinstance(error, FileNotFoundError) and source.inside(key).has_vanished():
                return  # It was a temporary file, and has been renamed since it was listed.
            self.failures[key] = error
            if isinstance(error, (Unreachable, NoBucket)) or len(self.failures) >= MOST_FAILURES:
                raise

    def _check(self, key: str) -> None:
        self._destination.check_key(key)
        if key + "/" in self._folders:
            raise Refused(f"{self._source}/{key} is both a file and a folder. Remove or rename one of them.")
        if self._present and (key + "/" in self._present_folders or self._present.keys() & compare.parents(key)):
            raise Refused(
                f"{self._destination}/{key} would make one name both a file and a folder, or go through a link. "
                "Remove what is in its way."
            )
