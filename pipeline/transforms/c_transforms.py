"""MindSpore 1.x's `transforms.c_transforms`: the same as today's."""

from mslaunch.pipeline.transforms import *  # noqa: F403
from mslaunch.pipeline.transforms import __all__ as __all__
