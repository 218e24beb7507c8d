"""Keeps a pipeline of any length within Python's recursion limit, which applies to each thread by itself."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np

from mslaunch.pipeline.engine.executor import force_rows
from mslaunch.pipeline.engine.plan import Count, Node, Traced
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.tickets import Stream

T = TypeVar("T")
MOST_DEPTH = 64  # a node takes up to eight Python frames, and a thread may have 1,000


@dataclass(frozen=True, eq=False)
class Handoff(Node):
    """Runs its child on another thread, with a fresh stack. It also loads the rows, since that recurses too."""

    @cached_property
    def depth(self) -> int:
        return 1

    def begin_epoch(self, run: RunState, epoch: int, batch_rows: int = 1) -> None:
        _on_a_new_thread(lambda: self.child.begin_epoch(run, epoch, batch_rows))

    def end_epoch(self, run: RunState) -> None:
        _on_a_new_thread(lambda: self.child.end_epoch(run))

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        return _on_a_new_thread(lambda: self.child.count(run, seeds))

    def trace(self, run: RunState, seeds: PassSeeds, positions: np.ndarray) -> Traced:
        return iter(_on_a_new_thread(lambda: list(self.child.trace(run, seeds, positions))))

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        def blocks() -> Stream:
            # As a generator, this makes the child's stream on the thread that `force` starts.
            yield from self.child.stream(run, seeds, start)

        return force_rows(run, blocks(), self)


def kept_shallow(plan: Node) -> Node:
    return Handoff(plan.id, (plan,)) if plan.depth >= MOST_DEPTH else plan


def _on_a_new_thread(call: Callable[[], T]) -> T:
    pool = ThreadPoolExecutor(1, "mslaunch-handoff")
    try:
        return pool.submit(call).result()
    finally:
        pool.shutdown(wait=False)
