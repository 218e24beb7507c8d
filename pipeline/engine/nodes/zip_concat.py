"""Nodes that join the tickets of several streams without reading them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby, repeat
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.chunks import Load, PendingTable
from mslaunch.pipeline.engine.plan import Count, Node, unique_columns
from mslaunch.pipeline.engine.randomness import derive
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.source import Table
from mslaunch.pipeline.engine.steps import Step
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets, window
from mslaunch.pipeline.errors import DataError


@dataclass(frozen=True, eq=False)
class Zip(Node):
    keys_from: int = 0  # the side whose random keys the joined rows take

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return unique_columns("zip", tuple(name for child in self.children for name in child.columns))

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        sizes = [child.count(run, seeds) for child in self.children]
        return None if None in sizes else min(size or 0 for size in sizes)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        recipe = run.keep((self.id, Recipe), lambda: Recipe(_Zipped(), "row {} of zip".format))
        # With a seed, sides of one length shuffle alike and so stay paired, as they do in MindSpore.
        side_seeds = [
            seeds if seeds.seeded else seeds._replace(order=derive(seeds.order, n)) for n in range(len(self.children))
        ]
        streams = [child.stream(run, own, start) for child, own in strict_zip(self.children, side_seeds)]
        waiting: list[Any] = [()] * len(streams)
        while True:
            waiting = [left or next(stream, ()) for left, stream in strict_zip(waiting, streams)]
            size = min(map(len, waiting))
            if not size:
                return
            sides = tuple(block[:size] for block in waiting)
            waiting = [block[size:] for block in waiting]
            yield Tickets.of(
                recipe, np.arange(start, start + size), sides[self.keys_from].keys, zip(repeat(sides), range(size))
            )
            start += size

    def identity(self) -> object:
        return "zip", len(self.children)


class _Zipped:
    """The origin of zipped tickets. Each one's payload is a tuple of blocks, one for each side, and its row in them."""

    name = "zip"
    is_cut_into_chunks = False

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> PendingTable:
        runs = [list(payload) for _, payload in groupby(tickets.payload.tolist(), key=lambda payload: id(payload[0]))]
        picked = [[side[np.array([place for _, place in payload])] for side in payload[0][0]] for payload in runs]
        starts = [load.prepare(Tickets.join(side)) for side in strict_zip(*picked)]

        def side_by_side(*sides: Table) -> Table:
            return [column for side in sides for column in side]

        return PendingTable(side_by_side, lambda: [start() for start in starts])


@dataclass(frozen=True, eq=False)
class Concat(Node):
    interleave: bool = False  # draw from the children at random, each in its own order

    @cached_property
    def columns(self) -> tuple[str, ...]:
        for other in self.children[1:]:
            if other.columns != self.child.columns:
                raise DataError(
                    f"concat: the columns {list(self.child.columns)} and {list(other.columns)} differ. "
                    "Make them agree with `rename` and `project`."
                )
        return self.child.columns

    def _absorbs(self, node: Node) -> bool:
        return isinstance(node, Concat) and not node.interleave and not self.interleave

    @cached_property
    def parts(self) -> tuple[Node, ...]:
        """The children, with nested concats opened, so that `a + b + c` runs as one concat of three."""
        found, waiting = [], list(self.children)
        while waiting:
            node = waiting.pop()
            if self._absorbs(node):
                waiting.extend(node.children)
            else:
                found.append(node)
        return tuple(reversed(found))

    @cached_property
    def depth(self) -> int:
        return max(child.depth if self._absorbs(child) else child.depth + 1 for child in self.children)

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        sizes = [part.count(run, seeds) for part in self.parts]
        return None if None in sizes else sum(size or 0 for size in sizes)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        check = run.keep((self.id, Step), lambda: _SameTypes(tuple(range(len(self.columns))), names=self.columns))
        blocks = window(self._interleaved(run, seeds), start) if self.interleave else self._in_turn(run, seeds, start)
        return (block.then(check) for block in blocks)

    def _in_turn(self, run: RunState, seeds: PassSeeds, start: int) -> Stream:
        for number, child in enumerate(self.parts):
            size = child.count(run, seeds) if start else 0
            if size is None:
                rest = (block for later in self.parts[number:] for block in later.stream(run, seeds))
                yield from window(rest, start)
                return
            if not start or start < size:
                yield from child.stream(run, seeds, start)
            start = int(max(start - size, 0))

    def _interleaved(self, run: RunState, seeds: PassSeeds) -> Stream:
        sizes = [child.count(run, seeds) for child in self.children]
        sizes = [sum(map(len, c.stream(run, seeds))) if s is None else s for c, s in strict_zip(self.children, sizes)]
        if math.inf in sizes:
            raise DataError(
                "concat: a RandomSampler cannot mix a dataset that repeats for ever. "
                "Call `repeat` after `concat` instead."
            )
        turns = np.repeat(np.arange(len(sizes)), np.array(sizes, np.int64))
        np.random.default_rng(derive(seeds.order, 0)).shuffle(turns)
        readers = [_RowReader(child.stream(run, seeds)) for child in self.children]
        for at in range(0, len(turns), 64):
            block = turns[at : at + 64]
            drawn = [piece for n, reader in enumerate(readers) for piece in reader.draw(int((block == n).sum()))]
            # `drawn` is sorted by child. The inverse of that sort puts the rows in the order of `block`.
            yield Tickets.join(drawn)[np.argsort(np.argsort(block, kind="stable"))]

    def identity(self) -> object:
        return "concat", len(self.children), self.interleave


class _RowReader:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._left: Any = ()

    def draw(self, wanted: int) -> Iterator[Tickets]:
        while wanted:
            block = self._left or next(self._stream, None)
            if not block:
                raise DataError(
                    "concat: a dataset gave fewer rows than when it was counted. Make each part give the same number "
                    "of rows every time, or put the sampler on the parts and not on the concat."
                )
            piece, self._left = block[:wanted], block[wanted:]
            wanted -= len(piece)
            yield piece


@dataclass(frozen=True, eq=False)
class _SameTypes(Step):
    """Refuses rows whose types or ranks differ from those of the first rows seen."""

    names: tuple[str, ...] = ()
    first: list[list[str]] = field(default_factory=list)  # empty until a row has been seen

    @property
    def name(self) -> str:
        return "concat"

    def run(self, table: Table, keys: np.ndarray) -> Table:
        row = tables.rows([column[:1] for column in table])[0]
        kinds = [f"{v.ndim}-d {tables.form(v)[1]}" if isinstance(v, np.ndarray) else "a dict" for v in row]
        if not self.first:
            self.first.append(kinds)
        for name, expected, found in strict_zip(self.names, self.first[0], kinds):
            if expected != found:
                raise DataError(
                    f"concat: column {name!r} is {expected} in one dataset and {found} in another. "
                    "Make them agree with `TypeCast` or `map`."
                )
        return table
