"""A pipeline in words. Nothing here reads a row or calls a user's function."""

import math
import os
import re
from typing import Any

from mslaunch.pipeline.datasets.dataset import Dataset
from mslaunch.pipeline.engine.nodes import batch, flat_map, generator, order, read, sync_wait, zip_concat
from mslaunch.pipeline.engine.nodes import map as mapping
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.run import Run, Seeds
from mslaunch.pipeline.engine.steps import operation_name

PLACE_ARGUMENTS = ("dataset_dir", "dataset_files", "dataset_file")
MOST_NAMES = 12


def one_line(dataset: Dataset) -> str:
    plan = dataset._visible_plan()
    return f"<{'.'.join(calls(dataset._plan()))}: {size(dataset)}; columns {listed(plan.columns)}>"


def size(dataset: Dataset) -> str:
    plan = dataset._plan()
    unit = "batches" if is_batched(plan) else "rows"
    count = dataset._known_answers().get("size")
    if count is None:
        count = plan.count(Run(), Seeds(0, 0, True).lap(0))
    if count is None:
        return f"an unknown number of {unit}"
    if count == 1:
        return "1 batch" if unit == "batches" else "1 row"
    return f"endless {unit}" if count == math.inf else f"{count:,} {unit}"


def is_batched(plan: Node) -> bool:
    return any(isinstance(node, (batch.Batch, batch.BucketBatch)) for node in plan.walk())


def listed(names: Any) -> str:
    more = [f"and {len(names) - MOST_NAMES} more"] * (len(names) > MOST_NAMES)
    return ", ".join([*map(printable, names[:MOST_NAMES]), *more])


def printable(text: str) -> str:
    """Names are somebody else's text, and must not steer a terminal or break a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def calls(node: Node) -> list[str]:
    """The calls that built a plan, the loader first."""
    later: list[str] = []
    while True:
        node = getattr(node, "uncached", node)
        if isinstance(node, read.Read):
            return [f"{node.name}({_place(node.loader)})", *reversed(later)]
        if isinstance(node, (generator.Iterate, mapping.Fetch)):
            return [f"{node.name}()", *reversed(later)]
        later += filter(None, [call(node)])
        node = node.child


def call(node: Node) -> str:
    """Empty for a node that no call of the user's stands for."""
    match node:
        case mapping.Map(implied=False):
            return f"map({listed(node.inputs)}: {listed(list(map(operation_name, node.operations)))})"
        case mapping.MapBatches():
            return f"per_batch_map({printable(node.name)})"
        case mapping.Filter():
            return f"filter({printable(operation_name(node.predicate))})"
        case mapping.Project():
            return f"project({listed(node.names)})"
        case mapping.Rename():
            return f"rename({listed([f'{old} as {new}' for old, new in zip(node.old, node.new, strict=True)])})"
        case batch.Batch():
            return f"batch({node.size if isinstance(node.size, int) else '...'})"
        case batch.BucketBatch():
            return "bucket_batch_by_length(...)"
        case order.Shuffle():
            return f"shuffle({node.size})"
        case order.Repeat():
            return f"repeat({node.times if node.times > 0 else ''})"
        case order.Skip() | order.Take():
            return f"{type(node).__name__.lower()}({node.rows})"
        case zip_concat.Zip() | zip_concat.Concat():
            return f"{type(node).__name__.lower()}({listed(['.'.join(calls(each)) for each in node.children[1:]])})"
        case flat_map.FlatMap():
            return "flat_map(...)"
        case sync_wait.SyncWait():
            return f"sync_wait({node.gate.name!r})"
    return ""


def _place(loader: read.LoaderCall) -> str:
    place = next(filter(None, map(loader.arguments.get, PLACE_ARGUMENTS)), None)
    if place is None:
        return ""
    first, *others = place if isinstance(place, (list, tuple)) else [place]
    return repr(without_password(os.fspath(first))) + f" and {len(others)} more" * bool(others)


def without_password(text: str) -> str:
    return re.sub(r"://[^/@\s]*@", "://", text)
