"""An iterator's saved state, and how to go on from it, also on other ranks or with other batch sizes."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from mslaunch.pipeline.base.settings import current_seed
from mslaunch.pipeline.engine.nodes.batch import Batch
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.plan import Count, Node
from mslaunch.pipeline.engine.run import RunState, Seeds
from mslaunch.pipeline.engine.series import PassRecord, Series
from mslaunch.pipeline.errors import DataError

VERSION = 2
ALIGNMENT = 2  # the current one of `paired_draws.RULES`
MOST_RANKS = 1 << 16


class Layout(NamedTuple):
    """What may change between saving and resuming, in the plan's order: each source's ranks, and each batch size."""

    ranks: tuple[int, ...]
    batch_sizes: tuple[int, ...]

    @classmethod
    def of(cls, plan: Node) -> Layout:
        return cls(
            tuple(node.sampling.shards.count for node in plan.walk() if isinstance(node, Read)),
            tuple(node.size for node in plan.walk() if isinstance(node, Batch) and isinstance(node.size, int)),
        )

    def applied(self, plan: Node, rank: int) -> Node:
        """The plan as `rank` would run it under this layout."""
        ranks, sizes = iter(self.ranks), iter(self.batch_sizes)

        def change(node: Node) -> Node:
            if isinstance(node, Read):
                count = next(ranks)
                shards = replace(node.sampling.shards, count=count, id=rank % count)
                return replace(node, sampling=replace(node.sampling, shards=shards))
            return replace(node, size=next(sizes)) if isinstance(node, Batch) and isinstance(node.size, int) else node

        return plan.rewritten(change)


class Segment(NamedTuple):
    """A part of an epoch that ran under one layout, in which every rank took `position` items."""

    layout: Layout
    position: int
    padded: bool  # whether the rows that earlier layouts had left were padded


@dataclass
class Cursor:
    """Where an iterator stands. `earlier` holds the parts of this epoch that ran under other layouts."""

    seeds: Seeds
    alignment: int
    epoch: int = 0
    position: int = 0
    earlier: tuple[Segment, ...] = ()
    padded: bool = False
    series: Series = field(default_factory=Series)
    earlier_iterators: dict[int, int] | None = field(default_factory=dict)  # as in `RunState`

    def next_epoch(self) -> None:
        self.epoch += 1
        self.position, self.earlier, self.padded, self.series = 0, (), False, Series()


def alignment_if_seeded(rule: int = ALIGNMENT) -> int:
    return 0 if current_seed() is None else rule


def fingerprint(plan: Node) -> str:
    identities = [node.identity() for node in plan.walk()]
    ordering = [identity for identity in identities if identity is not None]
    return hashlib.sha256(repr(ordering).encode()).hexdigest()[:24]


def save(cursor: Cursor, plan: Node, data: str) -> dict[str, Any]:
    segments = (*cursor.earlier, Segment(Layout.of(plan), cursor.position, cursor.padded))
    records = cursor.series.records() if cursor.position else []
    return {
        "version": VERSION,
        "data": data,
        "seeds": {"draws": cursor.seeds.draws, "order": cursor.seeds.order, "shared": cursor.seeds.seeded},
        "alignment": cursor.alignment,
        "epoch": cursor.epoch,
        "taken": [
            {
                "position": position,
                "ranks": list(layout.ranks),
                "batch_sizes": list(layout.batch_sizes),
                "padded": padded,
            }
            for layout, position, padded in segments
        ],
        "series": [copy.deepcopy(record._asdict()) for record in records],
        "earlier_iterators": [list(pair) for pair in dict(cursor.earlier_iterators or {}).items()],
    }


def restore(state: Mapping[str, Any], plan: Node, data: str) -> Cursor:
    try:
        if state["version"] not in (1, VERSION):
            raise DataError(f"This state has version {state['version']}, from a newer mslaunch. Upgrade to load it.")
        if state["data"] != data:
            if state["version"] == 1:
                _raise_if_arguments_are_needed(plan)
            raise DataError(
                "This state was saved from other data, or from a pipeline that orders it differently. "
                "Build the pipeline as it was, or start without the state."
            )
        seeds = Seeds(
            _checked_int(state["seeds"]["draws"]), _checked_int(state["seeds"]["order"]), bool(state["seeds"]["shared"])
        )
        *earlier, last = map(_segment, state["taken"])
        epoch = _checked_int(state["epoch"])
        iterators = {int(function): _checked_int(count) for function, count in state.get("earlier_iterators", ())}
        if state["version"] == 1:
            alignment, records = alignment_if_seeded(1), []
        else:
            alignment, records = _checked_int(state["alignment"], 0, ALIGNMENT), list(map(_record, state["series"]))
    except DataError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise DataError(f"This is not a state from `state_dict()` ({error!r}). Pass that dict as it was.") from None
    cursor = Cursor(seeds, alignment, epoch, last.position, tuple(earlier), last.padded, Series(records))
    cursor.earlier_iterators = iterators or None
    # Version 1 never padded, so it may have been saved in an epoch whose ranks would end apart.
    if last.layout == Layout.of(plan) and (last.padded or not _needs_padding(cursor, plan)):
        return cursor
    taken = tuple(segment for segment in (*earlier, last) if segment.position)
    cursor = replace(cursor, position=0, earlier=taken, series=Series())
    cursor.padded = _needs_padding(cursor, plan)
    return cursor


def _needs_padding(cursor: Cursor, plan: Node) -> bool:
    """Whether the rest of the epoch, with each row dealt once, would give some rank fewer batches than another."""
    if not cursor.earlier:
        return False
    run, seeds, layout = RunState(), cursor.seeds.for_epoch(cursor.epoch), Layout.of(plan)
    run.seen = rows_seen(cursor, plan)

    def counts(padded: bool) -> list[Count]:
        """The first rank has the most rows, and the last the fewest."""
        run.pads_remainder = padded
        return [layout.applied(plan, rank).count(run, seeds) for rank in (0, max(layout.ranks, default=1) - 1)]

    return counts(padded=False) != counts(padded=True)


def _checked_int(value: Any, low: int = 0, high: int = 2**63) -> int:
    if not isinstance(value, int) or not low <= value <= high:
        raise ValueError(f"{value!r} is out of range")
    return value


def _segment(saved: Mapping[str, Any]) -> Segment:
    ranks = tuple(_checked_int(count, 1, MOST_RANKS) for count in saved["ranks"])
    layout = Layout(ranks, tuple(_checked_int(size, 1) for size in saved["batch_sizes"]))
    return Segment(layout, _checked_int(saved["position"]), bool(saved.get("padded")))


def _record(saved: Mapping[str, Any]) -> PassRecord:
    record = PassRecord(**saved)
    return record._replace(rows=_checked_int(record.rows, 1), started_from=dict(record.started_from))


def rows_seen(cursor: Cursor, plan: Node) -> dict[tuple[int, int], np.ndarray]:
    """Mark the source rows that any rank took under the earlier layouts. Nothing is read."""
    run, seeds = RunState(), cursor.seeds.for_epoch(cursor.epoch)
    for layout, position, padded in cursor.earlier:
        run.pads_remainder = padded
        seen = {key: mask.copy() for key, mask in run.seen.items()}
        for rank in range(max(layout.ranks, default=1)):
            theirs = layout.applied(plan, rank)
            count = theirs.count(run, seeds)
            taken = np.arange(position if count is None else int(min(position, count)))
            for source, own_seeds, positions in theirs.trace(run, seeds, taken):
                assert isinstance(source, Read)
                key = source.id, own_seeds.draws
                if key not in seen:
                    seen[key] = np.zeros(len(source.order(run, own_seeds)), bool)
                seen[key][positions] = True
        run.seen = seen
    return run.seen


def _raise_if_arguments_are_needed(plan: Node) -> None:
    """Some loaders gave other rows or class numbers when states had version 1. Name the arguments that restore them."""
    reads = [node for node in plan.walk() if isinstance(node, Read) and node.loader.version_1_arguments]
    if reads:
        changes = " and ".join(f"`{read.loader.version_1_arguments}` to {read.name}" for read in reads)
        raise DataError(
            "This state was saved from other data, or by a release that left out images without objects or numbered "
            f"the classes differently. If the data and the pipeline are unchanged, pass {changes}."
        )
