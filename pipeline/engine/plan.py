"""The immutable plan that a dataset compiles to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mslaunch.pipeline.engine.run import Lap, Run
from mslaunch.pipeline.engine.tickets import Stream
from mslaunch.pipeline.errors import DataError

Count = int | float | None  # infinity for an endless stream, None where only reading would tell


@dataclass(frozen=True, eq=False)
class Node:
    """One operation. `id` is its place in the plan, and keys its random numbers."""

    id: int
    children: tuple[Node, ...]

    @property
    def child(self) -> Node:
        return self.children[0]

    @property
    def columns(self) -> tuple[str, ...]:
        return self.child.columns

    @property
    def is_lazy(self) -> bool:
        """Whether its tickets can be had without reading anything."""
        return all(child.is_lazy for child in self.children)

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
        for child in self.children:
            yield from child.walk()
        yield self

    def rewritten(self, change: Callable[[Node], Node]) -> Node:
        return change(replace(self, children=tuple(child.rewritten(change) for child in self.children)))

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


def unique_columns(who: str, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if names.count(name) > 1:
            raise DataError(f"{who}: two columns would be named {name!r}. Rename one, or drop it with `project`.")
    return names
