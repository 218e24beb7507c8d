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
REPORTED_EVERY = 512 << 10

Write = Callable[[bytes], object]
OnWritten = Callable[[int], object]


class _FileRange(io.RawIOBase):
    def __init__(self, descriptor: int, offset: int, report: OnWritten) -> None:
        self._descriptor, self._offset, self._report = descriptor, offset, report

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        count = os.pwrite(self._descriptor, data, self._offset)
        self._offset += count
        self._report(count)
        return count


def _plain_writer(descriptor: int, span: range, report: OnWritten) -> tuple[Write, Callable[[], None]]:
    buffered, room = io.BufferedWriter(_FileRange(descriptor, span.start, report), REPORTED_EVERY), len(span)

    def write(data: bytes) -> None:
        nonlocal room
        if len(data) > room:
            raise OverflowError
        room -= buffered.write(data)

    return write, buffered.close


@contextlib.contextmanager
def writing(descriptor: int, span: range, report: OnWritten) -> Iterator[Write]:
    """Yield a function that fills `span`, and raises `OverflowError` past it. `report` is given each count written."""
    native = built_extension("mslaunch.storage.objects._blocks")
    if native:
        write, finish = native.writer(descriptor, span.start, span.stop, report, BLOCK, REPORTED_EVERY)
    else:
        write, finish = _plain_writer(descriptor, span, report)
    try:
        yield write
    finally:
        finish()
