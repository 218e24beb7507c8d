"""Cutting parts out of an image."""

from dataclasses import dataclass

from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import Color, Size, int_pair, margins, rgb
from mslaunch.pipeline.vision.boxes import Box
from mslaunch.pipeline.vision.enums import Border
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    RandomImageTransform,
    Takes,
    common_size,
    is_pil,
    size_of,
)
from mslaunch.pipeline.vision.padding import pad


def cut(image: Picture, box: Box) -> Picture:
    """Of an array, this is a view."""
    top, left, height, width = box
    if is_pil(image):
        return image.crop((left, top, left + width, top + height))
    return image[top : top + height, left : left + width]


def crop(image: Picture, box: Box) -> Picture:
    return cut(image, box) if is_pil(image) else cut(image, box).copy()


@dataclass(frozen=True)
class CenterCrop(ImageTransform):
    """Cut `size` from the middle. A smaller image is padded with zeros."""

    size: Size

    takes = Takes.BOTH

    def __post_init__(self) -> None:
        self._keep(_size=int_pair("CenterCrop: size", self.size))

    def apply(self, image: Picture) -> Picture:
        height, width = self._size
        spare_rows, spare_columns = size_of(image)[0] - height, size_of(image)[1] - width
        if is_pil(image):
            return crop(image, (round(spare_rows / 2), round(spare_columns / 2), height, width))
        if spare_rows < 0 or spare_columns < 0:
            rows, columns = max(-spare_rows, 0), max(-spare_columns, 0)
            sides = (columns + 1) // 2, (rows + 1) // 2, columns // 2, rows // 2
            image = pad(image, sides, (0, 0, 0), Border.CONSTANT)
        return crop(image, (max(spare_rows, 0) // 2, max(spare_columns, 0) // 2, height, width))


@dataclass(frozen=True)
class RandomCrop(RandomImageTransform):
    """Pad, then cut `size` from a random place. `pad_if_needed` adds what is still missing to both sides."""

    size: Size
    padding: Size | None = None
    pad_if_needed: bool = False
    fill_value: Color = 0
    padding_mode: Border = Border.CONSTANT

    takes = Takes.BOTH
    takes_many = True

    def __post_init__(self) -> None:
        name = type(self).__name__
        check_type(f"{name}: pad_if_needed", self.pad_if_needed, bool)
        check_type(f"{name}: padding_mode", self.padding_mode, Border)
        self._keep(
            _size=int_pair(f"{name}: size", self.size),
            _margins=margins(f"{name}: padding", 0 if self.padding is None else self.padding),
            _fill=rgb(f"{name}: fill_value", self.fill_value),
        )

    def _borders(self, height: int, width: int) -> list[tuple[int, int, int, int]]:
        """The paddings to add in turn."""
        left, top, right, bottom = self._margins
        rows = max(self._size[0] - height - top - bottom, 0)
        columns = max(self._size[1] - width - left - right, 0)
        if (rows or columns) and not self.pad_if_needed:
            raise ValueError(
                f"{type(self).__name__}: cannot cut {self._size} from an image of "
                f"{(height + top + bottom, width + left + right)}. Resize it first, or pass pad_if_needed=True."
            )
        return [sides for sides in (self._margins, (0, rows, 0, rows), (columns, 0, columns, 0)) if any(sides)]

    def draw(self, draws: Draws, *images: Picture) -> tuple[int, int]:
        """(top, left) in the padded image."""
        height, width = common_size(type(self).__name__, images)
        for left, top, right, bottom in self._borders(height, width):
            height, width = height + top + bottom, width + left + right
        return draws.integer(0, height - self._size[0]), draws.integer(0, width - self._size[1])

    def apply(self, image: Picture, corner: tuple[int, int]) -> Picture:
        for sides in self._borders(*size_of(image)):
            image = pad(image, sides, self._fill, self.padding_mode)
        return crop(image, (*corner, *self._size))
