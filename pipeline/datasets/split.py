"""The arithmetic of `split`."""

import math
from numbers import Integral, Real
from typing import Any

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.base.settings import current_seed
from mslaunch.pipeline.engine.run import DEFAULT_SEED
from mslaunch.pipeline.errors import DataError


def split_seed() -> int:
    """Fixed even where no seed is set: otherwise one rank, or a resumed run, would train on another's held-out rows."""
    seed = current_seed()
    return DEFAULT_SEED if seed is None else seed


def part_sizes(sizes: Any, total: int) -> list[int]:
    check_type("split: sizes", sizes, list, tuple)
    for size in sizes:
        check_type("split: each size", size, Real)
    if all(isinstance(size, Integral) for size in sizes):
        counts = [int(size) for size in sizes]
        if sum(counts) != total:
            raise DataError(f"split: the sizes add up to {sum(counts)}, and the dataset has {total} rows")
    else:
        if not math.isclose(sum(sizes), 1, abs_tol=1e-5):
            raise DataError(f"split: fractions must add up to 1, got {sizes}")
        counts = [round(size * total) for size in sizes]
        # The first part that can do so absorbs what rounding left over.
        excess = sum(counts) - total
        counts[next((number for number, count in enumerate(counts) if count > excess), 0)] -= excess
    if min(counts, default=0) < 1 or min(round(size * total) for size in sizes) < 1:
        raise DataError(f"split: {sizes} of {total} rows leaves a part empty")
    return counts
