"""A lone bilinear resize as a fused run of one step, which takes half of OpenCV's time."""

import functools

import numpy as np

from mslaunch.extras import built_extension
from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.native.steps import ImageKernel, Kind, Source, Step

_UNCHANGED = np.tile(np.arange(256, dtype=np.uint8), (3, 1))
_NO_FORMULAS = np.zeros((3, 4), np.float32)
_NO_KEY = np.zeros(1, np.uint64)


@functools.lru_cache(1024)
def _kernel(size: tuple[int, int]) -> ImageKernel | None:
    if not built_extension("mslaunch.pipeline.native._images") or (options := extension.options()) is None:
        return None
    if not extension.load().uses_avx2(options):  # only that code was timed against OpenCV's
        return None
    steps = (Step(Kind.RESIZE, size=size),)
    return ImageKernel(1, Source.PIXELS, steps, size, _UNCHANGED, _NO_FORMULAS, False, options)


def resized_into(out: np.ndarray, image: np.ndarray) -> bool:
    """False for what is left to OpenCV. Both are of bytes."""
    if not settings.fusing or image.strides[1:] != (3, 1) or (kernel := _kernel(out.shape[:2])) is None:
        return False
    return not kernel.run((image,), _NO_KEY, out)
