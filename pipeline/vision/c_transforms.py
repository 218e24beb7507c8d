"""MindSpore 1.x's `vision.c_transforms`: today's transforms, but for those below."""

from mslaunch.pipeline.vision import *  # noqa: F403
