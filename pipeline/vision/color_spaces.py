"""Converting between RGB, grey and HSV."""

from dataclasses import dataclass

import numpy as np

from mslaunch.pipeline.base.checks import check_choice, check_type
from mslaunch.pipeline.base.image_libraries import cv2, without_ipp
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision.enums import ConvertMode
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    Sometimes,
    Takes,
    channels_of,
    check_channels,
    check_three_channels,
)

_TO_GREY = ConvertMode.COLOR_RGB2GRAY
_PIXEL_SHAPES = {
    mode: {"GRAY": (), "BGR": (3,), "RGB": (3,)}.get(mode.name.partition("2")[2], (4,)) for mode in ConvertMode
}


def convert_color(image: np.ndarray, mode: ConvertMode) -> np.ndarray:
    if image.dtype.char != "B":
        return without_ipp(cv2.cvtColor, image, mode)
    out = np.empty(image.shape[:2] + _PIXEL_SHAPES[mode], np.uint8)  # OpenCV would wait for the GIL to make one
    loops = extension.loops() if mode == _TO_GREY and image.flags.c_contiguous else None
    return out if loops and loops.grey_pixels(image, out) else cv2.cvtColor(image, mode, out)  # IPP agrees on bytes


@dataclass(frozen=True)
class ConvertColor(ImageTransform):
    """OpenCV's `cvtColor`. Grey comes out as (H, W)."""

    convert_mode: ConvertMode

    def __post_init__(self) -> None:
        check_type("ConvertColor: convert_mode", self.convert_mode, ConvertMode)
        from_grey = self.convert_mode in (ConvertMode.COLOR_GRAY2RGB, ConvertMode.COLOR_GRAY2RGBA)
        self._keep(_channels=(1,) if from_grey else (3, 4))

    def apply(self, image: np.ndarray) -> np.ndarray:
        check_channels("ConvertColor", image, *self._channels)
        return convert_color(image, self.convert_mode)


def _grey(image: Picture, channels: int) -> Picture:
    return image.convert("L").convert("RGB") if channels > 1 else image.convert("L")


@dataclass(frozen=True)
class Grayscale(ImageTransform):
    """Convert to grey, in one channel or repeated in three."""

    num_output_channels: int = 1

    takes = Takes.PIL

    def __post_init__(self) -> None:
        check_type("Grayscale: num_output_channels", self.num_output_channels, int)
        check_choice("Grayscale: num_output_channels", self.num_output_channels, (1, 3))

    def apply(self, image: Picture) -> Picture:
        return _grey(image, self.num_output_channels)


@dataclass(frozen=True)
class RandomGrayscale(Sometimes):
    """Convert to grey with probability `prob`. A colour image keeps three channels."""

    prob: float = 0.1

    takes = Takes.PIL

    def change(self, image: Picture) -> Picture:
        return _grey(image, channels_of(image))


@dataclass(frozen=True)
class _PlaneConversion(ImageTransform):
    is_hwc: bool = False

    def __post_init__(self) -> None:
        check_type(f"{type(self).__name__}: is_hwc", self.is_hwc, bool)

    def convert(self, planes: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError

    def apply(self, image: np.ndarray) -> np.ndarray:
        axis = 2 if self.is_hwc else 0
        check_three_channels(type(self).__name__, image, self.is_hwc)
        return np.stack(self.convert(np.moveaxis(image, axis, 0).astype(np.float64, order="C")), axis)


@dataclass(frozen=True)
class RgbToHsv(_PlaneConversion):
    """RGB to hue, saturation and value, all from 0 to 1, in float64."""

    def convert(self, planes: np.ndarray) -> list[np.ndarray]:
        red, green, blue = planes
        value = planes.max(axis=0)
        chroma = value - planes.min(axis=0)
        offset = np.select(
            [value == red, value == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma
        )
        hue = np.divide(offset, 6 * chroma, out=np.zeros_like(value), where=chroma > 0) % 1
        return [hue, np.divide(chroma, value, out=np.zeros_like(value), where=chroma > 0), value]


@dataclass(frozen=True)
class HsvToRgb(_PlaneConversion):
    """The inverse of `RgbToHsv`."""

    def convert(self, planes: np.ndarray) -> list[np.ndarray]:
        hue, saturation, value = planes
        sixths = ((start + hue * 6) % 6 for start in (5, 3, 1))
        return [value * (1 - saturation * np.minimum(sixth, 4 - sixth).clip(0, 1)) for sixth in sixths]
