"""Histograms and look-up tables of a uint8 image, with a row of 256 for each channel."""

from typing import Any

import numpy as np

from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.vision.images import like


def _loops_for(image: np.ndarray) -> Any:
    return extension.loops() if image.shape[2:] == (3,) else None


def count_levels(image: np.ndarray) -> np.ndarray:
    if loops := _loops_for(image):
        return np.frombuffer(loops.count_levels(np.ascontiguousarray(image)), np.int64).reshape(3, 256)
    return np.array([cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel() for plane in cv2.split(image)], np.int64)


def look_up_levels(image: np.ndarray, tables: list[np.ndarray]) -> np.ndarray:
    if loops := _loops_for(image):
        out = np.empty(image.shape, np.uint8)
        loops.look_up_levels(np.ascontiguousarray(image), b"".join(map(bytes, tables)), out)
        return out
    return like(image, cv2.merge(list(map(cv2.LUT, cv2.split(image), tables))))
