"""Single files and folders, at a path or a URL. `endpoint` names the server of a bucket, in place of the process's."""

import contextlib
import io
import os
import shutil
import stat as modes
from collections.abc import Iterable, Iterator
from typing import IO, Any

from mslaunch.storage.base import disk, event_loop
from mslaunch.storage.base.urls import Location, as_prefix, is_local, normalise
from mslaunch.storage.errors import BadKeys, Changed, Denied, IsFolder, NotFound, Refused
from mslaunch.storage.files import streams
from mslaunch.storage.objects import download, listing, upload
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores import protocol
from mslaunch.storage.stores.protocol import Entry, Store

DELETE_BATCH = 1000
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
    """Open a file to read ("r", "rb") or to replace ("w", "wb"). Text is UTF-8 unless `encoding` says otherwise."""
    if "".join(sorted(mode)) not in ("r", "rt", "br", "w", "tw", "bw"):
        raise ValueError(f"storage.open: mode must be r, rb, w or wb, not {mode!r}. Objects are only replaced whole.")
    if "b" in mode and (encoding, errors, newline) != (None, None, None):
        raise ValueError("storage.open: a binary mode takes no encoding, errors or newline.")
    file: Any
    if "w" in mode:
        url = file_name(url, endpoint)
        file = streams.LocalWriter(url) if is_local(url) else streams.ObjectWriter(url, *protocol.locate(url, endpoint))
        return file if "b" in mode else streams.TextWriter(file, encoding or "utf-8", errors, newline)
    url = normalise(url)
    version = stat(url, endpoint=endpoint).version
    reader = streams.open_local(url) if is_local(url) else streams.Reader(url, version, endpoint)
    file = io.BufferedReader(reader)
    return file if "b" in mode else io.TextIOWrapper(file, encoding or "utf-8", errors, newline)


def file_name(url: Location, endpoint: str | None = None) -> str:
    """The normalised URL of a file to write."""
    name = normalise(url)
    if os.fspath(url).endswith("/") or (
        os.path.isdir(name) if is_local(name) else not protocol.locate(name, endpoint)[1]
    ):
        raise IsFolder(f"{os.fspath(url)} is a folder. Add the name of the file to write.")
    return name


def read_bytes(url: Location, *, endpoint: str | None = None) -> bytes:
    """The newest version of a file, past the cache."""
    url = normalise(url)
    if is_local(url):
        with open(url, "rb") as file:
            return file.read()
    for _ in range(VERSIONS_TRIED - 1):
        with contextlib.suppress(Changed):
            return event_loop.run(
                download.fetch(*protocol.locate(url, endpoint), stat(url, endpoint=endpoint).version)
            )[0]
    return event_loop.run(download.fetch(*protocol.locate(url, endpoint), stat(url, endpoint=endpoint).version))[0]


def write_bytes(url: Location, data: bytes, *, endpoint: str | None = None) -> None:
    """Readers see the old file or all of the new one."""
    with open(url, "wb", endpoint=endpoint) as file:
        file.write(data)


def stat(url: Location, *, endpoint: str | None = None) -> Entry:
    """A file's name, size, ETag and time."""
    url = normalise(url)
    if entry := file_entry(url, endpoint=endpoint):
        return entry
    if is_folder(url, endpoint=endpoint):
        raise IsFolder(f"{url} is a folder, not a file.")
    raise NotFound(f"{url} does not exist.")


def file_entry(url: str, *, endpoint: str | None = None) -> Entry | None:
    """None if there is no file at a normalised URL. An empty object with keys below it is a folder."""
    name = url.rpartition("/")[2]
    try:
        if is_local(url):
            status = os.stat(url)
            return None if modes.S_ISDIR(status.st_mode) else Entry(name, status.st_size, "", status.st_mtime)
        store, key = protocol.locate(url, endpoint)
        if not key:
            return None
        details = event_loop.run(retried(store, store.stat, key))
        if not details.version.size:
            with unless_denied():
                if event_loop.run(listing.has_keys(store, as_prefix(key))):
                    return None
        return Entry(name, *details.version, details.modified)
    except (FileNotFoundError, NotADirectoryError):
        return None


@contextlib.contextmanager
def unless_denied() -> Iterator[None]:
    """Keys may be allowed to write or read an object, and not to look at what is around it."""
    try:
        yield
    except Denied as error:
        if isinstance(error, BadKeys):
            raise


def is_folder(url: Location, *, endpoint: str | None = None) -> bool:
    url = normalise(url)
    if is_local(url):
        return os.path.isdir(url)
    store, key = protocol.locate(url, endpoint)
    return event_loop.run(listing.has_keys(store, as_prefix(key))) or not key


def named_file(url: Location, *, endpoint: str | None = None) -> Entry | None:
    """As `file_entry`, but a trailing slash means the folder of that name."""
    return None if os.fspath(url).endswith("/") else file_entry(normalise(url), endpoint=endpoint)


def exists(url: Location, *, endpoint: str | None = None) -> bool:
    """Whether there is a file or folder. If the store cannot say, that is an error and never False."""
    return named_file(url, endpoint=endpoint) is not None or is_folder(url, endpoint=endpoint)


