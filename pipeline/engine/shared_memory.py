"""Memory that worker processes write rows into, and that the rows then stay in. It has no name, so it cannot leak."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, cast

import numpy as np

from mslaunch.pipeline.engine.buffers import address

CAPACITY = 4 << 30  # of addresses; only the pages that are written take memory
MOST_BLOCKS = 1024
_MAP_NORESERVE, _MREMAP_TO_FIXED_ADDRESS = 0x4000, 3
_private_views: dict[int, int] = {}  # of each mapping's file, by the mapping's address
_forks = 0
_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long
_libc.munmap.argtypes = ctypes.c_void_p, ctypes.c_size_t
_libc.mremap.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p
_libc.madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _count_fork() -> None:
    global _forks
    _forks += 1


def _stop_sharing() -> None:
    """What a forked child writes to a row must not reach the parent's."""
    while _private_views:
        shared, private = _private_views.popitem()
        _libc.mremap(private, CAPACITY, CAPACITY, _MREMAP_TO_FIXED_ADDRESS, shared)


def _map(file: int, flags: int) -> int:
    start = _libc.mmap(None, CAPACITY, mmap.PROT_READ | mmap.PROT_WRITE, flags, file, 0)
    if start == ctypes.c_void_p(-1).value:
        raise OSError(
            ctypes.get_errno(),
            "No room for the shared memory of worker processes. Use fewer workers, or raise `ulimit -v`",
        )
    return start


def _unmap(shared: int) -> None:
    for start in filter(None, (_private_views.pop(shared, None), shared)):
        _libc.munmap(start, CAPACITY)


os.register_at_fork(before=_count_fork, after_in_child=_stop_sharing)


class Mapping:
    """A shared file in memory. The parent lends blocks of it, and a block comes back when no view of it is left."""

    def __init__(self, file: int) -> None:
        # Python's `mmap` would keep a file open for as long as the script holds a row.
        self._address = _map(file, mmap.MAP_SHARED)
        self._bytes = cast(Any, (ctypes.c_uint8 * CAPACITY).from_address(self._address))
        weakref.finalize(self._bytes, _unmap, self._address).atexit = False
        _private_views[self._address] = _map(file, mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self.memory = np.frombuffer(self._bytes, np.uint8)
        self._lent: dict[int, int] = {}  # sizes by offset
        self._lock = threading.Lock()
        self._forks = _forks
        self._is_closed = False

    @property
    def is_inherited(self) -> bool:
        """After a fork, the child may hold any row that was in here, so no block may be used again."""
        return self._forks != _forks

    def offset_of(self, array: np.ndarray) -> int | None:
        offset = address(array) - self._address
        return offset if 0 <= offset < CAPACITY else None

    def lend(self, size: int) -> np.ndarray | None:
        """None if there is no room, as when the script keeps every row."""
        pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        with self._lock:
            if len(self._lent) >= MOST_BLOCKS or self._is_closed:
                return None
            # The lowest gap that fits has most likely been touched before.
            offset = next((low for low, high in self._gaps() if high - low >= pages), None)
            if offset is None:
                return None
            self._lent[offset] = pages
        lease = np.frombuffer(self._bytes, np.uint8, size, offset)
        weakref.finalize(lease, self._take_back, offset).atexit = False
        return lease

    def _gaps(self) -> Iterator[tuple[int, int]]:
        low = 0
        for offset, size in sorted(self._lent.copy().items()):
            yield low, offset
            low = offset + size
        yield low, CAPACITY

    def _take_back(self, offset: int) -> None:
        """The garbage collector may call this anywhere, so it takes no lock."""
        if not self.is_inherited:
            size = self._lent.pop(offset)
            if self._is_closed:
                self._release(offset, offset + size)

    def _release(self, low: int, high: int) -> None:
        """Where this fails, as in some sandboxes, the memory is freed with the last row instead."""
        _libc.madvise(self._address + low, high - low, mmap.MADV_REMOVE)

    def close(self) -> None:
        """Give the system back all but the rows that are still held."""
        self._is_closed = True
        with self._lock:
            for low, high in self._gaps():
                self._release(low, high)


class Arena:
    """The file, which stays open only while workers may need it, and its mapping, which lasts as long as any row."""

    def __init__(self, file: int) -> None:
        self.file = file
        self.close_file = weakref.finalize(self, os.close, file)
        self.close_file.atexit = False
        os.ftruncate(file, CAPACITY)
        self.mapping = Mapping(file)
        self.lend, self.offset_of = self.mapping.lend, self.mapping.offset_of


class SharedMemory:
    """A run's present arena, which is replaced after a fork."""

    def __init__(self) -> None:
        self._arena: Arena | None = None
        self._users = 0
        self._lock = threading.RLock()  # the garbage collector may close the run inside `arena`

    def join(self) -> None:
        self._users += 1

    def arena(self) -> Arena | None:
        """None under a limit on addresses or on file sizes that leaves no room for one."""
        with self._lock:
            if self._users and (self._arena is None or self._arena.mapping.is_inherited):
                self._drop_arena()
                with suppress(OSError):
                    self._arena = Arena(os.memfd_create("mslaunch-rows"))
            return self._arena

    def leave(self) -> None:
        """The last user closes the file, since a task's error may keep the arena alive."""
        with self._lock:
            self._users -= 1
            if not self._users and self._arena:
                self._arena.close_file()
                self._drop_arena()

    def _drop_arena(self) -> None:
        arena, self._arena = self._arena, None
        if arena:
            arena.mapping.close()
