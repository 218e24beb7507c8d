"""Changing how an image is held: its layout, type or class."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.pipeline.dtypes import numpy_dtype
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
    to_pil,
)


@dataclass(frozen=True)
class HWC2CHW(ImageTransform):
    """Move the channels to the front. An (H, W) image stays as it is."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        return image if image.ndim == 2 else image.transpose(2, 0, 1).copy()

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        if not is_image_stack(stack):
            return None
        return stack if stack.ndim == 3 else stack.transpose(0, 3, 1, 2).copy()


@dataclass(frozen=True)
class ToTensor(ImageTransform):
    """Scale 0-255 to 0-1 and move the channels to the front."""

    output_type: Any = np.float32

    def __post_init__(self) -> None:
        self._keep(_dtype=numpy_dtype("ToTensor: output_type", self.output_type))

    def apply(self, image: np.ndarray) -> np.ndarray:
        return self._scale(np.atleast_3d(image).transpose(2, 0, 1))

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        if not is_image_stack(stack):
            return None
        return self._scale(stack[:, None] if stack.ndim == 3 else stack.transpose(0, 3, 1, 2))

    def _scale(self, planes: np.ndarray) -> np.ndarray:
        scaled = planes.astype(np.float32, order="C")
        scaled *= np.float32(1 / 255)
        return scaled.astype(self._dtype, copy=False)


@dataclass(frozen=True)
class ToType(TypeCast):
    """`TypeCast` by its name in `vision`."""


@dataclass(frozen=True)
class ToPIL(Transform):
    """Make a PIL image of an array, so that the transforms after it use Pillow."""

    def apply(self, image: Picture) -> Picture:
        check_image("ToPIL", image)
        if not is_pil(image) and channels_of(image) > 1:
            check_channels("ToPIL", image, 2, 3, 4)
            check_uint8("ToPIL", image)
        return to_pil(image)


@dataclass(frozen=True)
class ToNumpy(Transform):
    """Make an array of a PIL image."""

    def apply(self, image: Picture) -> np.ndarray:
        return np.array(image)
