"""Random neighbours, non-neighbours and walks, for many nodes at once. Nodes are given by position, not by id."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from mslaunch.pipeline.graph.structure import NONE, Adjacency, Structure, spread

SPARSE = 4  # with over this many choices for each draw, redrawing duplicates is cheaper than shuffling
PROPOSALS = 16  # rounds of rejection sampling for a biased step, before all neighbours are weighed
WEIGHED_AT_ONCE = 1 << 20


def draw_distinct(rng: Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    """`count` numbers below each size, with no repeat until all have been drawn. NONE where the size is 0."""
    drawn = np.full((len(sizes), count), NONE)
    large = sizes > SPARSE * count
    small = ~large & (sizes > 0)
    drawn[large] = _redrawn(rng, sizes[large], count)
    drawn[small] = _shuffled(rng, sizes[small], count)
    return drawn


def _shuffled(rng: Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    rounds = -(-count // sizes)
    owners, numbers = spread(np.repeat(sizes, rounds))
    numbers = numbers[np.argsort(owners + rng.random(len(owners)))]
    lengths = sizes * rounds
    return numbers[(np.cumsum(lengths) - lengths)[:, None] + np.arange(count)]


def _redrawn(rng: Generator, sizes: np.ndarray, count: int) -> np.ndarray:
    drawn = rng.integers(sizes[:, None], size=(len(sizes), count))
    unsettled = np.arange(len(sizes))
    while len(unsettled):
        drawn[unsettled] = ordered = np.sort(drawn[unsettled], axis=1)
        rows, columns = np.nonzero(ordered[:, 1:] == ordered[:, :-1])
        drawn[unsettled[rows], columns] = rng.integers(sizes[unsettled[rows]])
        unsettled = np.unique(unsettled[rows])
    return rng.permuted(drawn, axis=1)


def neighbours(rng: Generator, adjacency: Adjacency, nodes: np.ndarray, count: int, weighted: bool) -> np.ndarray:
    found = np.full((len(nodes), count), NONE)
    linked = adjacency.degrees[nodes] > 0
    starts, degrees = adjacency.starts[nodes[linked], None], adjacency.degrees[nodes[linked], None]
    if weighted:
        low, high = adjacency.shares[starts], adjacency.shares[starts + degrees]
        points = np.minimum(low + (high - low) * rng.random((len(starts), count)), np.nextafter(high, 0))
        edges = np.searchsorted(adjacency.shares, points, "right") - 1
    else:
        edges = starts + draw_distinct(rng, degrees[:, 0], count)
    found[linked] = adjacency.targets[edges]
    return found


def non_neighbours(rng: Generator, graph: Structure, nodes: np.ndarray, count: int, kind: Any) -> np.ndarray:
    """Nodes of a type, other than each node and its neighbours. The cost does not grow with the graph."""
    members, every = graph.nodes.of_type(kind), np.arange(len(nodes))
    rows, _, known = graph.towards(kind).around(nodes)
    own = graph.nodes.types[nodes] == kind
    rows, known = np.concatenate([rows, every[own]]), np.concatenate([known, nodes[own]])
    excluded = np.unique(rows * len(members) + np.searchsorted(members, known))
    counts = np.bincount(excluded // len(members), minlength=len(nodes))
    drawn = draw_distinct(rng, len(members) - counts, count)
    # To find the n-th allowed member, skip every excluded one that has at most n allowed members before it.
    free_before = excluded - spread(counts)[1]
    passed = np.searchsorted(free_before, every[:, None] * len(members) + drawn, "right")
    passed -= (np.cumsum(counts) - counts)[:, None]
    return np.where(drawn == NONE, NONE, members.take(drawn + passed, mode="clip"))


def walks(
    rng: Generator, graph: Structure, nodes: np.ndarray, path: Sequence[Any], home: float, away: float
) -> np.ndarray:
    """node2vec: a step back weighs 1 / `home`, one to a neighbour of the last node 1, and any other 1 / `away`."""
    steps = [nodes]
    weights = np.array([1 / home, 1, 1 / away])
    for kind in path:
        adjacency, here = graph.towards(kind), steps[-1]
        step = np.full(len(nodes), NONE)
        moving = adjacency.degrees[here] > 0
        if len(steps) == 1 or home == away == 1:
            step[moving] = _any_step(rng, adjacency, here[moving])
        else:
            step[moving] = _biased_step(rng, graph, adjacency, steps[-2][moving], here[moving], weights / weights.max())
        steps.append(step)
    return np.stack(steps, axis=1)


def _any_step(rng: Generator, adjacency: Adjacency, here: np.ndarray) -> np.ndarray:
    return adjacency.targets[adjacency.starts[here] + rng.integers(adjacency.degrees[here])]


def _distance(graph: Structure, last: np.ndarray, here: np.ndarray, step: np.ndarray) -> np.ndarray:
    """The distance of `step` from `last`: 0, 1 or 2. As in MindSpore, only nodes of `here`'s type can be at 1."""
    near = (graph.between(last, step) != NONE) & (graph.nodes.types[step] == graph.nodes.types[here])
    return np.where(step == last, 0, 2 - near)


def _biased_step(
    rng: Generator, graph: Structure, adjacency: Adjacency, last: np.ndarray, here: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    step, waiting = np.empty_like(here), np.arange(len(here))
    for _ in range(PROPOSALS):
        step[waiting] = _any_step(rng, adjacency, here[waiting])
        chances = weights[_distance(graph, last[waiting], here[waiting], step[waiting])]
        waiting = waiting[rng.random(len(waiting)) >= chances]
        if not len(waiting):
            return step
    blocks = np.cumsum(adjacency.degrees[here[waiting]]) // WEIGHED_AT_ONCE
    for block in np.split(waiting, np.flatnonzero(np.diff(blocks)) + 1):
        rows, ranks, choices = adjacency.around(here[block])
        # Divide an exponential draw by each weight: a choice then has the smallest result in proportion to its weight.
        distances = _distance(graph, last[block][rows], here[block][rows], choices)
        times = rng.exponential(size=len(rows)) / weights[distances]
        first = times == np.minimum.reduceat(times, np.flatnonzero(ranks == 0))[rows]
        step[block[rows[first]]] = choices[first]
    return step
