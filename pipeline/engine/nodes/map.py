"""Nodes that change rows. Built-in transforms become steps that run later; a user's function is called here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.base.settings import ErrorSamplesMode
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.executor import force, held, note_bad_row
from mslaunch.pipeline.engine.feed import replayed
from mslaunch.pipeline.engine.nodes.batch import BatchInfo
from mslaunch.pipeline.engine.nodes.callbacks import Notify
from mslaunch.pipeline.engine.nodes.sync_wait import SyncWait
from mslaunch.pipeline.engine.placement import Destination, Unstacked
from mslaunch.pipeline.engine.plan import Count, NamedColumns, Node, RowForRow, unique_columns
from mslaunch.pipeline.engine.randomness import derive
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.steps import Step, operation_name
from mslaunch.pipeline.engine.tickets import Stream, Tickets
from mslaunch.pipeline.engine.transform import SeededOp, as_tuple, is_builtin, is_pure, keeps_pil
from mslaunch.pipeline.engine.user_functions import Call, Caller, Failed, Work, Workers, raise_failure
from mslaunch.pipeline.errors import DataError

Results = Iterator[tuple[Tickets, list[Any]]]


@dataclass(frozen=True, eq=False)
class Project(NamedColumns, RowForRow):
    @cached_property
    def columns(self) -> tuple[str, ...]:
        self.child.column_numbers("project", self.names)
        return self.names

    def goes_to_batch(self, run: RunState, size: int, columns: frozenset[str]) -> None:
        self.child.goes_to_batch(run, size, columns)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        step = run.keep((self.id, Step), lambda: Step(self.child.column_numbers("project", self.names)))
        return (block.then(step) for block in self.child.stream(run, seeds, start))


@dataclass(frozen=True, eq=False)
class Rename(RowForRow):
    old: tuple[str, ...]
    new: tuple[str, ...]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        renamed = dict(strict_zip(self.child.column_numbers("rename", self.old), self.new))
        return unique_columns("rename", tuple(renamed.get(n, name) for n, name in enumerate(self.child.columns)))

    def goes_to_batch(self, run: RunState, size: int, columns: frozenset[str]) -> None:
        pairs = strict_zip(self.child.columns, self.columns)
        self.child.goes_to_batch(run, size, frozenset(old for old, new in pairs if new in columns))


@dataclass(frozen=True, eq=False)
class Calling(Node):
    """A node that calls a user's function on each loaded row."""

    workers: Workers

    @property
    def is_pure(self) -> bool:
        """True only for a `Map` of built-in transforms, which calls no user's code after all."""
        return False

    @property
    def is_lazy(self) -> bool:
        return self.is_pure

    @property
    def name(self) -> str:
        raise NotImplementedError

    def work(self) -> Work:
        raise NotImplementedError

    def open(self, run: RunState) -> None:
        self._caller(run)

    def _caller(self, run: RunState) -> Caller:
        shared = getattr(self, "worker_seed", None)  # set so that its worker processes draw what another node's do
        seed = self.id if shared is None else shared
        return run.keep((self.id, Caller), lambda: Caller(run, seed, self.name, self.work(), self._workers()))

    def _workers(self) -> Workers:
        if isinstance(self.child, Notify):
            return Workers()
        # What `sync_update` or a callback changes in this process would never reach another.
        if self.workers.count > 1 and any(isinstance(node, (SyncWait, Notify)) for node in self.walk()):
            return replace(self.workers, processes=False, may_move=False)
        return self.workers

    def _results_go_to_batch(self, run: RunState, size: int, results: Sequence[str], columns: frozenset[str]) -> None:
        numbers = frozenset(number for number, name in enumerate(results) if name in columns)
        run.keep((self.id, Destination), lambda: Destination(size, numbers))

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        return _holding(self.results(run, seeds, start))

    def results(self, run: RunState, seeds: PassSeeds, start: int) -> Results:
        if isinstance(self.child, Notify):
            loaded = self.child.steps(run, seeds, start)
        else:
            loaded = force(run, self.child.stream(run, seeds, start), self.id)
        return self._caller(run).results(loaded, seeds.epoch, run.keep((self.id, Destination), Destination))


def _holding(results: Results) -> Stream:
    """The results as rows, up to the first failure, which is raised."""
    for tickets, rows in results:
        good = next((position for position, row in enumerate(rows) if type(row) is Failed), len(rows))
        if good:
            yield tickets[:good].holding(rows[:good])
        if good < len(rows):
            raise_failure(rows[good])


