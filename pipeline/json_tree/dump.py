"""A plan as MindSpore's JSON tree: the last operation is the root."""

from __future__ import annotations

import json
import os
from enum import Enum
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline import config
from mslaunch.pipeline.datasets import samplers, size_and_shapes
from mslaunch.pipeline.datasets.loader import BlockLoader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.nodes import batch, callbacks, generator, handoff, order, read, zip_concat
from mslaunch.pipeline.engine.nodes.map import Calling, Fetch, Filter, Map, MapBatches, Project, Rename, Tolerate
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.json_tree.operations import describe_operation

Json = dict[str, Any]
# MindSpore's JSON leaves some things out. We say so under this key, which it ignores, and refuse to load the rest.
LOST = "not_restorable"
SHUFFLE_CODES = (Shuffle.FALSE, Shuffle.FILES, Shuffle.GLOBAL, Shuffle.INFILE, Shuffle.PARTIAL, Shuffle.ADAPTIVE)
SAMPLING = ("num_samples", "shuffle", "sampler", "num_shards", "shard_id")
EMPTY = {"extensions": [], "class_indexing": {}, "column_names": [], "usage": "all"}
IN_MEMORY = ("GeneratorDataset", "NumpySlicesDataset", "PaddedDataset")
CREDENTIALS = ("ak", "sk")
NOT_WRITTEN = (Tolerate, callbacks.Notify, handoff.Handoff, order.Rekey)


def describe(plan: Node) -> Json:
    """It does not recurse, so a chain may have any length."""
    roots: list[Json] = []
    waiting = [(plan, roots)]
    while waiting:
        node, siblings = waiting.pop()
        fields, children = _entry(node)
        # Going through JSON text turns tuples into lists and keys into strings.
        siblings.append(json.loads(json.dumps({"children": [], **fields}, sort_keys=True)))
        waiting += [(child, siblings[-1]["children"]) for child in reversed(children)]
    return roots[0]


def members(tree: Json) -> list[Json]:
    """A tree's entries in a flat list, each with the number of its children. Comparing nested dicts would recurse."""
    found = [tree]
    for entry in found:
        found.extend(entry["children"])
    return [entry | {"children": len(entry["children"])} for entry in found]


def _entry(node: Node) -> tuple[Json, tuple[Node, ...]]:
    """One entry's fields, and the nodes of its children. Nodes that MindSpore lacks merge into the one below."""
    added: Json = {}
    while True:
        node = getattr(node, "uncached", node)
        if isinstance(node, MapBatches):
            added = _columns(node) | _workers(node) | {"per_batch_map": "pyfunc"}
        elif isinstance(node, order.Stride):
            added = {"sampler": _sampler(samplers.DistributedSampler(node.ranks, node.rank, False))}
        elif not (isinstance(node, NOT_WRITTEN) or (isinstance(node, Map) and node.implied)):
            break
        node = node.child
    if isinstance(node, read.Read):
        return _loader(node.loader), ()
    if isinstance(node, (generator.Iterate, Fetch)):
        return {"op_type": "GeneratorDataset", **_workers(node)}, ()
    return {"op_type": type(node).__name__} | _fields(node) | added, _children(node)


def _children(node: Node) -> tuple[Node, ...]:
    """Concats nest as they were written, as in MindSpore, unless that would make the JSON too deep to read."""
    if isinstance(node, zip_concat.Concat) and len(node.parts) > handoff.MOST_DEPTH:
        return node.parts
    return node.children


def _fields(node: Node) -> Json:
    if isinstance(node, Map):
        operations = list(map(describe_operation, node.operations))
        return {"operations": operations, "callback": []} | _columns(node) | _workers(node)
    if isinstance(node, batch.Batch):
        size = node.size if isinstance(node.size, int) else -1
        lost = {LOST: "its padding or its batch_size function"} if node.collate.padding or size < 0 else {}
        fields = {"batch_size": size, "drop_remainder": node.drop_remainder, "input_columns": [], "output_columns": []}
        return fields | _workers(node) | lost
    if isinstance(node, order.ShuffleBuffer):
        return {"op_type": "Shuffle", "buffer_size": node.size, "reset_each_epoch": True}
    if isinstance(node, order.Repeat):
        return {"count": node.times}
    if isinstance(node, (order.Skip, order.Take)):
        return {"count": node.rows}
    if isinstance(node, Project):
        return {"columns": node.names}
    if isinstance(node, Rename):
        return {"input_columns": node.old, "output_columns": node.new}
    if isinstance(node, Filter):
        return {"input_columns": node.inputs, "predicate": "pyfunc", "num_parallel_workers": node.workers.count}
    if isinstance(node, zip_concat.Concat):
        sizes = [size_and_shapes.size(child) for child in _children(node)]
        return {
            "sampler": _sampler(samplers.RandomSampler() if node.interleave else samplers.SequentialSampler()),
            "children_sizes": sizes,
            "children_flag_and_nums": [[0, size] for size in sizes],
            "children_start_end_index": [[-1, -1] for _ in sizes],
        }
    if isinstance(node, batch.BucketBatch):
        return {"op_type": "BucketBatchByLength"} | _workers(node)
    return _workers(node)


