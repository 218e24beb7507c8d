"""Transforms that turn, shear or tilt an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Annotated, Any, ClassVar, Optional, Union

import numpy as np

from mslaunch.pipeline.base.argument_types import AboveZero, Number, Probability, Range
from mslaunch.pipeline.base.checks import check_length
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import (
    AreaRange,
    Color,
    Interval,
    Pair,
    Point,
    WarpFilter,
    check_pair,
    interval,
    spread,
)
from mslaunch.pipeline.vision.enums import Inter
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    RandomImageTransform,
    Takes,
    common_size,
    is_pil,
    size_of,
)
from mslaunch.pipeline.vision.warp import affine, perspective, rotate

Angles = Annotated[Union[float, Interval], partial(spread, centre=0)]


def _two_intervals(name: str, ends: Interval, limit: float) -> tuple[Interval, Interval]:
    """Split (x from, x to) or (x from, x to, y from, y to) into an interval for x and one for y."""
    check_length(name, ends, 2, 4)
    return interval(name, ends[:2], -limit, limit), interval(name, ends[2:] or (0, 0), -limit, limit)


@dataclass
class Rotate(ImageTransform):
    """Turn by `degrees` counter-clockwise about `center`, (x, y), which defaults to the middle.

    `expand` grows the image to hold its corners. `fill_value` colours what is uncovered: as in MindSpore, an array
    takes it as (blue, green, red).
    """

    degrees: Number
    resample: WarpFilter = Inter.NEAREST
    expand: bool = False
    center: Optional[Point] = None
    fill_value: Color = 0

    def apply(self, image: np.ndarray) -> np.ndarray:
        return rotate(image, self.degrees, self.resample, self.expand, self.center, self._fill_value[::-1])


@dataclass
class RandomRotation(RandomImageTransform):
    """`Rotate` by a random angle from `degrees`: (smallest, largest), or one bound for both directions."""

    degrees: Angles
    resample: WarpFilter = Inter.NEAREST
    expand: bool = False
    center: Optional[Point] = None
    fill_value: Color = 0

    takes = Takes.BOTH
    takes_many = True
    _degrees: ClassVar[Interval]

    def draw(self, draws: Draws, *images: Picture) -> float:
        return draws.uniform(*self._degrees)

    def apply(self, image: Picture, degrees: float) -> Picture:
        fill = self._fill_value if is_pil(image) else self._fill_value[::-1]
        return rotate(image, degrees, self.resample, self.expand, self.center, fill)


@dataclass
class Affine(ImageTransform):
    """Shear, scale, turn clockwise by `degrees`, and move. `fill_value` colours what is uncovered.

    `shear` is in degrees, along x or as (x, y). `translate` is (x, y), in fractions of the width and height.
    """

    degrees: Annotated[float, Range(-180, 180)]
    translate: Annotated[Pair, partial(check_pair, limit=1)]
    scale: AboveZero
    shear: Union[float, Pair]
    resample: WarpFilter = Inter.NEAREST
    fill_value: Color = 0

    @property
    def _shear(self) -> Any:
        return (self.shear, 0) if isinstance(self.shear, Real) else self.shear

    def check(self) -> None:
        check_pair("Affine: shear", self._shear, 180)

    def apply(self, image: np.ndarray) -> np.ndarray:
        shift = self.translate[0] * image.shape[1], self.translate[1] * image.shape[0]
        return affine(image, self.degrees, shift, self.scale, self._shear, self.resample, self._fill_value)


@dataclass
class RandomAffine(RandomImageTransform):
    """`Affine` with each argument drawn from an interval. Four values are an interval for x and one for y.

    As in MindSpore, two `translate` values are an interval for x on an array, but bounds for x and y on a PIL image.
    """

    degrees: Angles
    translate: Optional[Interval] = None
    scale: Optional[AreaRange] = None
    shear: Union[float, Interval, None] = None
    resample: WarpFilter = Inter.NEAREST
    fill_value: Color = 0

    takes = Takes.BOTH
    takes_many = True
    _degrees: ClassVar[Interval]
    _scale: ClassVar[Interval]
    _shifts: ClassVar[Sequence[Interval]]
    _pil_shifts: ClassVar[Sequence[Interval]]
    _shears: ClassVar[Sequence[Interval]]

    def check(self) -> None:
        translate = (0, 0) if self.translate is None else self.translate
        check_length("RandomAffine: translate", translate, 2, 4)
        shifts: Sequence[Interval]
        pil_shifts: Sequence[Interval]
        if len(translate) == 2:
            check_pair("RandomAffine: translate", translate, 1)
            shifts = translate, (0, 0)
            pil_shifts = [(-bound, bound) for bound in translate]
        else:
            shifts = pil_shifts = _two_intervals("RandomAffine: translate", translate, 1)
        shear = self.shear
        if not isinstance(shear, (list, tuple)):
            shear = spread("RandomAffine: shear", shear or 0, 0)
        shears = _two_intervals("RandomAffine: shear", shear, 180)
        vars(self).update(_shifts=shifts, _pil_shifts=pil_shifts, _scale=tuple(self.scale or (1, 1)), _shears=shears)

    def draw(self, draws: Draws, *images: Picture) -> tuple[float, Pair, float, Pair]:
        image, (height, width) = images[0], common_size("RandomAffine", images)
        across, down = self._pil_shifts if is_pil(image) else self._shifts
        shift = [draws.uniform(*across) * width, draws.uniform(*down) * height]
        if is_pil(image):
            shift = [round(pixels) for pixels in shift]
        shear = [draws.uniform(*ends) for ends in self._shears]
        return draws.uniform(*self._degrees), shift, draws.uniform(*self._scale), shear

    def apply(self, image: Picture, drawn: tuple[float, Pair, float, Pair]) -> Picture:
        return affine(image, *drawn, self.resample, self._fill_value)


@dataclass
class Perspective(ImageTransform):
    """Warp so that four `start_points`, (x, y), land on `end_points`."""

    start_points: Sequence[Pair]
    end_points: Sequence[Pair]
    interpolation: WarpFilter = Inter.BILINEAR

    takes = Takes.BOTH

    def check(self) -> None:
        for name, points in ("start_points", self.start_points), ("end_points", self.end_points):
            check_length(f"Perspective: {name}", points, 4)
            for point in points:
                check_pair(f"Perspective: each of {name}", point)

    def apply(self, image: Picture) -> Picture:
        return perspective(image, self.start_points, self.end_points, self.interpolation)


@dataclass
class RandomPerspective(RandomImageTransform):
    """With probability `prob`, pull each corner up to `distortion_scale` of the way to the middle."""

    distortion_scale: Probability = 0.5
    prob: Probability = 0.5
    interpolation: WarpFilter = Inter.BICUBIC

    takes = Takes.BOTH
    takes_many = True

    def draw(self, draws: Draws, *images: Picture) -> list[Pair] | None:
        """Where the corners go."""
        image, size = images[0], common_size("RandomPerspective", images)
        if draws.random() >= self.prob:
            return None
        across, down = (int(side / 2 * self.distortion_scale) for side in size[::-1])
        return [(abs(x - draws.integer(0, across)), abs(y - draws.integer(0, down))) for x, y in _corners(image)]

    def apply(self, image: Picture, ends: list[Pair] | None) -> Picture:
        return image if ends is None else perspective(image, _corners(image), ends, self.interpolation)


def _corners(image: Picture) -> list[Pair]:
    height, width = size_of(image)
    return [(0, 0), (width - 1, 0), (width - 1, height - 1), (0, height - 1)]
