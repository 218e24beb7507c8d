"""Blurring and sharpening."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Optional, Union

import numpy as np

from mslaunch.pipeline.base.argument_types import NonNegative, Probability
from mslaunch.pipeline.base.checks import check_length, check_number
from mslaunch.pipeline.base.image_libraries import ImageEnhance, cv2, without_ipp
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.vision.arguments import MAX_SIDE, Factors, Size
from mslaunch.pipeline.vision.color import blend
from mslaunch.pipeline.vision.images import (
    ImageTransform,
    Picture,
    RandomImageTransform,
    Sometimes,
    Takes,
    for_opencv,
    is_pil,
    like,
)

_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / np.float32(13)


def adjust_sharpness(image: Picture, factor: float) -> Picture:
    if is_pil(image):
        return ImageEnhance.Sharpness(image).enhance(factor)
    image = for_opencv(image)
    smooth = like(image, without_ipp(cv2.filter2D, image, -1, _SMOOTH))
    for edge in np.s_[0], np.s_[-1], np.s_[:, 0], np.s_[:, -1]:
        smooth[edge] = image[edge]
    return blend(smooth, image, factor, image_first=True)


@dataclass
class AdjustSharpness(ImageTransform):
    """Scale the sharpness by `sharpness_factor`: 0 blurs, 1 changes nothing and 2 sharpens."""

    sharpness_factor: NonNegative

    def apply(self, image: np.ndarray) -> np.ndarray:
        return adjust_sharpness(image, self.sharpness_factor)


@dataclass
class RandomAdjustSharpness(Sometimes):
    """`AdjustSharpness(degree)` with probability `prob`."""

    degree: NonNegative
    prob: Probability = 0.5

    def change(self, image: np.ndarray) -> np.ndarray:
        return adjust_sharpness(image, self.degree)


@dataclass
class RandomSharpness(RandomImageTransform):
    """`AdjustSharpness` by a random factor from `degrees`, (smallest, largest)."""

    degrees: Factors = (0.1, 1.9)

    takes = Takes.BOTH

    def draw(self, draws: Draws, image: Picture) -> float:
        return draws.uniform(*self.degrees)

    def apply(self, image: Picture, factor: float) -> Picture:
        return adjust_sharpness(image, factor)


def _sigmas(name: str, value: Any) -> list[float]:
    sigmas = list(value) if isinstance(value, (list, tuple)) else [value]
    check_length(name, sigmas, 1, 2)
    for sigma in sigmas:
        check_number(name, sigma, 0, MAX_SIDE)
    return sigmas


@dataclass
class GaussianBlur(ImageTransform):
    """Blur with a Gaussian kernel of odd `kernel_size` and standard deviation `sigma`.

    Each is one number, or (width, height). A sigma of None or 0 means `0.15 * kernel_size + 0.35`.
    """

    kernel_size: Size
    sigma: Optional[Annotated[Union[float, Sequence[float]], _sigmas]] = None

    _kernel_size: ClassVar[tuple[int, int]]
    _sigma = (0.0,)  # replaced by the normal form of `sigma`, if that is given

    def check(self) -> None:
        if not all(side % 2 for side in self._kernel_size):
            raise self.refuse(f"kernel_size must be odd, got {self.kernel_size}")

    def apply(self, image: np.ndarray) -> np.ndarray:
        defaults = np.array(self._kernel_size, np.float32) * np.float32(0.15) + np.float32(0.35)
        sigmas = [float(np.float32(sigma or default)) for sigma, default in zip(self._sigma, defaults)]
        image = for_opencv(image)
        return like(image, without_ipp(cv2.GaussianBlur, image, self._kernel_size, sigmas[0], sigmaY=sigmas[-1]))
