"""Questions about a plan: its size, shapes and types."""

import math
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from mslaunch.pipeline.datasets.iterators import fuse, open_run, rows_of, seeds_for
from mslaunch.pipeline.datasets.paired_draws import aligned_if_seeded
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.autotune import pool_size
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.run import RunState
from mslaunch.pipeline.errors import DataError

ROWS_TO_ESTIMATE = 16


class Endless(DataError, TypeError):
    """A TypeError, so that `list(dataset)` and progress bars take it for "has no length"."""


def size(plan: Node) -> int:
    seeds = seeds_for(plan).for_epoch(0)
    with closing(RunState(pool_size(plan), measuring=True, fuse=fuse)) as run:
        count = aligned_if_seeded(plan).count(run, seeds)
    if count == math.inf:
        raise Endless("This dataset repeats for ever, so it has no size. Ask before `repeat()`, or give it a count.")
    return int(count or 0)


def first_rows(plan: Node, count: int = 1) -> list[tables.Row]:
    plan = aligned_if_seeded(plan)
    with closing(open_run(plan, measuring=True)) as run:
        return list(islice(rows_of(run, plan, seeds_for(plan).for_epoch(0)), count))


def shapes(rows: list[tables.Row]) -> list[list[int | None]]:
    """Each column's shape, with None where the rows differ."""
    merged = []
    for column in zip(*rows, strict=True):
        found = [getattr(value, "shape", (0,)) for value in column]
        if len(set(map(len, found))) > 1:
            raise DataError(f"output_shapes: the rows of one column differ in rank: {sorted(set(found))}")
        merged.append([sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*found, strict=True)])
    return merged


def dtype(value: Any) -> np.dtype:
    kind = getattr(value, "dtype", np.dtype(object))
    return np.dtype(kind.kind) if kind.kind in "SU" else kind
