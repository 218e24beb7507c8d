"""`Inter.PILCUBIC` on RGB arrays by the native loop. Pillow is the plain twin, and gives the same pixels."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.native import extension

FRACTION_BITS = 22  # as in native/loops/rows.c
REACH = 2


def resize_cubic(image: np.ndarray, height: int, width: int) -> np.ndarray | None:
    """Resize across and then down, as Pillow does. Returns None for an image that Pillow must handle."""
    loops = extension.loops()
    if loops is None or image.shape[2:] != (3,) or not (image.size and height and width):
        return None
    columns = _resize_down(loops, cv2.transpose(image), width)
    return _resize_down(loops, cv2.transpose(columns), height)


def _resize_down(loops: Any, image: np.ndarray, height: int) -> np.ndarray:
    out = np.empty((height, *image.shape[1:]), np.uint8)
    loops.blend_rows(image, image[0].size, *_weights(len(image), height), out)
    return out


@functools.lru_cache(256)
def _weights(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new row, the first old row that counts, and the fixed-point weights of the rows from there."""
    scale = old / new
    stretch = max(scale, 1)  # shrinking widens the filter, which is what smooths
    centres = (np.arange(new)[:, None] + 0.5) * scale
    lows, highs = ((centres + side * stretch + 0.5).astype(np.int32).clip(0, old) for side in (-REACH, REACH))
    taps = int((highs - lows).max())
    firsts = np.minimum(lows, old - taps)
    rows = firsts + np.arange(taps)
    weights = _keys_cubic(np.abs((rows - centres + 0.5) * (1 / stretch)))
    weights[(rows < lows) | (rows >= highs)] = 0
    weights /= weights.cumsum(1)[:, -1:]  # summed in order, so that it rounds as Pillow's does
    return firsts, (weights * 2**FRACTION_BITS + np.copysign(0.5, weights)).astype(np.int32)


def _keys_cubic(x: np.ndarray) -> np.ndarray:
    """Keys's convolution kernel (1981), with a = -1/2."""
    return np.select([x < 1, x < REACH], [(1.5 * x - 2.5) * x * x + 1, (((x - 5) * x + 8) * x - 4) * -0.5])
