"""Questions about a plan: its size, shapes and types."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.settings import current_seed
from mslaunch.pipeline.datasets.iterators import fuse, open_run, rows_of, seeds_for
from mslaunch.pipeline.datasets.paired_draws import aligned_if_seeded
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.autotune import pool_size
from mslaunch.pipeline.engine.nodes.batch import Batch, BucketBatch
from mslaunch.pipeline.engine.nodes.flat_map import FlatMap
from mslaunch.pipeline.engine.nodes.map import Filter
from mslaunch.pipeline.engine.nodes.order import Repeat, Take
from mslaunch.pipeline.engine.nodes.zip_concat import Zip
from mslaunch.pipeline.engine.plan import Node, fold
from mslaunch.pipeline.engine.run import RunState
from mslaunch.pipeline.errors import DataError, warn_once

ROWS_TO_ESTIMATE = 16


class Endless(DataError, TypeError):
    """A TypeError, so that `list(dataset)` and progress bars take it for "has no length"."""


def is_endless(plan: Node) -> bool:
    def combine(node: Node, children: Sequence[bool]) -> bool:
        if isinstance(node, Take) and node.rows >= 0:
            return False
        return _repeats_for_ever(node) or (all(children) if isinstance(node, Zip) else any(children))

    return fold(plan, combine)


def _repeats_for_ever(node: Node) -> bool:
    return isinstance(node, Repeat) and node.times < 0


def _once(node: Node) -> Node:
    return replace(node, times=1) if isinstance(node, Repeat) and _repeats_for_ever(node) else node


def size(plan: Node, epoch: int = 0) -> int:
    """The items in an epoch. As in MindSpore, an endless plan has the size of one pass."""
    if is_endless(plan):
        plan = plan.rewritten(_once)
    seeds = seeds_for(plan).for_epoch(epoch)
    with closing(RunState(pool_size(plan), measuring=True, fuse=fuse)) as run:
        return int(aligned_if_seeded(plan).count(run, seeds) or 0)


def fixed_size(plan: Node) -> int | None:
    """The size of every epoch, if that is certain without reading."""
    with closing(RunState()) as run:
        count = plan.count(run, seeds_for(plan).for_epoch(0))
    return None if count is None or count == math.inf else int(count)


def _may_vary(node: Node) -> bool:
    return isinstance(node, (Filter, FlatMap, BucketBatch)) or (isinstance(node, Batch) and callable(node.size))


def place_of_step(plan: Node, step: int, first_size: int) -> tuple[int, int]:
    """The epoch that holds `step`, and the position in it. `first_size` is the size of the first epoch."""
    if is_endless(plan):
        return 0, step
    # With no seed, the earlier epochs cannot be had again, so there is nothing to count.
    if current_seed() is None or not first_size or not any(map(_may_vary, plan.walk())):
        return divmod(step, max(first_size, 1))
    if step >= 2 * first_size:
        warn_once(
            f"Finding step {step} takes a pass over each earlier epoch, since this dataset's epochs may differ in "
            "length. An iterator's state_dict() resumes without that."
        )
    epoch, length = 0, first_size
    while step >= length:
        epoch, step = epoch + 1, step - length
        length = max(size(plan, epoch), 1) if step else 1
    return epoch, step


def first_rows(plan: Node, count: int = 1) -> list[tables.Row]:
    plan = aligned_if_seeded(plan)
    with closing(open_run(plan, measuring=True)) as run:
        return list(islice(rows_of(run, plan, seeds_for(plan).for_epoch(0)), count))


def shapes(rows: list[tables.Row]) -> list[list[int | None]]:
    """Each column's shape, with None where the rows differ."""
    merged = []
    for column in strict_zip(*rows):
        found = [getattr(value, "shape", (0,)) for value in column]
        if len(set(map(len, found))) > 1:
            raise DataError(
                f"output_shapes: the rows of one column differ in their number of axes: {sorted(set(found))}"
            )
        merged.append([sizes[0] if len(set(sizes)) == 1 else None for sizes in strict_zip(*found)])
    return merged


def dtype(value: Any) -> np.dtype:
    kind = getattr(value, "dtype", np.dtype(object))
    return np.dtype(kind.kind) if kind.kind in "SU" else kind
