"""Augmentation by policy: AutoAugment and its successors, and policies that the user writes."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from mslaunch.pipeline.base.argument_types import Count, IntRange, Whole
from mslaunch.pipeline.base.checks import check_int, check_length, check_number, check_type
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.transforms import not_random as not_random
from mslaunch.pipeline.transforms.containers import Container, Operations, check_operations
from mslaunch.pipeline.vision.arguments import Color, WarpFilter
from mslaunch.pipeline.vision.color import adjust_brightness, adjust_contrast, adjust_saturation
from mslaunch.pipeline.vision.enums import AutoAugmentPolicy, Inter
from mslaunch.pipeline.vision.filters import adjust_sharpness
from mslaunch.pipeline.vision.images import RandomImageTransform, check_channels, check_uint8
from mslaunch.pipeline.vision.policy_tables import POLICIES
from mslaunch.pipeline.vision.tone import auto_contrast, equalize, invert, posterize, solarize
from mslaunch.pipeline.vision.warp import affine_matrix, rotation_matrix, warp

Augmentation = tuple[str, float]  # an operation and its magnitude
Ranges = dict[str, tuple[float, float]]  # each operation's weakest and strongest magnitude

_ENHANCEMENTS: dict[str, Callable[[np.ndarray, float], np.ndarray]] = {
    "Brightness": adjust_brightness,
    "Color": adjust_saturation,
    "Contrast": adjust_contrast,
    "Sharpness": adjust_sharpness,
}
_WITHOUT_MAGNITUDE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Identity": lambda image: image,
    "AutoContrast": auto_contrast,
    "Equalize": equalize,
    "Invert": invert,
}
_UNSIGNED = ("Posterize", "Solarize")


def _ranges(shear: float, across: float, down: float, degrees: float, enhance: float, bits: int) -> Ranges:
    strongest = {"ShearX": shear, "ShearY": shear, "TranslateX": across, "TranslateY": down, "Rotate": degrees}
    strongest |= dict.fromkeys(_ENHANCEMENTS, enhance) | dict.fromkeys(["Identity", "AutoContrast", "Equalize"], 0)
    return {name: (0.0, end) for name, end in strongest.items()} | {"Posterize": (8, bits), "Solarize": (255, 0)}


@functools.lru_cache(64)
def _usual_ranges(height: int, width: int) -> Ranges:
    return _ranges(0.3, 150 / 331 * width, 150 / 331 * height, 30, 0.9, 4)


@functools.lru_cache(1024)
def _magnitude(weakest: float, strongest: float, level: int, bins: int) -> float:
    """As in MindSpore, it is computed in float32."""
    step = np.float32(strongest - weakest) / np.float32(bins - 1)
    return float(np.float32(weakest) + np.float32(level) * step)


def _augmentation(ranges: Ranges, name: str, level: int, bins: int, negative: bool) -> Augmentation:
    """The operation at `level` out of `bins`."""
    magnitude = _magnitude(*ranges.get(name, (0, 0)), level, bins)
    return name, -magnitude if negative and name not in _UNSIGNED else magnitude


def _biased_index(draws: Draws, count: int) -> int:
    """An index as MindSpore's RandAugment and TrivialAugmentWide draw it: 0 comes twice as often as each other."""
    return draws.integer(0, count) % count


def _any_augmentation(draws: Draws, ranges: Ranges, level: int, bins: int) -> Augmentation:
    return _augmentation(
        ranges, sorted(ranges)[_biased_index(draws, len(ranges))], level, bins, _biased_index(draws, 2) == 1
    )


def warp_matrix(name: str, magnitude: float, size: tuple[int, int]) -> np.ndarray:
    """For a rotation, a shear or a translation of an image of `size`, (height, width)."""
    if name == "Rotate":
        return rotation_matrix(size, magnitude)
    x, y = (magnitude, 0.0) if name.endswith("X") else (0.0, magnitude)
    if name.startswith("Shear"):
        return affine_matrix(size, 0, (0, 0), 1, (math.degrees(x), math.degrees(y)))
    return affine_matrix(size, 0, (int(x), int(y)), 1, (0, 0))


