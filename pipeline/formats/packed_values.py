"""Many values end to end in one buffer, which moves to an unnamed temporary file when it grows large."""

import hashlib
import mmap
import tempfile
from array import array
from collections.abc import Iterable
from itertools import accumulate, islice
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip

MOST_IN_MEMORY = 32 << 20
BATCH = 256


def spool(blocks: Iterable[bytes]) -> Any:
    """Join the blocks: into bytes if they are small, and otherwise into a read-only map of a temporary file."""
    with tempfile.SpooledTemporaryFile(MOST_IN_MEMORY) as file:
        for block in blocks:
            file.write(block)
        if file.tell() > MOST_IN_MEMORY:
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        file.seek(0)
        return file.read()


class Packed:
    """A list of byte strings in one buffer. Each takes eight bytes of memory beside its contents."""

    def __init__(self, values: Iterable[bytes]) -> None:
        bounds, unread, digest = array("q", [0]), iter(values), hashlib.sha256()

        def blocks() -> Iterable[bytes]:
            while batch := list(islice(unread, BATCH)):
                bounds.extend(accumulate(map(len, batch), initial=bounds.pop()))
                digest.update(batch[0])
                yield b"".join(batch)

        self._data = spool(blocks())
        self._bounds = np.frombuffer(bounds, np.int64)
        digest.update(self._bounds.data)
        self.fingerprint = digest.hexdigest()

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def pick(self, indices: np.ndarray) -> list[bytes]:
        data, starts, stops = self._data, self._bounds[indices].tolist(), self._bounds[indices + 1].tolist()
        return [data[start:stop] for start, stop in strict_zip(starts, stops)]

    def texts(self, indices: np.ndarray) -> list[np.ndarray]:
        """A column of text, from values in UTF-8."""
        return [np.array(value.decode()) for value in self.pick(indices)]
