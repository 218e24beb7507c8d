"""MindSpore 1.x's `transforms.py_transforms`: today's transforms, but for those below."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.pipeline import transforms
from mslaunch.pipeline.transforms import *  # noqa: F403

__all__ = [*transforms.__all__, "OneHotOp", "PyTensorOperation"]


class PyTensorOperation:
    """What 1.x scripts derive their own transforms from. A subclass writes `__call__`."""


@dataclass(frozen=True)
class Compose(transforms.Compose):  # type: ignore[no-redef]
    """Called directly, it always returns a tuple."""

    def returns_tuple(self, values: tuple[Any, ...]) -> bool:
        return True


@dataclass(frozen=True)
class OneHotOp(transforms.OneHot):
    """Always float64, and one more axis than the labels."""

    def apply(self, labels: np.ndarray) -> np.ndarray:
        return self._encode(labels.ravel()).astype(np.float64).reshape(*labels.shape, self.num_classes)

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray:
        return self.apply(stack)
