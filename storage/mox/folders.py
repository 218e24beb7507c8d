"""Looking at, making and removing files and folders. Local paths go to the standard library."""

from __future__ import annotations

import fnmatch
import glob as local_glob
import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from mslaunch.storage.base.urls import Location, is_local, join, normalise, split
from mslaunch.storage.errors import NotFound
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.files.removal import removal_of
from mslaunch.storage.mox.errors import as_moxing
from mslaunch.storage.stores.protocol import Entry


class FileStatus(NamedTuple):
    length: int
    mtime_nsec: int
    is_directory: bool

    def as_os(self) -> os.stat_result:
        seconds, mode = self.mtime_nsec / 1e9, 0o40755 if self.is_directory else 0o100644
        times = {f"st_{kind}time{unit}": t for kind in "amc" for unit, t in (("", seconds), ("_ns", self.mtime_nsec))}
        return os.stat_result((mode, 0, 0, 1, os.getuid(), os.getgid(), self.length, *[int(seconds)] * 3), times)


class DirEntry:
    """As `os.DirEntry`, from a listing."""

    def __init__(self, folder: str, entry: Entry) -> None:
        self.name = entry.key.rstrip("/")
        self.path = join(folder, self.name)
        self._status = FileStatus(entry.size, int(entry.modified * 1e9), entry.key.endswith("/"))

    def __fspath__(self) -> str:
        return self.path

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return self._status.is_directory

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return not self._status.is_directory

    def is_symlink(self) -> bool:
        return False

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return self._status.as_os()


class _Scan(Iterator[DirEntry]):
    def __init__(self, entries: list[DirEntry]) -> None:
        self._entries = iter(entries)

    def __next__(self) -> DirEntry:
        return next(self._entries)

    def __enter__(self) -> _Scan:
        return self

    def close(self, *_: object) -> None:
        self._entries = iter(())

    __exit__ = close


@as_moxing()
def exists(url: Location) -> bool:
    """Whether there is a file or a folder. An outage is an error, never False."""
    return bool(os.fspath(url)) and metadata.exists(url)


@as_moxing()
def is_directory(url: Location) -> bool:
    """Whether `url` is a folder: in a bucket, whether any key lies below it."""
    return bool(os.fspath(url)) and metadata.is_folder(url)


@as_moxing()
def stat(url: Location) -> FileStatus:
    """`length`, `mtime_nsec` and `is_directory`. A folder in a bucket has 0 for both numbers."""
    if is_local(url):
        status = os.stat(normalise(url))
        return FileStatus(status.st_size, status.st_mtime_ns, metadata.is_folder(url))
    entry = metadata.named_file(url)
    if entry:
        return FileStatus(entry.size, int(entry.modified * 1e9), False)
    if not metadata.is_folder(url):
        raise NotFound(f"{os.fspath(url)} does not exist.")
    return FileStatus(0, 0, True)


@as_moxing()
def get_size(url: Location, recursive: bool = False) -> int:
    """The size in bytes. With `recursive`, the sum over every file below a folder."""
    return sum(entry.size for entry in operations.ls(url, recursive=True)) if recursive else stat(url).length


@as_moxing()
def make_dirs(url: Location) -> None:
    """Make a folder and its missing parents. A folder that is there already is fine."""
    if metadata.file_entry(normalise(url)):
        raise FileExistsError(f"{os.fspath(url)} is a file, so it cannot be made a folder.")
    operations.make_folder(url)


@as_moxing()
def mk_dir(url: Location) -> None:
    """Make a folder whose parent exists. A folder that is there already is fine."""
    parent = normalise(url).rpartition("/")[0] or "/"
    if not metadata.is_folder(url) and not metadata.is_folder(parent):
        raise NotFound(f"{parent} does not exist. Use mox.file.make_dirs to make every level.")
    make_dirs(url)


