"""Transforms of arrays of any kind."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Annotated, Any, ClassVar, Union

import numpy as np

from mslaunch.pipeline.base.argument_types import CheckedFields, Count, DataType, Probability
from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.engine.transform import Transform


@dataclass
class TypeCast(CheckedFields, Transform):
    """Cast to `data_type`, MindSpore's or NumPy's: `TypeCast(mindspore.int32)`. Fractions are cut off towards zero."""

    data_type: DataType

    _data_type: ClassVar[np.dtype]

    def apply(self, value: Any) -> np.ndarray:
        return np.asarray(value).astype(self._data_type)

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        return stack.astype(self._data_type) if self._data_type.kind in "biuf" else None


class Relational(IntEnum):
    """The comparisons of `Mask`."""

    EQ = 0
    NE = 1
    GT = 2
    GE = 3
    LT = 4
    LE = 5


_COMPARISONS = (operator.eq, operator.ne, operator.gt, operator.ge, operator.lt, operator.le)


def check_scalar(name: str, value: Any) -> None:
    check_type(name, value, str, bytes, Real, bool)


Scalar = Annotated[Union[str, bytes, float], check_scalar]


def cast_like(name: str, scalar: Scalar, array: np.ndarray) -> np.ndarray:
    """`scalar` in the array's type. A string keeps its length."""
    value = np.asarray(scalar.decode() if isinstance(scalar, bytes) and array.dtype.kind == "U" else scalar)
    if value.dtype.kind in "SU" or array.dtype.kind in "SU":
        if value.dtype.kind != array.dtype.kind:
            raise TypeError(
                f"{name}: {scalar!r} does not go with a column of {array.dtype}. Give a value of the column's type."
            )
        return value
    return value.astype(array.dtype)


@dataclass
class Fill(CheckedFields, Transform):
    """Replace every value by `fill_value`, in the column's type."""

    fill_value: Scalar

    def apply(self, value: np.ndarray) -> np.ndarray:
        return np.full(value.shape, cast_like("Fill", self.fill_value, value))

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray:
        return self.apply(stack)


@dataclass
class Mask(CheckedFields, Transform):
    """Compare each value with `constant`, which is first cast to the column's type. The result has the type `dtype`.

    `Mask(Relational.GT, 2)` turns [1, 2, 3] into [False, False, True].
    """

    operator: Relational
    constant: Scalar
    dtype: DataType = np.bool_

    _dtype: ClassVar[np.dtype]

    def apply(self, value: np.ndarray) -> np.ndarray:
        return np.asarray(_COMPARISONS[self.operator](value, cast_like("Mask", self.constant, value)), self._dtype)

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray:
        return self.apply(stack)


@dataclass
class OneHot(CheckedFields, Transform):
    """Turn each label into `num_classes` values: `OneHot(3)` turns 1 into [0, 1, 0].

    The result has the labels' type. `smoothing_rate` is the share of the 1 to spread over all classes, which makes the
    result float64. Axes of length 1 are dropped, so a label of shape (1,) gives one plain row.
    """

    num_classes: Count
    smoothing_rate: Probability = 0.0

    def apply(self, labels: np.ndarray) -> np.ndarray:
        if labels.squeeze().ndim > 1:
            raise ValueError(f"OneHot needs one label or a list of labels, got shape {labels.shape}")
        return self._encode(labels.ravel()).squeeze()

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        if stack.size != len(stack) or self.num_classes == 1:
            return None
        return self._encode(stack.ravel())

    def _encode(self, labels: np.ndarray) -> np.ndarray:
        if labels.dtype.kind not in "iu":
            raise TypeError(f"OneHot needs integer labels, got {labels.dtype}. Put TypeCast before it.")
        listed = labels.tolist()
        if listed and not 0 <= min(listed) <= max(listed) < self.num_classes:
            wrong = min(listed) if min(listed) < 0 else max(listed)
            raise ValueError(f"OneHot({self.num_classes}) needs labels from 0 to {self.num_classes - 1}, got {wrong}")
        rest = self.smoothing_rate / self.num_classes
        shape = len(labels), self.num_classes
        rows = np.full(shape, rest) if rest else np.zeros(shape, labels.dtype)
        rows[np.arange(len(labels)), labels] = 1 - self.smoothing_rate + rest
        return rows


@dataclass
class Duplicate(Transform):
    """Make two columns of one."""

    def apply(self, value: Any) -> tuple[Any, Any]:
        return value, value.copy()


@dataclass
class Unique(Transform):
    """Three columns: the distinct values in order of appearance, each value's index among them, and their counts."""

    _takes_turns = True

    def apply(self, value: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        flat = value.ravel()
        _, groups, counts = np.unique(flat, return_inverse=True, return_counts=True)
        firsts = np.full(len(counts), len(flat))
        np.minimum.at(firsts, groups, np.arange(len(flat)))
        order = firsts.argsort()
        ranks = np.empty(len(order), np.int32)
        ranks[order] = np.arange(len(order))
        return flat[firsts[order]], ranks[groups], counts[order].astype(np.int32)


@dataclass
class Plugin(Transform):
    """Refused: a plugin is a shared library built against MindSpore's own C++ engine."""

    lib_path: str
    func_name: str
    user_args: str | None = None

    def __post_init__(self) -> None:
        raise NotImplementedError(
            f"Plugin({self.lib_path!r}) needs MindSpore's own C++ data engine. "
            "Pass a Python function to `map` instead, or set `engine: mindspore` in job.yaml."
        )
