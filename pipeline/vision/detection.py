"""Transforms of an image together with its bounding boxes: rows of (x, y, width, height, anything else...)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.pipeline.base.argument_types import CheckedFields, Function, Probability
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import RandomTransform, Transform, call, is_pure
from mslaunch.pipeline.vision.boxes import Box
from mslaunch.pipeline.vision.crop import RandomCrop, cut
from mslaunch.pipeline.vision.enums import Inter
from mslaunch.pipeline.vision.flip import RandomHorizontalFlip, RandomVerticalFlip
from mslaunch.pipeline.vision.images import check_image, size_of
from mslaunch.pipeline.vision.resize import RandomResize, RandomResizedCrop, Resize, resize

Shape = tuple[int, ...]

_SLACK = 1e-3  # pixels by which rounding in an earlier transform may have pushed a box over the edge


def _image_and_boxes(name: str, values: tuple[Any, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Check a row's two columns, and return the image with a float32 copy of its boxes."""
    if len(values) != 2:
        raise ValueError(f"{name} takes two columns, an image and its boxes, got {len(values)}. Check `input_columns`.")
    image, boxes = np.asarray(values[0]), np.array(values[1], np.float32, order="C")
    check_image(name, image)
    if image.ndim > 3 or boxes.ndim != 2 or boxes.shape[1] < 4:
        raise ValueError(f"{name} needs one image and (N, 4 or more) boxes, got {image.shape} and {boxes.shape}")
    height, width = image.shape[:2]
    least, right, bottom = -_SLACK, width + 1.0, height + 1.0
    for x, y, box_width, box_height in boxes[:, :4].tolist():
        positive = x >= least and y >= least and box_width >= least and box_height >= least
        if not (positive and x + box_width < right and y + box_height < bottom):
            raise ValueError(
                f"{name}: the box {[x, y, box_width, box_height]} leaves its image, {width} wide and {height} high. "
                "Boxes are (x, y, width, height)."
            )
    return image, boxes


def _scaled(boxes: np.ndarray, before: Shape, after: Shape) -> np.ndarray:
    boxes[:, :4] *= np.array([after[1] / before[1], after[0] / before[0]] * 2, np.float32)
    return boxes


def _cropped(boxes: np.ndarray, window: Box) -> np.ndarray:
    """Clip the boxes to the window, and drop those of which nothing is left."""
    top, left, height, width = window
    origin, end = np.array([(left, top), (left + width, top + height)], np.float32)
    starts = np.maximum(boxes[:, :2], origin) - origin
    boxes[:, 2:4] = np.minimum(boxes[:, :2] + boxes[:, 2:4], end) - origin - starts
    boxes[:, :2] = starts
    return boxes[(boxes[:, 2:4] > 0).all(axis=1)]


class _WithBoxes(Transform):
    """A mixin that makes an image transform move the boxes too. It must come first among the base classes."""

    def move(self, boxes: np.ndarray, before: Shape, after: Shape, *drawn: Any) -> np.ndarray:
        return _scaled(boxes, before, after)

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        image, boxes = _image_and_boxes(type(self).__name__, values)
        drawn = (self.draw(draws, image),) if isinstance(self, RandomTransform) else ()
        result = self.apply(image, *drawn)
        return result, self.move(boxes, image.shape, result.shape, *drawn)


@dataclass
class ResizeWithBBox(_WithBoxes, Resize):
    """`Resize` for two columns: an image and its boxes, which are rows of (x, y, width, height, ...)."""


@dataclass
class RandomResizeWithBBox(_WithBoxes, RandomResize):
    """`RandomResize` for two columns: an image and its boxes, which are rows of (x, y, width, height, ...)."""


@dataclass
class RandomHorizontalFlipWithBBox(_WithBoxes, RandomHorizontalFlip):
    """`RandomHorizontalFlip` for two columns: an image and its boxes, which are rows of (x, y, width, height, ...)."""

    def move(self, boxes: np.ndarray, before: Shape, after: Shape, *drawn: Any) -> np.ndarray:
        return _mirrored(boxes, 0, before[1]) if drawn[0] else boxes


@dataclass
class RandomVerticalFlipWithBBox(_WithBoxes, RandomVerticalFlip):
    """`RandomVerticalFlip` for two columns: an image and its boxes, which are rows of (x, y, width, height, ...)."""

    def move(self, boxes: np.ndarray, before: Shape, after: Shape, *drawn: Any) -> np.ndarray:
        return _mirrored(boxes, 1, before[0]) if drawn[0] else boxes


def _mirrored(boxes: np.ndarray, axis: int, side: int) -> np.ndarray:
    boxes[:, axis] = np.maximum(side - boxes[:, axis] - boxes[:, axis + 2], 0)
    return boxes


@dataclass
class RandomCropWithBBox(_WithBoxes, RandomCrop):
    """`RandomCrop`, with boxes. They are clipped to the crop, and dropped if they are outside it."""

    def move(self, boxes: np.ndarray, before: Shape, after: Shape, *drawn: Any) -> np.ndarray:
        for left, top, _, _ in self._borders(*before[:2]):
            boxes[:, :2] += (left, top)
        return _cropped(boxes, drawn[0] + after[:2])


@dataclass
class RandomResizedCropWithBBox(_WithBoxes, RandomResizedCrop):
    """`RandomResizedCrop`, with boxes. They are clipped to the crop, and dropped if they are outside it."""

    def move(self, boxes: np.ndarray, before: Shape, after: Shape, *drawn: Any) -> np.ndarray:
        return _scaled(_cropped(boxes, drawn[0]), drawn[0][2:], after)


@dataclass
class BoundingBoxAugment(CheckedFields, Transform):
    """Run `transform` on the pixels inside each box, with probability `ratio`, and fit the result back in."""

    transform: Function
    ratio: Probability = 0.3

    @property
    def calls_user_code(self) -> bool:
        return not is_pure(self.transform)

    @property
    def is_random(self) -> bool:
        return True

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        image, boxes = _image_and_boxes("BoundingBoxAugment", values)
        image = image.copy()
        pure = is_pure(self.transform)
        for x, y, width, height in boxes[:, :4].astype(int).tolist():
            region = cut(image, (y, x, height, width))
            if draws.random() < self.ratio and region.size:
                changed = np.asarray(call(self.transform, (region if pure else region.copy(),), draws)[0])
                fits = changed.shape == region.shape
                region[...] = changed if fits else resize(changed, size_of(region), Inter.LINEAR)
        return image, boxes
