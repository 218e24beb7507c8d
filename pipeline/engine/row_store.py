"""Finished rows in files that a node's processes map: in shared memory first, then on disk. There is no server."""

from __future__ import annotations

import fcntl
import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgpack
import numpy as np
import psutil

from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.errors import DataError, warn_once
from mslaunch.storage.base.settings import cache_folder

ALIGNMENT = 64
MEMORY, DISK = 0, 1
# The index file holds int64s: each tier's bytes used, each tier's capacity, and then an entry for each row.
# An entry is 0 until its row is stored, and then `offset + tier + 1`. Offsets are multiples of ALIGNMENT.
HEADER_WORDS = 4


def _own_folder(parent: Path) -> Path:
    folder = parent / f"mslaunch-rows-{os.getuid()}"
    folder.mkdir(0o700, parents=True, exist_ok=True)
    if folder.stat().st_uid != os.getuid():
        raise DataError(f"DatasetCache: {folder} belongs to another user. Ask them to remove it.")
    return folder


def _sweep(folder: Path) -> None:
    """Remove the files that no living process holds."""
    for path in folder.iterdir():
        try:
            with path.open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if path.stat().st_ino == os.fstat(file.fileno()).st_ino:
                    path.unlink()
        except (BlockingIOError, FileNotFoundError):
            pass


def _open_locked(path: Path) -> int:
    """Open a file with a shared lock, which tells `_sweep` that it is in use."""
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if os.fstat(descriptor).st_nlink:  # otherwise a sweep removed it just before it was locked
            return descriptor
        os.close(descriptor)


def _release(owner: int, descriptors: list[int], folders: list[Path]) -> None:
    if os.getpid() != owner:  # a forked child shares its parent's locks
        return
    for descriptor in descriptors:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # a mapping keeps a duplicate open
        os.close(descriptor)
    for folder in folders:
        _sweep(folder)


class RowStore:
    """Lasts as long as any process has it open. A row that finds no room is simply not stored."""

    def __init__(self, name: str, rows: int, memory_limit: int | None, spilling: bool) -> None:
        shared = Path("/dev/shm") if os.access("/dev/shm", os.W_OK) else Path(tempfile.gettempdir())
        folders = [_own_folder(shared), *([_own_folder(Path(cache_folder()))] if spilling else [])]
        for folder in folders:
            _sweep(folder)
        self._index_file = _open_locked(folders[MEMORY] / f"{name}.index")
        # Named after the index that describes them, so that an old tier can never pair with a new index.
        generation = os.fstat(self._index_file).st_ino
        self._tiers = [_open_locked(folder / f"{name}.{generation}.rows") for folder in folders]
        weakref.finalize(self, _release, os.getpid(), [self._index_file, *self._tiers], folders)
        self._lock = threading.Lock()
        with self._exclusively():
            # Write real zeros, so that a full /dev/shm is an error now and not a SIGBUS later.
            if not os.fstat(self._index_file).st_size:
                os.pwrite(self._index_file, bytes(8 * (HEADER_WORDS + rows)), 0)
        words = np.frombuffer(mmap.mmap(self._index_file, 8 * (HEADER_WORDS + rows)), np.int64)
        self._used, self._capacity, self._entries = words[:2], words[2:HEADER_WORDS], words[HEADER_WORDS:]
        room = [shutil.disk_usage(folder).free // 2 for folder in folders]
        room[MEMORY] = min(room[MEMORY], memory_limit or psutil.virtual_memory().available // 2)
        self._maps = [self._map(tier, size) for tier, size in enumerate(room)]

    @contextmanager
    def _exclusively(self) -> Iterator[None]:
        """Lock the index with `lockf`, which is independent of the `flock` that marks the file as in use."""
        with self._lock:
            fcntl.lockf(self._index_file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.lockf(self._index_file, fcntl.LOCK_UN)

    def _map(self, tier: int, size: int) -> mmap.mmap:
        with self._exclusively():
            self._capacity[tier] = self._capacity[tier] or max(size, ALIGNMENT)
            os.ftruncate(self._tiers[tier], int(self._capacity[tier]))  # sparse
        return mmap.mmap(self._tiers[tier], int(self._capacity[tier]), prot=mmap.PROT_READ)

    def has(self, indices: np.ndarray) -> np.ndarray:
        return self._entries[indices] != 0

    def get(self, index: int) -> tables.Row:
        """Read-only views of the stored row."""
        entry = int(self._entries[index]) - 1
        memory, at = self._maps[entry % ALIGNMENT], entry - entry % ALIGNMENT
        length = int.from_bytes(memory[at : at + 4], "little")
        forms = msgpack.unpackb(memory[at + 4 : at + 4 + length])
        row: list[np.ndarray] = []
        at += _aligned(4 + length)
        for dtype, shape in forms:
            row.append(np.ndarray(shape, dtype, memory, at))
            at += _aligned(row[-1].nbytes)
        return tuple(row)

    def put(self, index: int, row: tables.Row) -> None:
        if not all(isinstance(value, np.ndarray) for value in row):
            raise DataError("DatasetCache holds arrays, and this row has a dict. Cache before the map that makes it.")
        forms = msgpack.packb([(value.dtype.str, value.shape) for value in row])
        raw = [np.ascontiguousarray(value).reshape(-1).view(np.uint8).data for value in row]
        pieces = [memoryview(len(forms).to_bytes(4, "little") + forms), *raw]
        if self._entries[index]:
            return
        place = self._reserve(sum(_aligned(len(piece)) for piece in pieces))
        if place is None:
            return
        tier, at = place
        entry = at + tier + 1
        try:
            for piece in pieces:
                if os.pwrite(self._tiers[tier], piece, at) < len(piece):
                    return
                at += _aligned(len(piece))
        except OSError:  # something else has filled the disk
            return
        self._entries[index] = entry  # last, so that a row is whole or absent

    def _reserve(self, size: int) -> tuple[int, int] | None:
        with self._exclusively():
            for tier in range(len(self._tiers)):
                at = int(self._used[tier])
                if at + size <= self._capacity[tier]:
                    self._used[tier] += size
                    return tier, at
        warn_once(
            f"DatasetCache is full at {int(self._capacity.sum()) >> 20} MB, so the remaining rows are computed in "
            "every epoch. To keep them too, raise its size, enlarge /dev/shm or pass spilling=True."
        )
        return None

    def counts(self) -> tuple[int, int, int]:
        """Rows in memory, rows on disk, and bytes in all."""
        tiers = (self._entries[self._entries != 0] - 1) % ALIGNMENT
        return int((tiers == MEMORY).sum()), int((tiers == DISK).sum()), int(self._used.sum())


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
