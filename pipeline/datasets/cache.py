"""`DatasetCache`: keeps rows as they are at one point of a pipeline, for later epochs and for a node's other ranks."""

from __future__ import annotations

import hashlib
import os
import pickle
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.chunks import Load, PendingTable
from mslaunch.pipeline.engine.nodes.handoff import Handoff
from mslaunch.pipeline.engine.nodes.map import Map, Project, Rename
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.plan import NamedColumns, Node, RowForRow
from mslaunch.pipeline.engine.row_store import RowStore
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.source import Table
from mslaunch.pipeline.engine.steps import Step, operation_name
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets
from mslaunch.pipeline.engine.transform import is_builtin
from mslaunch.pipeline.errors import DataError

# Arguments of a loader that choose among rows and change none.
NOT_ABOUT_ROWS = {"num_samples", "num_parallel_workers", "shuffle", "sampler", "num_shards", "shard_id", "cache"}


class CacheStat(NamedTuple):
    """What `DatasetCache.get_stat` returns: rows in memory, rows on disk, and their mean size in bytes."""

    num_mem_cached: int
    num_disk_cached: int
    avg_cache_sz: int


class DatasetCache:
    """Keeps rows for later epochs, and for the other ranks of a node. Pass it as `cache=` to a loader or to `map`.

    It must come before any random transform. A function of yours before it must be marked with `transforms.not_random`,
    and be safe on several threads.

    Processes with the same `session_id` and pipeline share rows, and the last to end removes them. There is no server,
    so any id will do and the last four arguments have no effect. `size` is the MB of memory for each pipeline (0: half
    of what is free), up to half of what `/dev/shm` has free. With `spilling`, further rows take up to half of the cache
    folder's free space. Rows that find no room are computed each time.
    """

    def __init__(
        self,
        session_id: int,
        size: int = 0,
        spilling: bool = False,
        hostname: str | None = None,
        port: int | None = None,
        num_connections: int | None = None,
        prefetch_size: int | None = None,
    ) -> None:
        check_int("DatasetCache: session_id", session_id, 0, 2**32 - 1)
        check_int("DatasetCache: size", size, 0, 2**40)
        check_type("DatasetCache: spilling", spilling, bool)
        if hostname not in (None, "127.0.0.1", "localhost"):
            raise ValueError(f"DatasetCache is kept on this machine, not on {hostname!r}. Leave hostname out.")
        self.session_id, self.size, self.spilling = session_id, size, spilling
        self._stores: dict[str, tuple[RowStore, object]] = {}
        self._lock = threading.Lock()

    def _store(self, rows: CachedRead) -> RowStore:
        name = hashlib.sha256(repr((self.session_id, self.size, self.spilling, rows.contents())).encode()).hexdigest()
        with self._lock:
            if name not in self._stores:  # `rows` is kept, so that no `id()` in its name is reused
                self._stores[name] = RowStore(name[:32], len(rows.read.source), self.size << 20, self.spilling), rows
            return self._stores[name][0]

    def get_stat(self) -> CacheStat:
        """The rows in memory, the rows on disk and their mean size, over the pipelines that have used it."""
        counts = [store.counts() for store, _ in self._stores.values()]
        memory, disk, size = (sum(each[part] for each in counts) for part in range(3))
        return CacheStat(memory, disk, size // max(memory + disk, 1))


@dataclass(frozen=True, eq=False)
class CachedRead(RowForRow):
    """Its child's rows after `steps`: from the cache where they are there, and otherwise computed and put there."""

    steps: tuple[Step, ...]
    cache: DatasetCache
    uncached: Node  # the same plan without the cache

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return self.uncached.columns

    @property
    def read(self) -> Read:
        assert isinstance(self.child, Read)
        return self.child

    def _recipe(self, run: RunState) -> Recipe:
        steps = tuple(replace(step, fuse=run.fuse) for step in self.steps)
        describe = self.read.source.describe
        return Recipe(_Cached(self.cache._store(self), Recipe(self.read.origin(run), describe, steps)), describe)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        recipe = run.keep((self.id, CachedRead), lambda: self._recipe(run))
        for block in self.read.stream(run, seeds, start):
            yield Tickets.of(recipe, block.indices, block.keys)

    def contents(self) -> object:
        """A key that two processes share only if their rows are equal. What cannot be compared adds the process id."""
        source = self.read.source
        spans = source.locate_chunk(np.arange(0, len(source), max(1, len(source) // 64)))
        arguments = {k: v for k, v in self.read.loader.arguments.items() if k not in NOT_ABOUT_ROWS}
        steps = [(step.layout, step.inputs, [_comparable(op) for op, _ in step.operations]) for step in self.steps]
        rows = (spans, source.fingerprint(), _comparable(arguments)) if spans else (os.getpid(), id(source))
        return self.read.name, rows, steps


def _comparable(thing: Any) -> object:
    if is_builtin(thing) and "0x" not in repr(thing) and "..." not in repr(thing):
        return type(thing).__module__, repr(thing)
    try:
        code = getattr(thing, "__code__", None)
        return pickle.dumps(thing), code and (code.co_filename, code.co_code)
    except (pickle.PicklingError, AttributeError, TypeError):
        return os.getpid(), id(thing)


@dataclass(frozen=True, eq=False)
class _Cached:
    store: RowStore
    computed: Recipe
    name = "cache"
    is_cut_into_chunks = True

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> PendingTable:
        indices, absent = tickets.indices.tolist(), ~self.store.has(tickets.indices)
        missing = tickets.indices[absent]
        starts = [load.prepare(Tickets.of(self.computed, missing, tickets.keys[absent]))] if len(missing) else []

        def table(computed: Table | None = None) -> Table:
            fresh = dict(strict_zip(missing.tolist(), tables.rows(computed))) if computed else {}
            for index, row in fresh.items():
                self.store.put(index, row)
            return tables.from_rows([fresh.get(index) or self.store.get(index) for index in indices])

        return PendingTable(table, lambda: [start() for start in starts])


def cached(plan: Node, cache: Any) -> Node:
    check_type("cache", cache, DatasetCache)
    steps: list[Step] = []
    node = plan
    while not isinstance(node, Read):
        if type(node) is NamedColumns:  # a placeholder: the real plan is checked later
            return plan
        if isinstance(node, CachedRead):
            raise DataError("This pipeline has a cache already. Keep only the later one.")
        if isinstance(node, Map):
            _refuse_random(node.operations)
            steps.insert(0, node.step)
        elif isinstance(node, Project):
            steps.insert(0, Step(node.child.column_numbers("project", node.names)))
        elif not isinstance(node, (Rename, Handoff)):
            raise DataError(
                "A cache can follow only a loader and its map, project and rename calls, and not a GeneratorDataset. "
                "Move the cached map before batch, shuffle and the other operations."
            )
        node = node.child
    return CachedRead(node.id, (node,), tuple(steps), cache, plan)


def _refuse_random(operations: Sequence[Any]) -> None:
    for operation in operations:
        if operation.is_random if is_builtin(operation) else getattr(operation, "random", True):
            raise DataError(
                f"A cache would repeat one result of {operation_name(operation)} in every epoch. Put the cache on an "
                "earlier map, or mark a function that draws no random numbers with `transforms.not_random`."
            )
