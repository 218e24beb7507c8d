"""Adding a border to an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Optional, Union

import numpy as np

from mslaunch.pipeline.base.image_libraries import Image, ImageOps, cv2
from mslaunch.pipeline.vision.arguments import Color, Padding, Size, int_pair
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


@dataclass
class Pad(ImageTransform):
    """Add `padding`: (left, top, right, bottom), or (left and right, top and bottom), or one width all round.

    `padding_mode` says what the border holds. For `Border.CONSTANT` that is `fill_value`, one level or (R, G, B).
    """

    padding: Padding
    fill_value: Color = 0
    padding_mode: Border = Border.CONSTANT

    takes = Takes.BOTH
    _padding: ClassVar[tuple[int, int, int, int]]

    def apply(self, image: Picture) -> Picture:
        return pad(image, self._padding, self._fill_value, self.padding_mode)


def _top_left(name: str, value: Any) -> tuple[int, int] | None:
    return None if value in ((), []) else int_pair(name, value, 0)


@dataclass
class PadToSize(ImageTransform):
    """Pad to `size` as `Pad` does, with the image at `offset`, (top, left), or else in the middle."""

    size: Size
    offset: Optional[Annotated[Union[int, Sequence[int]], _top_left]] = None
    fill_value: Color = 0
    padding_mode: Border = Border.CONSTANT

    _offset: ClassVar[Optional[tuple[int, int]]] = None

    def apply(self, image: np.ndarray) -> np.ndarray:
        rows, columns = self._size[0] - image.shape[0], self._size[1] - image.shape[1]
        top, left = self._offset or (rows // 2, columns // 2)
        sides = left, top, columns - left, rows - top
        if min(sides) < 0:
            raise ValueError(
                f"PadToSize: an image of {image.shape[:2]} does not fit in {self._size} at offset {self.offset}. "
                "Resize it first."
            )
        return pad(image, sides, self._fill_value, self.padding_mode)
