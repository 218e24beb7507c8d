"""Transforms that turn, shear or tilt an image."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from mslaunch.pipeline.base.checks import check_number, check_positive, check_type
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import Color, Interval, check_length, check_probability, interval, rgb, spread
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
from mslaunch.pipeline.vision.warp import Pair, affine, check_warp_filter, perspective, rotate


def _check_pair(name: str, pair: Pair, limit: float = 2**31) -> None:
    check_length(name, pair, 2)
    for each in pair:
        check_number(name, each, -limit, limit)


def _check_rotation(owner: str, resample: Inter, expand: bool, center: Pair | None) -> None:
    check_warp_filter(f"{owner}: resample", resample)
    check_type(f"{owner}: expand", expand, bool)
    if center is not None:
        _check_pair(f"{owner}: center", center)


def _two_intervals(name: str, ends: Interval, limit: float) -> tuple[Interval, Interval]:
    """(x from, x to), or that and (y from, y to)."""
    check_length(name, ends, 2, 4)
    return interval(name, ends[:2], -limit, limit), interval(name, ends[2:] or (0, 0), -limit, limit)


@dataclass(frozen=True)
class Rotate(ImageTransform):
    """Turn counter-clockwise about `center`, (x, y). `expand` grows the image to hold its corners.

    As in MindSpore, an array takes `fill_value` as (blue, green, red).
    """

    degrees: float
    resample: Inter = Inter.NEAREST
    expand: bool = False
    center: Pair | None = None
    fill_value: Color = 0

    def __post_init__(self) -> None:
        check_number("Rotate: degrees", self.degrees, -(2**24), 2**24)
        _check_rotation("Rotate", self.resample, self.expand, self.center)
        self._keep(_fill=rgb("Rotate: fill_value", self.fill_value))

    def apply(self, image: np.ndarray) -> np.ndarray:
        return rotate(image, self.degrees, self.resample, self.expand, self.center, self._fill[::-1])


@dataclass(frozen=True)
class RandomRotation(RandomImageTransform):
    """`Rotate` by an angle from `degrees`: an interval, or a bound to either side."""

    degrees: float | Interval
    resample: Inter = Inter.NEAREST
    expand: bool = False
    center: Pair | None = None
    fill_value: Color = 0

    takes = Takes.BOTH
    takes_many = True

    def __post_init__(self) -> None:
        _check_rotation("RandomRotation", self.resample, self.expand, self.center)
        self._keep(
            _degrees=spread("RandomRotation: degrees", self.degrees, 0),
            _fill=rgb("RandomRotation: fill_value", self.fill_value),
        )

    def draw(self, draws: Draws, *images: Picture) -> float:
        return draws.uniform(*self._degrees)

    def apply(self, image: Picture, degrees: float) -> Picture:
        fill = self._fill if is_pil(image) else self._fill[::-1]
        return rotate(image, degrees, self.resample, self.expand, self.center, fill)


@dataclass(frozen=True)
class Affine(ImageTransform):
    """Shear (x, or x and y, in degrees), scale, turn clockwise, and move by fractions of the width and height."""

    degrees: float
    translate: Pair
    scale: float
    shear: float | Pair
    resample: Inter = Inter.NEAREST
    fill_value: Color = 0

    def __post_init__(self) -> None:
        check_number("Affine: degrees", self.degrees, -180, 180)
        _check_pair("Affine: translate", self.translate, 1)
        check_positive("Affine: scale", self.scale)
        check_warp_filter("Affine: resample", self.resample)
        self._keep(
            _shear=(self.shear, 0) if isinstance(self.shear, Real) else self.shear,
            _fill=rgb("Affine: fill_value", self.fill_value),
        )
        _check_pair("Affine: shear", self._shear, 180)

    def apply(self, image: np.ndarray) -> np.ndarray:
        shift = self.translate[0] * image.shape[1], self.translate[1] * image.shape[0]
        return affine(image, self.degrees, shift, self.scale, self._shear, self.resample, self._fill)


@dataclass(frozen=True)
class RandomAffine(RandomImageTransform):
    """`Affine` with each argument drawn from an interval. Four values are an interval for x and one for y.

    As in MindSpore, two `translate` values are an interval for x on an array, but bounds for x and y on a PIL image.
    """

    degrees: float | Interval
    translate: Interval | None = None
    scale: Interval | None = None
    shear: float | Interval | None = None
    resample: Inter = Inter.NEAREST
    fill_value: Color = 0

    takes = Takes.BOTH
    takes_many = True

    def __post_init__(self) -> None:
        check_warp_filter("RandomAffine: resample", self.resample)
        translate = (0, 0) if self.translate is None else self.translate
        check_length("RandomAffine: translate", translate, 2, 4)
        shifts: Sequence[Interval]
        pil_shifts: Sequence[Interval]
        if len(translate) == 2:
            _check_pair("RandomAffine: translate", translate, 1)
            shifts, pil_shifts = (translate, (0, 0)), tuple((-bound, bound) for bound in translate)
        else:
            shifts = pil_shifts = _two_intervals("RandomAffine: translate", translate, 1)
        shear = (
            self.shear if isinstance(self.shear, list | tuple) else spread("RandomAffine: shear", self.shear or 0, 0)
        )
        self._keep(
            _degrees=spread("RandomAffine: degrees", self.degrees, 0),
            _shifts=shifts,
            _pil_shifts=pil_shifts,
            _scale=interval("RandomAffine: scale", (1, 1) if self.scale is None else self.scale, 0),
            _shears=_two_intervals("RandomAffine: shear", shear, 180),
            _fill=rgb("RandomAffine: fill_value", self.fill_value),
        )
        check_positive("RandomAffine: the largest scale", self._scale[1])

    def draw(self, draws: Draws, *images: Picture) -> tuple[float, Pair, float, Pair]:
        image, (height, width) = images[0], common_size("RandomAffine", images)
        across, down = self._pil_shifts if is_pil(image) else self._shifts
        shift = [draws.uniform(*across) * width, draws.uniform(*down) * height]
        if is_pil(image):
            shift = [round(pixels) for pixels in shift]
        shear = [draws.uniform(*ends) for ends in self._shears]
        return draws.uniform(*self._degrees), shift, draws.uniform(*self._scale), shear

    def apply(self, image: Picture, drawn: tuple[float, Pair, float, Pair]) -> Picture:
        return affine(image, *drawn, self.resample, self._fill)


@dataclass(frozen=True)
class Perspective(ImageTransform):
    """Warp so that four `start_points`, (x, y), land on `end_points`."""

    start_points: Sequence[Pair]
    end_points: Sequence[Pair]
    interpolation: Inter = Inter.BILINEAR

    takes = Takes.BOTH

    def __post_init__(self) -> None:
        check_warp_filter("Perspective: interpolation", self.interpolation)
        for name, points in ("start_points", self.start_points), ("end_points", self.end_points):
            check_length(f"Perspective: {name}", points, 4)
            for point in points:
                _check_pair(f"Perspective: each of {name}", point)

    def apply(self, image: Picture) -> Picture:
        return perspective(image, self.start_points, self.end_points, self.interpolation)


@dataclass(frozen=True)
class RandomPerspective(RandomImageTransform):
    """With probability `prob`, pull each corner up to `distortion_scale` of the way to the middle."""

    distortion_scale: float = 0.5
    prob: float = 0.5
    interpolation: Inter = Inter.BICUBIC

    takes = Takes.BOTH
    takes_many = True

    def __post_init__(self) -> None:
        check_number("RandomPerspective: distortion_scale", self.distortion_scale, 0, 1)
        check_probability("RandomPerspective: prob", self.prob)
        check_warp_filter("RandomPerspective: interpolation", self.interpolation)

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