@as_moxing()
def remove(url: Location, recursive: bool = False) -> None:
    """Remove a file, or with `recursive` a folder. A name with a trailing slash never means a file.

    A missing name, or a folder without `recursive`, is left alone without an error.
    """
    is_link = not os.fspath(url).endswith("/") and removal_of(normalise(url)).is_link()
    if is_link or metadata.named_file(url):
        operations.remove(url)
    elif recursive and metadata.is_folder(url):
        operations.remove(normalise(url) + "/", recursive=True)


def _listing(url: Location, recursive: bool = False) -> list[Entry]:
    try:
        return operations.ls(normalise(url) + "/", recursive)
    except NotFound:
        if metadata.named_file(url):
            raise NotADirectoryError(f"{os.fspath(url)} is a file, not a folder.") from None
        raise


@as_moxing()
def list_directory(
    url: Location, recursive: bool = False, remove_sep: bool = True, skip_file: bool = False, skip_dir: bool = False
) -> list[str]:
    """The names in a folder, relative and sorted. Without `remove_sep`, those of folders end in a slash."""
    keys = {entry.key for entry in _listing(url, recursive)}
    keys |= {key[: at + 1] for key in keys for at, letter in enumerate(key) if letter == "/"}
    kept = (key for key in sorted(keys) if not (skip_dir if key.endswith("/") else skip_file))
    return [key.removesuffix("/") if remove_sep else key for key in kept]


@as_moxing()
def scan_dir(url: Location) -> Iterator[DirEntry] | Iterator[os.DirEntry[str]]:
    """As `os.scandir`: one level, with each entry's size and kind taken from the listing."""
    if is_local(url):
        return os.scandir(url)
    return _Scan([DirEntry(normalise(url), entry) for entry in _listing(url) if entry.key != "/"])


def walk(
    url: Location, topdown: bool = True, onerror: Callable[[OSError], object] | None = None, followlinks: bool = False
) -> Iterator[tuple[str, list[str], list[str]]]:
    """As `os.walk`. On a URL, a missing folder has nothing in it, and any other error is raised."""
    if is_local(url):
        yield from os.walk(url, topdown, onerror, followlinks)
        return
    entries = _children(normalise(url))
    if entries is None:
        return
    inner, names = ([entry.name for entry in entries if entry.is_dir() == kind] for kind in (True, False))
    if topdown:
        yield os.fspath(url), inner, names
    for name in inner:
        yield from walk(join(url, name), topdown)
    if not topdown:
        yield os.fspath(url), inner, names


def _children(folder: str) -> list[DirEntry] | None:
    try:
        return [entry for entry in scan_dir(folder) if isinstance(entry, DirEntry)]
    except (NotFound, NotADirectoryError):
        return None


def glob(url: Location, recursive: bool = False) -> list[str]:
    """As `glob.glob`: whole paths, with hidden names matched only by a pattern that starts with a dot."""
    if is_local(url):
        return local_glob.glob(os.fspath(url), recursive=recursive)
    scheme, bucket, key = split(normalise(url))
    slash = "/" if os.fspath(url).endswith("/") else ""
    found = _matches(f"{scheme}://{bucket}", key.split("/") if key else [], recursive, bool(slash))
    return sorted({path + slash for path in found})


def _matches(folder: str, parts: list[str], recursive: bool, only_folders: bool) -> Iterator[str]:
    while parts and not local_glob.has_magic(parts[0]):
        folder, parts = join(folder, parts[0]), parts[1:]
    if not parts:
        if is_directory(folder) if only_folders else exists(folder):
            yield folder
        return
    pattern, rest = parts[0], parts[1:]
    deep = recursive and pattern == "**"
    if deep:
        yield from _matches(folder, rest, recursive, only_folders)
    for entry in _children(folder) or ():
        if not fnmatch.fnmatchcase(entry.name, pattern) or (entry.name[0] == "." and pattern[0] != "."):
            continue
        if entry.is_dir() and (deep or rest):
            yield from _matches(entry.path, parts if deep else rest, recursive, only_folders)
        elif not rest and (entry.is_dir() or not only_folders):
            yield entry.path
