"""Loads tickets in two phases: `prepare` starts the downloads, and the function that it returns starts the work."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import numpy as np

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.run import RunState
from mslaunch.pipeline.engine.source import FileSource, Source, Table
from mslaunch.pipeline.engine.steps import Fused
from mslaunch.pipeline.engine.tickets import Recipe, Tickets
from mslaunch.pipeline.errors import add_place
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.files import span_reader
from mslaunch.storage.snapshots import local_versions

CHUNK_SECONDS = 0.012  # long enough to pay for taking the GIL, which a training step may hold for 5 ms
CHUNK_BYTES = 8 << 20
MOST_CHUNK_ROWS = 4096
FIRST_CHUNK_ROWS = 2  # rows may be slow, and one chunk keeps only one worker busy
_this_thread = threading.local()


class ChunkSizer:
    """Learns from finished chunks how many rows the next should have. Results never depend on it."""

    def __init__(self) -> None:
        self.rows = FIRST_CHUNK_ROWS
        self.row_bytes = 0.0
        self._row_seconds = 0.0

    def observe(self, rows: int, seconds: float, size: int) -> None:
        self._row_seconds += (seconds / rows - self._row_seconds) * (0.25 if self._row_seconds else 1)
        self.row_bytes = max(size / rows, 0.9 * self.row_bytes)
        fitting = min(CHUNK_SECONDS / max(self._row_seconds, 1e-9), CHUNK_BYTES / max(self.row_bytes, 1))
        self.rows = max(1, min(int(fitting), 4 * self.rows, MOST_CHUNK_ROWS))


@dataclass
class Load:
    """Loads one piece of a stream, and keeps count of the downloads that it has started."""

    run: RunState
    sizer: ChunkSizer
    downloads: list[Future] = field(default_factory=list)
    download_count: int = 0
    download_bytes: int = 0

    def prepare(self, tickets: Tickets) -> Start:
        """Start the tickets' downloads. Returns a function that starts parsing and transforming them."""
        groups = tickets.by_recipe()
        starts = [self._prepare_alike(recipe, tickets[where]) for recipe, where in groups]
        if len(starts) == 1:
            return starts[0]
        order = np.argsort(np.concatenate([where for _, where in groups]))

        def interleave(*parts: Table) -> Table:
            return [tables.pick(tables.join(columns), order) for columns in strict_zip(*parts)]

        return lambda: after([start() for start in starts], interleave)

    def _prepare_alike(self, recipe: Recipe, tickets: Tickets) -> Start:
        if recipe.origin is None and not recipe.steps:
            table = tables.from_rows(tickets.payload.tolist())
            self.sizer.observe(len(tickets), 0, tables.size_in_bytes(table))
            return lambda: after([], lambda: table)
        origin: Origin = recipe.origin or IN_MEMORY
        rows = len(tickets)
        count = max(1, rows // self.sizer.rows) if origin.is_cut_into_chunks else 1
        bounds = list(pairwise(rows * part // count for part in range(count + 1)))
        chunks = [tickets[low:high] for low, high in bounds] if count > 1 else [tickets]
        pending_tables = [origin.prepare(self, recipe, chunk) for chunk in chunks]

        def start_one() -> Future:
            return after(pending_tables[0].needs(), work_alone, self.run.pool)

        def work_alone(*arrived: object) -> Table:
            """A chunk that waits for its turn holds no memory yet."""
            return self._work(recipe, pending_tables[0], tickets, self._outs(recipe, rows), *arrived)

        def start() -> Future:
            # Each kernel writes into one array for all the rows, a slice for each chunk, so joining needs no copy.
            whole = self._outs(recipe, rows)
            slices = [{stage: buffer[low:high] for stage, buffer in whole.items()} for low, high in bounds]
            parts = [
                after(pending.needs(), partial(self._work, recipe, pending, chunk, outs), self.run.pool)
                for pending, chunk, outs in strict_zip(pending_tables, chunks, slices)
            ]
            return after(parts, partial(_assemble, whole, slices))

        return start_one if count == 1 else start

    def _outs(self, recipe: Recipe, rows: int) -> dict[Fused, np.ndarray]:
        kernels = {stage: stage.kernel for stage in recipe.compiled.stages if isinstance(stage, Fused)}
        return {stage: self.run.buffers.empty((rows, *each.shape), each.dtype) for stage, each in kernels.items()}

    def _work(self, recipe: Recipe, pending: PendingTable, chunk: Tickets, outs: dict, *arrived: object) -> Table:
        began, stage_began = time.thread_time(), time.perf_counter()

        def finished(stage: str) -> None:
            nonlocal stage_began
            now = time.perf_counter()
            self.run.totals.add(stage, now - stage_began, len(chunk), self.run.workers)
            stage_began = now

        try:
            table = pending.table(*arrived)
            held_bytes = 0 if recipe.origin else tables.size_in_bytes(table)  # large rows may give small results
            if recipe.origin:
                finished(recipe.origin.name)
            table = recipe.compiled.run(table, chunk.keys, outs, finished)
        except Exception as error:
            raise self._row_error(recipe, pending, chunk, arrived) or error from None
        if recipe.origin is None or recipe.origin.is_cut_into_chunks:
            self.sizer.observe(len(chunk), time.thread_time() - began, max(held_bytes, tables.size_in_bytes(table)))
        return table

    def _row_error(self, recipe: Recipe, pending: PendingTable, chunk: Tickets, arrived: tuple) -> Exception | None:
        """Repeat a failed chunk row by row, without fusing, to get an error that names the row."""
        for position in range(len(chunk)):
            try:
                table = pending.row(position, *arrived)
                for step in recipe.steps:
                    table = step.run(table, chunk.keys[position : position + 1])
            except Exception as error:
                add_place(error, chunk.describe(position))
                return error
        return None


Start = Callable[[], "Future[Table]"]


def _assemble(whole: dict[Fused, np.ndarray], slices: Sequence[dict[Fused, np.ndarray]], *parts: Table) -> Table:
    def column(pieces: Sequence) -> np.ndarray | list:
        for stage, buffer in whole.items():
            if all(piece is outs[stage] for piece, outs in strict_zip(pieces, slices)):
                return buffer
        return tables.join(pieces)

    return [column(pieces) for pieces in strict_zip(*parts)]


@dataclass(frozen=True)
class PendingTable:
    """A chunk's table before it is made. `needs` gives the futures to wait for, and `table` takes their results."""

    table: Callable[..., Table]
    needs: Callable[[], Sequence[Future]] = tuple
    one_row: Callable[..., Table] | None = None  # makes a single row, to find the one that made `table` fail

    def row(self, position: int, *arrived: object) -> Table:
        if self.one_row:
            return self.one_row(position, *arrived)
        return [column[position : position + 1] for column in self.table(*arrived)]


class Origin(Protocol):
    """Where tickets get their rows."""

    @property
    def name(self) -> str: ...

    @property
    def is_cut_into_chunks(self) -> bool:
        """False for batches and zips, whose tickets hold other tickets: those are cut into chunks instead."""

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> PendingTable: ...


class _InMemory:
    """The origin of tickets that hold their row as their payload."""

    name = "held"
    is_cut_into_chunks = True

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> PendingTable:
        return PendingTable(lambda: tables.from_rows(tickets.payload.tolist()))


IN_MEMORY = _InMemory()


@dataclass(frozen=True, eq=False)
class SourceRows:
    source: Source
    name: str
    is_cut_into_chunks = True

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> PendingTable:
        source, indices = self.source, tickets.indices
        spans = source.locate_chunk(indices)

        def one_row(position: int, *_: object) -> Table:
            index = indices[position : position + 1]
            return source.parse_chunk(index, span_reader.read(source.locate_chunk(index)))

        urls = [span.url for span in spans]
        if not all(map(is_local, [url for url in urls if url[:1] != "/"])):
            download = span_reader.start_reading(spans)
            load.downloads.append(download)
            load.download_count += len(spans)
            load.download_bytes += sum(span.length or (span.version.size if span.version else 0) for span in spans)
            return PendingTable(partial(source.parse_chunk, indices), lambda: [download], one_row)
        if isinstance(source, FileSource) and recipe.compiled.reads_files:

            def paths() -> Table:
                local_versions.check_unchanged(spans)  # the kernel opens the files by itself
                return [urls, *source.other_columns(indices)]

            return PendingTable(paths, one_row=one_row)
        return PendingTable(
            lambda: source.parse_chunk(indices, span_reader.read(spans) if spans else ()), one_row=one_row
        )


def after(needed: Sequence[Future], work: Callable[..., Any], pool: Executor | None = None) -> Future:
    """Call `work` with the results of `needed`: in `pool`, or else on the thread that finishes the last of them.

    No thread of the pool ever waits for another. One that finishes the last future does the work at once.
    """
    outcome: Future = Future()
    # A future never drops its callbacks. The job is popped from this list so that they do not keep a batch alive.
    pending, lock = [(outcome, work, list(needed))], threading.Lock()
    missing = len(needed)

    def arrived(_: object) -> None:
        nonlocal missing
        with lock:
            missing -= 1
            if missing > 0:
                return
        job = pending.pop()
        if pool is None or getattr(_this_thread, "pool", None) == id(pool):
            return _finish(*job)
        try:
            pool.submit(_finish, *job, id(pool))  # by id, or the pool's own threads would keep it alive
        except RuntimeError as closed:
            job[0].set_exception(closed)

    for future in needed:
        future.add_done_callback(arrived)
    if not needed:
        arrived(None)
    return outcome


def _finish(outcome: Future, work: Callable[..., Any], inputs: list[Future], pool: int = 0) -> None:
    if pool:
        _this_thread.pool = pool
    try:
        outcome.set_result(work(*[future.result() for future in inputs]))
    except BaseException as error:
        outcome.set_exception(error)
