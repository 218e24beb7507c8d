"""A MindRecord `bytes` field as a user's function gets it."""

from __future__ import annotations

from typing import Any

import numpy as np

from mslaunch.pipeline.engine import tables


class BytesField(np.ndarray):
    """One byte string, as in later MindSpore releases. Version 2.0 gave uint8, which scripts reshape into masks."""

    def reshape(self, *shape: Any, **options: Any) -> Any:
        plain = self.view(np.ndarray)
        try:
            return plain.reshape(*shape, **options)
        except ValueError:  # One string fits no larger shape, so only its bytes can be meant.
            return plain.view(np.uint8).reshape(*shape, **options)


def as_argument(value: Any) -> Any:
    """A value that a user's function may write to."""
    value = tables.owned(value)
    is_bytes = type(value) is np.ndarray and value.dtype.kind == "S" and value.shape == (1,)
    return value.view(BytesField) if is_bytes else value
