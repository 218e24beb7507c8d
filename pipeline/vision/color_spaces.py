"""Converting between RGB, grey and HSV."""

from dataclasses import dataclass

import numpy as np

from mslaunch.pipeline.base.argument_types import Probability
from mslaunch.pipeline.base.checks import check_choice
from mslaunch.pipeline.base.image_libraries import cv2, without_ipp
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


def convert_color(image: np.ndarray, mode: ConvertMode) -> np.ndarray:
    if image.dtype == np.uint8:  # IPP gives the same result for bytes
        return cv2.cvtColor(image, mode)
    return without_ipp(cv2.cvtColor, image, mode)


@dataclass
class ConvertColor(ImageTransform):
    """Convert between RGB, BGR, their forms with alpha, and grey, as `convert_mode` says. Grey comes out as (H, W)."""

    convert_mode: ConvertMode

    def apply(self, image: np.ndarray) -> np.ndarray:
        if self.convert_mode in (ConvertMode.COLOR_GRAY2RGB, ConvertMode.COLOR_GRAY2RGBA):
            check_channels("ConvertColor", image, 1)
        else:
            check_channels("ConvertColor", image, 3, 4)
        return convert_color(image, self.convert_mode)


def _grey(image: Picture, channels: int) -> Picture:
    return image.convert("L").convert("RGB") if channels > 1 else image.convert("L")


@dataclass
class Grayscale(ImageTransform):
    """Convert to grey, in one channel or, with `num_output_channels=3`, repeated in three."""

    num_output_channels: int = 1

    takes = Takes.PIL

    def check(self) -> None:
        check_choice("Grayscale: num_output_channels", self.num_output_channels, (1, 3))

    def apply(self, image: Picture) -> Picture:
        return _grey(image, self.num_output_channels)


@dataclass
class RandomGrayscale(Sometimes):
    """Convert to grey with probability `prob`. A colour image keeps three channels."""

    prob: Probability = 0.1

    takes = Takes.PIL

    def change(self, image: Picture) -> Picture:
        return _grey(image, channels_of(image))


@dataclass
class _PlaneConversion(ImageTransform):
    is_hwc: bool = False

    def convert(self, planes: np.ndarray) -> list[np.ndarray]:
        raise NotImplementedError

    def apply(self, image: np.ndarray) -> np.ndarray:
        axis = 2 if self.is_hwc else 0
        check_three_channels(type(self).__name__, image, self.is_hwc)
        return np.stack(self.convert(np.moveaxis(image, axis, 0).astype(np.float64, order="C")), axis)


@dataclass
class RgbToHsv(_PlaneConversion):
    """RGB to hue, saturation and value, all from 0 to 1, in float64. The image is (3, H, W) unless `is_hwc`."""

    def convert(self, planes: np.ndarray) -> list[np.ndarray]:
        red, green, blue = planes
        value = planes.max(axis=0)
        chroma = value - planes.min(axis=0)
        offset = np.select(
            [value == red, value == green], [green - blue, blue - red + 2 * chroma], red - green + 4 * chroma
        )
        hue = np.divide(offset, 6 * chroma, out=np.zeros_like(value), where=chroma > 0) % 1
        return [hue, np.divide(chroma, value, out=np.zeros_like(value), where=chroma > 0), value]


@dataclass
class HsvToRgb(_PlaneConversion):
    """Hue, saturation and value, from 0 to 1, to RGB in float64. The image is (3, H, W) unless `is_hwc`."""

    def convert(self, planes: np.ndarray) -> list[np.ndarray]:
        hue, saturation, value = planes
        sixths = ((start + hue * 6) % 6 for start in (5, 3, 1))
        return [value * (1 - saturation * np.minimum(sixth, 4 - sixth).clip(0, 1)) for sixth in sixths]
