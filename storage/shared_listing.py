"""Lists a prefix into a snapshot."""

from mslaunch.storage import loop, stores
from mslaunch.storage.listing import list_tree
from mslaunch.storage.snapshot import Snapshot
from mslaunch.storage.urls import as_prefix


def list_once(url: str) -> Snapshot:
    store, key = stores.locate(url)
    return Snapshot.of(url, loop.run(list_tree(store, as_prefix(key))).drain())
