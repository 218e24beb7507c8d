"""Copies of images by the native loop, which is the quicker once they have left the CPU's cache. NumPy is its twin."""

import numpy as np

from mslaunch.pipeline.native import extension

LEAST_BYTES = 16 << 10


def _copied(source: np.ndarray, target: np.ndarray, toggled_bits: int = 0) -> bool:
    if source.nbytes < LEAST_BYTES or source.dtype != target.dtype or source.dtype.kind not in "biuf":
        return False
    loops = extension.loops()
    return loops is not None and loops.copy_rows(source, target, toggled_bits)


def copy_into(target: np.ndarray, source: np.ndarray) -> None:
    """The two must not overlap."""
    if not _copied(source, target):
        target[...] = source


def copy_of(array: np.ndarray) -> np.ndarray:
    if array.nbytes >= LEAST_BYTES and _copied(array, copy := np.empty(array.shape, array.dtype)):
        return copy
    return array.copy()


def inverted(image: np.ndarray) -> np.ndarray:
    """`255 - image`."""
    if image.dtype == np.uint8 and _copied(image, result := np.empty(image.shape, np.uint8), 255):
        return result
    return 255 - image