class _Policy(RandomImageTransform):
    """Applies the augmentations that a subclass draws. Warps use `interpolation`, and `fill_value` for the gaps."""

    interpolation: Inter

    def apply(self, image: np.ndarray, steps: list[Augmentation]) -> np.ndarray:
        check_channels(type(self).__name__, image, 3)
        check_uint8(type(self).__name__, image)
        for name, magnitude in steps:
            image = self._perform(image, name, magnitude)
        return image

    def _perform(self, image: np.ndarray, name: str, magnitude: float) -> np.ndarray:
        if name in _WITHOUT_MAGNITUDE:
            return _WITHOUT_MAGNITUDE[name](image)
        if name in _ENHANCEMENTS:
            return _ENHANCEMENTS[name](image, 1 + magnitude)
        if name == "Posterize":
            return posterize(image, round(magnitude))
        if name == "Solarize":
            return solarize(image, magnitude, magnitude)
        height, width = image.shape[:2]
        matrix = warp_matrix(name, magnitude, (height, width))
        return warp(image, matrix, (width, height), self.interpolation, self._fill_value)


@dataclass
class AutoAugment(_Policy):
    """Apply one of the 25 sub-policies learned on the dataset `policy` to RGB bytes (Cubuk et al., 2019)."""

    policy: AutoAugmentPolicy = AutoAugmentPolicy.IMAGENET
    interpolation: WarpFilter = Inter.NEAREST
    fill_value: Color = 0

    def draw(self, draws: Draws, image: np.ndarray) -> list[Augmentation]:
        ranges, policy = _usual_ranges(*image.shape[:2]) | {"Solarize": (256, 0)}, POLICIES[self.policy]
        steps = policy[draws.integer(0, len(policy) - 1)]
        return [
            _augmentation(ranges, name, level, 10, draws.random() < 0.5)
            for name, prob, level in steps
            if draws.random() < prob
        ]


@dataclass
class RandAugment(_Policy):
    """`num_ops` random operations, all at one `magnitude` out of `num_magnitude_bins` (Cubuk et al., 2020).

    As in MindSpore, `AutoContrast` and the positive sign are drawn twice as often as each alternative.
    """

    num_ops: Whole = 2
    magnitude: Whole = 9
    num_magnitude_bins: Annotated[int, IntRange(2)] = 31
    interpolation: WarpFilter = Inter.NEAREST
    fill_value: Color = 0

    def check(self) -> None:
        check_int("RandAugment: magnitude", self.magnitude, 0, self.num_magnitude_bins - 1)

    def draw(self, draws: Draws, image: np.ndarray) -> list[Augmentation]:
        ranges = _usual_ranges(*image.shape[:2])
        return [_any_augmentation(draws, ranges, self.magnitude, self.num_magnitude_bins) for _ in range(self.num_ops)]


_WIDE_RANGES = _ranges(0.99, 32, 32, 135, 0.99, 2)


@dataclass
class TrivialAugmentWide(_Policy):
    """Apply one random operation at a random magnitude out of `num_magnitude_bins` (Müller and Hutter, 2021).

    As in MindSpore, `AutoContrast`, the positive sign and the weakest magnitude are drawn twice as often as each
    alternative.
    """

    num_magnitude_bins: Annotated[int, IntRange(2)] = 31
    interpolation: WarpFilter = Inter.NEAREST
    fill_value: Color = 0

    def draw(self, draws: Draws, image: np.ndarray) -> list[Augmentation]:
        level = _biased_index(draws, self.num_magnitude_bins)
        return [_any_augmentation(draws, _WIDE_RANGES, level, self.num_magnitude_bins)]


@dataclass
class UniformAugment(Container):
    """Pick `num_ops` different ones of `transforms`, and run each with probability 0.5."""

    transforms: Operations
    num_ops: Count = 2

    def check(self) -> None:
        check_int("UniformAugment: num_ops", self.num_ops, 1, len(self.transforms))

    def choose(self, draws: Draws) -> Sequence[Any]:
        picked = draws.permutation(len(self.transforms))[: self.num_ops]
        return [self.transforms[index] for index in picked if draws.random() < 0.5]


@dataclass
class RandomSelectSubpolicy(Container):
    """Pick one list of (transform, probability) from `policy`, and run each with its probability."""

    policy: Sequence[Sequence[tuple[Any, float]]]

    def check(self) -> None:
        check_type("RandomSelectSubpolicy: policy", self.policy, list, tuple)
        for steps in self.policy or [[]]:
            check_type("RandomSelectSubpolicy: each sub-policy", steps, list, tuple)
            for step in steps:
                check_length("RandomSelectSubpolicy: each (transform, probability)", step, 2)
                check_number("RandomSelectSubpolicy: each probability", step[1], 0, 1)
            check_operations("RandomSelectSubpolicy: a sub-policy", [operation for operation, _ in steps])
        vars(self)["transforms"] = [operation for steps in self.policy for operation, _ in steps]

    def choose(self, draws: Draws) -> Sequence[Any]:
        steps = self.policy[draws.integer(0, len(self.policy) - 1)]
        return [operation for operation, prob in steps if draws.random() < prob]
