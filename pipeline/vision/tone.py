"""Transforms that map each value through a curve."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Annotated, Any, ClassVar, Optional, Union

import numpy as np

from mslaunch.pipeline.base.argument_types import AnyNumber, IntRange, NonNegative, Probability
from mslaunch.pipeline.base.checks import check_int, check_number, check_type
from mslaunch.pipeline.base.image_libraries import ImageOps, cv2
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import Interval, interval
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    RandomImageTransform,
    Sometimes,
    Takes,
    check_uint8,
    is_pil,
    like,
)

_LEVELS = np.arange(256, dtype=np.uint8)


def invert(image: Picture) -> Picture:
    return ImageOps.invert(image) if is_pil(image) else 255 - image


def equalize(image: Picture) -> Picture:
    if is_pil(image):
        return ImageOps.equalize(image)
    check_uint8("Equalizing", image)
    return like(image, cv2.merge([cv2.equalizeHist(plane) for plane in cv2.split(image)]))


def posterize(image: np.ndarray, bits: int) -> np.ndarray:
    check_uint8("Posterizing", image)
    return image & np.uint8(256 - (256 >> bits))


def solarize(image: np.ndarray, low: float, high: float) -> np.ndarray:
    """Invert the values from `low` to `high`, or all from `low` up if the two are equal."""
    top = math.inf if low == high else high
    if image.dtype != np.uint8:
        return np.where((image >= low) & (image <= top), 255 - image, image)
    flat = image.reshape(1, -1)
    return (flat ^ cv2.inRange(flat, math.ceil(low), math.floor(min(top, 255)))).reshape(image.shape)


def auto_contrast(image: Picture, cutoff: float = 0, ignore: Sequence[int] = ()) -> Picture:
    if is_pil(image):
        return ImageOps.autocontrast(image, cutoff, ignore)
    check_uint8("Stretching contrast", image)
    planes = [cv2.LUT(plane, _stretch_table(plane, cutoff, ignore)) for plane in cv2.split(image)]
    return like(image, cv2.merge(planes))


def _stretch_table(plane: np.ndarray, cutoff: float, ignore: Sequence[int]) -> np.ndarray:
    """The look-up table that takes the darkest level that counts to 0, and the brightest to 255."""
    counts = cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)
    for level in ignore:
        counts[level] = 0
    running = counts.cumsum().tolist()
    dropped = int(cutoff) * running[-1] // 100  # MindSpore cuts whole percents from an array
    low, high = bisect_left(running, dropped + 1), bisect_left(running, running[-1] - dropped)
    if high <= low:
        return _LEVELS
    scale = np.float32(255 / (high - low))
    return (_LEVELS.astype(np.float32) * scale - np.float32(low) * scale).clip(0, 255).astype(np.uint8)


def _check_cutoff(name: str, cutoff: Any) -> None:
    check_number(name, cutoff, 0, 50)
    if cutoff == 50:
        raise ValueError(f"{name} must be below 50: cutting 50% from each end would leave no pixel")


def _level_list(name: str, value: Any) -> list[int]:
    levels = list(value) if isinstance(value, (list, tuple)) else [value]
    for level in levels:
        check_int(name, level, 0, 255)
    return levels


def _int_interval(name: str, value: Any, low: int = 0, high: int = 255) -> tuple[int, int]:
    for each in interval(name, value, low, high):
        check_type(name, each, Integral)
    return value[0], value[1]


def _bit_interval(name: str, value: Any) -> tuple[int, int]:
    return _int_interval(name, value if isinstance(value, (list, tuple)) else (value, value), 1, 8)


def _level_interval(name: str, value: Any) -> tuple[float, float]:
    return interval(name, (value, value) if isinstance(value, Real) else value, 0, 255)


Cutoff = Annotated[float, _check_cutoff]
Levels = Annotated[Union[int, Sequence[int]], _level_list]


@dataclass
class Invert(ImageTransform):
    """Make a negative: `255 - x` for every value."""

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return invert(image)


@dataclass
class RandomInvert(Sometimes):
    """`Invert` with probability `prob`."""

    prob: Probability = 0.5

    def change(self, image: np.ndarray) -> np.ndarray:
        return invert(image)


@dataclass
class Equalize(ImageTransform):
    """Spread each channel's uint8 levels so that its histogram is about flat."""

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return equalize(image)


