"""Brightness, contrast, saturation and hue."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Union

import numpy as np

from mslaunch.pipeline.base.argument_types import NonNegative, Range
from mslaunch.pipeline.base.image_libraries import Image, ImageEnhance, cv2, without_ipp
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import Factors, Interval, spread
from mslaunch.pipeline.vision.color_spaces import convert_color
from mslaunch.pipeline.vision.enums import ConvertMode
from mslaunch.pipeline.vision.images import (
    OPENCV_STAND_INS,
    ImageTransform,
    Picture,
    RandomImageTransform,
    Takes,
    channels_of,
    check_channels,
    for_opencv,
    is_pil,
    like,
)


def blend(base: np.ndarray, image: np.ndarray, factor: float, image_first: bool = False) -> np.ndarray:
    """Blend from `base` (factor 0) to `image` (factor 1), overwriting `base`.

    The order of the two terms decides the rounding. `image_first` picks the order that MindSpore has in that
    transform.
    """
    factor = float(np.float32(factor))
    terms = (image, factor, base, 1 - factor) if image_first else (base, 1 - factor, image, factor)
    return like(image, cv2.addWeighted(*terms, 0, base))


def _grey(image: np.ndarray) -> np.ndarray:
    return convert_color(image, ConvertMode.COLOR_RGB2GRAY)


def adjust_brightness(image: Picture, factor: float) -> Picture:
    if is_pil(image):
        return ImageEnhance.Brightness(image).enhance(factor)
    if image.dtype.char in OPENCV_STAND_INS:
        return adjust_brightness(for_opencv(image), factor).astype(image.dtype)
    if image.dtype == np.uint8:
        return like(image, cv2.convertScaleAbs(image, alpha=factor))
    return like(image, cv2.addWeighted(image, float(np.float32(factor)), image, 0, 0))


def adjust_contrast(image: Picture, factor: float) -> Picture:
    if is_pil(image):
        return ImageEnhance.Contrast(image).enhance(factor)
    check_channels("Adjusting contrast", image, 3)
    mean = cv2.mean(_grey(image))[0]
    return blend(np.full(image.shape, mean if image.dtype.kind == "f" else round(mean), image.dtype), image, factor)


def adjust_saturation(image: Picture, factor: float, image_first: bool = False) -> Picture:
    if is_pil(image):
        return ImageEnhance.Color(image).enhance(factor)
    check_channels("Adjusting saturation", image, 3)
    return blend(convert_color(_grey(image), ConvertMode.COLOR_GRAY2RGB), image, factor, image_first)


def adjust_hue(image: Picture, turn: float) -> Picture:
    """`turn` is a fraction of the colour circle."""
    if is_pil(image):
        if channels_of(image) == 1 and image.mode != "P":
            return image
        hue, *rest = image.convert("HSV").split()
        hue = Image.fromarray(np.asarray(hue) + np.uint8(int(turn * 255) % 256))
        return Image.merge("HSV", (hue, *rest)).convert(image.mode)
    check_channels("Adjusting hue", image, 3)
    hsv = without_ipp(cv2.cvtColor, image, cv2.COLOR_RGB2HSV_FULL)
    if image.dtype == np.uint8:
        hsv[..., 0] += np.uint8(int(np.float32(turn) * np.float32(255)) % 256)
    else:
        hsv[..., 0] = (hsv[..., 0] + turn * 360) % 360
    return without_ipp(cv2.cvtColor, hsv, cv2.COLOR_HSV2RGB_FULL)


_ADJUSTMENTS = (adjust_brightness, adjust_contrast, adjust_saturation, adjust_hue)
_NO_CHANGE = (1, 1, 1, 0)


@dataclass
class RandomColorAdjust(RandomImageTransform):
    """Adjust brightness, contrast, saturation and hue by random amounts, in a random order.

    Each argument is (smallest, largest), or a distance to each side of no change: `brightness=0.4` means (0.6, 1.4).
    The first three are factors. `hue` is a fraction of the colour circle, within ±0.5.
    """

    brightness: Union[float, Interval] = (1, 1)
    contrast: Union[float, Interval] = (1, 1)
    saturation: Union[float, Interval] = (1, 1)
    hue: Union[float, Interval] = (0, 0)

    takes = Takes.BOTH

    def check(self) -> None:
        _ = self.intervals

    @cached_property
    def intervals(self) -> tuple[tuple[float, float], ...]:
        return (
            spread("RandomColorAdjust: brightness", self.brightness, 1, 0),
            spread("RandomColorAdjust: contrast", self.contrast, 1, 0),
            spread("RandomColorAdjust: saturation", self.saturation, 1, 0),
            spread("RandomColorAdjust: hue", self.hue, 0, -0.5, 0.5),
        )

    def draw(self, draws: Draws, image: Picture) -> list[tuple[int, float]]:
        """(which adjustment, its factor), in the order of use."""
        factors = [draws.uniform(low, high) for low, high in self.intervals]
        return [(which, factors[which]) for which in draws.permutation(4)]

    def apply(self, image: Picture, steps: list[tuple[int, float]]) -> Picture:
        for which, factor in steps:
            # MindSpore takes a PIL image through HSV even for a turn of 0, which changes it a little.
            if factor != _NO_CHANGE[which] or (is_pil(image) and _ADJUSTMENTS[which] is adjust_hue):
                image = _ADJUSTMENTS[which](image, factor)
        return image


@dataclass
class AdjustBrightness(ImageTransform):
    """Multiply every value by `brightness_factor`: 0 gives black, and 1 the image itself."""

    brightness_factor: NonNegative

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return adjust_brightness(image, self.brightness_factor)


@dataclass
class AdjustContrast(ImageTransform):
    """Scale the contrast by `contrast_factor`: 0 gives the image's mean grey, and 1 the image itself."""

    contrast_factor: NonNegative

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return adjust_contrast(image, self.contrast_factor)


