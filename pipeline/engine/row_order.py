"""Which rows a pass reads, in what order, and which of them fall to this rank."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mslaunch.pipeline.engine.source import Source

# Gives a pass's row indices. Every rank calls it with the same generator, and must get the same answer.
Order = Callable[[Source, np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Shards:
    """Divides the positions of an order among `count` ranks: round-robin, or as one block each."""

    count: int = 1
    id: int = 0
    pad: bool = True  # wrap round, so that every rank has as many rows
    blocks: bool = False
    shuffle_own: bool = False  # shuffle after dealing, so that a rank keeps its rows from pass to pass
    limit: int | None = None

    def deal(self, total: int, rng: np.random.Generator) -> np.ndarray:
        """This rank's positions. Those from `total` on are padding, and wrap round."""
        each = -(-total // self.count)
        if not self.blocks:
            positions = np.arange(self.id, each * self.count if self.pad else total, self.count)
        elif self.pad:
            positions = np.arange(self.id * each, (self.id + 1) * each)
        else:
            positions = np.arange(-(-self.id * total // self.count), -(-(self.id + 1) * total // self.count))
        if self.shuffle_own:
            rng.shuffle(positions)
        return positions[: self.limit]


@dataclass(frozen=True)
class Sampling:
    """`name` differs wherever the order would, so that a saved state is refused by another sampler."""

    name: str
    order: Order
    shards: Shards = Shards()
    opaque: bool = False  # a user's code gives the order, so asking again may give another, even of another length
    length: Callable[[], int] | None = None  # of an opaque order, where it can tell without being run
    sharded_within: bool = False  # a child sampler has already cut the order down to one rank's rows
    owner: object = None  # the user's sampler behind an opaque order


def in_order(source: Source, rng: np.random.Generator) -> np.ndarray:
    return np.arange(len(source))


def shuffled(source: Source, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(len(source))


def files_shuffled(source: Source, rng: np.random.Generator) -> np.ndarray:
    files = _rows_by_file(source)
    return np.concatenate([files[number] for number in rng.permutation(len(files))])


def shuffled_in_files(source: Source, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate([rng.permutation(rows) for rows in _rows_by_file(source)])


def _rows_by_file(source: Source) -> list[np.ndarray]:
    return np.split(np.arange(len(source)), np.cumsum(source.parts())[:-1])
