"""The node's cache: a file for each verified object or block, within a limit that all its processes keep together.

A ledger file records the size of each of 256 shards. Space is reserved there before writing, so downloads in progress
count. Eviction recounts each shard, which corrects what a killed process left. An entry that a mount has hard-linked
into its folder is in use, and stays.

Whatever is read or linked is checked against the entry's checksum first. A damaged entry is removed, and is a miss.
"""

from __future__ import annotations

import contextlib
import functools
import math
import os
import shutil
import struct
import time
import uuid
from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mslaunch.storage.base import settings
from mslaunch.storage.base.disk import read_range
from mslaunch.storage.base.locks import digest, locks_in
from mslaunch.storage.cache import entry_checksums
from mslaunch.storage.cache.entry_checksums import CHUNK
from mslaunch.storage.errors import WontFit

SHARDS = 256
LEDGER = struct.Struct(f"<{SHARDS}q")
DISK_BLOCK = 4096
SAMPLE = 1000  # eviction takes the oldest tenth of at least this many entries
RECENT_NS = 10 * 10**9
FULL_SECONDS = 10
PARTIAL = ".part"
STORED_CHECKSUMS_FROM = 1 << 20  # for a smaller entry, each process works out the running checksums by itself
CHECKSUMS_IN_A_PAGE, PAGES_HELD = 1024, 4096  # 16 MiB of memory, for 16 GiB of entries


class Usage(NamedTuple):
    entries: int
    size: int
    in_use: int


class _Damaged(Exception):
    """An exception rather than a result, so that `lru_cache` does not remember it once the entry is replaced."""


