"""Lists a prefix into a snapshot. Processes that ask while another is listing share its result, and its memory."""

from __future__ import annotations

import contextlib
import mmap
import os
import shutil
import tempfile
import time
from typing import IO

from mslaunch.storage.base import event_loop
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.cache import read_through
from mslaunch.storage.cache.directory import Cache, entry_name
from mslaunch.storage.objects.listing import Listing, list_tree
from mslaunch.storage.snapshots import file_format
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.stores import registry


def list_once(url: str, endpoint: str | None = None) -> Snapshot:
    store, key = registry.locate(url, endpoint)
    cache = read_through.usable_cache()
    if cache is None:
        return Snapshot.of(url, event_loop.run(list_tree(store, as_prefix(key))).drain())
    name, asked = entry_name(store.identity, url, "listing"), time.time_ns()
    with cache.locks.hold(name, f"the listing of {url}"):
        with contextlib.suppress(FileNotFoundError), open(cache.path(name), "rb") as file:
            if asked < os.fstat(file.fileno()).st_ctime_ns <= time.time_ns():  # an older one may be out of date
                return _mapped(file, url)
        listing = event_loop.run(list_tree(store, as_prefix(key)))
        if not listing.is_short:
            with contextlib.suppress(OSError):  # no room on disk
                return _shared(cache, name, url, listing)
        return Snapshot.of(url, listing.drain())


def _shared(cache: Cache, name: str, url: str, listing: Listing) -> Snapshot:
    with tempfile.TemporaryFile(dir=cache.folder) as own:
        file_format.write(own, url, listing)
        with contextlib.suppress(OSError):
            with cache.writing(name, own.tell()) as entry:
                own.seek(0)
                shutil.copyfileobj(own, entry)
            with open(cache.path(name), "rb") as entry:
                return _mapped(entry, url)
        return _mapped(own, url)


def _mapped(file: IO[bytes], url: str) -> Snapshot:
    return Snapshot(file_format.read(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), url))
