"""MindSpore 1.x's `transforms.py_transforms`."""

from mslaunch.pipeline.transforms import *  # noqa: F403
