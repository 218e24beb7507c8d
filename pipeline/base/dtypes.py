"""Data types as scripts spell them: MindSpore's, NumPy's or a name."""

from typing import Any

import numpy as np


def numpy_dtype(name: str, dtype: Any) -> np.dtype:
    """`name` says whose argument this is, for the error."""
    spelling = str(dtype).lower() if type(dtype).__module__.startswith("mindspore") else dtype
    try:
        if spelling is not None:
            return np.dtype(str if spelling == "string" else spelling)
    except TypeError:
        pass
    raise TypeError(f"{name} must be a MindSpore or NumPy data type that NumPy can hold, got {dtype!r}")
