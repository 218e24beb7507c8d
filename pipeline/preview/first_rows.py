"""A pipeline's first rows, each as its source holds it and as the pipeline gives it.

Tickets are taken without reading and batches are cut short, so only those rows are read. No user's code is run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.errors import MslaunchError
from mslaunch.pipeline.datasets.cache import CachedRead
from mslaunch.pipeline.datasets.paired_draws import aligned_if_seeded
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.executor import force
from mslaunch.pipeline.engine.nodes import batch, callbacks, handoff, order, sync_wait, zip_concat
from mslaunch.pipeline.engine.nodes.map import Fetch, Map, MapBatches, Project, Rename, Tolerate
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.plan import Node, RowForRow
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets
from mslaunch.pipeline.loaders.obs_mindrecord import WaitForRanks

ONLY_WATCHING = (Tolerate, callbacks.Notify, sync_wait.SyncWait, handoff.Handoff, WaitForRanks)
ONLY_MOVING = (
    *(Project, Rename, zip_concat.Zip, zip_concat.Concat),
    *(order.Skip, order.Take, order.Stride, order.Repeat, order.ShuffleBuffer, order.FixedOrder),
    order.Rekey,
)


class Stored(NamedTuple):
    """A row as one source holds it. `values` is empty if it cannot be read."""

    read: Read
    place: str
    values: dict[str, Any]


class PreviewRow(NamedTuple):
    before: list[Stored]  # one for each side of a `zip`
    after: dict[str, Any]  # its share of the batch, if it is in one
    error: Exception | None


@dataclass(frozen=True, eq=False)
class _Sparse(RowForRow):
    """Gives a `Read`'s tickets without telling it of the pass's other rows, which it would fetch along with these."""

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        read = self.child
        assert isinstance(read, Read)
        for block in Read.stream(read, run, seeds, start):
            _reads_by_origin(run)[id(block.recipes[0].origin)] = read
            yield block


def _reads_by_origin(run: RunState) -> dict[int, Read]:
    return run.keep(_Sparse, dict)


def harmless_part(plan: Node) -> tuple[Node | None, Node | None]:
    """The longest start of the plan that runs none of the user's code (None if there is none), and the next node."""
    part, stop = aligned_if_seeded(plan.rewritten(_plain)), None
    while not all(map(_is_harmless, part.walk())):
        if not part.children or isinstance(part, (Fetch, _Sparse)):
            return None, part
        # The batch under a `per_batch_map` is only half made.
        part, stop = part.child.child if isinstance(part, MapBatches) else part.child, part
    return part, stop


def _plain(node: Node) -> Node:
    """Drop what a preview does not need from one node: caches, callbacks, waits and debug hooks."""
    if isinstance(node, ONLY_WATCHING):
        return node.child
    if isinstance(node, CachedRead):
        return node.uncached.rewritten(_plain)
    if isinstance(node, Read):
        return _Sparse(node.id, (node,))
    return replace(node, hooks=()) if isinstance(node, Map) else node


def _is_harmless(node: Node) -> bool:
    if isinstance(node, Read):
        return not node.sampling.opaque and node.loader.arguments.get("decrypt") is None
    if isinstance(node, Map):
        return node.is_pure
    if isinstance(node, batch.Batch):
        return isinstance(node.size, int)
    return isinstance(node, (*ONLY_MOVING, _Sparse))


def first_samples(run: RunState, part: Node, seeds: PassSeeds, count: int) -> Iterator[PreviewRow]:
    """`part` is from `harmless_part`. A row that fails carries its error; a store that is down raises."""
    for block in part.stream(run, seeds):
        for at in range(len(block)):
            ticket, rows, depth = _cut(block[at : at + 1], count)
            yield from _samples(run, part.columns, ticket, rows, depth)
            count -= len(rows)
            if count <= 0:
                return


def _cut(ticket: Tickets, most: int) -> tuple[Tickets, list[list[Tickets]], int]:
    """Shorten one ticket to at most `most` rows.

    Returns the new ticket, each row's tickets at its sources, and how many times the rows were batched.
    """
    payload = ticket.payload[0]
    if isinstance(payload, Tickets):
        kept, rows = list[Tickets](), list[list[Tickets]]()
        while len(kept) < len(payload) and len(rows) < most:
            # Not `most - len(rows)`: batches within a batch must stay of one size.
            inner, found, depth = _cut(payload[len(kept) : len(kept) + 1], most)
            kept.append(inner)
            rows += found
        return _with_payload(ticket, Tickets.join(kept)), rows, depth + 1
    if isinstance(payload, tuple):
        sides, place = payload
        cut, found_rows, depths = strict_zip(*(_cut(side[place : place + 1], most) for side in sides))
        joined = [[leaf for side in found_rows for leaf in side[n % len(side)]] for n in range(len(found_rows[0]))]
        return _with_payload(ticket, (cut, 0)), joined, depths[0]
    return ticket, [[ticket]], 0


def _with_payload(ticket: Tickets, payload: Any) -> Tickets:
    return Tickets.of(ticket.recipes[0], ticket.indices, ticket.keys, [payload])


def _samples(
    run: RunState, columns: Sequence[str], ticket: Tickets, rows: list[list[Tickets]], depth: int
) -> Iterator[PreviewRow]:
    values, error = _load(run, columns, ticket)
    for number, leaves in enumerate(rows):
        after = {name: _row_of_batch(value, depth, number, len(rows)) for name, value in values.items()}
        yield PreviewRow([_stored(run, leaf) for leaf in leaves], after, error)


def _row_of_batch(value: Any, depth: int, number: int, rows: int) -> Any:
    if depth and isinstance(value, np.ndarray) and np.prod(value.shape[:depth]) == rows and value.ndim >= depth:
        return value.reshape(rows, *value.shape[depth:])[number, ...]
    return value


def _stored(run: RunState, leaf: Tickets) -> Stored:
    recipe = leaf.recipes[0]
    read = _reads_by_origin(run)[id(recipe.origin)]
    bare = Tickets.of(Recipe(recipe.origin, recipe.describe), leaf.indices, leaf.keys)
    return Stored(read, leaf.describe(0), _load(run, read.columns, bare)[0])


def _load(run: RunState, columns: Sequence[str], ticket: Tickets) -> tuple[dict[str, Any], Exception | None]:
    try:
        (loaded,) = force(run, iter([ticket]), "preview")
    except Exception as error:
        if isinstance(error, OSError) and isinstance(error, MslaunchError) and not isinstance(error, FileNotFoundError):
            raise
        return {}, error
    row = strict_zip(columns, tables.rows(loaded.table)[0])
    return {name: value for name, value in row if not name.startswith("_meta-")}, None
