"""General transforms, with the names and signatures of `mindspore.dataset.transforms`."""

from mslaunch.pipeline.transforms.arrays import Duplicate, Fill, Mask, OneHot, Plugin, Relational, TypeCast, Unique
from mslaunch.pipeline.transforms.containers import Compose, RandomApply, RandomChoice, RandomOrder
from mslaunch.pipeline.transforms.shapes import Concatenate, PadEnd, Slice

__all__ = [
    "Compose",
    "Concatenate",
    "Duplicate",
    "Fill",
    "Mask",
    "OneHot",
    "PadEnd",
    "Plugin",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
    "Unique",
]
