"""What a job's Python processes do just before they change a file that is not the job's alone.

A dataset's file that is only a link becomes a copy first, so the write reaches neither the source nor the cache.
The job's own Python runs this file, so it needs only the standard library of Python 3.7.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
import runpy
import shutil
import stat
import sys
import tempfile
from typing import Any

VARIABLE = "MSLAUNCH_CACHE_WATCHER"  # `sitecustomize` runs the file that this names.
DATASETS = "_MSLAUNCH_WRITABLE"  # Each dataset's path, and the folder that its links lead to, if it has links.
_LATEST_CHECKSUM_TIME = 1_315_619_207  # A cache entry's time is its checksum, as whole seconds before this.
_MOST_LINKS = 40
_FICLONE = 0x40049409
_EVENTS = frozenset(("open", "os.truncate", "os.chmod", "os.chown", "os.utime", "sqlite3.connect"))


def clone(source: str, target: str) -> bool:
    """Make a copy that takes no room until it is changed. False if the file system cannot; XFS and Btrfs can."""
    with open(source, "rb", buffering=0) as original, open(target, "wb", buffering=0) as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, original.fileno())
        except OSError:
            return False
    return True


def copy_as_writable(source: str, target: str, empty: bool = False) -> None:
    """The copy keeps the file's time, so that it is not taken for something that the script made."""
    status = os.stat(source)
    if empty or not clone(source, target):
        shutil.copyfile(os.devnull if empty else source, target)
    os.chmod(target, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
    os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns))


def _is_cache_entry(status: os.stat_result) -> bool:
    has_checksum = status.st_mtime_ns % 10**9 == 0 and status.st_mtime < _LATEST_CHECKSUM_TIME
    return stat.S_ISREG(status.st_mode) and status.st_nlink > 1 and not status.st_mode & 0o222 and has_checksum


def _shared_link(path: str, sources: tuple[str, ...]) -> str | None:
    """The link into a source or the cache that opening `path` would go through, wherever the script has moved it."""
    try:
        for _ in range(_MOST_LINKS):
            status = os.lstat(path)
            if not stat.S_ISLNK(status.st_mode):
                return path if _is_cache_entry(status) else None
            target = os.readlink(path)
            if target.startswith(sources):
                return path
            path = os.path.join(os.path.dirname(path), target)
    except (OSError, ValueError):
        pass
    return None


def _make_own(path: str, sources: tuple[str, ...], empty: bool) -> None:
    link = _shared_link(path, sources)
    if not link:
        return
    folder = os.path.dirname(link) or "."
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two ranks that append at once must end up with one copy.
        if _shared_link(link, sources):
            descriptor, copy = tempfile.mkstemp(prefix=".", suffix=".mslaunch-part", dir=folder)
            os.close(descriptor)
            copy_as_writable(link, copy, empty)
            os.replace(copy, link)
    finally:
        os.close(lock)


def _copy_before_writing(sources: tuple[str, ...]) -> None:
    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or isinstance(arguments[0], int):
            return
        flags = arguments[2] if event == "open" else os.O_RDWR
        if flags & (os.O_WRONLY | os.O_RDWR):
            _make_own(os.fsdecode(arguments[0]), sources, empty=bool(flags & os.O_TRUNC))

    resolve = os.path.realpath

    def realpath(filename: Any, **options: Any) -> Any:
        """Stops at the dataset's link. Scripts write beside a resolved path, which must not be in the source."""
        resolved = resolve(filename, **options)
        link = None if isinstance(resolved, bytes) else _shared_link(os.fspath(filename), sources)
        return os.path.join(resolve(os.path.dirname(link)), os.path.basename(link)) if link else resolved

    os.path.realpath = realpath  # type: ignore[assignment]
    if hasattr(sys, "addaudithook"):  # Python 3.7 has none.
        sys.addaudithook(hook)


class _RenameOrCopy:
    """An overlay refuses to rename a folder of its source, so this copies it, as `mv` does.

    It is no function, since the pathlib of Python 3.9 keeps `os.rename` in a class, which would make it a method.
    """

    def __init__(self, rename: Any, overlays: list[str]) -> None:
        self._rename, self._overlays = rename, overlays

    def __call__(self, src: Any, dst: Any, **options: Any) -> None:
        try:
            self._rename(src, dst, **options)
        except OSError as error:
            if error.errno != errno.EXDEV or options or not self._are_in_one_overlay(src, dst):
                raise
            if os.path.isdir(dst):
                os.rmdir(dst)
            shutil.copytree(src, dst, symlinks=True)
            shutil.rmtree(src)

    def _are_in_one_overlay(self, *paths: Any) -> bool:
        real = [os.path.realpath(os.fsdecode(path)) for path in paths]
        return any(all(path.startswith(f"{top}/") for path in real) for top in self._overlays)


def watch_this_process() -> None:
    """Called by the job's `sitecustomize`."""
    datasets = json.loads(os.environ.get(DATASETS) or "{}")
    sources = tuple(f"{source}/" for source in datasets.values() if source)
    overlays = [path for path, source in datasets.items() if not source]
    if os.environ.get("MSLAUNCH_CACHE_LEDGER"):
        runpy.run_path(os.path.join(os.path.dirname(__file__), "cache_ledger.py"))["watch_this_process"]()
    if sources:
        _copy_before_writing(sources)
    if overlays:
        os.rename, os.replace = _RenameOrCopy(os.rename, overlays), _RenameOrCopy(os.replace, overlays)
