"""Keeps memory for reuse, since the first touch of a fresh page costs more than copying it."""

import math
import weakref
from collections import deque
from functools import cache

import numpy as np

WORTH_REUSING = 1 << 20
SPARE = 2


@cache
def keep_freed_memory() -> None:
    """Make glibc keep freed rows in the heap: it raises its mmap and trim thresholds to the largest block freed."""
    np.empty(31 << 20, np.uint8)  # it adapts up to 32 MiB; `mallopt` would override the user's MALLOC_ settings


class Buffers:
    def __init__(self) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=SPARE)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Like `np.empty`. Memory is reused only once no view of it is left, so a batch in use never changes."""
        size = math.prod(shape) * dtype.itemsize
        if size < WORTH_REUSING:
            return np.empty(shape, dtype)
        try:
            memory = self._free.pop()
        except IndexError:
            memory = None
        if memory is None or not size <= memory.nbytes <= 2 * size:
            memory = np.empty(size, np.uint8)
        # Going through a memoryview makes every later view refer to `lease`, not to `memory`.
        lease = np.frombuffer(memory.data, dtype, size // dtype.itemsize)
        weakref.finalize(lease, self._free.append, memory).atexit = False
        return lease.reshape(shape)

    def clear(self) -> None:
        self._free = deque(maxlen=0)
