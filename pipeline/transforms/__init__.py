"""General transforms, with the names and signatures of `mindspore.dataset.transforms`."""

from importlib import import_module
from types import ModuleType

from mslaunch.pipeline.transforms.arrays import Duplicate, Fill, Mask, OneHot, Plugin, Relational, TypeCast, Unique
from mslaunch.pipeline.transforms.containers import Compose, RandomApply, RandomChoice, RandomOrder, not_random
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
    "not_random",
]


def __getattr__(name: str) -> ModuleType:
    """1.x scripts reach these two without importing them."""
    if name not in ("c_transforms", "py_transforms"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
