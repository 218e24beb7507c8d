"""MATLAB 5 files. SciPy allocates whatever a file claims to need, so each is unpacked and checked before that."""

import io
import math
import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mslaunch.extras import require

MOST_MAT_BYTES = 64 << 20
MOST_PARTS = 100_000  # arrays, cells, fields and characters, each of which takes more memory than it does file
MOST_DEPTH = 32
HEADER_BYTES = 128
BYTE_ORDERS = {b"\0\1IM": "<", b"\1\0MI": ">"}
MATRIX, COMPRESSED = 14, 15
PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
CELL, STRUCT, OBJECT, CHAR, SPARSE = range(1, 6)
COMPLEX = 0x800
# By class: how many plain elements follow an array's flags, shape and name.
PLAIN_COUNTS = {CELL: 0, STRUCT: 2, OBJECT: 3, CHAR: 1, SPARSE: 3, **dict.fromkeys(range(6, 16), 1)}


def _plain(elements: Iterator[tuple[int, memoryview]], count: int) -> list[memoryview]:
    parts = [data for kind, data in islice(elements, count) if kind in PLAIN_TYPES]
    if len(parts) < count:
        raise ValueError("an array that lacks its header or its values")
    return parts


class _Checker:
    def __init__(self, order: str) -> None:
        self._order, self._parts = order, 0
        self._read_tag = struct.Struct(f"{order}II").unpack_from

    def elements(self, data: memoryview, padded: bool = True) -> Iterator[tuple[int, memoryview]]:
        at, end = 0, len(data)
        while at < end:
            kind, size = self._read_tag(data, at)
            start = at + 8
            if kind >> 16:  # the short form: up to four bytes of data lie inside the tag
                kind, size, start = kind & 0xFFFF, kind >> 16, at + 4
                if size > 4 or kind not in PLAIN_TYPES:
                    raise ValueError("a broken tag")
            at = start + size
            if at > end:
                raise ValueError(f"a part of {size} bytes where {end - start} remain")
            yield kind, data[start:at]
            if padded:
                at += -at % 8

    def _integers(self, data: memoryview) -> tuple[int, ...]:
        if not 4 <= len(data) <= 4 * MOST_DEPTH:
            raise ValueError("a broken array header")
        return struct.unpack(f"{self._order}{len(data) // 4}I", data)

    def count(self, parts: int) -> None:
        self._parts += parts
        if self._parts > MOST_PARTS:
            raise ValueError(f"more than the limit of {MOST_PARTS} arrays, cells and characters")

    def check_arrays(self, elements: Iterator[tuple[int, memoryview]], depth: int = 0) -> int:
        """Check each array, and return how many there are."""
        found = 0
        for kind, data in elements:
            if kind != MATRIX or depth > MOST_DEPTH:
                raise ValueError(f"a part that is no array, or arrays nested more than {MOST_DEPTH} deep")
            self.count(1)
            found += 1
            if data:
                self._check_array(self.elements(data), depth)
        return found

    def _check_array(self, elements: Iterator[tuple[int, memoryview]], depth: int) -> None:
        header, shape, _ = _plain(elements, 3)
        (flags, _), size = self._integers(header), math.prod(self._integers(shape))
        kind = flags & 0xFF
        if kind not in PLAIN_COUNTS or flags & COMPLEX:
            raise ValueError("complex numbers, a function or an opaque object")
        parts = _plain(elements, PLAIN_COUNTS[kind])
        fields = len(parts[-1]) // self._integers(parts[-2])[0] if kind in (STRUCT, OBJECT) else int(kind == CELL)
        if kind <= CHAR:
            self.count(max(size, 1) * max(fields, 1) + (len(parts[0]) if kind == CHAR else 0))
        found = self.check_arrays(elements, depth + 1)
        if found != size * fields:
            raise ValueError(f"{found} of an array's {size * fields} cells")


def load_mat(data: bytes, most_bytes: int = MOST_MAT_BYTES) -> dict[str, Any]:
    """The variables of a MATLAB file. Call it inside `parsing`, which names the file in its errors."""
    matlab = require("scipy.io.matlab", "mat")
    version = data[HEADER_BYTES - 4 : HEADER_BYTES]
    order = BYTE_ORDERS.get(version)
    if not order:
        raise ValueError("no MATLAB 5 header (in MATLAB, save with -v7, not -v7.3)")
    checker, plain = _Checker(order), io.BytesIO()
    plain.write(b"MATLAB 5.0".ljust(HEADER_BYTES - 4) + version)
    for kind, element in checker.elements(memoryview(data)[HEADER_BYTES:], padded=False):
        checker.count(1)
        if kind == COMPRESSED:
            plain.write(zlib.decompressobj().decompress(element, most_bytes + 1 - plain.tell()))
        else:
            plain.write(struct.pack(f"{order}II", kind, len(element)))
            plain.write(element)
        if plain.tell() > most_bytes:
            raise ValueError(f"more than the limit of {most_bytes} bytes when unpacked")
    checker.check_arrays(checker.elements(plain.getbuffer()[HEADER_BYTES:], padded=False))
    try:
        return matlab.loadmat(plain)
    except (matlab.MatReadError, OSError) as error:
        raise ValueError(error) from None
