"""Painting over a part of an image. `inplace` is accepted, but a transform never changes its input."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Union

import numpy as np

from mslaunch.pipeline.base.argument_types import Count, Probability, Whole
from mslaunch.pipeline.base.checks import check_choice, check_length, check_number
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import AreaRange, AspectRange
from mslaunch.pipeline.vision.boxes import Box
from mslaunch.pipeline.vision.crop import check_inside, cut
from mslaunch.pipeline.vision.images import ImageTransform, RandomImageTransform, check_channels


def _fill_values(name: str, value: Any) -> np.ndarray:
    """One value for all channels, or three."""
    values = value if isinstance(value, (list, tuple)) else [value]
    check_length(name, values, 1, 3)
    for each in values:
        check_number(name, each, 0, 255)
    return np.array(values, np.float64)


@dataclass
class Erase(ImageTransform):
    """Fill a box of an (H, W, C) image with `value`, one number or three. `inplace` changes nothing."""

    top: Whole
    left: Whole
    height: Count
    width: Count
    value: Annotated[Union[float, Sequence[float]], _fill_values] = 0.0
    inplace: bool = False

    _value: ClassVar[np.ndarray]

    def apply(self, image: np.ndarray) -> np.ndarray:
        check_inside("Erase", image, (self.top, self.left, 1, 1))
        if len(self._value) == 3:
            check_channels("Erase with three values", image, 3)
        erased = image.copy()
        box = cut(erased, (self.top, self.left, self.height, self.width))
        box[...] = self._value if image.dtype.kind == "f" else self._value.round()
        return erased


@dataclass
class CutOut(RandomImageTransform):
    """Zero `num_patches` random squares of side `length`, which may cross the edge. `is_hwc=False` takes (C, H, W)."""

    length: Count
    num_patches: Count = 1
    is_hwc: bool = True

    def draw(self, draws: Draws, image: np.ndarray) -> list[tuple[slice, ...]]:
        """The rows and columns of each square."""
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
        erased = image.copy()
        for square in squares:
            erased[square if self.is_hwc else (..., *square)] = 0
        return erased


@dataclass
class RandomErasing(RandomImageTransform):
    """With probability `prob`, fill a random box of a (C, H, W) image with `value`, or with noise if it is "random".

    `scale` bounds the box's share of the area, and `ratio` its width over its height. If no box fits in `max_attempts`
    tries, nothing is erased. `inplace` changes nothing.
    """

    prob: Probability = 0.5
    scale: AreaRange = (0.02, 0.33)
    ratio: AspectRange = (0.3, 3.3)
    value: Union[float, Sequence[float], str] = 0
    inplace: bool = False
    max_attempts: Count = 10

    def check(self) -> None:
        if isinstance(self.value, str):
            check_choice("RandomErasing: value", self.value, ["random"])
        else:
            _fill_values("RandomErasing: value", self.value)

    def draw(self, draws: Draws, image: np.ndarray) -> tuple[Box, Any] | None:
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
                return box, self.value if np.isscalar(self.value) else np.reshape(self.value, (-1, 1, 1))
        return None

    def apply(self, image: np.ndarray, drawn: tuple[Box, Any] | None) -> np.ndarray:
        if drawn is None:
            return image
        erased = image.copy()
        self._paint(erased, drawn)
        return erased

    def _paint(self, image: np.ndarray, drawn: tuple[Box, Any] | None) -> None:
        """`apply` in place, for an image that nobody else holds."""
        if drawn is not None:
            (top, left, height, width), fill = drawn
            image[:, top : top + height, left : left + width] = fill