def make_folder(url: Location, *, endpoint: str | None = None) -> None:
    url = normalise(url)
    if is_local(url):
        os.makedirs(url, exist_ok=True)
    elif not is_folder(url, endpoint=endpoint):
        store, key = protocol.locate(url, endpoint)
        event_loop.run(upload.put(store, as_prefix(key), b""))


def ls(url: Location, recursive: bool = False, *, endpoint: str | None = None) -> list[Entry]:
    """What is in a folder, in byte order, with relative keys. `recursive` gives every file, and the empty folders."""
    if entry := named_file(url, endpoint=endpoint):
        return [entry]
    url = normalise(url)
    if is_local(url):
        if not os.path.isdir(url):
            raise NotFound(f"{url} is not a folder." if os.path.exists(url) else f"{url} does not exist.")
        return local_entries(url, leaves(list(disk.walk(url))) if recursive else disk.children(url))
    store, key = protocol.locate(url, endpoint)
    prefix = as_prefix(key)
    if recursive:
        found = {entry.key: entry for entry in event_loop.run(listing.list_tree(store, prefix)).drain()}
        entries = [found[name] for name in leaves(list(found))]
    else:
        entries = [e._replace(key=e.key[len(prefix) :]) for e in event_loop.run(listing.list_folder(store, prefix))]
        names = {entry.key for entry in entries}
        entries = [e for e in entries if not (e.key and listing.is_empty_object(e) and f"{e.key}/" in names)]
    if key and not entries:
        raise NotFound(f"{url} does not exist.")
    return [Entry(entry.key) if entry.key.endswith("/") else entry for entry in entries if entry.key]


def leaves(keys: list[str]) -> list[str]:
    """Sorted keys, less the folders that have something in them."""
    following = [*keys[1:], None]
    return [
        key
        for key, after in zip(keys, following, strict=False)
        if not (as_prefix(key) == key and after is not None and after.startswith(key))
    ]


def local_entries(folder: str, keys: list[str]) -> list[Entry]:
    entries = []
    for key in keys:
        path = f"{folder}/{key}"
        with contextlib.suppress(FileNotFoundError):  # removed since the folder was read
            status = os.stat(path) if os.path.exists(path) else os.lstat(path)
            entries.append(Entry(key) if key.endswith("/") else Entry(key, status.st_size, "", status.st_mtime))
    return entries


def remove(url: Location, recursive: bool = False, dry_run: bool = False, *, endpoint: str | None = None) -> list[str]:
    """Remove a file or an empty folder, or with `recursive` a folder and all in it. Returns the URLs removed."""
    link = is_local(url) and os.path.islink(normalise(url))
    is_file = link or named_file(url, endpoint=endpoint) is not None
    url = normalise(url)
    markers: list[str] = []
    if is_file:
        keys = [""]
    elif is_local(url):
        if not os.path.isdir(url):
            raise NotFound(f"{url} is not a folder." if os.path.exists(url) else f"{url} does not exist.")
        if url in ("/", os.path.expanduser("~")):
            raise Refused(f"{url} is the root or your home folder, which is never removed. Name what is in it.")
        keys = [f"/{key}" for key in leaves(["", *disk.walk(url, follow_links=False)])]
    else:
        store, key = protocol.locate(url, endpoint)
        listed = event_loop.run(listing.list_tree(store, as_prefix(key)))
        markers = bare_markers(store, key, listed)
        keys = [f"/{entry.key}" for entry in listed.drain()]
        if key and not keys:
            raise NotFound(f"{url} does not exist.")
    if not recursive and keys not in ([""], ["/"]):
        raise IsFolder(f"{url} is a folder. To remove all that is in it, pass recursive=True or --recursive.")
    if dry_run:
        pass
    elif not is_local(url):
        store, key = protocol.locate(url, endpoint)
        event_loop.run(delete_keys(store, [key + name if key else name[1:] for name in keys], markers))
    elif is_file:
        os.unlink(url)
    else:
        shutil.rmtree(url)
    return [url + key for key in keys]


def bare_markers(store: Store, folder: str, listed: listing.Listing) -> list[str]:
    """The whole keys of the empty objects that stand for `folder` and for those in it."""
    markers = [as_prefix(folder) + key for key in listed.bare_markers]
    with contextlib.suppress(NotFound), unless_denied():
        if folder and listed and not event_loop.run(retried(store, store.stat, folder)).version.size:
            markers.append(folder)
    return markers


async def delete_keys(store: Store, keys: list[str], markers: Iterable[str] = ()) -> None:
    """`markers` go last. After a failure, their folders are then still folders."""
    await _delete_in_batches(store, keys)
    await _delete_in_batches(store, sorted(markers, reverse=True))


async def _delete_in_batches(store: Store, keys: list[str]) -> None:
    async def delete(start: int) -> None:
        with contextlib.suppress(NotFound):
            await retried(store, store.delete, keys[start : start + DELETE_BATCH])

    await event_loop.for_each(range(0, len(keys), DELETE_BATCH), delete, 4)
