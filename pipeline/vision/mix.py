"""Mixing the images of a batch, and their one-hot labels to match."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.argument_types import AboveZero, CheckedFields, Count, Probability
from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import RandomTransform
from mslaunch.pipeline.vision.enums import ImageBatchFormat

Mixed = tuple[np.ndarray, np.ndarray]  # images and labels


class _BatchMix(CheckedFields, RandomTransform):
    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        shapes = [np.shape(value) for value in values]
        if len(shapes) != 2 or len(shapes[0]) != 4 or len(shapes[1]) not in (2, 3) or shapes[0][0] != shapes[1][0]:
            raise ValueError(
                f"{type(self).__name__} needs a batch of images and its one-hot labels, got shapes {shapes}. "
                "Put it after OneHot and batch, with both columns in `input_columns`."
            )
        return super().run(values, draws)


def _weigh(own: np.ndarray, other: np.ndarray, shares: np.ndarray) -> np.ndarray:
    shares = shares.reshape(-1, *[1] * (own.ndim - 1))
    return shares * own + (1 - shares) * other


@dataclass
class MixUpBatch(_BatchMix):
    """Blend each image, and its one-hot label, with a random one of its batch, by one Beta(alpha, alpha) share."""

    alpha: AboveZero = 1.0

    def draw(self, draws: Draws, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, float]:
        generator = draws.generator()
        return generator.permutation(len(images)), float(np.float32(generator.beta(self.alpha, self.alpha)))

    def apply(self, images: np.ndarray, labels: np.ndarray, drawn: tuple[np.ndarray, float]) -> Mixed:
        partners, share = drawn
        rows = images.reshape(len(images), 1, -1)
        if images.dtype.char in "Bfd":
            mixed = np.empty(rows.shape, rows.dtype)
            for own, partner, target in strict_zip(rows, partners, mixed):
                cv2.addWeighted(own, share, rows[partner], 1 - share, 0, target)
        else:
            mixed = _weigh(rows, rows[partners], np.array(share)).astype(images.dtype)
        return mixed.reshape(images.shape), _weigh(labels, labels[partners], np.array(share)).astype(np.float32)


@dataclass
class CutMixBatch(_BatchMix):
    """With probability `prob` for each image, paste in a box from a random image of its batch, and mix the labels.

    The box's share of the area is drawn from Beta(alpha, alpha). It takes a batch of images and its one-hot labels.
    """

    image_batch_format: ImageBatchFormat
    alpha: AboveZero = 1.0
    prob: Probability = 1.0

    def _as_nhwc(self, images: np.ndarray) -> np.ndarray:
        return images if self.image_batch_format == ImageBatchFormat.NHWC else images.transpose(0, 2, 3, 1)

    def draw(self, draws: Draws, images: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
        """Each image's partner, and where its box starts and stops, (y, x)."""
        count, height, width, channels = self._as_nhwc(images).shape
        if channels > 4:
            raise ValueError(
                f"CutMixBatch: images of shape {images.shape} are not {self.image_batch_format.name}. "
                "Check image_batch_format."
            )
        generator, size = draws.generator(), np.array([height, width])
        areas = generator.beta(self.alpha, self.alpha, (count, 1))
        areas[generator.random((count, 1)) >= self.prob] = 0
        reach = (np.sqrt(areas) * size).astype(int) // 2
        centres = generator.integers(0, size, (count, 2), endpoint=True)
        return generator.permutation(count), (centres - reach).clip(0, size - 1), (centres + reach).clip(0, size - 1)

    def apply(self, images: np.ndarray, labels: np.ndarray, drawn: tuple[np.ndarray, ...]) -> Mixed:
        partners, starts, stops = drawn
        mixed = images.copy()
        sources, targets = self._as_nhwc(images), self._as_nhwc(mixed)
        for target, partner, (top, left), (bottom, right) in strict_zip(targets, partners, starts, stops):
            target[top:bottom, left:right] = sources[partner, top:bottom, left:right]
        kept = 1 - (stops - starts).prod(axis=1) / (sources.shape[1] * sources.shape[2])
        return mixed, _weigh(labels, labels[partners], kept).astype(np.float32)


@dataclass
class MixUp(_BatchMix):
    """Blend each image, by a Beta(alpha, alpha) share of its own, with the next one of its batch.

    With `is_single=False` its partner is in the previous result instead. That is state, so the transform then runs
    in order, as a user's function does, and a resumed pipeline's first batch is not mixed.
    """

    batch_size: Count
    alpha: AboveZero
    is_single: bool = True

    @property
    def calls_user_code(self) -> bool:
        return not self.is_single

    def draw(self, draws: Draws, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if len(images) > self.batch_size:
            raise ValueError(
                f"MixUp(batch_size={self.batch_size}) got a batch of {len(images)}. "
                "Give it the same batch_size as `batch`."
            )
        return draws.generator().beta(self.alpha, self.alpha, len(images))

    def apply(self, images: np.ndarray, labels: np.ndarray, shares: np.ndarray) -> Mixed:
        others = (images, labels) if self.is_single else vars(self).get("_previous", (images, labels))
        offset = 1 if self.is_single else 0
        partners = (np.arange(len(images)) + offset) % len(others[0])
        mixed = _weigh(images, others[0][partners], shares), _weigh(labels, others[1][partners], shares)
        if not self.is_single:
            vars(self)["_previous"] = mixed[0].copy(), mixed[1].copy()
        return mixed
