"""Transforms that map each value through a curve."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_number, check_type
from mslaunch.pipeline.base.image_libraries import ImageOps, cv2
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.native.copying import inverted
from mslaunch.pipeline.vision.arguments import Interval, check_factor, interval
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
from mslaunch.pipeline.vision.levels import count_levels, look_up_levels

_LEVELS = np.arange(256, dtype=np.uint8)


def _look_up(image: np.ndarray, table: np.ndarray) -> np.ndarray:
    return like(image, cv2.LUT(image, table))


def invert(image: Picture) -> Picture:
    return ImageOps.invert(image) if is_pil(image) else inverted(image)


def equalize(image: Picture) -> Picture:
    if is_pil(image):
        return ImageOps.equalize(image)
    check_uint8("Equalizing", image)
    return look_up_levels(image, list(map(_flatten, count_levels(image))))


def _flatten(counts: np.ndarray) -> np.ndarray:
    """The darkest level stays black, and the others are spread by their ranks, in float32 as OpenCV does."""
    running = counts.cumsum()
    running -= counts[counts.nonzero()[0][0]]
    if not running[-1]:
        return _LEVELS
    return np.rint(np.maximum(running, 0).astype(np.float32) * (np.float32(255) / np.float32(running[-1]))).astype(
        np.uint8
    )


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
    return look_up_levels(image, [_stretch(counts, cutoff, ignore) for counts in count_levels(image)])


def _stretch(counts: np.ndarray, cutoff: float, ignore: Sequence[int]) -> np.ndarray:
    for level in ignore:
        counts[level] = 0
    running = counts.cumsum().tolist()
    dropped = int(cutoff) * running[-1] // 100  # MindSpore cuts whole percents from an array
    low, high = bisect_left(running, dropped + 1), bisect_left(running, running[-1] - dropped)
    if high <= low:
        return _LEVELS
    scale = np.float32(255 / (high - low))
    return (_LEVELS.astype(np.float32) * scale - np.float32(low) * scale).clip(0, 255).astype(np.uint8)


def _ignored_levels(owner: str, cutoff: float, ignore: int | Sequence[int] | None) -> list[int]:
    check_number(f"{owner}: cutoff", cutoff, 0, 50)
    if cutoff == 50:
        raise ValueError(f"{owner}: cutoff must be below 50, which would leave no pixel")
    levels = list(ignore) if isinstance(ignore, list | tuple) else [] if ignore is None else [ignore]
    for level in levels:
        check_int(f"{owner}: ignore", level, 0, 255)
    return levels  # type: ignore[return-value]


def _int_interval(name: str, value: Sequence[int], low: int, high: int) -> tuple[int, int]:
    for each in interval(name, value, low, high):
        check_type(name, each, Integral)
    return value[0], value[1]


@dataclass(frozen=True)
class Invert(ImageTransform):
    """`255 - x`."""

    takes = Takes.BOTH
    _costs_a_copy = "B"

    def apply(self, image: Picture) -> Picture:
        return invert(image)


@dataclass(frozen=True)
class RandomInvert(Sometimes):
    """`Invert` with probability `prob`."""

    prob: float = 0.5

    _costs_a_copy = "B"

    def change(self, image: np.ndarray) -> np.ndarray:
        return invert(image)


@dataclass(frozen=True)
class Equalize(ImageTransform):
    """Flatten each channel's histogram."""

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return equalize(image)


@dataclass(frozen=True)
class RandomEqualize(Sometimes):
    """`Equalize` with probability `prob`."""

    prob: float = 0.5

    def change(self, image: np.ndarray) -> np.ndarray:
        return equalize(image)


@dataclass(frozen=True)
class AutoContrast(ImageTransform):
    """Stretch each channel to 0-255, leaving out the levels in `ignore` and `cutoff` percent at each end."""

    cutoff: float = 0.0
    ignore: int | Sequence[int] | None = None

    takes = Takes.BOTH

    def __post_init__(self) -> None:
        self._keep(_ignore=_ignored_levels("AutoContrast", self.cutoff, self.ignore))

    def apply(self, image: Picture) -> Picture:
        return auto_contrast(image, self.cutoff, self._ignore)


@dataclass(frozen=True)
class RandomAutoContrast(Sometimes):
    """`AutoContrast` with probability `prob`."""

    cutoff: float = 0.0
    ignore: int | Sequence[int] | None = None
    prob: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        self._keep(_ignore=_ignored_levels("RandomAutoContrast", self.cutoff, self.ignore))

    def change(self, image: np.ndarray) -> np.ndarray:
        return auto_contrast(image, self.cutoff, self._ignore)


@dataclass(frozen=True)
class Posterize(ImageTransform):
    """Keep the highest `bits` of each value."""

    bits: int

    def __post_init__(self) -> None:
        check_int("Posterize: bits", self.bits, 0, 8)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return posterize(image, self.bits)


@dataclass(frozen=True)
class RandomPosterize(RandomImageTransform):
    """`Posterize` with a number of bits from `bits`, both ends included."""

    bits: int | Sequence[int] = (8, 8)

    def __post_init__(self) -> None:
        ends = self.bits if isinstance(self.bits, list | tuple) else (self.bits, self.bits)
        self._keep(_bits=_int_interval("RandomPosterize: bits", ends, 1, 8))  # type: ignore[arg-type]

    def draw(self, draws: Draws, image: np.ndarray) -> int:
        return draws.integer(*self._bits)

    def apply(self, image: np.ndarray, bits: int) -> np.ndarray:
        return posterize(image, bits)


@dataclass(frozen=True)
class Solarize(ImageTransform):
    """Invert the values from `threshold` up, or those within it if it is an interval."""

    threshold: float | Interval

    def __post_init__(self) -> None:
        ends = (self.threshold, self.threshold) if isinstance(self.threshold, Real) else self.threshold
        self._keep(_ends=interval("Solarize: threshold", ends, 0, 255))

    def apply(self, image: np.ndarray) -> np.ndarray:
        return solarize(image, *self._ends)


@dataclass(frozen=True)
class RandomSolarize(RandomImageTransform):
    """`Solarize` between two levels drawn from `threshold`."""

    threshold: Sequence[int] = (0, 255)

    def __post_init__(self) -> None:
        _int_interval("RandomSolarize: threshold", self.threshold, 0, 255)

    def draw(self, draws: Draws, image: np.ndarray) -> list[int]:
        return sorted(draws.integer(*self.threshold) for _ in range(2))

    def apply(self, image: np.ndarray, ends: list[int]) -> np.ndarray:
        return solarize(image, *ends)


@dataclass(frozen=True)
class AdjustGamma(ImageTransform):
    """`255 * gain * (x / 255) ** gamma` for integers, and `(gain * x) ** gamma` within 0-1 for floats."""

    gamma: float
    gain: float = 1

    takes = Takes.BOTH

    def __post_init__(self) -> None:
        check_factor("AdjustGamma: gamma", self.gamma)
        check_number("AdjustGamma: gain", self.gain)
        curve = 255.999 * self.gain * (_LEVELS / 255) ** self.gamma
        self._keep(_table=curve.clip(0, 255).astype(np.uint8))

    def apply(self, image: Picture) -> Picture:
        if is_pil(image):
            return image.point(self._table.tolist() * len(image.getbands()))
        if image.dtype.kind == "f":
            return ((image * float(self.gain)).clip(0, None) ** float(self.gamma)).clip(0, 1)
        if image.dtype == np.uint8:
            return _look_up(image, self._table)
        return self._table[image.clip(0, 255)].astype(image.dtype)
