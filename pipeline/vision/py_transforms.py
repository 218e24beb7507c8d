"""MindSpore 1.x's `vision.py_transforms`: today's transforms, but for those below."""

from dataclasses import dataclass, field

from mslaunch.pipeline import vision
from mslaunch.pipeline.vision import *  # noqa: F403


@dataclass(frozen=True)
class Normalize(vision.Normalize):  # type: ignore[no-redef]
    """Takes (C, H, W), as `ToTensor` gives it."""

    is_hwc: bool = field(default=False, init=False)
