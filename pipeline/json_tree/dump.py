"""A plan as MindSpore's JSON tree: the last operation is the root."""

import os
from enum import Enum
from typing import Any

import numpy as np

from mslaunch.pipeline import config
from mslaunch.pipeline.datasets import samplers, size_and_shapes
from mslaunch.pipeline.datasets.loader import BlockLoader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.nodes import batch, callbacks, generator, handoff, order, read, zip_concat
from mslaunch.pipeline.engine.nodes import map as mapping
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


def describe(node: Node) -> Json:
    if uncached := getattr(node, "uncached", None):
        return describe(uncached)
    match node:
        case read.Read():
            return _loader(node.loader)
        case generator.Iterate() | mapping.Fetch():
            return {"op_type": "GeneratorDataset", "children": [], **_workers(node)}
        case mapping.Tolerate() | callbacks.Notify() | handoff.Handoff() | order.Rekey() | mapping.Map(implied=True):
            return describe(node.child)
        case mapping.MapBatches():
            return describe(node.child) | _columns(node) | _workers(node) | {"per_batch_map": "pyfunc"}
        case order.Stride():
            return describe(node.child) | {
                "sampler": _sampler(samplers.DistributedSampler(node.ranks, node.rank, False))
            }
    return {"op_type": type(node).__name__, "children": list(map(describe, _children(node))), **_fields(node)}


def _children(node: Node) -> tuple[Node, ...]:
    """Concats nest as they were written, as in MindSpore, unless that would make the JSON too deep to read."""
    if isinstance(node, zip_concat.Concat) and len(node.parts) > handoff.MOST_DEPTH:
        return node.parts
    return node.children


def _fields(node: Node) -> Json:
    match node:
        case mapping.Map():
            return (
                {"operations": list(map(describe_operation, node.operations)), "callback": []}
                | _columns(node)
                | _workers(node)
            )
        case batch.Batch():
            size = node.size if isinstance(node.size, int) else -1
            lost = {LOST: "its padding or its batch_size function"} if node.collate.padding or size < 0 else {}
            fields = {
                "batch_size": size,
                "drop_remainder": node.drop_remainder,
                "input_columns": [],
                "output_columns": [],
            }
            return fields | _workers(node) | lost
        case order.Shuffle():
            return {"buffer_size": node.size, "reset_each_epoch": True}
        case order.Repeat():
            return {"count": node.times}
        case order.Skip() | order.Take():
            return {"count": node.rows}
        case mapping.Project():
            return {"columns": list(node.names)}
        case mapping.Rename():
            return {"input_columns": list(node.old), "output_columns": list(node.new)}
        case mapping.Filter():
            return {
                "input_columns": list(node.inputs),
                "predicate": "pyfunc",
                "num_parallel_workers": node.workers.count,
            }
        case zip_concat.Concat():
            sizes = [size_and_shapes.size(child) for child in _children(node)]
            return {
                "sampler": _sampler(samplers.RandomSampler() if node.interleave else samplers.SequentialSampler()),
                "children_sizes": sizes,
                "children_flag_and_nums": [[0, size] for size in sizes],
                "children_start_end_index": [[-1, -1] for _ in sizes],
            }
        case batch.BucketBatch():
            return {"op_type": "BucketBatchByLength"} | _workers(node)
    return _workers(node)


def _columns(node: Any) -> Json:
    return {"input_columns": list(node.inputs), "output_columns": list(node.outputs)}


def _workers(node: Node | None, asked: int | None = None) -> Json:
    if isinstance(node, mapping.Calling):
        asked = node.threads if isinstance(node, mapping.Map) and node.is_pure else node.workers.count
    return {
        "num_parallel_workers": asked or config.get_num_parallel_workers(),
        "connector_queue_size": config.get_prefetch_size(),
    }


def _loader(call: read.LoaderCall) -> Json:
    given = dict(call.arguments)
    name = next(kind.__name__ for kind in call.kind.__mro__ if kind.__module__.startswith("mslaunch."))
    common = {"children": [], **_workers(None, given.pop("num_parallel_workers", None))}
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
    if unsaved := [key for key, value in fields.items() if value is _UNSAVED]:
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
        return dict(zip(value, items, strict=True)) if isinstance(value, dict) else items
    return value if isinstance(value, (str, int, float)) else _UNSAVED


def _sampler(sampler: samplers.Sampler, innermost: samplers.Sampler | None = None) -> Json:
    fields: Json = {"sampler_name": type(sampler).__name__, "num_samples": sampler.num_samples or 0}
    match sampler:
        case samplers.SequentialSampler():
            fields["start_index"] = sampler.start_index
        case samplers.RandomSampler():
            fields |= {"replacement": sampler.replacement, "reshuffle_each_epoch": True}
            fields["shuffle_mode"] = SHUFFLE_CODES.index(sampler.shuffle)
        case samplers.DistributedSampler():
            offset = sampler.offset if sampler.pad else max(sampler.offset, 0)
            fields |= {
                "num_shards": sampler.num_shards,
                "shard_id": sampler.shard_id,
                "offset": offset,
                "even_dist": True,
            }
            fields |= {"seed": config.get_seed(), "shuffle_mode": SHUFFLE_CODES.index(sampler.get_shuffle_mode())}
        case samplers.SubsetSampler():
            fields["indices"] = np.asarray(sampler.indices).tolist()
        case samplers.WeightedRandomSampler():
            fields |= {
                "weights": np.atleast_1d(sampler.weights).astype(float).tolist(),
                "replacement": sampler.replacement,
            }
        case samplers.PKSampler():
            fields |= {"num_val": sampler.num_val, "shuffle": sampler.shuffle}
    if sampler.child_sampler:
        fields["child_sampler"] = [_sampler(sampler.child_sampler, innermost)]
    elif innermost:
        fields["child_sampler"] = [_sampler(innermost)]
    return fields