@dataclass(frozen=True, eq=False)
class Fetch(Calling, RowForRow):
    """Turns each row, such as an index, into a whole new row."""

    label: str
    names: tuple[str, ...]
    fetch: Callable[[Call], tables.Row]
    user_code: tuple[Any, ...]  # what `fetch` calls
    worker_seed: int | None = None

    @property
    def name(self) -> str:
        return self.label

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.names

    def work(self) -> Work:
        return Work(self.fetch, self.user_code, (0,), lambda row, results: results)

    def goes_to_batch(self, run: RunState, size: int, columns: frozenset[str]) -> None:
        self._results_go_to_batch(run, size, self.names, columns)

    def identity(self) -> object:
        return "fetch", self.names


@dataclass(frozen=True, eq=False)
class _Rewiring(Calling, RowForRow):
    """Replaces the `inputs` columns with `outputs`: in their places if there are as many, else at the front."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]

    @cached_property
    def wiring(self) -> Step:
        width, inputs = len(self.child.columns), self.child.column_numbers(type(self).__name__.lower(), self.inputs)
        results = range(width, width + len(self.outputs))
        if len(inputs) == len(results):
            placed = dict(strict_zip(inputs, results))
            layout = [placed.get(column, column) for column in range(width)]
        else:
            layout = [*results, *(column for column in range(width) if column not in inputs)]
        return Step(tuple(layout), inputs, results=len(results), in_place=len(inputs) == len(results) == 1)

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return unique_columns("output_columns", tuple(self.wiring.arrange(self.child.columns, self.outputs)))

    def _rewired(self, row: tables.Row, results: tables.Row) -> tables.Row:
        return tuple(map((row + results).__getitem__, self.wiring.layout))


@dataclass(frozen=True, eq=False)
class Map(_Rewiring):
    operations: tuple[Any, ...]
    threads: int | None = None  # the `num_parallel_workers` that was given, if any
    hooks: tuple[Any, ...] = ()  # debug hooks, called before the first operation and after each
    implied: bool = False  # added by a loader's `decode=True`, and not by a call of `map`
    shared: Mapping[int, SeededOp] = field(default_factory=dict)  # replacements that `paired_draws` made, by position
    worker_seed: int | None = None

    @cached_property
    def step(self) -> Step:
        own = [self.shared.get(n, SeededOp(each, derive(self.id, n))) for n, each in enumerate(self.operations)]
        seeded_ops = [SeededOp(hook._placed(self.operations[0], before=True), 0) for hook in self.hooks]
        for seeded, operation in strict_zip(own, self.operations):
            seeded_ops.append(seeded)
            seeded_ops += [SeededOp(hook._placed(operation, before=False), 0) for hook in self.hooks]
        pairs = strict_zip(own[:-1], pairwise(self.operations))
        arrays_after = frozenset(seeded.op_seed for seeded, pair in pairs if _needs_arrays(*pair))
        return replace(self.wiring, operations=tuple(seeded_ops), arrays_after=arrays_after)

    @cached_property
    def is_pure(self) -> bool:
        return not self.hooks and all(map(is_pure, self.operations))

    @property
    def name(self) -> str:
        return self.step.name

    def work(self) -> Work:
        return Work(partial(_map_row, self.step), self.operations, self.wiring.inputs, self._rewired)

    def goes_to_batch(self, run: RunState, size: int, columns: frozenset[str]) -> None:
        self._results_go_to_batch(run, size, self.outputs, columns)
        self.child.goes_to_batch(run, size, columns.difference(self.outputs))

    def open(self, run: RunState) -> None:
        if not self.is_pure:
            super().open(run)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        if not self.is_pure:
            return super().stream(run, seeds, start)
        step = run.keep((self.id, Step), lambda: replace(self.step, fuse=run.fuse))
        return (block.then(step) for block in self.child.stream(run, seeds, start))


def _needs_arrays(previous: Any, operation: Any) -> bool:
    """After a user's function, or when told to, MindSpore runs a transform in C++, which knows no PIL images."""
    if not is_builtin(operation) or keeps_pil(operation):
        return False
    return not is_builtin(previous) or operation.implementation is not None


def _copies(ticket: Tickets, count: int) -> Tickets:
    rows = [tuple(tables.as_value(value, copy=True) for value in ticket.payload[0]) for _ in range(count)]
    return ticket[np.zeros(count, np.int64)].holding(rows)


