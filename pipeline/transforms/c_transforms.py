"""MindSpore 1.x's `transforms.c_transforms`."""

from mslaunch.pipeline.transforms import *  # noqa: F403
