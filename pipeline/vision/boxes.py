"""Choosing a random part of an image. The native kernels draw the same random numbers, in the same order."""

import math
from collections.abc import Sequence

from mslaunch.pipeline.engine.randomness import Draws

Box = tuple[int, int, int, int]  # top, left, height, width


def draw_resized_box(
    draws: Draws, height: int, width: int, scale: Sequence[float], ratio: Sequence[float], max_attempts: int
) -> Box:
    """A box whose share of the area is uniform in `scale` and whose width over height is log-uniform in `ratio`.

    If no attempt fits, it is the largest centred box whose ratio is in range.
    """
    log_low, log_high = math.log(ratio[0]), math.log(ratio[1])
    for _ in range(max_attempts):
        share = draws.uniform(scale[0], scale[1])
        aspect = math.exp(draws.uniform(log_low, log_high))
        box_width = _pixels(math.sqrt(height * width * share * aspect))
        box_height = _pixels(box_width / aspect)
        if box_height <= height and box_width <= width:
            top = draws.integer(0, height - box_height)
            return top, draws.integer(0, width - box_width), box_height, box_width
    box_height, box_width = height, width
    if width / height < ratio[0]:
        box_height = _pixels(width / ratio[0])
    elif width / height > ratio[1]:
        box_width = _pixels(height * ratio[1])
    return (height - box_height + 1) // 2, (width - box_width + 1) // 2, box_height, box_width


def _pixels(length: float) -> int:
    return max(1, int(length + 0.5))
