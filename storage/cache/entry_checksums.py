"""The checksum of a cache entry, which is kept in the entry's modification time.

An entry must hold the object's bytes and nothing else, because mounts link to it. Its time comes with the `fstat` that
a read makes anyway, follows it through every link, and is lost when a program writes to it. Only whole seconds are
used, as some file systems keep no more, and they fall between 1980 and 2011, so that tar, zip and make accept them.
"""

import os
import time
from array import array
from collections.abc import Iterator
from typing import BinaryIO

import google_crc32c

CHUNK = 4096  # a part of an entry is checked in chunks of this size

_EARLIEST, _SECONDS = 315_619_200, 1_000_000_007  # a prime, so that every bit of a checksum counts
_READ_SIZE = 256 * CHUNK

extend = google_crc32c.extend


def time_for(checksum: int) -> int:
    """In nanoseconds."""
    return (_EARLIEST + checksum % _SECONDS) * 10**9


def is_checksum(mtime_ns: int) -> bool:
    """False for the time of a file that has been written to since it was stored."""
    seconds, rest = divmod(mtime_ns, 10**9)
    return not rest and 0 <= seconds - _EARLIEST < _SECONDS


def matches(data: bytes, mtime_ns: int) -> bool:
    return time_for(extend(0, data)) == mtime_ns


def record(file: BinaryIO) -> None:
    """Give a finished entry its time, unless it has it already."""
    file.flush()
    status = os.fstat(file.fileno())
    if not is_checksum(status.st_mtime_ns):
        os.utime(file.fileno(), ns=(time.time_ns(), time_for(_checksum(file.fileno(), status.st_size))))


def is_intact(descriptor: int, status: os.stat_result) -> bool:
    """Reads the whole file."""
    return time_for(_checksum(descriptor, status.st_size)) == status.st_mtime_ns


def running_checksums(descriptor: int, size: int) -> "array[int]":
    """Item n is the checksum of the first n chunks. Extending item a by chunks a to b - 1 must give item b."""
    checksums, checksum = array("I", [0]), 0
    for piece in _pieces(descriptor, size):
        for start in range(0, len(piece), CHUNK):
            checksum = extend(checksum, piece[start : start + CHUNK])
            checksums.append(checksum)
    return checksums


def _checksum(descriptor: int, size: int) -> int:
    checksum = 0
    for piece in _pieces(descriptor, size):
        checksum = extend(checksum, piece)
    return checksum


def _pieces(descriptor: int, size: int) -> Iterator[bytes]:
    for start in range(0, size, _READ_SIZE):
        yield os.pread(descriptor, min(_READ_SIZE, size - start), start)
