"""A pipeline in words. Nothing here reads a row or calls a user's function."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from typing import Any

from mslaunch.pipeline.engine.nodes import batch, flat_map, generator, order, read, sync_wait, zip_concat
from mslaunch.pipeline.engine.nodes.map import Fetch, Filter, Map, MapBatches, Project, Rename
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.run import RunState, Seeds
from mslaunch.pipeline.engine.steps import operation_name

PLACE_ARGUMENTS = ("dataset_dir", "dataset_files", "dataset_file")
MOST_NAMES = 12


def one_line(plan: Node, known_size: int | None) -> str:
    return f"<{'.'.join(calls(plan))}: {summary(plan, known_size)}>"


def summary(plan: Node, known_size: int | None) -> str:
    shown = [name for name in plan.columns if not name.startswith("_meta-")]
    return f"{size(plan, known_size)}; columns {listed(shown)}"


def size(plan: Node, known_size: int | None) -> str:
    unit = "batches" if is_batched(plan) else "rows"
    count = plan.count(RunState(), Seeds(0, 0, True).for_epoch(0)) if known_size is None else known_size
    if count is None:
        return f"an unknown number of {unit}"
    if count == 1:
        return "1 batch" if unit == "batches" else "1 row"
    return f"endless {unit}" if count == math.inf else f"{count:,} {unit}"


def is_batched(plan: Node) -> bool:
    return any(isinstance(node, (batch.Batch, batch.BucketBatch)) for node in plan.walk())


def listed(names: Any) -> str:
    shown = ", ".join(map(printable, names[:MOST_NAMES]))
    return f"{shown}, and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else shown


def printable(text: str) -> str:
    """Escape control characters, so that a name from the data cannot control a terminal or break a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def calls(node: Node) -> list[str]:
    """The calls that built a plan, the loader first."""
    later: list[str] = []
    while True:
        node = getattr(node, "uncached", node)
        if isinstance(node, read.Read):
            return [f"{node.name}({_place(node.loader)})", *reversed(later)]
        if isinstance(node, (generator.Iterate, Fetch)):
            return [f"{node.name}()", *reversed(later)]
        later += filter(None, [call(node)])
        node = node.child


_CALLS: dict[type, Callable[[Any], str]] = {
    Map: lambda node: f"map({listed(node.inputs)}: {listed(list(map(operation_name, node.operations)))})",
    MapBatches: lambda node: f"per_batch_map({printable(node.name)})",
    Filter: lambda node: f"filter({printable(operation_name(node.predicate))})",
    Project: lambda node: f"project({listed(node.names)})",
    Rename: lambda node: f"rename({listed(list(map('{} as {}'.format, node.old, node.new)))})",
    batch.Batch: lambda node: f"batch({node.size if isinstance(node.size, int) else '...'})",
    batch.BucketBatch: lambda node: "bucket_batch_by_length(...)",
    order.ShuffleBuffer: lambda node: f"shuffle({node.size})",
    order.Repeat: lambda node: f"repeat({node.times if node.times > 0 else ''})",
    order.Skip: lambda node: f"skip({node.rows})",
    order.Take: lambda node: f"take({node.rows})",
    zip_concat.Zip: lambda node: f"zip({_other_children(node)})",
    zip_concat.Concat: lambda node: f"concat({_other_children(node)})",
    flat_map.FlatMap: lambda node: "flat_map(...)",
    sync_wait.SyncWait: lambda node: f"sync_wait({node.gate.name!r})",
}


def call(node: Node) -> str:
    """The user's call that made a node, or "" for a node that was added for them."""
    if type(node) not in _CALLS or (isinstance(node, Map) and node.implied):
        return ""
    return _CALLS[type(node)](node)


def _other_children(node: Node) -> str:
    return listed([".".join(calls(child)) for child in node.children[1:]])


def _place(loader: read.LoaderCall) -> str:
    place = next(filter(None, map(loader.arguments.get, PLACE_ARGUMENTS)), None)
    if place is None:
        return ""
    first, *others = place if isinstance(place, (list, tuple)) else [place]
    shown = repr(without_password(os.fspath(first)))
    return f"{shown} and {len(others)} more" if others else shown


def without_password(text: str) -> str:
    return re.sub(r"://[^/@\s]*@", "://", text)
