"""Brightness, contrast, saturation and hue."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import Interval, spread
from mslaunch.pipeline.vision.images import (
    Picture,
    RandomImageTransform,
    Takes,
    channels_of,
    check_channels,
    is_pil,
    like,
)
from mslaunch.pipeline.vision.libraries import Image, ImageEnhance, cv2, without_ipp


def blend(base: np.ndarray, image: np.ndarray, factor: float) -> np.ndarray:
    """`base` at factor 0, `image` at 1, and further from `base` beyond."""
    factor = float(np.float32(factor))
    return like(image, cv2.addWeighted(base, 1 - factor, image, factor, 0))


def adjust_brightness(image: Picture, factor: float) -> Picture:
    if is_pil(image):
        return ImageEnhance.Brightness(image).enhance(factor)
    if image.dtype == np.uint8:
        return like(image, cv2.convertScaleAbs(image, alpha=factor))
    return like(image, cv2.addWeighted(image, float(np.float32(factor)), image, 0, 0))


def adjust_contrast(image: Picture, factor: float) -> Picture:
    if is_pil(image):
        return ImageEnhance.Contrast(image).enhance(factor)
    check_channels("Adjusting contrast", image, 3)
    mean = cv2.mean(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY))[0]
    return blend(np.full_like(image, mean if image.dtype.kind == "f" else round(mean)), image, factor)


def adjust_saturation(image: Picture, factor: float) -> Picture:
    if is_pil(image):
        return ImageEnhance.Color(image).enhance(factor)
    check_channels("Adjusting saturation", image, 3)
    return blend(cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB), image, factor)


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


@dataclass(frozen=True)
class RandomColorAdjust(RandomImageTransform):
    """Adjust all four in a random order. Each is an interval, or how far it may stray from no change."""

    brightness: float | Interval = (1, 1)
    contrast: float | Interval = (1, 1)
    saturation: float | Interval = (1, 1)
    hue: float | Interval = (0, 0)

    takes = Takes.BOTH

    def __post_init__(self) -> None:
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
            if factor != _NO_CHANGE[which] or (is_pil(image) and which == 3):
                image = _ADJUSTMENTS[which](image, factor)
        return image
