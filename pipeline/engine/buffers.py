"""Keeps memory for reuse, since the first touch of a fresh page costs more than copying it."""

from __future__ import annotations

import ctypes
import math
import os
import platform
import weakref
from collections import deque
from contextlib import suppress
from functools import cache

import numpy as np

WORTH_REUSING = 1 << 20
SPARE = 8
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
THREAD_HEAP_BYTES = 64 << 20  # glibc gives threads their memory in heaps of this size
KEPT_BYTES = 256 << 20


@cache
def keep_freed_memory() -> None:
    """Make glibc keep freed rows in the heap: it raises its mmap and trim thresholds to the largest block freed."""
    np.empty(31 << 20, np.uint8)  # it adapts up to 32 MiB, unless the user's MALLOC_ settings have fixed them


@cache
def keep_large_temporaries() -> None:
    """Go further for a user's function, whose temporaries may fill several heaps for each row."""
    is_set = any(name.startswith("MALLOC_") and "ARENA" not in name for name in os.environ)
    if is_set or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", "") or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    if not mallopt(_M_MMAP_THRESHOLD, KEPT_BYTES):
        mallopt(_M_MMAP_THRESHOLD, THREAD_HEAP_BYTES // 2)  # the most that older releases take
    mallopt(_M_TRIM_THRESHOLD, KEPT_BYTES)
    mallopt(_M_TOP_PAD, THREAD_HEAP_BYTES)  # or a thread's heap is unmapped whenever it is empty


def address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class Buffers:
    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=SPARE)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Like `np.empty`. Memory is reused only once no view of it is left, so a batch in use never changes."""
        size = math.prod(shape) * dtype.itemsize
        return np.empty(shape, dtype) if size < WORTH_REUSING else np.ndarray(shape, dtype, self.lend(size))

    def lend(self, size: int) -> np.ndarray:
        """Bytes that come back when the array and all its views are gone."""
        memory = self._fitting(size)
        # Going through a memoryview makes every later view refer to `lease`, not to `memory`.
        lease = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lease, self._free.append, memory).atexit = False
        return lease

    def _fitting(self, size: int) -> np.ndarray:
        with suppress(IndexError):  # another thread may empty the queue
            for _ in range(len(self._free)):
                memory = self._free.pop()
                if size <= memory.nbytes <= 2 * size:
                    return memory
                self._free.appendleft(memory)
            if len(self._free) > SPARE // 2:  # sizes have changed, so let an old one go
                self._free.popleft()
        return np.empty(size, np.uint8)

    def clear(self) -> None:
        self._free.clear()
        self._free = deque(maxlen=0)
