"""The sizes of a `split`, and the check that its parts cannot overlap."""

import math
from itertools import islice
from numbers import Integral, Real
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.engine.nodes.generator import Iterate
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.series import checksum_of, random_states_restored
from mslaunch.pipeline.errors import DataError

ROWS_TO_COMPARE = 2048  # enough to get past the first class of a source that is sorted by class


def check_order_repeats(plan: Node) -> None:
    """Each part takes its rows by position in a pass of its own, so the user's code must repeat its order."""
    for node in plan.walk():
        if isinstance(node, Iterate):
            with random_states_restored(node.owner):
                repeats = _same_order(_column_checksums(node), _column_checksums(node))
        elif isinstance(node, Read) and node.sampling.opaque:
            with random_states_restored(node.sampling.owner):
                first, second = (node.sampling.order(node.source, np.random.default_rng(0)) for _ in range(2))
            repeats = np.array_equal(first, second)
        else:
            continue
        if not repeats:
            raise DataError(
                f"split: {node.name} gives other rows, or another order, on each pass, so the parts would overlap. "
                "Keep your source or sampler in a fixed order, and shuffle and augment each part after the split."
            )


def _column_checksums(node: Iterate) -> list[tuple[int, ...]]:
    rows = [list(map(checksum_of, row)) for row in islice(node.rows(), ROWS_TO_COMPARE)]
    return list(strict_zip(*rows))


def _same_order(first: list[tuple[int, ...]], second: list[tuple[int, ...]]) -> bool:
    """A source may augment some columns at random, as long as another, such as the label, shows the order."""
    pairs = list(zip(first, second))
    is_permuted = any(old != new and sorted(old) == sorted(new) and len(set(old)) > 2 for old, new in pairs)
    has_stable_column = any(old == new and len(set(old)) > 1 for old, new in pairs)  # a constant one shows nothing
    return first == second or (has_stable_column and not is_permuted)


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
        raise DataError(f"split: {sizes} of {total} rows leaves a part empty. Give it a larger share.")
    return counts
