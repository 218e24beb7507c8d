"""Changing an image's size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mslaunch.pipeline.base.argument_types import Count, Whole
from mslaunch.pipeline.base.image_libraries import cv2, without_ipp
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import AreaRange, AspectRange, Size
from mslaunch.pipeline.vision.boxes import Box, draw_resized_box
from mslaunch.pipeline.vision.crop import check_inside, cut
from mslaunch.pipeline.vision.enums import Inter
from mslaunch.pipeline.vision.images import (
    OPENCV_STAND_INS,
    ImageTransform,
    Picture,
    RandomImageTransform,
    Takes,
    check_uint8,
    common_size,
    for_opencv,
    is_pil,
    like,
    size_of,
    to_pil,
)
from mslaunch.pipeline.vision.native_resize import resize_natively

OPENCV_FILTERS = {Inter.NEAREST: 0, Inter.LINEAR: 1, Inter.CUBIC: 2, Inter.AREA: 3}
PILLOW_FILTERS = {
    Inter.NEAREST: 0,
    Inter.ANTIALIAS: 1,
    Inter.LINEAR: 2,
    Inter.CUBIC: 3,
    Inter.AREA: 4,
    Inter.PILCUBIC: 3,
}


def resize(image: Picture, size: tuple[int, int], interpolation: Inter) -> Picture:
    """To (height, width)."""
    if is_pil(image):
        return image.resize(size[::-1], PILLOW_FILTERS[interpolation])
    if image.dtype.char in OPENCV_STAND_INS:
        return resize(for_opencv(image), size, interpolation).astype(image.dtype)
    resized = resize_natively(image, size, interpolation) if interpolation in (Inter.CUBIC, Inter.PILCUBIC) else None
    if resized is not None:
        return resized
    if interpolation not in OPENCV_FILTERS:
        check_uint8(f"Resizing with Inter.{interpolation.name}", image)
        # Across first, as in MindSpore. Newer Pillow picks the cheaper order, which rounds and clips differently.
        across = resize(to_pil(image), (image.shape[0], size[1]), interpolation)
        return like(image, np.array(resize(across, size, interpolation)))
    if image.dtype.char == "B" and interpolation != Inter.CUBIC:  # IPP gives the same result here
        return like(image, cv2.resize(image, size[::-1], interpolation=OPENCV_FILTERS[interpolation]))
    if image.dtype.char not in ("BbHhifd" if interpolation == Inter.NEAREST else "BHhfd"):
        raise TypeError(
            f"Cannot resize {image.dtype} with Inter.{interpolation.name}. TypeCast it to uint8 or float32."
        )
    return like(image, without_ipp(cv2.resize, image, size[::-1], interpolation=OPENCV_FILTERS[interpolation]))


def resized_size(image: Picture, size: Size) -> tuple[int, int]:
    """What `Resize(size)` makes of an image: one integer is the short side, and the long side is rounded down."""
    if isinstance(size, Sequence):
        return size[0], size[1]
    height, width = size_of(image)
    if is_pil(image):  # MindSpore goes through a float here, which can fall a pixel short
        return (int(size / (width / height)), size) if width < height else (size, int(size * (width / height)))
    short = min(height, width)
    return height * size // short, width * size // short


@dataclass
class Resize(ImageTransform):
    """Resize to `size`: (height, width), or one integer for the short side, which keeps the aspect ratio."""

    size: Size
    interpolation: Inter = Inter.LINEAR

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return resize(image, resized_size(image, self.size), self.interpolation)


@dataclass
class RandomResizedCrop(RandomImageTransform):
    """Cut a random box and resize it to `size`, (height, width) or one side of a square.

    `scale` bounds the box's share of the area, and `ratio` its width over its height. If no box fits in `max_attempts`
    tries, the largest centred one is taken.
    """

    size: Size
    scale: AreaRange = (0.08, 1.0)
    ratio: AspectRange = (3 / 4, 4 / 3)
    interpolation: Inter = Inter.BILINEAR
    max_attempts: Count = 10

    takes = Takes.BOTH
    takes_many = True

    def draw(self, draws: Draws, *images: Picture) -> Box:
        height, width = common_size(type(self).__name__, images)
        return draw_resized_box(draws, height, width, self.scale, self.ratio, self.max_attempts)

    def apply(self, image: Picture, box: Box) -> Picture:
        return resize(cut(image, box), self._size, self.interpolation)


@dataclass
class RandomResize(RandomImageTransform):
    """`Resize` with an interpolation chosen at random: nearest, linear, cubic or area."""

    size: Size

    def draw(self, draws: Draws, image: np.ndarray) -> Inter:
        return list(OPENCV_FILTERS)[draws.integer(0, len(OPENCV_FILTERS) - 1)]

    def apply(self, image: np.ndarray, interpolation: Inter) -> np.ndarray:
        return resize(image, resized_size(image, self.size), interpolation)


@dataclass
class ResizedCrop(ImageTransform):
    """Cut the box of `height` and `width` at (`top`, `left`), and resize it to `size`. One integer means a square."""

    top: Whole
    left: Whole
    height: Count
    width: Count
    size: Size
    interpolation: Inter = Inter.BILINEAR

    def apply(self, image: np.ndarray) -> np.ndarray:
        box = self.top, self.left, self.height, self.width
        check_inside("ResizedCrop", image, box)
        return resize(cut(image, box), self._size, self.interpolation)
