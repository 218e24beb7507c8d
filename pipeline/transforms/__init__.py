"""General transforms, with the names and signatures of `mindspore.dataset.transforms`."""

from mslaunch.pipeline.transforms.arrays import Duplicate, Fill, Mask, OneHot, Plugin, Relational, TypeCast, Unique
from mslaunch.pipeline.transforms.containers import (
    Compose,
    PyTensorOperation,
    RandomApply,
    RandomChoice,
    RandomOrder,
    not_random,
)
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
    "PyTensorOperation",
    "RandomApply",
    "RandomChoice",
    "RandomOrder",
    "Relational",
    "Slice",
    "TypeCast",
    "Unique",
    "not_random",
]


# Scripts for MindSpore 1.x use these without importing them. They are built from the names above, so they come last.
from mslaunch.pipeline.transforms import c_transforms as c_transforms
from mslaunch.pipeline.transforms import py_transforms as py_transforms
