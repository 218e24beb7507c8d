"""The plan: a tree of frozen nodes that a dataset compiles to. What changes while it runs is kept in a `RunState`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeVar, Union

import numpy as np

from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.tickets import Stream
from mslaunch.pipeline.errors import DataError

Count = Union[int, float, None]  # infinity for an endless stream, None where only reading would tell
Traced = Iterator[
    tuple["Node", PassSeeds, np.ndarray]
]  # source nodes, each with a pass over it and positions in that pass
T = TypeVar("T")


_CHILDREN = attrgetter("children")


def bottom_up(root: Any, children_of: Callable[[Any], Sequence[Any]] = _CHILDREN) -> Iterator[Any]:
    """Every member of a tree, such as a plan, each after its children. It does not recurse."""
    last_first, waiting = [], [root]
    while waiting:
        last_first.append(waiting.pop())
        waiting.extend(children_of(last_first[-1]))
    return reversed(last_first)


def fold(root: Any, combine: Callable[[Any, Sequence[T]], T], children_of: Callable[[Any], Any] = _CHILDREN) -> T:
    """Call `combine` on each member of a tree, with what it gave for that member's children."""
    results: list[T] = []
    for member in bottom_up(root, children_of):
        first = len(results) - len(children_of(member))
        results[first:] = [combine(member, results[first:])]
    return results[0]


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. `id` is its number in the plan, and goes into its random numbers."""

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

    @property
    def parts(self) -> tuple[Node, ...]:
        """The nodes that this one runs directly."""
        return self.children

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.child.columns

    @property
    def is_lazy(self) -> bool:
        """Whether its tickets can be had without reading anything, if its children's can."""
        return True

    @property
    def is_sharded(self) -> bool:
        """Whether it gives only this rank's rows."""
        return False

    def open(self, run: RunState) -> None:
        """Called before the run has any thread, which is the safe time to fork."""

    def goes_to_batch(self, run: RunState, size: int, columns: frozenset[str]) -> None:
        """Hear that these columns of this node's rows are stacked as they are, `size` rows at a time."""

    def begin_epoch(self, run: RunState, epoch: int, batch_rows: int = 1) -> None:
        """`batch_rows` is how many of this node's rows go into one item of the iterator."""
        for child in self.parts:
            child.begin_epoch(run, epoch, batch_rows)

    def end_epoch(self, run: RunState) -> None:
        for child in self.parts:
            child.end_epoch(run)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        """The tickets of one pass, from position `start`. By default, those of the child."""
        return self.child.stream(run, seeds, start)

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        """How many tickets one pass gives."""
        return sum(map(len, self.stream(run, seeds))) if run.measuring else None

    def trace(self, run: RunState, seeds: PassSeeds, positions: np.ndarray) -> Traced:
        """Map positions in this node's stream back to positions in its sources' orders, to resume on other ranks."""
        raise DataError(
            f"A pipeline with {type(self).__name__.lower()} cannot resume in mid-epoch on another number of ranks "
            "or with another batch size. Resume it as it was saved, or from a state saved between epochs."
        )

    def identity(self) -> object:
        """Describes how this node picks or orders rows, or None if it does not. Saved states hold its hash."""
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

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        return self.child.count(run, seeds)

    def trace(self, run: RunState, seeds: PassSeeds, positions: np.ndarray) -> Traced:
        return self.child.trace(run, seeds, positions)


@dataclass(frozen=True, eq=False)
class NamedColumns(Node):
    """A node that names its own columns. Alone, it is a placeholder for a plan while an operation is checked."""

    names: tuple[str, ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.names


def unique_columns(who: str, names: tuple[str, ...]) -> tuple[str, ...]:
    for name, uses in Counter(names).items():
        if uses > 1:
            raise DataError(f"{who}: two columns would be named {name!r}. Rename one, or drop it with `project`.")
    return names
