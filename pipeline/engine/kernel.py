"""What the engine asks of a fused run of transforms."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np


class Kernel(Protocol):
    """Several transforms on one column, done for a chunk of rows in one call."""

    @property
    def length(self) -> int:
        """How many operations it stands for."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one output row."""

    @property
    def dtype(self) -> np.dtype: ...

    def run(self, inputs: Sequence[Any] | np.ndarray, keys: np.ndarray, out: np.ndarray) -> Sequence[int]:
        """Fill `out[i]` from `inputs[i]`, and return the rows left undone, which then take the plain transforms.

        `inputs` is a stack of rows, or a list of arrays, `bytes` or paths of local files that the kernel reads itself.
        `keys` holds each row's random key. Several threads call this at once.
        """
