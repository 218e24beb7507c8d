"""Which resizes the native kernel may do. It has a filter only if a trial shows that the library here rounds alike."""

from __future__ import annotations

import functools
import platform

import numpy as np

from mslaunch.pipeline.base.image_libraries import Image, cv2, without_ipp
from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.native.steps import Filter, ImageKernel, Kind, resizing_step
from mslaunch.pipeline.vision.enums import Inter

Size = tuple[int, int]

_FOR_ARRAYS = {
    Inter.NEAREST: Filter.NEAREST,
    Inter.LINEAR: Filter.LINEAR,
    Inter.CUBIC: Filter.CUBIC if platform.machine() == "x86_64" else Filter.CUBIC_ROUNDED_ONCE,
    Inter.AREA: Filter.AREA,
    Inter.PILCUBIC: Filter.PILLOW_CUBIC_ACROSS_FIRST,
}
_FOR_PIL = {Inter.LINEAR: Filter.PILLOW_LINEAR, Inter.CUBIC: Filter.PILLOW_CUBIC, Inter.PILCUBIC: Filter.PILLOW_CUBIC}

# Sizes before and after. The last two are at the limit past which Pillow filters down first.
_TRIALS = [((23, 31), (37, 45)), ((61, 20), (29, 47)), ((61, 47), (29, 31)), ((40, 20), (40, 33))]
# A product that is rounded once or twice changes only about one value in 100,000.
_LONG_TRIAL = (7, 4001), (12, 9003)


def kernel_filter(interpolation: Inter, is_pil: bool) -> Filter | None:
    """The kernel's filter that gives the same pixels as the plain transform, if there is one."""
    chosen = (_FOR_PIL if is_pil else _FOR_ARRAYS).get(interpolation)
    if chosen in (None, Filter.LINEAR):
        return chosen
    options = extension.options()
    return chosen if options is not None and _passes_trials(chosen, options) else None


def resize_natively(image: np.ndarray, size: Size, interpolation: Inter) -> np.ndarray | None:
    """Returns None for an image that OpenCV or Pillow must resize."""
    if not settings.fusing or image.dtype != np.uint8 or image.shape[2:] != (3,):
        return None
    chosen, options = kernel_filter(interpolation, is_pil=False), extension.options()
    return None if chosen is None or options is None else _kernel(size, chosen, options).run_one(image, 0)


@functools.lru_cache(64)
def _kernel(size: Size, chosen: Filter, options: int) -> ImageKernel:
    return ImageKernel((resizing_step(Kind.RESIZE, size, chosen),), size, options)


@functools.cache
def _passes_trials(chosen: Filter, options: int) -> bool:
    is_opencvs_cubic = chosen in (Filter.CUBIC, Filter.CUBIC_ROUNDED_ONCE)
    for before, after in [*_TRIALS, _LONG_TRIAL] if is_opencvs_cubic else _TRIALS:
        image = np.random.default_rng(0).integers(0, 256, (*before, 3), np.uint8)
        ours = _kernel(after, chosen, options).run_one(image, 0)
        if ours is not None and not np.array_equal(ours, _by_library(image, after, chosen)):
            return False
    return True


def _by_library(image: np.ndarray, size: Size, chosen: Filter) -> np.ndarray:
    if chosen < Filter.PILLOW_LINEAR:
        flag = {Filter.NEAREST: cv2.INTER_NEAREST, Filter.AREA: cv2.INTER_AREA}.get(chosen, cv2.INTER_CUBIC)
        return without_ipp(cv2.resize, image, size[::-1], interpolation=flag)
    picture = Image.fromarray(image)
    resample = Image.Resampling.BILINEAR if chosen is Filter.PILLOW_LINEAR else Image.Resampling.BICUBIC
    if chosen is Filter.PILLOW_CUBIC_ACROSS_FIRST:
        picture = picture.resize((size[1], picture.height), resample)
    return np.asarray(picture.resize(size[::-1], resample))
