"""A MindRecord schema: its fields, and which values fit them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.formats.mindrecord.errors import MRMInvalidSchemaError

NUMBERS = ("int32", "int64", "float32", "float64")
TYPES = (*NUMBERS, "string", "bytes")
NAME = re.compile(r"[0-9A-Za-z_]+")
MOST_DIMENSIONS = 31
_LIMITS = {"int32": 2**31, "int64": 2**63, "float32": 3.4028235677973366e38, "float64": math.inf}


@dataclass(frozen=True)
class Field:
    name: str
    type: str
    shape: tuple[int, ...] | None = None

    @property
    def is_blob(self) -> bool:
        return self.type == "bytes" or self.shape is not None

    @property
    def declaration(self) -> dict[str, Any]:
        return {"type": self.type} if self.shape is None else {"shape": list(self.shape), "type": self.type}

    def fit(self, value: Any) -> Any:
        """The value as it is stored. Raises ValueError where that would lose more than a float's last digits."""
        if self.shape is not None:
            return self._fit_array(value)
        if isinstance(value, (np.ndarray, np.generic)):
            value = self._plain(value)
        if self.type == "bytes":
            if isinstance(value, (bytes, bytearray, memoryview)):
                return bytes(value)
        elif self.type == "string":
            if isinstance(value, str):
                value.encode()  # a lone surrogate has no UTF-8 form
                return value
        elif self.type[0] == "i":
            if isinstance(value, (int, Integral)):
                if not -_LIMITS[self.type] <= int(value) < _LIMITS[self.type]:
                    raise ValueError(f"{value} is out of the range of {self.type}")
                return int(value)
        elif isinstance(value, (float, int, Real)):
            if _LIMITS[self.type] <= abs(float(value)) < math.inf:
                raise ValueError(f"{value} is out of the range of {self.type}")
            return float(value)
        raise ValueError(f"expected {self.type}, got {type(value).__name__} {value!r:.60}")

    def _plain(self, value: Any) -> Any:
        if self.type == "bytes" and (value.size == 1 if value.dtype.kind == "S" else value.dtype == np.uint8):
            return value.tobytes() if value.ndim <= 1 else value
        return value.item() if value.ndim == 0 else value

    def _fit_array(self, value: Any) -> np.ndarray:
        assert self.shape is not None
        array = np.asarray(value)
        if array.size and array.dtype.kind not in ("biu" if self.type[0] == "i" else "biuf"):
            raise ValueError(f"expected an array of {self.type}, got {array.dtype.name} {value!r:.60}")
        fixed = math.prod(size for size in self.shape if size != -1)
        # A flat array takes the declared shape. One that has as many dimensions already must agree with it.
        is_shaped = array.size and array.ndim == len(self.shape) > 1
        is_other = is_shaped and any(want not in (-1, got) for want, got in strict_zip(self.shape, array.shape))
        if is_other or (array.size % fixed if -1 in self.shape else array.size != fixed):
            raise ValueError(f"an array of shape {array.shape} does not fit the shape {list(self.shape)}")
        if array.dtype == self.type:
            return array
        with np.errstate(over="ignore"):
            cast = array.astype(self.type)
        overflowed = cast != array if self.type[0] == "i" else np.isinf(cast) != np.isinf(array)
        if overflowed.any():
            raise ValueError(f"some of its values are out of the range of {self.type}")
        return cast


def parse_fields(content: Any) -> tuple[Field, ...]:
    """The fields of a schema, sorted by name as they are in a file."""
    if not isinstance(content, Mapping) or not content:
        raise MRMInvalidSchemaError(f'A schema is a dict such as {{"label": {{"type": "int32"}}}}, got {content!r:.80}')
    return tuple(sorted((_parse_field(*item) for item in content.items()), key=lambda field: field.name))


def _parse_field(name: Any, declared: Any) -> Field:
    if not isinstance(name, str) or not NAME.fullmatch(name):
        raise MRMInvalidSchemaError(f"The field name {name!r:.80} must consist of ASCII letters, digits and '_'.")
    if not isinstance(declared, Mapping) or declared.get("type") not in TYPES or set(declared) - {"type", "shape"}:
        raise MRMInvalidSchemaError(
            f"The field {name!r} takes a 'type', one of {', '.join(TYPES)}, and perhaps a 'shape'; got {declared!r:.80}"
        )
    if "shape" not in declared:
        return Field(name, declared["type"])
    shape = declared["shape"]
    if declared["type"] not in NUMBERS:
        raise MRMInvalidSchemaError(f"The field {name!r} has a shape, which only {', '.join(NUMBERS)} may have.")
    if (
        not isinstance(shape, (list, tuple))
        or len(shape) > MOST_DIMENSIONS
        or not all(isinstance(size, Integral) and (size == -1 or 0 < int(size) < 2**31) for size in shape)
        or shape.count(-1) > 1
    ):
        rule = "must list sizes above 0, and -1 at most once"
        raise MRMInvalidSchemaError(f"The shape of {name!r} {rule}: {shape!r:.80}")
    return Field(name, declared["type"], tuple(map(int, shape)))


def safe_name(name: str) -> str:
    """A column's name with every character that a field's name cannot have replaced by "_"."""
    return re.sub(r"[^0-9A-Za-z_]", "_", name)