@dataclass
class RandomEqualize(Sometimes):
    """`Equalize` with probability `prob`."""

    prob: Probability = 0.5

    def change(self, image: np.ndarray) -> np.ndarray:
        return equalize(image)


@dataclass
class AutoContrast(ImageTransform):
    """Stretch each channel to 0-255, leaving out the levels in `ignore` and `cutoff` percent at each end.

    As in MindSpore, `cutoff` is rounded down to whole percents on an array.
    """

    cutoff: Cutoff = 0.0
    ignore: Optional[Levels] = None

    _ignore = ()
    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return auto_contrast(image, self.cutoff, self._ignore)


@dataclass
class RandomAutoContrast(Sometimes):
    """`AutoContrast(cutoff, ignore)` with probability `prob`."""

    cutoff: Cutoff = 0.0
    ignore: Optional[Levels] = None
    prob: Probability = 0.5

    _ignore = ()

    def change(self, image: np.ndarray) -> np.ndarray:
        return auto_contrast(image, self.cutoff, self._ignore)


@dataclass
class Posterize(ImageTransform):
    """Keep the highest `bits`, from 0 to 8, of each uint8 value."""

    bits: Annotated[int, IntRange(0, 8)]

    def apply(self, image: np.ndarray) -> np.ndarray:
        return posterize(image, self.bits)


@dataclass
class RandomPosterize(RandomImageTransform):
    """`Posterize` with a random number of `bits`: (fewest, most), both included."""

    bits: Annotated[Union[int, Sequence[int]], _bit_interval] = (8, 8)

    _bits: ClassVar[tuple[int, int]]

    def draw(self, draws: Draws, image: np.ndarray) -> int:
        return draws.integer(*self._bits)

    def apply(self, image: np.ndarray, bits: int) -> np.ndarray:
        return posterize(image, bits)


@dataclass
class Solarize(ImageTransform):
    """Invert the values from `threshold` up, or those within it if it is an interval.

    As in MindSpore, they are subtracted from 255 in a float image too.
    """

    threshold: Annotated[Union[float, Interval], _level_interval]

    _threshold: ClassVar[tuple[float, float]]

    def apply(self, image: np.ndarray) -> np.ndarray:
        return solarize(image, *self._threshold)


@dataclass
class RandomSolarize(RandomImageTransform):
    """`Solarize` between two levels drawn from `threshold`."""

    threshold: Annotated[Sequence[int], _int_interval] = (0, 255)

    def draw(self, draws: Draws, image: np.ndarray) -> list[int]:
        return sorted(draws.integer(*self.threshold) for _ in range(2))

    def apply(self, image: np.ndarray, ends: list[int]) -> np.ndarray:
        return solarize(image, *ends)


@dataclass
class AdjustGamma(ImageTransform):
    """`255 * gain * (x / 255) ** gamma` for integers, and `(gain * x) ** gamma` within 0-1 for floats."""

    gamma: NonNegative
    gain: AnyNumber = 1

    takes = Takes.BOTH

    @cached_property
    def _table(self) -> np.ndarray:
        curve = 255.999 * self.gain * (_LEVELS / 255) ** self.gamma
        return curve.clip(0, 255).astype(np.uint8)

    def apply(self, image: Picture) -> Picture:
        if is_pil(image):
            return image.point(self._table.tolist() * len(image.getbands()))
        if image.dtype.kind == "f":
            return ((image * float(self.gain)).clip(0, None) ** float(self.gamma)).clip(0, 1)
        if image.dtype == np.uint8:
            return like(image, cv2.LUT(image, self._table))
        return self._table[image.clip(0, 255)].astype(image.dtype)
