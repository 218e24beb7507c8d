"""Transforms of arrays of any kind."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.pipeline.dtypes import numpy_dtype
from mslaunch.pipeline.engine.transform import Transform


@dataclass(frozen=True)
class TypeCast(Transform):
    """Cast to `data_type`, MindSpore's or NumPy's. Fractions are cut off towards zero."""

    data_type: Any

    def __post_init__(self) -> None:
        _ = self.dtype

    @cached_property
    def dtype(self) -> np.dtype:
        return numpy_dtype(f"{type(self).__name__}: data_type", self.data_type)

    def apply(self, value: Any) -> np.ndarray:
        return np.asarray(value).astype(self.dtype)

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        return stack.astype(self.dtype) if self.dtype.kind in "biuf" else None
