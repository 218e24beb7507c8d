"""MindSpore 1.x's `transforms.py_transforms`: today's transforms, but for those below."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.pipeline import transforms
from mslaunch.pipeline.engine.transform import Implementation
from mslaunch.pipeline.transforms import *  # noqa: F403

__all__ = [*transforms.__all__, "OneHotOp"]


@dataclass
class Compose(transforms.Compose):  # type: ignore[no-redef]
    """Called directly, it always returns a tuple."""

    implementation = Implementation.PY

    def returns_tuple(self, values: tuple[Any, ...]) -> bool:
        return True


class RandomApply(transforms.RandomApply):  # type: ignore[no-redef]
    """It hands on what a function returns as it is."""

    implementation = Implementation.PY


class RandomChoice(transforms.RandomChoice):  # type: ignore[no-redef]
    """It hands on what a function returns as it is."""

    implementation = Implementation.PY


@dataclass
class OneHotOp(transforms.OneHot):
    """Always float64, and one more axis than the labels."""

    def apply(self, labels: np.ndarray) -> np.ndarray:
        return self._encode(labels.ravel()).astype(np.float64).reshape(*labels.shape, self.num_classes)

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray:
        return self.apply(stack)
