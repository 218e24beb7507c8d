"""Loads a stream of tickets in order. Downloads run far ahead of the reader, and work a little ahead."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from mslaunch.errors import MslaunchError
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.chunks import ChunkSizer, Load, Start
from mslaunch.pipeline.engine.feed import Feed, result_of
from mslaunch.pipeline.engine.run import RunState
from mslaunch.pipeline.engine.source import Table
from mslaunch.pipeline.engine.tickets import Stream, Tickets
from mslaunch.pipeline.errors import warn_once

CHUNKS_PER_WORKER = 2
SPARE_BYTES = 24 << 20  # finished rows held beyond what keeps the workers busy
MOST_DOWNLOADS = 512
UNREAD_PIECES = 16  # preparing many in a row costs far less than waking a thread for each
MOST_DOWNLOAD_BYTES = 128 << 20


class Loaded(NamedTuple):
    tickets: Tickets
    table: Table


@dataclass
class _Piece:
    tickets: Tickets
    rows: int
    load: Load
    start: Start | None
    table: Future[Table] | None = None

    def begin(self) -> Future[Table]:
        if self.start:
            self.table, self.start = self.start(), None
        assert self.table
        return self.table


class _Lookahead:
    """Decides how much of the queue is being worked on, and how long the queue may grow."""

    def __init__(self, run: RunState, sizer: ChunkSizer, is_lazy: bool) -> None:
        self._run, self._sizer, self._is_lazy = run, sizer, is_lazy
        self._prepared = 0

    def pieces(self, stream: Stream) -> Iterator[_Piece]:
        for block in stream:
            each, at = block.rows_each(), 0
            while at < len(block):
                size = max(1, self._sizer.rows // each)
                # A short remainder joins the piece before it.
                tickets = block[at : at + size] if len(block) - at >= 1.5 * size else block[at:]
                at += len(tickets)
                self._prepared += 1
                load = Load(self._run, self._sizer)
                yield _Piece(tickets, len(tickets) * each, load, load.prepare(tickets))

    def begin_work(self, queue: deque[_Piece]) -> None:
        """Start enough pieces to keep every worker busy, and more as far as `prefetch_size` and memory allow."""
        busy_rows = CHUNKS_PER_WORKER * self._run.workers * self._sizer.rows
        spare_rows = SPARE_BYTES / self._sizer.row_bytes if self._sizer.row_bytes else 0
        rows = 0
        for count, piece in enumerate(queue):
            spare = count < self._run.settings.prefetch_size and rows + piece.rows <= spare_rows
            if rows >= busy_rows and not spare:
                return
            piece.begin()
            rows += piece.rows

    def is_full(self, queue: deque[_Piece]) -> bool:
        """The queue grows past the pieces in work to start downloads early, or with pieces that hold no rows."""
        if queue[-1].table:
            return False
        if not queue[-1].load.downloads:
            # The first pieces are cut before their cost is known, so few are prepared in advance.
            unread = min(UNREAD_PIECES, self._prepared // 4) if self._is_lazy else 0
            return _waiting(queue) > unread
        return (
            sum(piece.load.download_count for piece in queue) >= MOST_DOWNLOADS
            or sum(piece.load.download_bytes for piece in queue) >= MOST_DOWNLOAD_BYTES
        )

    def is_low(self, queue: deque[_Piece]) -> bool:
        return len(queue) < 2 or bool(queue[-2].table or queue[-1].load.downloads)


def _waiting(queue: deque[_Piece]) -> int:
    return sum(piece.table is None for piece in queue)


def force(
    run: RunState, stream: Stream, owner: object, skip_errors: bool = False, is_lazy: bool = False
) -> Iterator[Loaded]:
    """Load a stream in order. Calls with the same `owner` share what is learnt about chunk sizes.

    `is_lazy` says that taking tickets from the stream reads no row.
    """
    sizer = run.keep((owner, ChunkSizer), ChunkSizer)
    ahead = _Lookahead(run, sizer, is_lazy)
    feed = Feed(run, ahead.pieces(stream), ahead.is_full, ahead.begin_work, ahead.is_low)
    try:
        while taken := feed.take():
            piece = taken.pop()
            try:
                loaded = [Loaded(piece.tickets, _finish(run, piece))]
            except Exception:
                if not skip_errors:
                    raise
                loaded = list(_row_by_row(run, sizer, piece.tickets))
            del piece  # so that a batch is free as soon as its receiver drops it
            while loaded:
                yield loaded.pop(0)
    finally:
        for piece in feed.close():
            for download in piece.load.downloads:
                download.cancel()


def _finish(run: RunState, piece: _Piece) -> Table:
    table = piece.begin()
    if piece.load.downloads:
        began = time.perf_counter()
        for download in piece.load.downloads:
            result_of(run, download)
        run.totals.add("download", time.perf_counter() - began, piece.rows)
    return result_of(run, table)


def _row_by_row(run: RunState, sizer: ChunkSizer, tickets: Tickets) -> Iterator[Loaded]:
    """Load a failed piece again. A row that fails again gets an empty table."""
    for position in range(len(tickets)):
        one = tickets[position : position + 1]
        try:
            yield Loaded(one, result_of(run, Load(run, sizer).prepare(one)()))
        except Exception as error:
            if isinstance(error, OSError) and isinstance(error, MslaunchError):
                raise  # a store that is down is not a bad sample
            note_bad_row(run, error)
            yield Loaded(one, [])


def note_bad_row(run: RunState, error: Exception) -> None:
    run.totals.add("bad rows", 0, 1)
    warn_once(f"Left out a row, as error_samples_mode asks: {error}")


def force_rows(run: RunState, stream: Stream, owner: object) -> Stream:
    """Like `force`, but gives tickets that hold their loaded rows."""
    return map(held, force(run, stream, owner))


def held(loaded: Loaded) -> Tickets:
    return loaded.tickets.holding(tables.rows(loaded.table))
