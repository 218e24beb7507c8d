"""Copies of arrays."""

import numpy as np


def copy_of(array: np.ndarray) -> np.ndarray:
    return array.copy()
