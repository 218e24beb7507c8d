"""Orders for rows that lie together in large files."""

from __future__ import annotations

from dataclasses import replace
from typing import TypeVar

import numpy as np

from mslaunch.pipeline.datasets.loader import block_shards
from mslaunch.pipeline.engine.row_order import Order, Sampling, Shards
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.errors import DataError
from mslaunch.storage.base import settings

WINDOW_BYTES = 256 << 20
WINDOWS_IN_CACHE = 16  # room for a node's ranks, each reading one window and fetching its next
FEWEST_WINDOWS, MANY_WINDOWS, RUNS_TO_MIX = 8, 256, 64
T = TypeVar("T")


def own_files(who: str, files: list[T], num_shards: int | None, shard_id: int | None) -> list[T]:
    """File i goes to rank i mod ranks. Every rank refuses too few files, so that none waits for one that has failed."""
    shards = block_shards(num_shards, shard_id)
    if len(files) < shards.count:
        raise DataError(f"{who}: {len(files)} files are too few for {shards.count} ranks. Pass shard_equal_rows=True.")
    return files[shards.id :: shards.count]


def over_own_files(sampling: Sampling) -> Sampling:
    """Adapt a sampling to a source that holds only this rank's files, and so must not be sharded again."""
    return replace(sampling, shards=Shards(limit=sampling.shards.limit), sharded_within=sampling.shards.count > 1)


def fits_the_cache(size: int, shards: Shards) -> bool:
    """Whether `size` bytes fit the cache. Free disk space counts only for one rank, as all ranks must agree."""
    limit = settings.cache_limit()
    if limit is None and shards.count == 1:
        from mslaunch.storage.cache.read_through import usable_cache  # slow to load, and local files never need it

        cache = usable_cache()
        limit = cache.limit if cache else 0
    return limit is None or size <= limit


def page_aware(runs: np.ndarray, size: int) -> tuple[str, Order]:
    """Shuffles runs of rows that are fetched together, then the rows within each window of runs.

    `runs` holds each run's first row, and last the number of rows. `size` is the bytes of them all.
    """
    limit = settings.cache_limit()
    window = WINDOW_BYTES if limit is None else min(WINDOW_BYTES, limit // WINDOWS_IN_CACHE)
    lengths = np.diff(runs)
    # A window that two ranks share is fetched row by row, which is slow. So use many windows, and a power of two,
    # which usually divides evenly among the ranks.
    least = max(-(-size // max(window, 1)), min(len(lengths) // RUNS_TO_MIX, MANY_WINDOWS), FEWEST_WINDOWS)
    windows = 1 << (min(least, len(lengths)) - 1).bit_length()

    def order(source: Source, rng: np.random.Generator) -> np.ndarray:
        picked = rng.permutation(len(lengths))
        ends = np.cumsum(lengths[picked])
        rows = np.arange(runs[-1]) + np.repeat(runs[picked + 1] - ends, lengths[picked])
        for own in np.array_split(rows, windows):
            rng.shuffle(own)
        return np.concatenate([rows, np.arange(runs[-1], len(source))])  # padding rows come last

    return f"{len(lengths)} runs shuffled in {windows} windows", order
