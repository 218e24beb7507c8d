"""What transforms of one image share: an image is an array, (H, W) or (H, W, C), or a PIL image."""

from enum import Enum, auto
from typing import Any, ClassVar

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.argument_types import CheckedFields
from mslaunch.pipeline.base.image_libraries import Image
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import RandomTransform, Transform, as_tuple

Picture = Any  # an array or a PIL image
OPENCV_STAND_INS = {"?": np.uint8, "e": np.float32}  # by the code of a type that OpenCV lacks


class Takes(Enum):
    """Which kinds of image a transform's `apply` handles. An image of the other kind is converted first."""

    ARRAY = auto()
    PIL = auto()
    BOTH = auto()


def is_pil(image: Picture) -> bool:
    return not isinstance(image, np.ndarray)


def size_of(image: Picture) -> tuple[int, int]:
    """(height, width)."""
    return (image.shape[0], image.shape[1]) if isinstance(image, np.ndarray) else image.size[::-1]


def channels_of(image: Picture) -> int:
    if is_pil(image):
        return len(image.getbands())
    return 1 if image.ndim == 2 else image.shape[-1]


def to_pil(image: Picture) -> Picture:
    if is_pil(image):
        return image
    return Image.fromarray(image[..., 0] if image.shape[2:] == (1,) else image)


def suits_opencv(image: np.ndarray) -> bool:
    """False for what OpenCV refuses or silently narrows, such as an int64 mask."""
    return image.dtype.char in "BbHhifd" and channels_of(image) <= 4


def for_opencv(image: np.ndarray) -> np.ndarray:
    """The image in a type that OpenCV computes with, if it is a bool mask or in half precision."""
    return image.astype(OPENCV_STAND_INS.get(image.dtype.char, image.dtype), copy=False)


def is_image_stack(stack: np.ndarray) -> bool:
    return stack.ndim in (3, 4) and stack.dtype.kind in "biuf" and stack.size > 0


def like(image: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Restore the channel axis of an (H, W, 1) image, which OpenCV and Pillow drop from their results."""
    return result[..., None] if result.ndim < image.ndim else result


def check_image(name: str, image: Picture) -> None:
    if is_pil(image):
        return
    if image.ndim < 2 or image.dtype.kind not in "biuf" or not image.size:
        encoded = image.dtype.kind == "S" or (image.ndim == 1 and image.dtype == np.uint8)
        advice = "Put Decode() before it." if encoded else "Check `input_columns`."
        raise ValueError(f"{name} needs an image, (H, W) or (H, W, C), got {image.dtype} {image.shape}. {advice}")


def check_channels(name: str, image: Picture, *counts: int) -> None:
    if channels_of(image) not in counts:
        found = f"mode {image.mode}" if is_pil(image) else f"shape {image.shape}"
        raise ValueError(f"{name} needs an (H, W, C) image with {' or '.join(map(str, counts))} channels, got {found}")


def check_three_channels(name: str, image: np.ndarray, is_hwc: bool) -> None:
    if image.ndim != 3 or image.shape[2 if is_hwc else 0] != 3:
        layout = "(H, W, 3)" if is_hwc else "(3, H, W)"
        raise ValueError(f"{name}(is_hwc={is_hwc}) needs shape {layout}, got {image.shape}")


def check_uint8(name: str, image: np.ndarray) -> None:
    if image.dtype != np.uint8:
        raise TypeError(f"{name} needs a uint8 image, got {image.dtype}. Put it before ToTensor, Rescale or Normalize.")


class ImageTransform(CheckedFields, Transform):
    """A transform of one image. An array with more axes, such as a clip, is transformed frame by frame."""

    takes: ClassVar[Takes] = Takes.ARRAY
    # The normal forms of the common fields `size` and `fill_value`, in the transforms that have them.
    _size: tuple[int, int]
    _fill_value: tuple[int, int, int]

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        return as_tuple(self._apply_to_frames(self._only_image(values)))

    def _only_image(self, values: tuple[Any, ...]) -> Picture:
        if len(values) != 1:
            raise ValueError(f"{type(self).__name__} takes one column, got {len(values)}. Check `input_columns`.")
        return self._operand(values[0])

    def _operand(self, image: Picture) -> Picture:
        if isinstance(image, np.ndarray):
            check_image(type(self).__name__, image)
            return image
        return np.array(image) if self.takes is Takes.ARRAY else image

    def _apply_to_frames(self, image: Picture, *drawn: Any) -> Any:
        if not isinstance(image, np.ndarray):
            return self.apply(image, *drawn)
        if image.ndim > 3:
            frames = [self._apply_to_frames(frame, *drawn) for frame in image]
            return tuple(map(np.stack, strict_zip(*frames))) if isinstance(frames[0], tuple) else np.stack(frames)
        if self.takes is Takes.PIL:
            check_uint8(type(self).__name__, image)
            return like(image, np.array(self.apply(to_pil(image), *drawn)))
        return self.apply(image, *drawn)


class RandomImageTransform(ImageTransform, RandomTransform):
    """Makes one random choice for all frames of a clip.

    With `takes_many` the choice also holds for every column, so that an image and its mask stay aligned.
    """

    takes_many: ClassVar[bool] = False

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        if len(values) < 2 or not self.takes_many:
            image = self._only_image(values)
            return (self._apply_to_frames(image, self.draw(draws, first_frame(image))),)
        images = [self._operand(value) for value in values]
        drawn = self.draw(draws, *map(first_frame, images))
        return tuple(self._apply_to_frames(image, drawn) for image in images)


class Sometimes(RandomImageTransform):
    """Applies `change` with probability `prob`, and otherwise returns the image as it is."""

    prob: float

    def change(self, image: Picture) -> Picture:
        raise NotImplementedError

    def draw(self, draws: Draws, *images: Picture) -> bool:
        return draws.random() < self.prob

    def apply(self, image: Picture, chosen: bool) -> Picture:
        return self.change(image) if chosen else image


def first_frame(image: Picture) -> Picture:
    return image if is_pil(image) or image.ndim <= 3 else image[(0,) * (image.ndim - 3)]


def common_size(name: str, images: tuple[Picture, ...]) -> tuple[int, int]:
    sizes = [size_of(image) for image in images]
    if sizes.count(sizes[0]) < len(sizes):
        raise ValueError(
            f"{name} makes the same change to all its input columns, so they must be of one size, got {sizes}"
        )
    return sizes[0]
