"""Cutting parts out of an image."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Optional

import numpy as np

from mslaunch.pipeline.base.argument_types import Count, IntRange
from mslaunch.pipeline.base.checks import check_length
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import Color, Padding, Size, int_pair
from mslaunch.pipeline.vision.boxes import Box
from mslaunch.pipeline.vision.enums import Border, SliceMode
from mslaunch.pipeline.vision.flip import flip_horizontally, flip_vertically
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    RandomImageTransform,
    Takes,
    common_size,
    is_pil,
    size_of,
)
from mslaunch.pipeline.vision.pad import pad


def cut(image: Picture, box: Box) -> Picture:
    """The part of the image inside `box`. For an array this is a view, where `crop` gives a copy."""
    top, left, height, width = box
    if is_pil(image):
        return image.crop((left, top, left + width, top + height))
    return image[top : top + height, left : left + width]


def check_inside(name: str, image: Picture, box: Box) -> None:
    top, left, height, width = box
    if top + height > size_of(image)[0] or left + width > size_of(image)[1]:
        raise ValueError(
            f"{name}: {(height, width)} from {(top, left)} reaches outside an image of {size_of(image)}. "
            "Resize or pad it first."
        )


def crop(image: Picture, box: Box) -> Picture:
    return cut(image, box) if is_pil(image) else cut(image, box).copy()


@dataclass
class CenterCrop(ImageTransform):
    """Cut `size`, (height, width) or one side of a square, from the middle. A smaller image is padded with zeros."""

    size: Size

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        height, width = self._size
        rows, columns = size_of(image)
        spare_rows, spare_columns = rows - height, columns - width
        if is_pil(image):
            return cut(image, (round(spare_rows / 2), round(spare_columns / 2), height, width))
        if spare_rows < 0 or spare_columns < 0:
            rows, columns = max(-spare_rows, 0), max(-spare_columns, 0)
            sides = (columns + 1) // 2, (rows + 1) // 2, columns // 2, rows // 2
            image = pad(image, sides, (0, 0, 0), Border.CONSTANT)
        return crop(image, (max(spare_rows, 0) // 2, max(spare_columns, 0) // 2, height, width))


@dataclass
class RandomCrop(RandomImageTransform):
    """Cut `size`, (height, width) or one side of a square, from a random place: `RandomCrop(32, padding=4)`.

    `padding`, `fill_value` and `padding_mode` first pad the image as `Pad` does. An image that is still too small is
    an error, unless `pad_if_needed`, which adds what is missing to both sides.
    """

    size: Size
    padding: Optional[Padding] = None
    pad_if_needed: bool = False
    fill_value: Color = 0
    padding_mode: Border = Border.CONSTANT

    takes = Takes.BOTH
    takes_many = True
    _padding = (0, 0, 0, 0)  # replaced by the normal form of `padding`, if that is given

    def _borders(self, height: int, width: int) -> list[tuple[int, int, int, int]]:
        """The paddings to add in turn."""
        left, top, right, bottom = self._padding
        rows = max(self._size[0] - height - top - bottom, 0)
        columns = max(self._size[1] - width - left - right, 0)
        if (rows or columns) and not self.pad_if_needed:
            raise ValueError(
                f"{type(self).__name__}: cannot cut {self._size} from an image of "
                f"{(height + top + bottom, width + left + right)}. Resize it first, or pass pad_if_needed=True."
            )
        return [sides for sides in (self._padding, (0, rows, 0, rows), (columns, 0, columns, 0)) if any(sides)]

    def draw(self, draws: Draws, *images: Picture) -> tuple[int, int]:
        """(top, left) in the padded image."""
        height, width = common_size(type(self).__name__, images)
        for left, top, right, bottom in self._borders(height, width):
            height, width = height + top + bottom, width + left + right
        return draws.integer(0, height - self._size[0]), draws.integer(0, width - self._size[1])

    def apply(self, image: Picture, corner: tuple[int, int]) -> Picture:
        for sides in self._borders(*size_of(image)):
            image = pad(image, sides, self._fill_value, self.padding_mode)
        return crop(image, corner + self._size)


@dataclass
class Crop(ImageTransform):
    """Cut `size`, (height, width) or one side of a square, from `coordinates`, (top, left)."""

    coordinates: Sequence[int]
    size: Size

    def check(self) -> None:
        check_length("Crop: coordinates", self.coordinates, 2)
        int_pair("Crop: coordinates", self.coordinates, 0)

    def apply(self, image: np.ndarray) -> np.ndarray:
        box = self.coordinates[0], self.coordinates[1], *self._size
        check_inside("Crop", image, box)
        return crop(image, box)


@dataclass
class FiveCrop(ImageTransform):
    """Five images of `size`: top left, top right, bottom left, bottom right, centre."""

    size: Size

    takes = Takes.BOTH

    def apply(self, image: Picture) -> tuple[Picture, ...]:
        check_inside(type(self).__name__, image, (0, 0, self._size[0], self._size[1]))
        top, left = size_of(image)[0] - self._size[0], size_of(image)[1] - self._size[1]
        corners = (0, 0), (0, left), (top, 0), (top, left), (round(top / 2), round(left / 2))
        return tuple(crop(image, (*corner, *self._size)) for corner in corners)


@dataclass
class TenCrop(FiveCrop):
    """`FiveCrop` of the image, then of its mirror image: left to right, or upside down with `use_vertical_flip`."""

    use_vertical_flip: bool = False

    def apply(self, image: Picture) -> tuple[Picture, ...]:
        flip = flip_vertically if self.use_vertical_flip else flip_horizontally
        return super().apply(image) + super().apply(flip(image))


@dataclass
class SlicePatches(ImageTransform):
    """Cut an image into `num_height` by `num_width` equal patches, row by row. Each becomes a column.

    If the image does not divide evenly, `slice_mode` says whether to pad it with `fill_value` or to drop the rest.
    """

    num_height: Count = 1
    num_width: Count = 1
    slice_mode: SliceMode = SliceMode.PAD
    fill_value: Annotated[int, IntRange(0, 255)] = 0

    def apply(self, image: np.ndarray) -> tuple[np.ndarray, ...]:
        if self.num_height > image.shape[0] or self.num_width > image.shape[1]:
            raise ValueError(
                f"SlicePatches: an image of {image.shape[:2]} is too small for "
                f"{self.num_height} by {self.num_width} patches"
            )
        sides = 0, 0, -image.shape[1] % self.num_width, -image.shape[0] % self.num_height
        if self.slice_mode == SliceMode.PAD and any(sides):
            image = pad(image, sides, (self.fill_value,) * 3, Border.CONSTANT)
        height, width = image.shape[0] // self.num_height, image.shape[1] // self.num_width
        grid = itertools.product(range(self.num_height), range(self.num_width))
        return tuple(crop(image, (row * height, column * width, height, width)) for row, column in grid)
