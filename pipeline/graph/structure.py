"""A graph in arrays. A "place" is the position of a node or edge in those arrays; ids are what the user sees."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.errors import DataError

NONE = -1  # as an id and as a place


def spread(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For rows of these lengths laid end to end, each item's row and its number within that row."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


class Index:
    """A sorted table that finds the positions of many keys at once. Of equal keys it finds the first."""

    def __init__(self, keys: np.ndarray) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order].astype(np.int64)

    def find(self, keys: np.ndarray) -> np.ndarray:
        if not len(self._keys):
            return np.full(keys.shape, NONE)
        at = np.searchsorted(self._keys, keys).clip(max=len(self._keys) - 1)
        return np.where(self._keys[at] == keys, self._order[at], NONE)


@dataclass(frozen=True)
class Feature:
    """A row of `values` for each place in `holders`, or for every place."""

    values: np.ndarray
    holders: Index | None = None

    def of(self, places: np.ndarray) -> np.ndarray:
        rows = places if self.holders is None else self.holders.find(places)
        present = rows != NONE
        if present.all():
            return self.values.take(rows, axis=0)
        found = np.zeros(places.shape + self.values.shape[1:], self.values.dtype)
        found[present] = self.values[rows[present]]
        return found


class Items:
    """The nodes of a graph, or its edges."""

    def __init__(self, noun: str, ids: np.ndarray, types: np.ndarray, features: dict[Any, Feature]) -> None:
        self.noun, self.ids, self.types, self.features = noun, ids.astype(np.int32), types, features
        self._index = None if np.array_equal(ids, np.arange(len(ids))) else Index(ids)
        self._members: dict[Any, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def counts(self) -> dict[Any, int]:
        if len(self) and (self.types == self.types[0]).all():  # the usual case, and sorting text is slow
            return {self.types[0].item(): len(self)}
        types, counts = np.unique(self.types, return_counts=True)
        return dict(strict_zip(types.tolist(), counts.tolist()))

    def of_type(self, kind: Any) -> np.ndarray:
        if kind not in self._members:
            if kind not in self.counts:
                raise DataError(f"The graph has no {self.noun} of type {kind!r}; its types are {list(self.counts)}.")
            self._members[kind] = np.flatnonzero(self.types == kind)
        return self._members[kind]

    def feature(self, name: Any) -> Feature:
        if name not in self.features:
            raise DataError(f"The graph has no {self.noun} feature {name!r}; it has {list(self.features)}.")
        return self.features[name]

    def find(self, ids: np.ndarray) -> np.ndarray:
        return self._index.find(ids) if self._index else np.where((ids >= 0) & (ids < len(self)), ids, NONE)

    def places(self, ids: np.ndarray) -> np.ndarray:
        places = self.find(ids)
        unknown = places == NONE
        if unknown.any():
            advice = f"`get_all_{self.noun}s` gives the ids."
            raise DataError(f"The graph has no {self.noun} with the id {ids[unknown][0]}. {advice}")
        return places

    def ids_at(self, places: np.ndarray, default: int = NONE) -> np.ndarray:
        ids = np.full(places.shape, default, np.int32)
        ids[places != NONE] = self.ids[places[places != NONE]]
        return ids


class Adjacency:
    """The edges that lead to one type of node, in CSR form. An extra empty row at the end is the row of NONE."""

    def __init__(self, nodes: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> None:
        order = np.argsort(sources, kind="stable")
        self.targets, self._weights = targets[order], weights[order]
        self.degrees = np.bincount(sources, minlength=nodes + 1)
        self.starts = np.cumsum(self.degrees) - self.degrees

    def around(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each neighbour of these nodes: its node's index in `nodes`, its rank among the neighbours, and itself."""
        rows, ranks = spread(self.degrees[nodes])
        return rows, ranks, self.targets[self.starts[nodes][rows] + ranks]

    @cached_property
    def shares(self) -> np.ndarray:
        """The cumulative weights, scaled so that each node's edges add 1. Edges that all weigh 0 count equally."""
        if not (np.isfinite(self._weights) & (self._weights >= 0)).all():
            raise DataError("Sampling by EDGE_WEIGHT needs finite weights of 0 or more. Correct the edges' `weight`.")
        rows, _ = spread(self.degrees)
        weights = np.where(np.bincount(rows, self._weights)[rows] > 0, self._weights, 1)
        return np.concatenate([[0], np.cumsum(weights / np.bincount(rows, weights)[rows])])


class Structure:
    """`ends` holds the ids of each edge's source, then those of its target."""

    def __init__(self, nodes: Items, edges: Items, ends: np.ndarray, weights: np.ndarray | None = None) -> None:
        self.nodes, self.edges, self.ends = nodes, edges, nodes.places(ends).astype(np.int32)
        self._weights = np.broadcast_to(np.float32(1), len(edges)) if weights is None else weights
        self._adjacencies: dict[Any, Adjacency] = {}

    def towards(self, kind: Any) -> Adjacency:
        if kind not in self._adjacencies:
            wanted = np.zeros(len(self.nodes), bool)
            wanted[self.nodes.of_type(kind)] = True
            own = wanted[self.ends[1]]
            sources, targets = self.ends[:, own]
            self._adjacencies[kind] = Adjacency(len(self.nodes), sources, targets, self._weights[own])
        return self._adjacencies[kind]

    def between(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """The first edge from each source to its target, or NONE."""
        return self._pairs.find(self._pair_keys(sources, targets))

    @cached_property
    def _pairs(self) -> Index:
        return Index(self._pair_keys(*self.ends))

    def _pair_keys(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return sources.astype(np.int64) << 32 | targets  # NONE on either side gives a negative key, which no edge has
