"""A policy's augmentations as the native kernel takes them. They are still drawn by the policy itself."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.native.steps import Augmentation, ImageKernel, Operation
from mslaunch.pipeline.vision.policies import RandAugment, warp_matrix
from mslaunch.pipeline.vision.warp import FillColor, inverted

_ADJUSTMENTS = ("Brightness", "Contrast", "Color")  # in the order of jpeg/color.h
_WITHOUT_MAGNITUDE = {
    "Identity": Augmentation(Operation.KEEP),
    "AutoContrast": Augmentation(Operation.STRETCH),
    "Equalize": Augmentation(Operation.EQUALIZE),
    "Invert": Augmentation(Operation.SOLARIZE, (0,)),
}
# Round factors give ties, which show how OpenCV rounds.
_TRIALS = [("Brightness", 0.1), ("Contrast", -0.1), ("Color", -0.3), ("Sharpness", 0.1), ("Sharpness", -0.3)]
_TRIALS += [("AutoContrast", 0), ("Equalize", 0), ("Rotate", 17), ("ShearX", 0.3)]


def draw_augmentations(policy: Any, op_seed: int, key: int, size: tuple[int, int]) -> list[bytes]:
    """The packed augmentations of one row."""
    steps = policy.draw(Draws(key, op_seed), np.empty((*size, 0)))  # it looks only at the image's size
    return [_packed(name, magnitude, size, policy._fill_value) for name, magnitude in steps]


@functools.lru_cache(2048)  # TrivialAugmentWide has 868
def _packed(name: str, magnitude: float, size: tuple[int, int], fill: FillColor) -> bytes:
    return _translated(name, magnitude, size)._replace(fill=fill).packed()


def _translated(name: str, magnitude: float, size: tuple[int, int]) -> Augmentation:
    if name in _WITHOUT_MAGNITUDE:
        return _WITHOUT_MAGNITUDE[name]
    if name in _ADJUSTMENTS:
        return Augmentation(Operation.ADJUST, (1 + magnitude, _ADJUSTMENTS.index(name)))
    if name == "Sharpness":
        return Augmentation(Operation.SHARPEN, (1 + magnitude,))
    if name == "Posterize":
        return Augmentation(Operation.POSTERIZE, (256 - (256 >> round(magnitude)),))
    if name == "Solarize":
        lowest = max(math.ceil(magnitude), 0)
        return Augmentation(Operation.SOLARIZE, (lowest,)) if lowest < 256 else Augmentation(Operation.KEEP)
    across, down = inverted(warp_matrix(name, magnitude, size))
    return Augmentation(Operation.WARP, (*across, *down))


@functools.cache
def augments_as_opencv(options: int) -> bool:
    """OpenCV's rounding depends on its version, its build and the CPU, so compare on a trial image."""
    size = 67, 127
    image = np.random.default_rng(0).integers(9, 240, (*size, 3), np.uint8)
    for name, magnitude in _TRIALS:
        packed = [_packed(name, magnitude, size, (0, 0, 0))]
        ours = ImageKernel((), size, options, augmentations=lambda *_, packed=packed: packed).run_one(image, 0)
        if ours is None or not np.array_equal(ours, RandAugment().apply(image, [(name, magnitude)])):
            return False
    return True
