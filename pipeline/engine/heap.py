"""Keeps freed memory in the process, since faulting in fresh pages for each row costs more than copying the row."""

from functools import cache

import numpy as np

LARGEST_ADAPTED_BYTES = 31 << 20


@cache
def keep_freed_memory() -> None:
    """glibc raises its thresholds for mapping and trimming to fit the largest block that it has seen freed.

    Unlike `mallopt`, this leaves a user's own MALLOC_ settings in force.
    """
    np.empty(LARGEST_ADAPTED_BYTES, np.uint8)
