"""The immutable plan that a dataset compiles to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from mslaunch.pipeline.engine.run import Lap, Run
from mslaunch.pipeline.engine.tickets import Stream
from mslaunch.pipeline.errors import DataError

Count = int | float | None  # infinity for an endless stream, None where only reading would tell
T = TypeVar("T")


def bottom_up(root: Any) -> Iterator[Any]:
    """Every node of a plan, or every dataset of a pipeline, each after its children. It does not recurse."""
    last_first, waiting = [], [root]
    while waiting:
        last_first.append(waiting.pop())
        waiting.extend(last_first[-1].children)
    return reversed(last_first)


def fold(root: Any, combine: Callable[[Any, Sequence[T]], T]) -> T:
    """Call `combine` on each member of a tree, with what it gave for that member's children."""
    results: list[T] = []
    for member in bottom_up(root):
        first = len(results) - len(member.children)
        results[first:] = [combine(member, results[first:])]
    return results[0]


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. `id` is its place in the plan, and keys its random numbers."""

    id: int
    children: tuple[Node, ...]

    def __post_init__(self) -> None:
        # Working these out now reports a wrong column at once, and spares later questions a deep recursion.
        _ = self.columns, self.depth

    @cached_property
    def depth(self) -> int:
        """How many nodes call one another on one thread, from this one down."""
        return 1 + max((child.depth for child in self.children), default=0)

    @property
    def child(self) -> Node:
        return self.children[0]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.child.columns

    @property
    def is_lazy(self) -> bool:
        """Whether its tickets can be had without reading anything, if its children's can."""
        return True

    @property
    def takes_a_share(self) -> bool:
        """Whether it leaves rows to other ranks."""
        return False

    def open(self, run: Run) -> None:
        """Called before the run has any thread, which is the safe time to fork."""

    def begin_epoch(self, run: Run, epoch: int, batch_rows: int = 1) -> None:
        """`batch_rows` of this node's rows make one that the iterator gives."""
        for child in self.children:
            child.begin_epoch(run, epoch, batch_rows)

    def end_epoch(self, run: Run) -> None:
        for child in self.children:
            child.end_epoch(run)

    def stream(self, run: Run, lap: Lap, start: int = 0) -> Stream:
        """The tickets of one lap, from position `start`."""
        raise NotImplementedError

    def count(self, run: Run, lap: Lap) -> Count:
        return sum(map(len, self.stream(run, lap))) if run.measuring else None

    def trace(self, run: Run, lap: Lap, positions: np.ndarray) -> Iterator[tuple[Node, Lap, np.ndarray]]:
        """Which positions of which sources' orders the given positions of this node's stream came from."""
        raise DataError(
            f"A pipeline with {type(self).__name__.lower()} cannot resume in mid-epoch on another number of ranks "
            "or with another batch size. Resume it as it was saved, or from a state saved between epochs."
        )

    def identity(self) -> object:
        """How this node decides which rows come when, if it does. Saved states hold its hash, so keep it stable."""
        return None

    def walk(self) -> Iterator[Node]:
        return bottom_up(self)

    def rewritten(self, change: Callable[[Node], Node]) -> Node:
        return fold(self, lambda node, children: change(replace(node, children=tuple(children))))

    def column_numbers(self, who: str, names: tuple[str, ...]) -> tuple[int, ...]:
        for name in names:
            if name not in self.columns:
                raise DataError(f"{who}: there is no column {name!r}; the columns are {list(self.columns)}")
        return tuple(map(self.columns.index, names))


@dataclass(frozen=True, eq=False)
class RowForRow(Node):
    """A node that gives one ticket for each of its child's, in order."""

    def count(self, run: Run, lap: Lap) -> Count:
        return self.child.count(run, lap)

    def trace(self, run: Run, lap: Lap, positions: np.ndarray) -> Iterator[tuple[Node, Lap, np.ndarray]]:
        return self.child.trace(run, lap, positions)


@dataclass(frozen=True, eq=False)
class Placeholder(Node):
    """Stands for the plan so far while one more operation is checked, which needs only the columns."""

    names: tuple[str, ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.names


def unique_columns(who: str, names: tuple[str, ...]) -> tuple[str, ...]:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise DataError(f"{who}: two columns would be named {name!r}. Rename one, or drop it with `project`.")
    return names
