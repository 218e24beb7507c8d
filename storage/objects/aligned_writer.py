"""Writes bytes that trickle in to their place in a file, a block at a time."""

import contextlib
import io
import os
from collections.abc import Callable, Iterator
from typing import Any

from mslaunch.extras import built_extension

# An aligned block takes one run of pages, and Linux keeps runs of up to this size at hand for each CPU.
# Longer ones are often memory that a virtual machine has given back to its host, and then cost three times as much.
BLOCK = 32 << 10
TOLD_EVERY = 512 << 10

Write = Callable[[bytes], object]
Tell = Callable[[int], object]


class _Place(io.RawIOBase):
    def __init__(self, descriptor: int, offset: int, tell: Tell) -> None:
        self._descriptor, self._offset, self._tell = descriptor, offset, tell

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        count = os.pwrite(self._descriptor, data, self._offset)
        self._offset += count
        self._tell(count)
        return count


def _plain_writer(descriptor: int, span: range, tell: Tell) -> tuple[Write, Callable[[], None]]:
    buffered, room = io.BufferedWriter(_Place(descriptor, span.start, tell), TOLD_EVERY), len(span)

    def write(data: bytes) -> None:
        nonlocal room
        if len(data) > room:
            raise OverflowError
        room -= buffered.write(data)

    return write, buffered.close


@contextlib.contextmanager
def writing(descriptor: int, span: range, tell: Tell) -> Iterator[Write]:
    """`tell` hears how many more bytes are in the file. More than `span` holds is an `OverflowError`."""
    if native := built_extension("mslaunch.storage.objects._blocks"):
        write, finish = native.writer(descriptor, span.start, span.stop, tell, BLOCK, TOLD_EVERY)
    else:
        write, finish = _plain_writer(descriptor, span, tell)
    try:
        yield write
    finally:
        finish()
