"""Data types as scripts spell them: MindSpore's, NumPy's or a name."""

from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip


def numpy_dtype(name: str, dtype: Any) -> np.dtype:
    """`name` says whose argument this is, for the error."""
    spelling = str(dtype).lower() if type(dtype).__module__.startswith("mindspore") else dtype
    try:
        if spelling is not None:
            return np.dtype(str if spelling == "string" else spelling)
    except TypeError:
        pass
    raise TypeError(f"{name} must be a MindSpore or NumPy data type that NumPy can hold, got {dtype!r}")


_FROMITER_TAKES_OBJECTS = np.lib.NumpyVersion(np.__version__) >= "1.23.0"


def object_array(values: Iterable[Any], count: int) -> np.ndarray:
    """An array of one axis that holds the `count` values as they are, even where they are sequences."""
    if _FROMITER_TAKES_OBJECTS:
        return np.fromiter(values, object, count)
    array = np.empty(count, object)
    for place, value in strict_zip(range(count), islice(values, count)):
        array[place] = value
    return array
