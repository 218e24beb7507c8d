"""Painting over a part of an image. `inplace` is accepted, but a transform never changes its input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_choice, check_int, check_number, check_type
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.native.copying import copy_of
from mslaunch.pipeline.vision.arguments import Interval, check_length, check_probability
from mslaunch.pipeline.vision.boxes import Box, check_box_ranges, fixed_box
from mslaunch.pipeline.vision.crop import check_inside, cut
from mslaunch.pipeline.vision.images import ImageTransform, RandomImageTransform, check_channels


def _paint(name: str, value: Any) -> np.ndarray:
    """One value for all channels, or three."""
    values = value if isinstance(value, list | tuple) else [value]
    check_length(name, values, 1, 3)
    for each in values:
        check_number(name, each, 0, 255)
    return np.array(values, np.float64)


@dataclass(frozen=True)
class Erase(ImageTransform):
    """Fill a box of an (H, W, C) image with `value`."""

    top: int
    left: int
    height: int
    width: int
    value: float | Sequence[float] = 0.0
    inplace: bool = False

    _costs_a_copy = "Bf"

    def __post_init__(self) -> None:
        check_type("Erase: inplace", self.inplace, bool)
        self._keep(
            _box=fixed_box("Erase", self.top, self.left, self.height, self.width),
            _paint=_paint("Erase: value", self.value),
        )

    def apply(self, image: np.ndarray) -> np.ndarray:
        check_inside("Erase", image, (self.top, self.left, 1, 1))
        if len(self._paint) == 3:
            check_channels("Erase with three values", image, 3)
        erased = copy_of(image)
        box = cut(erased, self._box)
        box[0] = self._paint if image.dtype.kind == "f" else self._paint.round()
        box[1:] = box[0].copy()  # far quicker than spreading a pixel over the whole box
        return erased


@dataclass(frozen=True)
class CutOut(RandomImageTransform):
    """Zero `num_patches` squares of side `length`. A square may hang over the edge."""

    length: int
    num_patches: int = 1
    is_hwc: bool = True

    _costs_a_copy = "Bf"

    def __post_init__(self) -> None:
        check_int("CutOut: length", self.length, 1)
        check_int("CutOut: num_patches", self.num_patches, 1)
        check_type("CutOut: is_hwc", self.is_hwc, bool)

    def draw(self, draws: Draws, image: np.ndarray) -> list[tuple[slice, ...]]:
        size = image.shape[:2] if self.is_hwc else image.shape[-2:]
        if self.length > min(size):
            raise ValueError(
                f"CutOut: a square of {self.length} does not fit in an image of shape {image.shape}. "
                f"Check is_hwc={self.is_hwc}."
            )
        return [tuple(self._span(draws, side) for side in size) for _ in range(self.num_patches)]

    def _span(self, draws: Draws, side: int) -> slice:
        start = draws.integer(-self.length, side)
        return slice(max(start, 0), start + self.length)

    def apply(self, image: np.ndarray, squares: list[tuple[slice, ...]]) -> np.ndarray:
        erased = copy_of(image)
        for square in squares:
            erased[square if self.is_hwc else (..., *square)] = 0
        return erased


@dataclass(frozen=True)
class RandomErasing(RandomImageTransform):
    """With probability `prob`, fill a box of a (C, H, W) image with `value`, or with normal noise if it is "random"."""

    prob: float = 0.5
    scale: Interval = (0.02, 0.33)
    ratio: Interval = (0.3, 3.3)
    value: float | Sequence[float] | str = 0
    inplace: bool = False
    max_attempts: int = 10

    _costs_a_copy = "Bf"

    def __post_init__(self) -> None:
        check_probability("RandomErasing: prob", self.prob)
        check_box_ranges("RandomErasing", self.scale, self.ratio, self.max_attempts)
        check_type("RandomErasing: inplace", self.inplace, bool)
        if isinstance(self.value, str):
            check_choice("RandomErasing: value", self.value, ["random"])
        else:
            paint = _paint("RandomErasing: value", self.value)
            self._keep(_paint=paint.item() if len(paint) == 1 else paint[:, None, None])

    def draw(self, draws: Draws, image: np.ndarray) -> tuple[Box, np.ndarray] | None:
        if image.ndim != 3 or image.shape[2] <= 4 < image.shape[0]:
            raise ValueError(f"RandomErasing needs a (C, H, W) image, got {image.shape}. Put it after ToTensor.")
        if draws.random() >= self.prob:
            return None
        channels, height, width = image.shape
        for _ in range(self.max_attempts):
            area, aspect = height * width * draws.uniform(*self.scale), draws.uniform(*self.ratio)
            columns = round(math.sqrt(area * aspect))
            rows = round(columns / aspect)
            if rows < height and columns < width:
                box = draws.integer(0, height - rows), draws.integer(0, width - columns), rows, columns
                if self.value == "random":
                    return box, draws.generator().standard_normal((channels, rows, columns), np.float32)
                return box, self._paint
        return None

    def apply(self, image: np.ndarray, drawn: tuple[Box, np.ndarray] | None) -> np.ndarray:
        if drawn is None:
            return image
        (top, left, height, width), paint = drawn
        erased = image.copy()  # the transform before has just made it, so it is still in the CPU's cache
        erased[:, top : top + height, left : left + width] = paint
        return erased
