"""A column's value as a picture: encoded or not, in either channel order, grey, a mask, or normalised."""

from __future__ import annotations

import colorsys
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from mslaunch.pipeline import vision
from mslaunch.pipeline.vision.decode import decode_image

IMAGE_FILE = re.compile(rb"\xff\xd8\xff|\x89PNG|BM....\0\0\0\0|GIF8|RIFF....WEBP|II\*\0|MM\0\*", re.DOTALL)
NOT_PICTURES = re.compile(r"box|segmentation|keypoints|annotation|^label$", re.IGNORECASE)
LEAST_SIDE = 8
MOST_MASK_CLASSES = 64
GOLDEN = 0.618  # steps of this much hue keep neighbouring numbers far apart


def colour(number: int) -> tuple[int, int, int]:
    red, green, blue = (int(255 * part) for part in colorsys.hsv_to_rgb((0.33 + number * GOLDEN) % 1, 0.75, 1))
    return red, green, blue


def is_encoded(value: Any) -> bool:
    return isinstance(value, np.ndarray) and (
        (value.dtype == np.uint8 and value.ndim == 1) or (value.dtype.kind == "S" and value.size == 1)
    )


def as_picture(name: str, value: Any, operations: Sequence[Any] | None, may_be_mask: bool) -> np.ndarray | None:
    """`value` as RGB bytes, or None if it is no picture. `operations` made it from 8-bit pixels; None if unknown."""
    least = 1 if is_encoded(value) else LEAST_SIDE
    if is_encoded(value):
        value = decode_image(value) if IMAGE_FILE.match(value.tobytes()) else None
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or value.ndim not in (2, 3):
        return None
    if value.ndim == 2 and NOT_PICTURES.search(name) and not (may_be_mask and value.dtype.kind in "biu"):
        return None
    pixels = value[..., None] if value.ndim == 2 else value
    if pixels.shape[2] > 4:  # the channels come first
        pixels = pixels.transpose(1, 2, 0)
    if pixels.shape[2] not in (1, 3, 4) or min(pixels.shape[:2]) < least:
        return None
    pixels = pixels[..., :3]
    if may_be_mask and pixels.dtype.kind in "biu" and (pixels == pixels[..., :1]).all():
        classes, places = np.unique(pixels[..., 0], return_inverse=True)
        if len(classes) <= MOST_MASK_CLASSES:
            inks = np.array([colour(int(each)) if each else (0, 0, 0) for each in classes], np.uint8)
            return inks[places.reshape(pixels.shape[:2])]
    if pixels.dtype != np.uint8:
        floats = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
        floats = _stretched(floats) if operations is None else _restored(floats, operations)
        pixels = floats.clip(0, 255).round().astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3)))


def _restored(pixels: np.ndarray, operations: Sequence[Any]) -> np.ndarray:
    """Undoing the arithmetic, unlike stretching, keeps the colours and the brightness that augmentation gave."""
    for operation in reversed(operations):
        if isinstance(operation, (vision.Normalize, vision.NormalizePad)):
            pixels = pixels * np.array(operation.std[:3], np.float32) + np.array(operation.mean[:3], np.float32)
        elif isinstance(operation, vision.Rescale) and operation.rescale:
            pixels = (pixels - operation.shift) / operation.rescale
        elif isinstance(operation, vision.ToTensor):
            pixels = pixels * 255
    return pixels


def _stretched(pixels: np.ndarray) -> np.ndarray:
    low, high = float(pixels.min()), float(pixels.max())
    if low >= 0 and high <= 255:
        return pixels * (255 if high <= 1 else 1)
    return (pixels - low) * (255 / ((high - low) or 1))
