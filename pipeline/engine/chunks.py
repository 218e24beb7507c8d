"""Turns tickets into a table: first start the downloads, later the work."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Protocol

import numpy as np

from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.futures import after, ready
from mslaunch.pipeline.engine.run import Run
from mslaunch.pipeline.engine.source import FileSource, Source, Table
from mslaunch.pipeline.engine.steps import Fused
from mslaunch.pipeline.engine.tickets import Recipe, Tickets
from mslaunch.pipeline.engine.timings import Stopwatch
from mslaunch.pipeline.errors import add_place
from mslaunch.storage.files import span_reader
from mslaunch.storage.snapshots import local_versions

CHUNK_SECONDS = 0.012  # long enough to pay for taking the GIL, which a training step may hold for 5 ms
CHUNK_BYTES = 8 << 20
MOST_CHUNK_ROWS = 4096
FIRST_CHUNK_ROWS = 2  # rows may be slow, and one chunk keeps only one worker busy


class Pace:
    """Learns how many rows make a chunk of work. Results never depend on it."""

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
    """One piece of a stream on its way to being a table."""

    run: Run
    pace: Pace
    downloads: list[Future] = field(default_factory=list)
    download_count: int = 0
    download_bytes: int = 0

    def prepare(self, tickets: Tickets) -> "Start":
        """Begin to fetch what the tickets need, and return the call that begins the rest."""
        groups = tickets.by_recipe()
        starts = [self._prepare_alike(recipe, tickets[where]) for recipe, where in groups]
        if len(starts) == 1:
            return starts[0]
        order = np.argsort(np.concatenate([where for _, where in groups]))

        def interleave(*parts: Table) -> Table:
            return [tables.pick(tables.join(columns), order) for columns in zip(*parts, strict=True)]

        return lambda: after([start() for start in starts], interleave)

    def _prepare_alike(self, recipe: Recipe, tickets: Tickets) -> "Start":
        if recipe.origin is None and not recipe.steps:
            table = tables.from_rows(tickets.cargo.tolist())
            self.pace.observe(len(tickets), 0, tables.size_in_bytes(table))
            return partial(ready, table)
        origin: Origin = recipe.origin or HELD
        rows = len(tickets)
        count = max(1, round(rows / self.pace.rows)) if origin.is_cut_into_chunks else 1
        bounds = list(pairwise(rows * part // count for part in range(count + 1)))
        chunks = [tickets[low:high] for low, high in bounds] if count > 1 else [tickets]
        openings = [origin.prepare(self, recipe, chunk) for chunk in chunks]

        def start() -> Future:
            kernels = [stage for stage in recipe.program.stages if isinstance(stage, Fused)]
            whole = {k: self.run.buffers.empty((rows, *k.kernel.shape), k.kernel.dtype) for k in kernels}
            shares = [{stage: buffer[low:high] for stage, buffer in whole.items()} for low, high in bounds]
            parts = [
                after(opening.needs(), partial(self._work, recipe, opening, chunk, share), self.run.pool)
                for opening, chunk, share in zip(openings, chunks, shares, strict=True)
            ]
            return parts[0] if count == 1 else after(parts, partial(_assemble, whole, shares))

        return start

    def _work(self, recipe: Recipe, opening: "Opening", chunk: Tickets, outs: dict, *arrived: object) -> Table:
        began = time.thread_time()
        watch = Stopwatch(self.run.ledger, len(chunk), self.run.workers)
        try:
            table = opening.table(*arrived)
            held_bytes = 0 if recipe.origin else tables.size_in_bytes(table)  # large rows may give small results
            if recipe.origin:
                watch.finished(recipe.origin.name)
            table = recipe.program.run(table, chunk.keys, outs, watch.finished)
        except Exception as error:
            raise self._blame(recipe, opening, chunk, arrived) or error from None
        if recipe.origin is None or recipe.origin.is_cut_into_chunks:
            self.pace.observe(len(chunk), time.thread_time() - began, max(held_bytes, tables.size_in_bytes(table)))
        return table

    def _blame(self, recipe: Recipe, opening: "Opening", chunk: Tickets, arrived: tuple) -> Exception | None:
        """Do a failed chunk again row by row with the plain steps, to say which row it was."""
        for position in range(len(chunk)):
            try:
                table = opening.row(position, *arrived)
                for step in recipe.steps:
                    table = step.run(table, chunk.keys[position : position + 1])
            except Exception as error:
                add_place(error, chunk.describe(position))
                return error
        return None


Start = Callable[[], "Future[Table]"]


def _assemble(whole: dict[Fused, np.ndarray], shares: Sequence[dict[Fused, np.ndarray]], *parts: Table) -> Table:
    def column(pieces: Sequence) -> np.ndarray | list:
        for stage, buffer in whole.items():
            if all(piece is share[stage] for piece, share in zip(pieces, shares, strict=True)):
                return buffer
        return tables.join(pieces)

    return [column(pieces) for pieces in zip(*parts, strict=True)]


@dataclass(frozen=True)
class Opening:
    """How a chunk's table is made: `needs` starts what it waits for, and `table` takes the results."""

    table: Callable[..., Table]
    needs: Callable[[], Sequence[Future]] = tuple
    one_row: Callable[..., Table] | None = None  # where making the table can itself fail for one row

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
        """False where the tickets only wrap other tickets, which are cut in their turn."""

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> Opening: ...


class _Held:
    name = "held"
    is_cut_into_chunks = True

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> Opening:
        return Opening(lambda: tables.from_rows(tickets.cargo.tolist()))


HELD = _Held()


@dataclass(frozen=True, eq=False)
class SourceRows:
    source: Source
    name: str
    is_cut_into_chunks = True

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> Opening:
        source, indices = self.source, tickets.indices
        spans = source.locate_chunk(indices)

        def one_row(position: int, *_: object) -> Table:
            index = indices[position : position + 1]
            return source.parse_chunk(index, span_reader.read(source.locate_chunk(index)))

        urls = [span.url for span in spans]
        if not all(map(span_reader.is_local, [url for url in urls if url[:1] != "/"])):
            download = span_reader.start_reading(spans)
            load.downloads.append(download)
            load.download_count += len(spans)
            load.download_bytes += sum(span.length or (span.version.size if span.version else 0) for span in spans)
            return Opening(partial(source.parse_chunk, indices), lambda: [download], one_row)
        if isinstance(source, FileSource) and recipe.program.reads_files:

            def paths() -> Table:
                local_versions.check_unchanged(spans)  # the kernel opens the files by itself
                return [urls, *source.other_columns(indices)]

            return Opening(paths, one_row=one_row)
        return Opening(lambda: source.parse_chunk(indices, span_reader.read(spans) if spans else ()), one_row=one_row)