def _columns(node: Any) -> Json:
    return {"input_columns": list(node.inputs), "output_columns": list(node.outputs)}


def _workers(node: Node | None, asked: int | None = None) -> Json:
    if isinstance(node, Calling):
        asked = node.threads if isinstance(node, Map) and node.is_pure else node.workers.count
    return {
        "num_parallel_workers": asked or config.get_num_parallel_workers(),
        "connector_queue_size": config.get_prefetch_size(),
    }


def _loader(call: read.LoaderCall) -> Json:
    given = dict(call.arguments)
    name = next(kind.__name__ for kind in call.kind.__mro__ if kind.__module__.startswith("mslaunch."))
    common = _workers(None, given.pop("num_parallel_workers", None))
    if name in IN_MEMORY:
        return {"op_type": "GeneratorDataset", **common}
    fields = {
        key: EMPTY.get(key) if value is None else _plain(value)
        for key, value in given.items()
        if key not in (*SAMPLING, *CREDENTIALS, "cache") and (value is not None or key in EMPTY)
    }
    if name == "ImageFolderDataset":
        fields["recursive"] = False
    if "dataset_files" in fields and isinstance(fields["dataset_files"], str) and issubclass(call.kind, BlockLoader):
        fields["dataset_files"] = [fields["dataset_files"]]
    unsaved = [key for key, value in fields.items() if value is _UNSAVED]
    if unsaved:
        fields = {key: value for key, value in fields.items() if key not in unsaved} | {LOST: " and ".join(unsaved)}
    if "sampler" in given:
        fields["sampler"] = _sampler(call.sampler, call.part_of)
    else:
        shuffle = given.get("shuffle")
        fields["shuffle"] = SHUFFLE_CODES.index(samplers.shuffle_mode("shuffle", shuffle is None or shuffle))
        fields |= {"num_samples": given.get("num_samples") or 0, "shard_id": given.get("shard_id") or 0}
        fields |= {"num_shards": given.get("num_shards") or 1} | ({LOST: "its split"} if call.part_of else {})
    return {"op_type": name, **common, **fields}


_UNSAVED = object()


def _plain(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, (os.PathLike, np.generic)):
        return os.fspath(value) if isinstance(value, os.PathLike) else value.item()
    if isinstance(value, (list, tuple, dict)):
        items = [_plain(item) for item in (value.values() if isinstance(value, dict) else value)]
        if any(item is _UNSAVED for item in items):
            return _UNSAVED
        return dict(strict_zip(value, items)) if isinstance(value, dict) else items
    return value if isinstance(value, (str, int, float)) else _UNSAVED


def _sampler(sampler: samplers.Sampler, innermost: samplers.Sampler | None = None) -> Json:
    fields: Json = {"sampler_name": type(sampler).__name__, "num_samples": sampler.num_samples or 0}
    if isinstance(sampler, samplers.SequentialSampler):
        fields["start_index"] = sampler.start_index
    elif isinstance(sampler, samplers.RandomSampler):
        fields |= {"replacement": sampler.replacement, "reshuffle_each_epoch": True}
        fields["shuffle_mode"] = SHUFFLE_CODES.index(sampler.shuffle)
    elif isinstance(sampler, samplers.DistributedSampler):
        fields |= {"num_shards": sampler.num_shards, "shard_id": sampler.shard_id, "even_dist": True}
        fields |= {"seed": config.get_seed(), "shuffle_mode": SHUFFLE_CODES.index(sampler.get_shuffle_mode())}
        fields["offset"] = sampler.offset if sampler.pad else max(sampler.offset, 0)
    elif isinstance(sampler, samplers.SubsetSampler):
        fields["indices"] = np.asarray(sampler.indices).tolist()
    elif isinstance(sampler, samplers.WeightedRandomSampler):
        fields["weights"] = np.atleast_1d(sampler.weights).astype(float).tolist()
        fields["replacement"] = sampler.replacement
    elif isinstance(sampler, samplers.PKSampler):
        fields |= {"num_val": sampler.num_val, "shuffle": sampler.shuffle}
    if sampler.child_sampler:
        fields["child_sampler"] = [_sampler(sampler.child_sampler, innermost)]
    elif innermost:
        fields["child_sampler"] = [_sampler(innermost)]
    return fields