@dataclass
class AdjustSaturation(ImageTransform):
    """Scale the saturation by `saturation_factor`: 0 gives the image in grey, and 1 the image itself."""

    saturation_factor: NonNegative

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return adjust_saturation(image, self.saturation_factor)


@dataclass
class AdjustHue(ImageTransform):
    """Turn the hue by `hue_factor`, a fraction of the colour circle from -0.5 to 0.5."""

    hue_factor: Annotated[float, Range(-0.5, 0.5)]

    takes = Takes.BOTH

    def apply(self, image: Picture) -> Picture:
        return adjust_hue(image, self.hue_factor)


@dataclass
class RandomColor(RandomImageTransform):
    """`AdjustSaturation` by a random factor from `degrees`, (smallest, largest)."""

    degrees: Factors = (0.1, 1.9)

    takes = Takes.BOTH

    def draw(self, draws: Draws, image: Picture) -> float:
        return draws.uniform(*self.degrees)

    def apply(self, image: Picture, factor: float) -> Picture:
        return adjust_saturation(image, factor, image_first=True)


# The principal components of ImageNet's colours, a column each, times their eigenvalues (Krizhevsky et al., 2012).
_LIGHTS = np.array([[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.8140], [-0.5836, -0.6948, 0.4203]]) * (
    np.array([55.46, 4.794, 1.148])
)


@dataclass
class RandomLighting(RandomImageTransform):
    """Add AlexNet's colour noise, of strength `alpha`, to an RGB image with values from 0 to 255."""

    alpha: NonNegative = 0.05

    takes = Takes.BOTH

    def draw(self, draws: Draws, image: Picture) -> list[float]:
        return (_LIGHTS @ draws.generator().normal(0, self.alpha, 3)).tolist()

    def apply(self, image: Picture, shifts: list[float]) -> Picture:
        if is_pil(image):
            return Image.fromarray(self.apply(np.asarray(image.convert("RGB")), shifts))
        check_channels("RandomLighting", image, 3)
        if image.dtype != np.uint8:
            return (image + shifts).astype(image.dtype)
        return cv2.add(image, (*map(round, shifts), 0))
