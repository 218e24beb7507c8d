"""The top of `mindspore` where it is not installed: the data types, as NumPy's, and the seed."""

from __future__ import annotations

from typing import Any

import numpy as np

from mslaunch import pipeline
from mslaunch.launcher.compat.finder import needs_mindspore

_SIZED = [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
_SIZED += ["float16", "float32", "float64", "complex64", "complex128"]
_C_NAMES = ["byte", "short", "intc", "intp", "ubyte", "ushort", "uintc", "uintp", "half", "single", "double"]
_DTYPES = {
    **{name: getattr(np, name) for name in (*_SIZED, *_C_NAMES)},
    "bool": np.bool_,
    "bool_": np.bool_,
    "string": np.str_,
    "int": np.int32,
    "long": np.int64,
    "float": np.float32,
}
__all__ = ["dtype_to_nptype", "get_seed", "set_seed", *_SIZED, "bool_", "string"]  # noqa: F822
_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seed NumPy and the data pipeline."""
    global _seed
    pipeline.set_seed(seed)
    np.random.seed(seed)
    _seed = seed


def get_seed() -> int | None:
    return _seed


def dtype_to_nptype(type_: Any) -> type:
    return np.dtype(type_).type


def __getattr__(name: str) -> Any:
    if name in _DTYPES:
        return _DTYPES[name]
    raise AttributeError(needs_mindspore(f"mindspore.{name}"))
