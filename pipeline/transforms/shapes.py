"""Transforms that lengthen or shorten an array."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Annotated, Any, Optional

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.argument_types import CheckedFields, OneOf
from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.transforms.arrays import Scalar, cast_like


@dataclass
class PadEnd(CheckedFields, Transform):
    """Pad with `pad_value`, or cut, the end of each axis to its length in `pad_shape`. None leaves an axis as it is."""

    pad_shape: Sequence[Optional[int]]
    pad_value: Optional[Scalar] = None

    def check(self) -> None:
        check_type("PadEnd: pad_shape", self.pad_shape, list, tuple)
        for length in self.pad_shape:
            if length is not None:
                check_int("PadEnd: each of pad_shape", length, 1)

    def apply(self, value: np.ndarray) -> np.ndarray:
        if value.ndim == 0:
            return value
        if value.ndim != len(self.pad_shape):
            raise ValueError(f"PadEnd({self.pad_shape}) needs {len(self.pad_shape)} axes, got shape {value.shape}")
        shape = [wanted or length for wanted, length in strict_zip(self.pad_shape, value.shape)]
        if self.pad_value is None:
            padded = np.zeros(shape, value.dtype)
        else:
            filler = cast_like("PadEnd", self.pad_value, value)
            padded = np.full(shape, filler, np.promote_types(value.dtype, filler.dtype))
        shared = tuple(map(slice, map(min, shape, value.shape)))
        padded[shared] = value[shared]
        return padded


@dataclass(eq=False)
class Concatenate(CheckedFields, Transform):
    """Join `prepend`, the input columns and `append`, all of one axis and one type."""

    axis: Annotated[int, OneOf((0, -1))] = 0
    prepend: Optional[np.ndarray] = None
    append: Optional[np.ndarray] = None

    def check(self) -> None:
        for name, end in ("prepend", self.prepend), ("append", self.append):
            if end is not None and end.ndim != 1:
                raise self.refuse(f"{name} must have one axis, got shape {end.shape}")

    def apply(self, *values: np.ndarray) -> np.ndarray:
        parts = [part for part in (self.prepend, *values, self.append) if part is not None]
        if values and values[0].dtype.kind == "U":  # scripts for MindSpore 1.x give text as bytes
            parts = [np.char.decode(part, "utf8") if part.dtype.kind == "S" else part for part in parts]
        types = {part.dtype.kind if part.dtype.kind in "SU" else part.dtype for part in parts}
        if len(types) > 1 or any(part.ndim != 1 for part in parts):
            found = ", ".join(f"{part.dtype} {part.shape}" for part in parts)
            raise ValueError(f"Concatenate needs arrays of one axis and one type, got {found}")
        return np.concatenate(parts)


@dataclass(init=False)
class Slice(CheckedFields, Transform):
    """Select along each axis in turn, by an index (the axis stays), a list of them or a slice. None or `...` is all."""

    slices: tuple[Any, ...]

    def __init__(self, *slices: Any) -> None:
        for each in slices:
            check_type("Slice: each argument", each, Integral, bool, list, slice, type(None), type(...))
            for index in each if isinstance(each, list) else ():
                check_type("Slice: each index", index, Integral)
        self.slices = slices
        self.__post_init__()

    def apply(self, value: np.ndarray) -> np.ndarray:
        if len(self.slices) > value.ndim:
            raise ValueError(f"Slice has {len(self.slices)} selections for an array of shape {value.shape}")
        for axis, each in enumerate(self.slices):
            if isinstance(each, slice):
                value = value[(slice(None),) * axis + (each,)]
            elif not isinstance(each, (bool, type(None), type(...))):
                value = value.take(each if isinstance(each, list) else [each], axis)
        return value.copy()
