"""MindSpore 1.x's `vision.c_transforms`: today's transforms, but for those below.

Where only the arguments changed, the old name builds today's transform, which can then be fused and serialized.
"""

from dataclasses import dataclass

import numpy as np

from mslaunch.pipeline import vision
from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.transforms import Compose
from mslaunch.pipeline.vision import *  # noqa: F403
from mslaunch.pipeline.vision.arguments import Interval, Size
from mslaunch.pipeline.vision.images import ImageTransform, check_channels

__all__ = [*vision.__all__, "RgbToBgr", "SoftDvppDecodeRandomCropResizeJpeg", "SoftDvppDecodeResizeJpeg"]  # type: ignore[attr-defined]


def Decode(rgb: bool = True) -> vision.Decode:  # type: ignore[no-redef]
    """Decode to an array in RGB, or in BGR if `rgb` is false."""
    return vision.Decode(rgb=rgb)


@dataclass
class RgbToBgr(ImageTransform):
    """Reverse the channels of an (H, W, 3) image."""

    def apply(self, image: np.ndarray) -> np.ndarray:
        check_channels("RgbToBgr", image, 3)
        return cv2.cvtColor(image, cv2.COLOR_RGB2BGR) if image.dtype.char in "BHf" else image[..., ::-1].copy()


def SoftDvppDecodeResizeJpeg(size: Size) -> Compose:
    """`Decode`, then `Resize`. MindSpore 1.x imitated Ascend's decoder here; this uses the usual one."""
    return Compose([vision.Decode(), vision.Resize(size)])


def SoftDvppDecodeRandomCropResizeJpeg(
    size: Size, scale: Interval = (0.08, 1.0), ratio: Interval = (3 / 4, 4 / 3), max_attempts: int = 10
) -> vision.RandomCropDecodeResize:
    """`RandomCropDecodeResize`. MindSpore 1.x imitated Ascend's decoder here; this uses the usual one."""
    return vision.RandomCropDecodeResize(size, scale, ratio, max_attempts=max_attempts)
