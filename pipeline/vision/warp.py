"""Rotation, affine and perspective warps of an array or a PIL image."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.image_libraries import Image, cv2, without_ipp
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision.arguments import Pair
from mslaunch.pipeline.vision.enums import Inter
from mslaunch.pipeline.vision.images import OPENCV_STAND_INS, Picture, for_opencv, is_pil, like
from mslaunch.pipeline.vision.pad import pillow_fill
from mslaunch.pipeline.vision.resize import OPENCV_FILTERS

FillColor = tuple[int, int, int]
WidthHeight = tuple[int, int]

_PILLOW_FILTERS = {Inter.NEAREST: 0, Inter.LINEAR: 2, Inter.CUBIC: 3, Inter.AREA: 2}
_FARTHEST_PIXEL = 26_000  # within the 16 bits of OpenCV's positions, and the 2 GiB of the native loop's offsets
_CUBIC_ONE = 2**15  # as in native/loops/warps.c


def inverted(matrix: np.ndarray) -> list[list[float]]:
    """The affine matrix that leads back from the result to the image, as OpenCV computes it."""
    return cv2.invertAffineTransform(matrix.astype(np.float64)).tolist()


@functools.cache
def _cubic_weights() -> np.ndarray:
    """For each of 32 steps down and 32 across, the 4 by 4 weights of a bicubic warp, rounded as in OpenCV."""
    distances = np.abs(np.arange(32)[:, None] / 32 - np.arange(-1, 3))
    inner = (1.25 * distances - 2.25) * distances**2 + 1  # Keys's convolution kernel (1981), with a = -3/4
    outer = -0.75 * (distances - 1) * (distances - 2) ** 2
    line = np.where(distances <= 1, inner, outer).astype(np.float32)
    squares = (line[:, None, :, None] * line[None, :, None, :]).reshape(-1, 16)
    weights = np.rint(squares * _CUBIC_ONE).clip(max=_CUBIC_ONE - 1).astype(np.int16)
    # Rounding errors go to the largest or the smallest weight of the lower right quarter, so that each sum is one.
    quarter, missing = np.array([10, 11, 14, 15]), _CUBIC_ONE - weights.sum(axis=1)
    places = np.where(missing > 0, weights[:, quarter].argmax(axis=1), weights[:, quarter].argmin(axis=1))
    weights[np.arange(len(weights)), quarter[places]] += missing.astype(np.int16)
    return weights


def _by_loop(
    image: np.ndarray, matrix: np.ndarray, size: WidthHeight, interpolation: Inter, fill: FillColor
) -> np.ndarray | None:
    """Warp bilinearly or bicubically in the native loop. Returns None for an image that OpenCV must handle."""
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        return None
    back = inverted(matrix)
    reaches = [abs(across) * size[0] + abs(down) * size[1] + abs(start) for across, down, start in back]
    if not all(0 < pixels < _FARTHEST_PIXEL for pixels in (*size, *image.shape, *reaches)):
        return None
    weights = _cubic_weights() if interpolation == Inter.CUBIC else b""
    out = np.empty((size[1], size[0], 3), np.uint8)
    return out if extension.loops().warp_pixels(image, image.shape[1], back, fill, weights, out, size[0]) else None


@functools.cache
def _loop_rounds_as_opencv(interpolation: Inter) -> bool:
    """Whether the loop and this OpenCV agree on a trial image. OpenCV 5 rounds differently.

    The loop is used only if they do, because masks go through OpenCV and must stay aligned with their images.
    """
    image = np.random.default_rng(0).integers(0, 256, (200, 300, 3), np.uint8)
    matrix, size = cv2.getRotationMatrix2D((149.5, 99.5), 17, 1.1), (300, 200)
    theirs = without_ipp(cv2.warpAffine, image, matrix, size, flags=OPENCV_FILTERS[interpolation])
    ours = _by_loop(image, matrix, size, interpolation, (0, 0, 0))
    return ours is not None and np.array_equal(ours, theirs)


def warp(image: np.ndarray, matrix: np.ndarray, size: WidthHeight, interpolation: Inter, fill: FillColor) -> np.ndarray:
    """`matrix` takes the image's (x, y) to the result's."""
    if image.dtype.char in OPENCV_STAND_INS:
        return warp(for_opencv(image), matrix, size, interpolation, fill).astype(image.dtype)
    function = cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective
    image = np.ascontiguousarray(image)
    has_loop = len(matrix) == 2 and interpolation in (Inter.LINEAR, Inter.CUBIC) and extension.loops()
    if has_loop and _loop_rounds_as_opencv(interpolation):
        warped = _by_loop(image, matrix, size, interpolation, fill)
        if warped is not None:
            return warped
    return like(
        image, without_ipp(function, image, matrix, size, flags=OPENCV_FILTERS[interpolation], borderValue=fill)
    )


def rotation_matrix(size: tuple[int, int], degrees: float, center: Pair | None = None) -> np.ndarray:
    """For an array of `size`, (height, width)."""
    height, width = size
    return cv2.getRotationMatrix2D(center or ((width - 1) / 2, (height - 1) / 2), float(np.float32(degrees)), 1)


def rotate(
    image: Picture, degrees: float, resample: Inter, expand: bool, center: Pair | None, fill: FillColor
) -> Picture:
    """Counter-clockwise about `center`, (x, y)."""
    if is_pil(image):
        return image.rotate(degrees, _PILLOW_FILTERS[resample], expand, center, fillcolor=pillow_fill(image, fill))
    height, width = image.shape[:2]
    matrix = rotation_matrix((height, width), degrees, center)
    if expand:
        grown = np.abs(matrix[:, :2]) @ (width, height)
        matrix[:, 2] += (grown - (width, height)) / 2
        width, height = map(round, grown)
    return warp(image, matrix, (width, height), resample, fill)


def affine(
    image: Picture, degrees: float, shift: Pair, scale: float, shear: Pair, resample: Inter, fill: FillColor
) -> Picture:
    """Shear, scale and turn clockwise about the centre, then move by `shift`, (x, y) in pixels."""
    if is_pil(image):
        turn, shear_x, shear_y = map(math.radians, (degrees, *shear))
        # For PIL images MindSpore shears by leaning each axis, about a centre that is half a pixel further on.
        across, down = turn + shear_x, turn + shear_y
        area = scale * math.cos(shear_x - shear_y)
        a, b, c, d = math.cos(across) / area, math.sin(across) / area, -math.sin(down) / area, math.cos(down) / area
        x, y = (image.width + 1) / 2, (image.height + 1) / 2
        to_x, to_y = x + shift[0], y + shift[1]
        matrix = a, b, x - (a * to_x + b * to_y), c, d, y - (c * to_x + d * to_y)
        return image.transform(
            image.size, Image.Transform.AFFINE, matrix, _PILLOW_FILTERS[resample], fillcolor=pillow_fill(image, fill)
        )
    height, width = image.shape[:2]
    return warp(image, affine_matrix((height, width), degrees, shift, scale, shear), (width, height), resample, fill)


def affine_matrix(size: tuple[int, int], degrees: float, shift: Pair, scale: float, shear: Pair) -> np.ndarray:
    """For an array of `size`, (height, width)."""
    height, width = size
    turn, shear_x, shear_y = map(math.radians, (degrees, *shear))
    cos, sin = (scale * function(turn - shear_y) / math.cos(shear_y) for function in (math.cos, math.sin))
    rows = (
        (cos, -cos * math.tan(shear_x) - scale * math.sin(turn)),
        (sin, -sin * math.tan(shear_x) + scale * math.cos(turn)),
    )
    x, y = (width - 1) / 2, (height - 1) / 2
    ends = x + shift[0], y + shift[1]
    return np.array([(a, b, end - a * x - b * y) for (a, b), end in strict_zip(rows, ends)], np.float32)


def perspective(image: Picture, starts: Sequence[Pair], ends: Sequence[Pair], interpolation: Inter) -> Picture:
    """Take four points, (x, y), to four others."""
    if is_pil(image):  # Pillow wants the eight coefficients that lead back from each end (x, y) to its start (u, v)
        equations: list[list[float]] = []
        for (x, y), (u, v) in strict_zip(ends, starts):
            equations += [x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]
        targets = np.array(starts, np.float64).ravel()
        inverse = np.linalg.lstsq(np.array(equations, np.float64), targets, rcond=None)[0].tolist()
        return image.transform(image.size, Image.Transform.PERSPECTIVE, inverse, _PILLOW_FILTERS[interpolation])
    matrix = cv2.getPerspectiveTransform(*np.array([starts, ends], np.float32))
    return warp(image, matrix, (image.shape[1], image.shape[0]), interpolation, (0, 0, 0))
