"""MindSpore 1.x's `vision.py_transforms`, for PIL images and (C, H, W) arrays: today's, but for those below.

Where only the arguments changed, the old name builds today's transform, which can then be fused and serialized.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mslaunch.pipeline import vision
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import Implementation
from mslaunch.pipeline.vision import *  # noqa: F403
from mslaunch.pipeline.vision.images import ImageTransform, check_three_channels

__all__ = [*vision.__all__, "Cutout", "RgbToBgr"]  # type: ignore[attr-defined]


def Decode() -> vision.Decode:  # type: ignore[no-redef]
    """Decode to a PIL image."""
    return vision.Decode(to_pil=True)


def Normalize(mean: Sequence[float], std: Sequence[float]) -> vision.Normalize:  # type: ignore[no-redef]
    """`vision.Normalize` for a (C, H, W) image."""
    return vision.Normalize(mean, std, is_hwc=False)


def NormalizePad(  # type: ignore[no-redef]
    mean: Sequence[float], std: Sequence[float], dtype: str = "float32"
) -> vision.NormalizePad:
    """`vision.NormalizePad` for a (C, H, W) image."""
    return vision.NormalizePad(mean, std, dtype, is_hwc=False)


def ToType(output_type: Any) -> vision.ToType:  # type: ignore[no-redef]
    """Cast to `output_type`."""
    return vision.ToType(output_type)


@dataclass
class Cutout(vision.CutOut):
    """Unlike `CutOut`'s, each square has its centre inside the image, and an even side."""

    is_hwc: bool = field(default=False, init=False)

    def _span(self, draws: Draws, side: int) -> slice:
        centre = draws.integer(0, side)
        return slice(max(centre - self.length // 2, 0), centre + self.length // 2)


@dataclass
class RgbToBgr(ImageTransform):
    """Reverse the channels of a (3, H, W) image, or of an (H, W, 3) one with `is_hwc`."""

    is_hwc: bool = False

    def apply(self, image: np.ndarray) -> np.ndarray:
        axis = 2 if self.is_hwc else 0
        check_three_channels("RgbToBgr", image, self.is_hwc)
        return np.flip(image, axis).copy()


# In 1.x these always ran in Pillow. Under today's names, they get an array when they follow a user's function.
for _name in (
    *("AdjustGamma", "AutoContrast", "CenterCrop", "Equalize", "Invert", "Pad", "RandomAffine", "RandomColor"),
    *("RandomColorAdjust", "RandomCrop", "RandomHorizontalFlip", "RandomLighting", "RandomResizedCrop"),
    *("RandomRotation", "RandomSharpness", "RandomVerticalFlip", "Resize", "UniformAugment"),
):
    _today = getattr(vision, _name)
    _members = {"implementation": Implementation.PY, "__module__": __name__, "__doc__": _today.__doc__}
    globals()[_name] = type(_name, (_today,), _members)
