"""Mirroring an image."""

from dataclasses import dataclass

from mslaunch.pipeline.base.argument_types import Probability
from mslaunch.pipeline.base.image_libraries import Image, cv2
from mslaunch.pipeline.vision.images import ImageTransform, Picture, Sometimes, Takes, is_pil, like, suits_opencv


def flip_horizontally(image: Picture) -> Picture:
    if is_pil(image):
        return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return like(image, cv2.flip(image, 1)) if suits_opencv(image) else image[:, ::-1].copy()


def flip_vertically(image: Picture) -> Picture:
    return image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if is_pil(image) else image[::-1].copy()


@dataclass
class HorizontalFlip(ImageTransform):
    """Mirror left to right."""

    def apply(self, image: Picture) -> Picture:
        return flip_horizontally(image)


@dataclass
class VerticalFlip(ImageTransform):
    """Mirror top to bottom."""

    def apply(self, image: Picture) -> Picture:
        return flip_vertically(image)


@dataclass
class RandomHorizontalFlip(Sometimes):
    """Mirror left to right with probability `prob`."""

    prob: Probability = 0.5

    takes = Takes.BOTH
    takes_many = True

    def change(self, image: Picture) -> Picture:
        return flip_horizontally(image)


@dataclass
class RandomVerticalFlip(Sometimes):
    """Mirror top to bottom with probability `prob`."""

    prob: Probability = 0.5

    takes = Takes.BOTH
    takes_many = True

    def change(self, image: Picture) -> Picture:
        return flip_vertically(image)
