"""Opens, lists and removes files and folders, in any store. `endpoint` names a server other than the default."""

from __future__ import annotations

import contextlib
import io
import os
from typing import IO, Any

from mslaunch.storage.base.urls import Location, as_prefix, normalise
from mslaunch.storage.errors import Changed, IsFolder, NotFound
from mslaunch.storage.files import metadata, streams
from mslaunch.storage.files.removal import removal_of
from mslaunch.storage.objects import download, listing, upload
from mslaunch.storage.objects.retry import run
from mslaunch.storage.snapshots import file_format
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.stores.registry import locate

VERSIONS_TRIED = 5


def open(
    url: Location,
    mode: str = "r",
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    *,
    endpoint: str | None = None,
) -> IO[Any]:
    """Open a local file or an object, to read it ("r", "rb") or to replace it ("w", "wb").

    What is written appears all at once on `close`, and not at all after an exception. `encoding` (UTF-8 by default),
    `errors` and `newline` are as for the built-in `open`. `endpoint` names a server other than the default.

        with storage.open("s3://data/labels.csv") as file:
            header = file.readline()
    """
    if "".join(sorted(mode)) not in ("r", "rt", "br", "w", "tw", "bw"):
        raise ValueError(f"storage.open: mode must be r, rb, w or wb, not {mode!r}. Objects are only replaced whole.")
    if "b" in mode and (encoding, errors, newline) != (None, None, None):
        raise ValueError("storage.open: a binary mode takes no encoding, errors or newline.")
    file: Any
    if "w" in mode:
        file = streams.open_writer(file_name(url, endpoint), endpoint)
        return file if "b" in mode else streams.TextWriter(file, encoding or "utf-8", errors, newline)
    file = io.BufferedReader(streams.open_reader(normalise(url), endpoint))
    return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8", errors, newline)


def file_name(url: Location, endpoint: str | None = None) -> str:
    """The normalised URL of a file to write."""
    name = normalise(url)
    store, key = locate(name, endpoint)
    if os.fspath(url).endswith("/") or not key or (store.on_disk and os.path.isdir(name)):
        raise IsFolder(f"{os.fspath(url)} is a folder. Add the name of the file to write.")
    return name


def read_bytes(url: Location, *, endpoint: str | None = None) -> bytes:
    """The newest version of a file, bypassing the cache."""
    store, key = locate(normalise(url), endpoint)
    if store.on_disk:
        with open(url, "rb") as file:
            return file.read()

    def read() -> bytes:
        return run(store, download.fetch(store, key, metadata.stat(url, endpoint=endpoint).version))[0]

    for _ in range(VERSIONS_TRIED - 1):
        with contextlib.suppress(Changed):
            return read()
    return read()


def write_bytes(url: Location, data: bytes, *, endpoint: str | None = None) -> None:
    """Readers see the old file or all of the new one."""
    with open(url, "wb", endpoint=endpoint) as file:
        file.write(data)


def save_snapshot(snapshot: Snapshot, url: Location, endpoint: str | None = None) -> None:
    with open(url, "wb", endpoint=endpoint) as file:
        snapshot.write(file)


def load_snapshot(url: Location) -> Snapshot:
    url = normalise(url)
    return Snapshot.map_file(url) if locate(url)[0].on_disk else Snapshot(file_format.read(read_bytes(url), url))


def make_folder(url: Location, *, endpoint: str | None = None) -> None:
    if not metadata.is_folder(url, endpoint=endpoint):
        store, key = locate(normalise(url), endpoint)
        run(store, upload.put(store, as_prefix(key), b""))


def ls(url: Location, recursive: bool = False, *, endpoint: str | None = None) -> list[Entry]:
    """List what is in a folder, in byte order, with keys relative to it. A file is listed as itself.

    `recursive` gives every file below the folder, and the empty folders. `endpoint` names a server other than the
    default. For example, `[entry.key for entry in storage.ls("s3://data")]` may be `["labels.csv", "train/"]`.
    """
    file = metadata.named_file(url, endpoint=endpoint)
    if file:
        return [file]
    url = normalise(url)
    store, key = locate(url, endpoint)
    prefix = as_prefix(key)
    if recursive:
        found = {entry.key: entry for entry in run(store, listing.list_tree(store, prefix)).drain()}
        entries = [found[name] for name in listing.leaves(list(found))]
    else:
        entries = [e._replace(key=e.key[len(prefix) :]) for e in run(store, listing.list_folder(store, prefix))]
        names = {entry.key for entry in entries}
        entries = [e for e in entries if not (e.key and listing.is_empty_object(e) and f"{e.key}/" in names)]
    if key and not entries:
        raise _no_folder(url)
    return [Entry(entry.key) if entry.key.endswith("/") else entry for entry in entries if entry.key]


def _no_folder(url: str) -> NotFound:
    return NotFound(f"{url} is not a folder." if os.path.exists(url) else f"{url} does not exist.")


def remove(url: Location, recursive: bool = False, dry_run: bool = False, *, endpoint: str | None = None) -> list[str]:
    """Remove a file or an empty folder, or with `recursive` a folder and all in it. Returns the URLs removed.

    `dry_run` only returns them. A symbolic link is removed, never followed. `endpoint` names a server other than the
    default.
    """
    name = normalise(url)
    removal = removal_of(name, endpoint)
    if removal.is_link() or metadata.named_file(url, endpoint=endpoint):
        if not dry_run:
            removal.remove_file()
        return [name]
    inside = removal.survey()
    if not inside and locate(name, endpoint)[1]:
        raise _no_folder(name)
    if not recursive and inside != [""]:
        raise IsFolder(f"{name} is a folder. To remove all that is in it, pass recursive=True or --recursive.")
    if not dry_run:
        removal.remove_folder(inside)
    return [f"{name}/{inner}" for inner in inside]
