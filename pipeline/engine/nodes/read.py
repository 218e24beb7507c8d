"""The leaf of a plan that has numbered rows."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from mslaunch.pipeline.engine.chunks import MOST_CHUNK_ROWS, Origin, SourceRows
from mslaunch.pipeline.engine.plan import Count, Node, Traced
from mslaunch.pipeline.engine.randomness import derive, keys_at
from mslaunch.pipeline.engine.row_order import Sampling
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets

BLOCK = 4 * MOST_CHUNK_ROWS


@dataclass(frozen=True, eq=False)
class LoaderCall:
    """How a loader stood when it was compiled, for `to_json`, caches and previews."""

    kind: type
    arguments: Mapping[str, Any]
    sampler: Any
    part_of: Any  # the sampler that picks its part of a `split`, or None
    version_1_arguments: str = ""  # what the script must add for a version 1 state to fit, if anything

    def __post_init__(self) -> None:
        # The script may change its sampler later, so the arguments name the snapshot too.
        if self.arguments.get("sampler") is not None:
            object.__setattr__(self, "arguments", MappingProxyType({**self.arguments, "sampler": self.sampler}))


@dataclass(frozen=True, eq=False)
class Read(Node):
    name: str
    source: Source
    sampling: Sampling
    loader: LoaderCall

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.source.columns

    @property
    def is_sharded(self) -> bool:
        return self.sampling.shards.count > 1 or self.sampling.sharded_within

    def origin(self, run: RunState) -> Origin:
        return SourceRows(self.source, f"read {self.name}")

    def order(self, run: RunState, seeds: PassSeeds) -> np.ndarray:
        latest: dict[int, np.ndarray] = run.keep((self.id, "order"), dict)
        if self.sampling.opaque or seeds.order not in latest:
            latest.clear()
            latest[seeds.order] = self.sampling.order(self.source, np.random.default_rng(seeds.order))
        return latest[seeds.order]

    def _positions(self, run: RunState, seeds: PassSeeds, total: int) -> np.ndarray:
        """This rank's positions in the order. After resuming on other ranks, only the unseen ones are divided."""
        shards = self.sampling.shards
        rng = np.random.default_rng(derive(seeds.order, shards.id))
        seen = run.seen.get((self.id, seeds.draws))
        if seen is None:
            return shards.deal(total, rng)
        left = np.flatnonzero(~seen)
        dealt = replace(shards, pad=shards.pad and run.pads_remainder).deal(len(left), rng)
        return left[dealt % max(len(left), 1)]

    def _checked_order(self, run: RunState, seeds: PassSeeds) -> np.ndarray:
        """A user's sampler must give a resumed epoch the order that it gave before."""
        if not self.sampling.opaque:
            return self.order(run, seeds)
        with run.new_pass(self.id, f"The sampler of {self.name}", self.sampling.owner) as this_pass:
            order = self.order(run, seeds)
            this_pass.add(map(np.asarray, order) if order.dtype.hasobject else [zlib.crc32(order.tobytes())])
        return order

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        recipe = run.keep((self.id, Recipe), lambda: Recipe(self.origin(run), self.source.describe))
        order = self._checked_order(run, seeds)
        positions = self._positions(run, seeds, len(order))
        for at in range(start, len(positions), BLOCK):
            block = positions[at : at + BLOCK]
            indices = order[block % len(order)]
            keys = keys_at(derive(seeds.draws, self.id), block)
            if order.dtype.hasobject:  # a user's sampler gave its own keys, such as lists, which the tickets carry
                yield Tickets.of(recipe, block, keys).holding([({"key": key},) for key in indices])
                continue
            if self.sampling.sharded_within:  # all ranks then count from 0, so mix in the rows' indices
                keys = keys_at(derive(self.id), keys ^ indices.astype(np.uint64))
            yield Tickets.of(recipe, indices, keys)

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        if not self.sampling.opaque:
            total = run.keep((self.id, "total"), lambda: len(self.order(run, seeds)))
        elif run.measuring:
            total = self.sampling.length() if self.sampling.length else len(self.order(run, seeds))
        else:
            return None
        return len(self._positions(run, seeds, total))

    def trace(self, run: RunState, seeds: PassSeeds, positions: np.ndarray) -> Traced:
        if self.sampling.opaque or self.sampling.sharded_within or self.sampling.shards.limit:
            yield from super().trace(run, seeds, positions)
        total = len(self.order(run, seeds))
        yield self, seeds, self._positions(run, seeds, total)[positions] % max(total, 1)

    def identity(self) -> object:
        return "read", self.source.fingerprint(), self.sampling.name
