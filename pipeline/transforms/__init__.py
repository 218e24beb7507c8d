"""General transforms, with the names and signatures of `mindspore.dataset.transforms`."""

from mslaunch.pipeline.transforms.arrays import TypeCast
from mslaunch.pipeline.transforms.containers import Compose, RandomApply, RandomChoice, RandomOrder

__all__ = ["Compose", "RandomApply", "RandomChoice", "RandomOrder", "TypeCast"]
