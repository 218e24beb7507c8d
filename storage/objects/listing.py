"""Lists a prefix of any size: folder by folder in parallel where folders are large, and page by page elsewhere."""

from __future__ import annotations

import asyncio
import marshal
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from itertools import groupby

from mslaunch.backports import pairwise
from mslaunch.storage.base.event_loop import for_each
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.errors import StorageError
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import Entry, Page, Store

CONCURRENCY = 16
MOST_FOLDERS_IN_A_PAGE = 8  # If folders are smaller than that, a request for each costs more than it gains.


class Listing:
    """Entries in byte order, with keys relative to the prefix. They stay packed, at a quarter of the memory.

    Some tools mark the folder "a/" with an empty object "a". Those keys are in `bare_markers`, and are not entries.
    """

    def __init__(self, packs: list[bytes], bare_markers: frozenset[str] = frozenset()) -> None:
        self._packs, self.bare_markers = packs, bare_markers
        self.is_short = len(packs) <= 1

    def __bool__(self) -> bool:
        return bool(self._packs)

    def __iter__(self) -> Iterator[Entry]:
        return self._entries(self._packs)

    def drain(self) -> Iterator[Entry]:
        """Iterate for the last time, freeing memory on the way."""
        self._packs.reverse()
        return self._entries(self._packs.pop() for _ in range(len(self._packs)))

    def _entries(self, packs: Iterable[bytes]) -> Iterator[Entry]:
        entries = _unpack(packs)
        return (entry for entry in entries if entry.key not in self.bare_markers) if self.bare_markers else entries


def is_empty_object(entry: Entry) -> bool:
    """An empty file, or a folder's marker without a slash. Only the keys below it can tell which."""
    return not entry.size and not entry.key.endswith("/")


def _byte_order(entry: Entry) -> bytes:
    return entry.key.encode("utf-8", "surrogateescape")


def _folders_of(entries: Iterable[Entry]) -> set[str]:
    folders = {""}
    for entry in entries:
        folder = entry.key.rpartition("/")[0]
        while folder not in folders:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return folders


def _unpack(packs: Iterable[bytes]) -> Iterator[Entry]:
    for pack in packs:
        yield from map(Entry._make, marshal.loads(pack))


async def pages(store: Store, prefix: str, shallow: bool = False, first: Page | None = None) -> AsyncIterator[Page]:
    page, markers = first or await retried(store, store.list_page, prefix, "", shallow), {""}
    while True:
        for key in [entry.key for entry in page.entries] + page.folders:
            if not key.startswith(prefix):
                raise StorageError(
                    f"{store.name}/{prefix}: the store listed {key!r}, which is not in that folder. "
                    "Check the endpoint, and any proxy before it."
                )
        yield page
        if page.next_marker is None:
            return
        if page.next_marker in markers:
            raise StorageError(
                f"{store.name}/{prefix}: the store's listing does not advance past {page.next_marker!r}. "
                "Check the endpoint, and any proxy before it."
            )
        markers.add(page.next_marker)
        page = await retried(store, store.list_page, prefix, page.next_marker, shallow)


async def list_folder(store: Store, prefix: str) -> list[Entry]:
    """What is directly in a folder, with whole keys. The folder's own marker is among them, if it has one."""
    found: dict[str, Entry] = {}
    async for page in pages(store, prefix, shallow=True):
        found.update((entry.key, entry) for entry in [*page.entries, *map(Entry, page.folders)])
    return sorted(found.values(), key=_byte_order)


async def has_keys(store: Store, prefix: str) -> bool:
    async for page in pages(store, prefix, first=await retried(store, store.list_page, prefix, "", False, 1)):
        if page.entries:
            return True
    return False


async def list_tree(store: Store, root: str, early: Callable[[Listing], object] | None = None) -> Listing:
    """Every object below `root`, folder markers included: the root's own has the key "".

    The pages of one prefix can only be fetched one after another. So if the first page shows a few large folders, each
    folder is listed separately and concurrently. `early` receives each batch of entries on arrival, in any order.
    Empty objects come last, because only the whole listing shows which of them mark folders.
    """
    slots = asyncio.Semaphore(CONCURRENCY)
    given: set[str] = set()  # keys that `early` has had from a first page, and that are listed again by folder
    empty: dict[str, Entry] = {}

    def packed(entries: Iterable[Entry]) -> bytes:
        return marshal.dumps([(key[len(root) :], size, etag, modified) for key, size, etag, modified in entries])

    def give(entries: list[Entry]) -> None:
        if early:
            early(
                Listing([packed(entry for entry in entries if entry.key not in given and not is_empty_object(entry))])
            )

    def pack(entries: list[Entry]) -> bytes:
        give(entries)
        empty.update((entry.key[len(root) :], entry) for entry in entries if is_empty_object(entry))
        return packed(entries)

    async def page_by_page(prefix: str, first: Page) -> list[bytes]:
        packs, last, ordered = [], None, True
        async for page in pages(store, prefix, first=first):
            entries = page.entries if store.on_disk else sorted(page.entries)  # The disk's one page is in byte order.
            if entries:
                ordered &= last is None or last < entries[0].key
                last = entries[-1].key
                packs.append(pack(entries))
        if ordered:
            return packs
        unique = {entry.key: tuple(entry) for entry in _unpack(packs)}  # SeaweedFS sorts "a/b" before "a.txt"
        return [marshal.dumps(sorted(unique.values()))]

    async def tree(prefix: str) -> list[bytes]:
        async with slots:
            first = await retried(store, store.list_page, prefix)
            if not _has_large_folders(prefix, first):
                return await page_by_page(prefix, first)
            if early and all(entry.key.startswith(prefix) for entry in first.entries):
                give(first.entries)
                given.update(entry.key for entry in first.entries)
            del first
            children = await list_folder(store, prefix)
        below: dict[str, list[bytes]] = {e.key: [] for e in children if e.key.endswith("/") and e.key != prefix}

        async def descend(folder: str) -> None:
            below[folder] = await tree(folder)

        await for_each(list(below), descend, CONCURRENCY)
        packs = []
        for are_folders, run in groupby(children, key=lambda entry: entry.key in below):
            entries = list(run)
            packs += [found for folder in entries for found in below[folder.key]] if are_folders else [pack(entries)]
        return packs

    packs = await tree(root)
    markers = frozenset(empty.keys() & _folders_of(_unpack(packs)) if empty else ())
    if early:
        early(Listing([packed(empty.values())], markers))
    return Listing(packs, markers)


def leaves(keys: list[str]) -> list[str]:
    """Sorted keys, without the folders that have something in them."""
    pairs = pairwise(keys)
    return [key for key, after in pairs if not (as_prefix(key) == key and after.startswith(key))] + keys[-1:]


def _has_large_folders(prefix: str, first: Page) -> bool:
    if first.next_marker is None:
        return False
    names = [entry.key[len(prefix) :].partition("/") for entry in first.entries]
    folders = [name for name, slash, _ in names if slash]
    return 2 * len(folders) > len(names) and len(set(folders)) <= MOST_FOLDERS_IN_A_PAGE