def on_disk(size: int) -> int:
    return max(1, -(-size // DISK_BLOCK)) * DISK_BLOCK


def entry_name(identity: str, key: str, etag: str, block: int | None = None) -> str:
    return digest(f"{identity}\0{key}\0{etag}\0{block}")


class Cache:
    def __init__(self, folder: str, limit: int | None) -> None:
        self.folder = folder
        self._objects, self._mounts = f"{folder}/objects-v1", f"{folder}/mounts"
        os.makedirs(folder, mode=0o700, exist_ok=True)  # it holds what only this user's keys may read
        self.locks = locks_in(folder)
        self._ledger = os.open(f"{folder}/ledger-v1", os.O_RDWR | os.O_CREAT, 0o666)
        self._last_scanned = os.getpid() % SHARDS
        self._full_until = 0.0
        self._checksum_page = functools.lru_cache(PAGES_HELD)(self._load_checksum_page)
        with self._shard_sizes() as sizes:
            self.limit = (shutil.disk_usage(folder).free + sum(sizes)) // 2 if limit is None else limit

    def path(self, name: str) -> str:
        return f"{self._objects}/{name[:2]}/{name[2:]}"

    def read(self, name: str, size: int, part: range) -> bytes | None:
        """`part` of an entry of `size` bytes, if it is here and undamaged."""
        found = self.read_many(name, size, [part])
        return found[0] if found else None

    def read_many(self, name: str, size: int, parts: Sequence[range]) -> list[bytes] | None:
        try:
            descriptor = os.open(self.path(name), os.O_RDONLY)
        except FileNotFoundError:
            return None
        try:
            status = os.fstat(descriptor)
            found = []
            for part in parts:
                data = self._read_checked(name, descriptor, status, part) if status.st_size == size else None
                if data is None:
                    self._discard(name, status)
                    return None
                found.append(data)
            now = time.time_ns()
            if now - status.st_atime_ns > RECENT_NS:
                with contextlib.suppress(PermissionError):  # another user's entry
                    os.utime(descriptor, ns=(now, status.st_mtime_ns))
            return found
        except FileNotFoundError:  # evicted while its running checksums were worked out
            return None
        finally:
            os.close(descriptor)

    def _read_checked(self, name: str, descriptor: int, status: os.stat_result, part: range) -> bytes | None:
        """Reads the chunks that `part` touches. None if they are damaged."""
        size, mtime = status.st_size, status.st_mtime_ns
        first, stop = part.start // CHUNK, -(-part.stop // CHUNK)
        chunks = range(first * CHUNK, min(stop * CHUNK, size))
        data = read_range(descriptor, chunks)
        if len(data) != len(chunks):
            return None
        if len(chunks) == size:
            intact = entry_checksums.matches(data, mtime)
        else:
            before = self._running_checksum(name, size, mtime, first)
            after = self._running_checksum(name, size, mtime, stop)
            intact = before is not None and entry_checksums.extend(before, data) == after
        return data[part.start - chunks.start : part.stop - chunks.start] if intact else None

    def _running_checksum(self, name: str, size: int, mtime: int, chunks: int) -> int | None:
        """Of an entry's first `chunks` chunks. None if the entry turned out to be damaged."""
        number, place = divmod(chunks, CHECKSUMS_IN_A_PAGE)
        try:
            return self._checksum_page(name, size, mtime, number)[place]
        except _Damaged:
            return None

    def _load_checksum_page(self, name: str, size: int, mtime: int, number: int) -> array[int]:
        """A large entry's running checksums are an entry of their own, made at the first read of a part of it."""
        count = -(-size // CHUNK) + 1
        page = range(count)[number * CHECKSUMS_IN_A_PAGE :][:CHECKSUMS_IN_A_PAGE]
        if size < STORED_CHECKSUMS_FROM:
            return self._work_out_checksums(name, size, mtime)
        stored = entry_name(name, "running checksums", str(mtime))
        with self.locks.hold(stored, "the checksums of a cache entry"):
            data = self.read(stored, 4 * count, range(4 * page.start, 4 * page.stop))
            if data is not None:
                return array("I", data)
            checksums = self._work_out_checksums(name, size, mtime)
            with contextlib.suppress(OSError), self.writing(stored, 4 * count) as file:  # there may be no room
                file.write(checksums)
            return checksums[page.start : page.stop]

    def _work_out_checksums(self, name: str, size: int, mtime: int) -> array[int]:
        with open(self.path(name), "rb", buffering=0) as file:
            checksums = entry_checksums.running_checksums(file.fileno(), size)
        if entry_checksums.time_for(checksums[-1]) != mtime:
            raise _Damaged
        return checksums

    def _discard(self, name: str, status: os.stat_result) -> None:
        """Remove a damaged entry, unless a new one has taken its place."""
        with contextlib.suppress(OSError), self._shard_sizes() as sizes:
            if os.path.samestat(status, os.stat(self.path(name))):
                os.unlink(self.path(name))
                shard = int(name[:2], 16)
                sizes[shard] = max(0, sizes[shard] - on_disk(status.st_size))
                os.pwrite(self._ledger, LEDGER.pack(*sizes), 0)

    def link(self, name: str, size: int, path: str) -> bool:
        """Show an entry at `path`, which keeps it from eviction. False if it is not here, or is damaged."""
        try:
            with open(self.path(name), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                if status.st_size != size or not entry_checksums.is_intact(file.fileno(), status):
                    self._discard(name, status)
                    return False
            with self._locked():
                os.link(self.path(name), path)
        except FileNotFoundError:
            return False
        return True

    @contextlib.contextmanager
    def writing(self, name: str, size: int, link: str | None = None) -> Iterator[BinaryIO]:
        """A new entry, for the holder of the lock `name` to fill. Raises `WontFit` if no room can be made."""
        path = self.path(name)
        with open(self._reserve(name, size, must_fit=link is not None), "r+b") as file:
            try:
                yield file
                entry_checksums.record(file)
                if link:
                    os.link(path + PARTIAL, link)
                with self._locked():  # A concurrent scan could miss the file under both names.
                    os.rename(path + PARTIAL, path)
            except BaseException:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path + PARTIAL)
                raise

    def _reserve(self, name: str, size: int, must_fit: bool) -> int:
        path, needed = self.path(name) + PARTIAL, on_disk(size)
        for last_try in (False, True):
            with self._shard_sizes() as sizes:
                room = self.limit - needed - DISK_BLOCK  # a block for the ledger
                if sum(sizes) > room >= 0 and (must_fit or last_try or time.monotonic() > self._full_until):
                    self._evict(sizes, room)
                if sum(sizes) <= room:
                    sizes[int(name[:2], 16)] += needed
                    os.pwrite(self._ledger, LEDGER.pack(*sizes), 0)  # first, so that a crash can only overcount
                    return _create(path, size)
            if not self._remove_abandoned_mounts():
                break
        if room >= 0 and time.monotonic() > self._full_until:  # All is in use, so pause eviction for a while.
            self._full_until = time.monotonic() + FULL_SECONDS
        raise self.wont_fit("An object", size)

    def wont_fit(self, what: str, size: int, in_use: int = 0) -> WontFit:
        others = f", of which other jobs use {settings.format_size(in_use)}" if in_use else ""
        return WontFit(
            f"{what} needs {settings.format_size(size)}, and does not fit the cache at {self.folder}: its limit is "
            f"{settings.format_size(self.limit)}{others}. Raise MSLAUNCH_CACHE_SIZE, move it with MSLAUNCH_CACHE_DIR, "
            "or read on demand with `mode: fuse` or the dataset's URL."
        )

    def _locked(self) -> contextlib.AbstractContextManager[None]:
        return self.locks.hold("ledger", "the cache", briefly=True)

    @contextlib.contextmanager
    def _shard_sizes(self) -> Iterator[list[int]]:
        with self._locked():
            recorded = os.pread(self._ledger, LEDGER.size, 0)
            if len(recorded) == LEDGER.size:
                yield list(LEDGER.unpack(recorded))
            else:
                sizes = [sum(on_disk(s.st_size) for _, s in self._scan(shard)) for shard in range(SHARDS)]
                os.pwrite(self._ledger, LEDGER.pack(*sizes), 0)
                yield sizes

    def _scan(self, shard: int) -> list[tuple[str, os.stat_result]]:
        """A shard's files, less those that a killed process left half-written, which are removed."""
        found = []
        with contextlib.suppress(FileNotFoundError), os.scandir(f"{self._objects}/{shard:02x}") as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError):
                    name = f"{shard:02x}{entry.name.removesuffix(PARTIAL)}"
                    if entry.name.endswith(PARTIAL) and self.locks.take(name):
                        try:
                            os.unlink(entry.path)
                        finally:
                            self.locks.release(name)
                    else:
                        found.append((entry.path, entry.stat()))
        return found

    def _evict(self, sizes: list[int], target: int, sample_size: float = SAMPLE) -> None:
        """Approximate LRU: scan the next shards for a sample of unused entries, remove its oldest, and repeat."""
        unvisited = SHARDS
        while unvisited and sum(sizes) > target:
            sample: list[tuple[int, int, int, str]] = []
            while unvisited and len(sample) < sample_size:
                unvisited, self._last_scanned = unvisited - 1, (self._last_scanned + 1) % SHARDS
                files = self._scan(self._last_scanned) if sizes[self._last_scanned] else []
                sizes[self._last_scanned] = sum(on_disk(status.st_size) for _, status in files)
                sample += [
                    (status.st_atime_ns, on_disk(status.st_size), self._last_scanned, path)
                    for path, status in files
                    if status.st_nlink == 1 and not path.endswith(PARTIAL)
                ]
            excess = sum(sizes) - target
            if excess > 0:
                excess = max(excess, sum(size for _, size, _, _ in sample) // 10)
            for _, size, shard, path in sorted(sample):
                if excess <= 0:
                    break
                os.unlink(path)
                sizes[shard] -= size
                excess -= size
        os.pwrite(self._ledger, LEDGER.pack(*sizes), 0)

    def recorded_size(self) -> int:
        with self._shard_sizes() as sizes:
            return sum(sizes)

    def usage(self) -> Usage:
        self._remove_abandoned_mounts()
        entries = size = in_use = 0
        for shard in range(SHARDS):
            with self._shard_sizes() as sizes:
                files = [status for _, status in self._scan(shard)]
                sizes[shard] = sum(on_disk(status.st_size) for status in files)
                os.pwrite(self._ledger, LEDGER.pack(*sizes), 0)
            entries, size = entries + len(files), size + sizes[shard]
            in_use += sum(on_disk(status.st_size) for status in files if status.st_nlink > 1)
        return Usage(entries, size, in_use)

    def prune(self, keep: int = 0) -> None:
        """Evict what is not in use, until `keep` bytes are left."""
        self.usage()
        with self._shard_sizes() as sizes:
            self._evict(sizes, keep, math.inf if keep else SAMPLE)

    @contextlib.contextmanager
    def mount_folder(self) -> Iterator[Path]:
        """A private folder beside the entries. If this process is killed, the next one removes it."""
        self._remove_abandoned_mounts()
        name, owner = uuid.uuid4().hex, os.getpid()
        self.locks.take(name)
        folder = Path(self._mounts, name)
        try:
            folder.mkdir(parents=True)
            yield folder
        finally:
            if os.getpid() == owner:  # and not a forked child on its way out
                _remove_tree(str(folder))
            self.locks.release(name)

    def _remove_abandoned_mounts(self) -> bool:
        removed = False
        for name in os.listdir(self._mounts) if os.path.isdir(self._mounts) else ():
            if self.locks.take(name):
                try:
                    removed |= _remove_tree(f"{self._mounts}/{name}")
                finally:
                    self.locks.release(name)
        return removed


def _create(path: str, size: int) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_EXCL
    try:
        descriptor = os.open(path, flags, 0o444)
    except (FileNotFoundError, FileExistsError):
        os.makedirs(os.path.dirname(path), exist_ok=True)
        Path(path).unlink(missing_ok=True)
        descriptor = os.open(path, flags, 0o444)
    os.ftruncate(descriptor, size)  # so that a count sees all of the room it was given
    return descriptor


def _remove_tree(folder: str) -> bool:
    for inner, _, _ in os.walk(folder):
        with contextlib.suppress(OSError):
            os.chmod(inner, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
    return not os.path.exists(folder)


_open = functools.cache(Cache)


def current() -> Cache:
    return _open(str(settings.cache_folder()), settings.cache_limit())


os.register_at_fork(after_in_child=_open.cache_clear)
