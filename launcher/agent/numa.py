"""Keeps each rank on its own NUMA node, so that its workers and their rows share memory that is close by."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

NODES = Path("/sys/devices/system/node")
SWITCH = "MSLAUNCH_NUMA"
SHARING_RANKS = "MSLAUNCH_RANKS_ON_CPUS"  # tells the pipeline how many ranks have this rank's CPUs


def cpus_by_rank(ranks: int, env: Mapping[str, str]) -> list[frozenset[int]]:
    """The CPUs for each of a machine's ranks. The list is empty unless all ranks can have an equal share."""
    if ranks < 2 or env.get(SWITCH) == "off" or not hasattr(os, "sched_getaffinity"):
        return []
    allowed = os.sched_getaffinity(0)
    lists = sorted(NODES.glob("node[0-9]*/cpulist"), key=lambda file: int(file.parent.name.removeprefix("node")))
    nodes = [cpus for cpus in (_listed(file.read_text()) & allowed for file in lists) if cpus]
    if len(nodes) < 2 or len(set(map(len, nodes))) > 1:
        return []
    if ranks % len(nodes) == 0:
        return [nodes[rank * len(nodes) // ranks] for rank in range(ranks)]
    if len(nodes) % ranks == 0:
        each = len(nodes) // ranks
        return [frozenset().union(*nodes[rank * each : (rank + 1) * each]) for rank in range(ranks)]
    return []


def _listed(text: str) -> frozenset[int]:
    """Reads a list such as "0-23,96-119"."""
    ranges = [part.split("-") for part in text.strip().split(",") if part]
    return frozenset(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1))


@contextmanager
def inherited(cpus: frozenset[int]) -> Iterator[None]:
    """A process that this thread starts in the block runs on `cpus`, if any are given. `taskset` can change that."""
    if not cpus:
        yield
        return
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)
