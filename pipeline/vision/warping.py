"""Rotation, affine and perspective warps of an array or a PIL image."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.vision.enums import Inter
from mslaunch.pipeline.vision.images import Picture, is_pil, like
from mslaunch.pipeline.vision.libraries import Image, cv2, without_ipp
from mslaunch.pipeline.vision.padding import pillow_fill
from mslaunch.pipeline.vision.resizing import OPENCV_FILTERS

Pair = Sequence[float]
Fill = tuple[int, int, int]

_PILLOW_FILTERS = {Inter.NEAREST: 0, Inter.LINEAR: 2, Inter.CUBIC: 3, Inter.AREA: 2}
_CACHE_LINE_BYTES = 64


def check_warp_filter(name: str, interpolation: Any) -> None:
    check_type(name, interpolation, Inter)
    if interpolation not in OPENCV_FILTERS:
        raise ValueError(f"{name} must be NEAREST, BILINEAR, BICUBIC or AREA: Inter.{interpolation.name} only resizes")


def _warp(image: np.ndarray, matrix: np.ndarray, size: tuple[int, int], interpolation: Inter, fill: Fill) -> np.ndarray:
    """`matrix` takes the image's (x, y) to the result's, and `size` is (width, height)."""
    function = cv2.warpAffine if len(matrix) == 2 else cv2.warpPerspective
    image = np.ascontiguousarray(image)
    # The CPU cannot prefetch along a slant. So bring the image into its cache first, by touching it in order.
    image.reshape(-1).view(np.uint8)[::_CACHE_LINE_BYTES].sum()
    return like(
        image, without_ipp(function, image, matrix, size, flags=OPENCV_FILTERS[interpolation], borderValue=fill)
    )


def rotate(image: Picture, degrees: float, resample: Inter, expand: bool, center: Pair | None, fill: Fill) -> Picture:
    """Counter-clockwise about `center`, (x, y)."""
    if is_pil(image):
        return image.rotate(degrees, _PILLOW_FILTERS[resample], expand, center, fillcolor=pillow_fill(image, fill))
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D(center or ((width - 1) / 2, (height - 1) / 2), float(np.float32(degrees)), 1)
    if expand:
        grown = np.abs(matrix[:, :2]) @ (width, height)
        matrix[:, 2] += (grown - (width, height)) / 2
        width, height = map(round, grown)
    return _warp(image, matrix, (width, height), resample, fill)


def affine(
    image: Picture, degrees: float, shift: Pair, scale: float, shear: Pair, resample: Inter, fill: Fill
) -> Picture:
    """Shear, scale and turn clockwise about the centre, then move by `shift`, (x, y) in pixels."""
    turn, shear_x, shear_y = map(math.radians, (degrees, *shear))
    if is_pil(image):
        # For PIL images MindSpore shears by leaning each axis, about a centre that is half a pixel further on.
        across, down = turn + shear_x, turn + shear_y
        inverse = np.array([[math.cos(across), math.sin(across)], [-math.sin(down), math.cos(down)]])
        inverse /= scale * math.cos(shear_x - shear_y)
        centre = np.add(image.size, 1) / 2
        matrix = np.column_stack([inverse, centre - inverse @ (centre + shift)]).ravel().tolist()
        return image.transform(
            image.size, Image.Transform.AFFINE, matrix, _PILLOW_FILTERS[resample], fillcolor=pillow_fill(image, fill)
        )
    height, width = image.shape[:2]
    cos, sin = (scale * function(turn - shear_y) / math.cos(shear_y) for function in (math.cos, math.sin))
    rows = (
        (cos, -cos * math.tan(shear_x) - scale * math.sin(turn)),
        (sin, -sin * math.tan(shear_x) + scale * math.cos(turn)),
    )
    x, y = (width - 1) / 2, (height - 1) / 2
    ends = x + shift[0], y + shift[1]
    forward = np.array([(a, b, end - a * x - b * y) for (a, b), end in zip(rows, ends, strict=True)], np.float32)
    return _warp(image, forward, (width, height), resample, fill)


def perspective(image: Picture, starts: Sequence[Pair], ends: Sequence[Pair], interpolation: Inter) -> Picture:
    """Take four points, (x, y), to four others."""
    if is_pil(image):  # Pillow wants the eight coefficients that lead back from each end (x, y) to its start (u, v)
        equations: list[list[float]] = []
        for (x, y), (u, v) in zip(ends, starts, strict=True):
            equations += [x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]
        inverse = np.linalg.lstsq(np.array(equations, np.float64), np.array(starts, np.float64).ravel(), rcond=None)[
            0
        ].tolist()
        return image.transform(image.size, Image.Transform.PERSPECTIVE, inverse, _PILLOW_FILTERS[interpolation])
    matrix = cv2.getPerspectiveTransform(*np.array([starts, ends], np.float32))
    return _warp(image, matrix, (image.shape[1], image.shape[0]), interpolation, (0, 0, 0))
