"""Arithmetic that prepares pixel values for a network."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.argument_types import AnyNumber, CheckedFields, OneOf
from mslaunch.pipeline.base.checks import check_number, check_positive, check_type
from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision.images import ImageTransform, Picture, is_image_stack

_LOOP_TYPES = (np.dtype(np.uint8), np.dtype(np.float32))


def _packed(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.flags.c_contiguous and pixels.flags.aligned else pixels.copy()


def by_planes(pixels: np.ndarray, plane_size: int, terms: np.ndarray, dividing: bool) -> np.ndarray | None:
    """Compute `(x - a) / b` if `dividing`, else `x * a + b`, in the native loop, or return None.

    Each run of `plane_size` values takes the next row (a, b) of `terms`.
    """
    loops = extension.loops()
    if loops is None or pixels.dtype not in _LOOP_TYPES:
        return None
    out = np.empty(pixels.shape, np.float32)
    return out if loops.map_planes(_packed(pixels), plane_size, terms, dividing, out) else None


@dataclass
class Normalize(ImageTransform):
    """Compute `(x - mean) / std` for each channel, in float32. Nothing is divided by 255.

    The image is (H, W, C). After `ToTensor` or `HWC2CHW` it is (C, H, W), so pass `is_hwc=False`.
    """

    mean: Sequence[float]
    std: Sequence[float]
    is_hwc: bool = True

    def check(self) -> None:
        name = type(self).__name__
        check_type(f"{name}: mean", self.mean, list, tuple)
        check_type(f"{name}: std", self.std, list, tuple)
        if not len(self.mean) == len(self.std) > 0:
            raise self.refuse(f"mean and std need one value for each channel, got {self.mean} and {self.std}")
        for mean, std in strict_zip(self.mean, self.std):
            check_number(f"{name}: mean", mean, 0, 255)
            check_number(f"{name}: std", std, 0, 255)
            check_positive(f"{name}: std", std)

    @cached_property
    def _moments(self) -> np.ndarray:
        return np.array([self.mean, self.std], np.float32)

    def apply(self, image: np.ndarray) -> np.ndarray:
        return self._normalize(image, image.shape)

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        return self._normalize(stack, stack.shape[1:]) if is_image_stack(stack) else None

    def _by_pixels(self, pixels: np.ndarray, padded: bool) -> np.ndarray | None:
        """Normalise (..., 3) pixels in the native loop, or return None. `padded` adds a fourth channel of zeros."""
        loops = extension.loops()
        is_rgb = self.is_hwc and len(self.mean) == pixels.shape[-1] == 3
        if loops is None or not is_rgb or pixels.dtype not in _LOOP_TYPES:
            return None
        out = np.empty((*pixels.shape[:-1], 4 if padded else 3), np.float32)
        loops.normalize_pixels(_packed(pixels), self._moments.tolist(), padded, out)
        return out

    def _normalize(self, pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        channels = 1 if len(shape) == 2 else shape[-1 if self.is_hwc else 0]
        if len(self.mean) not in (1, channels):
            raise ValueError(
                f"{type(self).__name__} has {len(self.mean)} means for an image of shape {shape}. It reads images as "
                + ("(H, W, C): after ToTensor or HWC2CHW, pass is_hwc=False." if self.is_hwc else "(C, H, W).")
            )
        if self.is_hwc and len(self.mean) > 1:
            normal = self._by_pixels(pixels, padded=False)
        else:
            normal = by_planes(pixels, math.prod(shape) // channels, self._moments.T.copy(), dividing=True)
        if normal is not None:
            return normal
        rows = pixels.astype(np.float32, order="C", copy=False)
        is_copy = rows is not pixels
        if len(self.mean) == 1:
            mean, std = self._moments[:, 0]
        elif self.is_hwc:  # NumPy is slow along an axis of three values, so work on whole rows
            rows = rows.reshape(-1, shape[1] * channels)
            mean, std = self._moments[:, None].repeat(shape[1], axis=1).reshape(2, -1)
        else:
            mean, std = self._moments[:, :, None, None]
        rows = np.subtract(rows, mean, out=rows if is_copy else None)
        rows /= std
        return rows.reshape(pixels.shape)


@dataclass
class Rescale(CheckedFields, Transform):
    """`x * rescale + shift`, rounded once to float32."""

    rescale: AnyNumber
    shift: AnyNumber

    @cached_property
    def _terms(self) -> np.ndarray:
        return np.array([[self.rescale, self.shift]], np.float32)

    def apply(self, image: Picture) -> np.ndarray:
        pixels = np.asarray(image)
        rescaled = by_planes(pixels, pixels.size, self._terms, dividing=False)
        if rescaled is not None:
            return rescaled
        line = self._terms.astype(np.float64)
        if pixels.dtype.char not in "Bf" or not pixels.size:
            return np.asarray(pixels.astype(np.float64) * line[0, 0] + line[0, 1], np.float32)
        flat = pixels.astype(np.float32, order="C", copy=False).reshape(1, -1)
        return cv2.transform(flat, line).reshape(pixels.shape)  # a fused multiply-add

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray:
        return self.apply(stack)


@dataclass
class NormalizePad(ImageTransform):
    """`Normalize`, then add a channel of zeros, and cast to `dtype`: "float32" or "float16"."""

    mean: Sequence[float]
    std: Sequence[float]
    dtype: Annotated[str, OneOf(("float32", "float16"))] = "float32"
    is_hwc: bool = True

    def check(self) -> None:
        _ = self._normalize

    @cached_property
    def _normalize(self) -> Normalize:
        return Normalize(self.mean, self.std, self.is_hwc)

    def apply(self, image: np.ndarray) -> np.ndarray:
        axis = 2 if self.is_hwc else 0
        image = np.expand_dims(image, axis) if image.ndim == 2 else image
        padded = self._normalize._by_pixels(image, padded=True)
        if padded is None:
            normal = self._normalize.apply(image)
            padded = np.concatenate([normal, np.zeros_like(normal.take([0], axis))], axis)
        return padded.astype(self.dtype, copy=False)


@dataclass(eq=False)
class LinearTransformation(CheckedFields, Transform):
    """Flatten, subtract `mean_vector`, multiply by the square matrix, and restore the shape, as in whitening."""

    transformation_matrix: np.ndarray
    mean_vector: np.ndarray

    def check(self) -> None:
        if self.transformation_matrix.shape != (self.mean_vector.size,) * 2:
            raise ValueError(
                "LinearTransformation needs a (D, D) matrix and a mean of D values, "
                f"got {self.transformation_matrix.shape} and {self.mean_vector.shape}"
            )

    def apply(self, image: Picture) -> np.ndarray:
        pixels = np.asarray(image)
        if pixels.size != self.mean_vector.size:
            raise ValueError(f"LinearTransformation is for {self.mean_vector.size} values, got shape {pixels.shape}")
        return np.dot(pixels.reshape(1, -1) - self.mean_vector, self.transformation_matrix).reshape(pixels.shape)
