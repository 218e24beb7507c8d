"""Changing how an image is held: its layout, type or class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.argument_types import DataType
from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.transforms.arrays import TypeCast
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    channels_of,
    check_channels,
    check_image,
    check_uint8,
    is_image_stack,
    is_pil,
    suits_opencv,
    to_pil,
)
from mslaunch.pipeline.vision.normalize import by_planes

_TO_FRACTIONS = np.array([[1 / 255, 0]], np.float32)


def _channels_first(stack: np.ndarray) -> np.ndarray:
    """(N, H, W, C) to (N, C, H, W), as a new array."""
    planes = stack.transpose(0, 3, 1, 2)
    if not suits_opencv(stack) or planes[0, 0].size < 1024:
        return planes.copy()
    result = np.empty(planes.shape, stack.dtype)
    for image, target in strict_zip(stack, result):
        cv2.split(image, list(target))  # ten times as fast as NumPy on uint8
    return result


@dataclass
class HWC2CHW(ImageTransform):
    """Move the channels to the front. An (H, W) image stays as it is."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        return image if image.ndim == 2 else _channels_first(image[None])[0]

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        if not is_image_stack(stack):
            return None
        return stack if stack.ndim == 3 else _channels_first(stack)


@dataclass
class ToTensor(ImageTransform):
    """Scale 0-255 to 0-1, move the channels to the front, and cast to `output_type`."""

    output_type: DataType = np.float32

    _output_type: ClassVar[np.dtype]

    def apply(self, image: np.ndarray) -> np.ndarray:
        return self._scale(image[None])[0]

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        return self._scale(stack) if is_image_stack(stack) else None

    def _scale(self, stack: np.ndarray) -> np.ndarray:
        planes = stack[:, None].copy() if stack.ndim == 3 else _channels_first(stack)
        scaled = by_planes(planes, planes.size, _TO_FRACTIONS, dividing=False) if planes.dtype == np.uint8 else None
        if scaled is None:
            scaled = planes.astype(np.float32, copy=False)
            scaled *= np.float32(1 / 255)
        return scaled.astype(self._output_type, copy=False)


@dataclass
class ToType(TypeCast):
    """Cast to `data_type`. This is `transforms.TypeCast` under its name in `vision`."""


@dataclass
class ToPIL(Transform):
    """Make a PIL image of an array, so that the transforms after it use Pillow."""

    def apply(self, image: Picture) -> Picture:
        check_image("ToPIL", image)
        if not is_pil(image) and channels_of(image) > 1:
            check_channels("ToPIL", image, 2, 3, 4)
            check_uint8("ToPIL", image)
        return to_pil(image)


@dataclass
class ToNumpy(Transform):
    """Make an array of a PIL image."""

    def apply(self, image: Picture) -> np.ndarray:
        return np.array(image)
