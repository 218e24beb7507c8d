"""Adding a border to an image."""

from dataclasses import dataclass

import numpy as np

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.base.image_libraries import Image, ImageOps, cv2
from mslaunch.pipeline.vision.arguments import Color, Size, int_pair, margins, rgb
from mslaunch.pipeline.vision.enums import Border
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    Takes,
    channels_of,
    is_pil,
    like,
    suits_opencv,
)

_OPENCV_BORDERS = {Border.CONSTANT: 0, Border.EDGE: 1, Border.SYMMETRIC: 2, Border.REFLECT: 4}


def pillow_fill(image: Picture, fill: tuple[int, int, int]) -> int | tuple[int, ...]:
    return fill if channels_of(image) >= 3 else fill[0]


def pad(image: Picture, sides: tuple[int, int, int, int], fill: tuple[int, int, int], mode: Border) -> Picture:
    """`sides` is (left, top, right, bottom)."""
    left, top, right, bottom = sides
    if is_pil(image):
        if mode == Border.CONSTANT:
            return ImageOps.expand(image, sides, pillow_fill(image, fill))
        padded = Image.fromarray(pad(np.asarray(image), sides, fill, mode))
        if image.mode == "P":
            padded.putpalette(image.getpalette())
        return padded
    if suits_opencv(image):
        return like(image, cv2.copyMakeBorder(image, top, bottom, left, right, _OPENCV_BORDERS[mode], value=fill))
    widths = [(top, bottom), (left, right), (0, 0)][: image.ndim]
    if mode != Border.CONSTANT:
        return np.pad(image, widths, mode.value)
    padded = np.pad(image, widths)
    padded[...] = fill if channels_of(image) == 3 else fill[0]
    padded[top : top + image.shape[0], left : left + image.shape[1]] = image
    return padded


@dataclass(frozen=True)
class Pad(ImageTransform):
    """Add `padding`: (left, top, right, bottom), or (left and right, top and bottom), or one width all round."""

    padding: Size
    fill_value: Color = 0
    padding_mode: Border = Border.CONSTANT

    takes = Takes.BOTH
    _costs_a_copy = "Bf"

    def __post_init__(self) -> None:
        check_type("Pad: padding_mode", self.padding_mode, Border)
        self._keep(_margins=margins("Pad: padding", self.padding), _fill=rgb("Pad: fill_value", self.fill_value))

    def apply(self, image: Picture) -> Picture:
        return pad(image, self._margins, self._fill, self.padding_mode)


@dataclass(frozen=True)
class PadToSize(ImageTransform):
    """Pad to `size`, with the image at `offset` (top, left), or in the middle."""

    size: Size
    offset: Size | None = None
    fill_value: Color = 0
    padding_mode: Border = Border.CONSTANT

    _costs_a_copy = "Bf"

    def __post_init__(self) -> None:
        check_type("PadToSize: padding_mode", self.padding_mode, Border)
        self._keep(
            _size=int_pair("PadToSize: size", self.size),
            _offset=None if self.offset in (None, (), []) else int_pair("PadToSize: offset", self.offset, 0),
            _fill=rgb("PadToSize: fill_value", self.fill_value),
        )

    def apply(self, image: np.ndarray) -> np.ndarray:
        rows, columns = self._size[0] - image.shape[0], self._size[1] - image.shape[1]
        top, left = self._offset or (rows // 2, columns // 2)
        sides = left, top, columns - left, rows - top
        if min(sides) < 0:
            raise ValueError(
                f"PadToSize: an image of {image.shape[:2]} does not fit in {self._size} at offset {self.offset}. "
                "Resize it first."
            )
        return pad(image, sides, self._fill, self.padding_mode)
