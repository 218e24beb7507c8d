"""Integer arrays as format 3.0 stores them: a count, two bits of width for each element, then the elements.

A two-bit code of 0 to 3 means an element of 1, 2, 4 or 8 bytes. Many arrays are packed in one pass, because
NumPy's cost per call would outweigh the work on one.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.native import extension

_SHIFTS = np.array([6, 4, 2, 0], np.uint8)
_WIDTHS = (1 << (np.arange(256, dtype=np.uint8)[:, None] >> _SHIFTS & 3)).astype(np.uint8)  # of a byte's four codes
_KEPT = np.arange(8) < np.array([[1], [2], [4], [8]])  # by code: which of an element's eight bytes are stored


def _used_codes(counts: Sequence[int]) -> np.ndarray:
    """A mask of the code slots that hold a code. Each array's codes are padded to whole bytes, four to a byte."""
    runs = [length for count in counts for length in (count, -count % 4)]
    return np.repeat(np.tile([True, False], len(counts)), runs)


def pack(arrays: Sequence[np.ndarray]) -> list[bytes]:
    counts = [array.size for array in arrays]
    values = np.concatenate([array.ravel() for array in arrays]).astype("<i8", copy=False)
    magnitudes = values ^ (values >> 63)
    codes = (magnitudes >= 2**7).view(np.uint8) + (magnitudes >= 2**15) + (magnitudes >= 2**31)
    elements = values.view(np.uint8)[_KEPT.take(codes, axis=0).ravel()].tobytes()
    used = _used_codes(counts)
    slots = np.zeros(len(used), np.uint8)
    slots[used] = codes
    code_bytes = (slots[0::4] << 6 | slots[1::4] << 4 | slots[2::4] << 2 | slots[3::4]).tobytes()
    ends = np.concatenate([[0], np.cumsum(np.uint8(1) << codes, dtype=np.int64)])[[0, *accumulate(counts)]].tolist()
    code_ends = accumulate(((count + 3) // 4 for count in counts), initial=0)
    return [
        count.to_bytes(4, "big") + code_bytes[low:high] + elements[start:stop]
        for count, (low, high), (start, stop) in strict_zip(counts, pairwise(code_ends), pairwise(ends))
    ]


def unpack(packed: Sequence[bytes | memoryview]) -> tuple[np.ndarray, list[int]]:
    """All the elements end to end, and how many each array has."""
    loops = extension.loops()
    if loops:
        elements = np.empty(sum(map(len, packed)), np.int64)  # An element takes at least one byte.
        counts = loops.unpack_integers(list(packed), elements)
        if counts is not None:  # Otherwise the plain code says what is damaged.
            return elements[: sum(counts)], counts
    return _unpack_plainly(packed)


def _unpack_plainly(packed: Sequence[bytes | memoryview]) -> tuple[np.ndarray, list[int]]:
    counts = [int.from_bytes(each[:4], "big") for each in packed]
    starts = [4 + (count + 3) // 4 for count in counts]
    sizes = [len(each) - start for each, start in strict_zip(packed, starts)]
    if any(size < count for size, count in strict_zip(sizes, counts)):
        raise ValueError("an integer array is shorter than its count says")
    codes = b"".join([each[4:start] for each, start in strict_zip(packed, starts)])
    widths = _WIDTHS.take(np.frombuffer(codes, np.uint8), axis=0).ravel()
    if len(widths) != sum(counts):
        widths = widths[_used_codes(counts)]
    ends = np.zeros(len(widths) + 1, np.int64)
    np.cumsum(widths, dtype=np.int64, out=ends[1:])
    if ends[list(accumulate(counts))].tolist() != list(accumulate(sizes)):
        raise ValueError("an integer array's widths do not add up to its length")
    elements = b"".join([bytes(8), *(each[start:] for each, start in strict_zip(packed, starts))])
    # The eight bytes that end with an element, shifted down: that drops its neighbours and extends its sign.
    words = np.ndarray((len(elements) - 7,), "<i8", elements, strides=(1,))[ends[1:]]
    words >>= 64 - 8 * widths
    return words, counts
