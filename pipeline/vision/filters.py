"""Blurring and sharpening."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.pipeline.base.image_libraries import ImageEnhance, cv2, without_ipp
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import Interval, Size, check_factor, check_length, int_pair, interval
from mslaunch.pipeline.vision.color import blend
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    RandomImageTransform,
    Sometimes,
    Takes,
    is_pil,
    like,
)

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / np.float32(13)


def adjust_sharpness(image: Picture, factor: float) -> Picture:
    if is_pil(image):
        return ImageEnhance.Sharpness(image).enhance(factor)
    smooth = like(image, without_ipp(cv2.filter2D, image, -1, _SMOOTH))
    for edge in np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]:
        smooth[edge] = image[edge]
    return blend(smooth, image, factor, image_first=True)


@dataclass(frozen=True)
class AdjustSharpness(ImageTransform):
    """0 blurs, 1 changes nothing and 2 sharpens."""

    sharpness_factor: float

    def __post_init__(self) -> None:
        check_factor("AdjustSharpness: sharpness_factor", self.sharpness_factor)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return adjust_sharpness(image, self.sharpness_factor)


@dataclass(frozen=True)
class RandomAdjustSharpness(Sometimes):
    """`AdjustSharpness(degree)` with probability `prob`."""

    degree: float
    prob: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        check_factor("RandomAdjustSharpness: degree", self.degree)

    def change(self, image: np.ndarray) -> np.ndarray:
        return adjust_sharpness(image, self.degree)


@dataclass(frozen=True)
class RandomSharpness(RandomImageTransform):
    """`AdjustSharpness` by a factor from `degrees`."""

    degrees: Interval = (0.1, 1.9)

    takes = Takes.BOTH

    def __post_init__(self) -> None:
        interval("RandomSharpness: degrees", self.degrees, 0)

    def draw(self, draws: Draws, image: Picture) -> float:
        return draws.uniform(*self.degrees)

    def apply(self, image: Picture, factor: float) -> Picture:
        return adjust_sharpness(image, factor)


@dataclass(frozen=True)
class GaussianBlur(ImageTransform):
    """Pairs are (width, height). A sigma of None or 0 is `0.15 * kernel_size + 0.35`."""

    kernel_size: Size
    sigma: float | Interval | None = None

    def __post_init__(self) -> None:
        kernel = int_pair("GaussianBlur: kernel_size", self.kernel_size)
        if not kernel[0] % 2 == kernel[1] % 2 == 1:
            raise ValueError(f"GaussianBlur: kernel_size must be odd, got {self.kernel_size}")
        given: Any = self.sigma if isinstance(self.sigma, list | tuple) else [0 if self.sigma is None else self.sigma]
        check_length("GaussianBlur: sigma", given, 1, 2)
        for sigma in given:
            check_factor("GaussianBlur: sigma", sigma)
        usual = np.array(kernel, np.float32) * np.float32(0.15) + np.float32(0.35)
        sigmas = [float(np.float32(sigma or default)) for sigma, default in zip(given, usual, strict=False)]
        self._keep(_kernel=kernel, _sigmas=sigmas)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return like(image, without_ipp(cv2.GaussianBlur, image, self._kernel, self._sigmas[0], sigmaY=self._sigmas[-1]))