def _map_row(step: Step, call: Call) -> tables.Row:
    return step.compute_row(call.values, call.key, step.operations)


@dataclass(frozen=True, eq=False)
class Tolerate(Node):
    """Drops the rows on which its child, a `Map`, fails, or replaces each with a good row near it."""

    mode: ErrorSamplesMode

    is_lazy = False

    def count(self, run: RunState, seeds: PassSeeds) -> Count:
        # As in MindSpore, the size that is reported takes no account of skipped rows.
        return self.child.count(run, seeds) if run.measuring or self.mode is ErrorSamplesMode.REPLACE else None

    def _rows(self, run: RunState, seeds: PassSeeds, start: int) -> Iterator[Tickets | None]:
        """Blocks of good rows, and None for each bad one."""
        child = self.child
        if not isinstance(child, Map) or child.is_pure:
            for loaded in force(run, child.stream(run, seeds, start), self.id, skip_errors=True):
                yield held(loaded) if loaded.table else None
            return
        for tickets, rows in child.results(run, seeds, start):
            for position, row in enumerate(rows):
                if type(row) is Failed:
                    note_bad_row(run, row.error)
                yield None if type(row) is Failed else tickets[position : position + 1].holding([row])

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        if self.mode is ErrorSamplesMode.SKIP:
            yield from replayed(
                run, self.id, "A map that skips bad rows", filter(None, self._rows(run, seeds, 0)), start
            )
            return
        spare = None  # the latest good row, copied before the user can change it
        owed = 0  # bad rows that have not been replaced yet
        for block in self._rows(run, seeds, start):
            if block is None:
                owed += 1
            elif spare is None:
                spare = block[:1]
            if spare and owed:
                yield _copies(spare, owed)
                owed = 0
            if block:
                spare = _copies(block[-1:], 1)
                yield block
        if owed:
            raise DataError("map: every row failed, so there is none to replace them with. See the warnings above.")


@dataclass(frozen=True, eq=False)
class MapBatches(_Rewiring):
    """`per_batch_map`. Its child gives the input columns as lists."""

    per_batch_map: Callable[..., Any]

    @property
    def name(self) -> str:
        return operation_name(self.per_batch_map)

    def work(self) -> Work:
        function = partial(_map_batch, self.per_batch_map, self.outputs)
        return Work(function, (self.per_batch_map,), self.wiring.inputs, self._rewired)


def _map_batch(function: Callable[..., Any], names: Sequence[str], call: Call) -> tables.Row:
    lists = [list(map(tables.owned, column)) for column in call.values]
    results = as_tuple(function(*lists, BatchInfo(call.number, call.epoch)))
    if len(results) != len(names):
        raise DataError(
            f"{operation_name(function)} gave {len(results)} values for the columns {list(names)}. "
            "Return one for each column, or name them in `output_columns`."
        )
    return tuple(map(_batch_value, names, results))


def _batch_value(name: str, result: Any) -> Any:
    if not isinstance(result, list) or not result:
        return tables.as_value(result)
    if all(isinstance(row, dict) and row.keys() == result[0].keys() for row in result):
        # Unlike `batch` itself, MindSpore leaves each key's values as a list here.
        return {key: [row[key] for row in result] for key in result[0]}
    return Unstacked(name, list(map(tables.as_value, result)))


@dataclass(frozen=True, eq=False)
class Filter(Calling):
    predicate: Callable[..., Any]
    inputs: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"filter {operation_name(self.predicate)}"

    @cached_property
    def columns(self) -> tuple[str, ...]:
        self.child.column_numbers("filter", self.inputs)
        return self.child.columns

    def work(self) -> Work:
        function, reads = partial(_filter_row, self.predicate), self.child.column_numbers("filter", self.inputs)
        return Work(function, (self.predicate,), reads, lambda row, results: row if results[0] else None)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        # A rejected row comes back as None.
        kept = (block[np.flatnonzero(block.payload.astype(bool))] for block in super().stream(run, seeds))
        return replayed(run, self.id, self.name, filter(None, kept), start)

    def identity(self) -> object:
        return "filter"


def _filter_row(predicate: Callable[..., Any], call: Call) -> tables.Row:
    return (np.array(bool(predicate(*[tables.as_value(value, copy=True) for value in call.values]))),)
