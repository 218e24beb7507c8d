"""A dataset from MindSpore's JSON tree."""

import inspect
from collections.abc import Sequence
from typing import Any

import mslaunch.pipeline as pipeline
from mslaunch.pipeline.datasets import samplers
from mslaunch.pipeline.datasets.dataset import Dataset, zip_datasets
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.plan import fold
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.json_tree.dump import LOST, SHUFFLE_CODES, Json
from mslaunch.pipeline.json_tree.operations import rebuild_operation

# Operations that are a method of the same name, with the fields that are its arguments.
ARGUMENTS = {
    "Batch": ("batch_size", "drop_remainder"),
    "Shuffle": ("buffer_size",),
    "Repeat": ("count",),
    "Skip": ("count",),
    "Take": ("count",),
    "Project": ("columns",),
    "Rename": ("input_columns", "output_columns"),
}


def rebuild(tree: Json) -> Dataset:
    return fold(tree, _operation, lambda node: node.get("children", ()))


def _operation(node: Json, children: Sequence[Dataset]) -> Dataset:
    kind = node["op_type"]
    if LOST in node or "per_batch_map" in node:
        raise DataError(
            f"deserialize: the JSON of {kind} does not hold {node.get(LOST, 'its function')}. Build it in code."
        )
    if kind == "Map":
        operations = list(map(rebuild_operation, node["operations"]))
        inputs, outputs = node["input_columns"] or None, node["output_columns"] or None
        return children[0].map(operations, inputs, outputs, node["num_parallel_workers"])
    if kind in ARGUMENTS:
        return getattr(children[0], kind.lower())(*[node[key] for key in ARGUMENTS[kind]])
    if kind == "Zip":
        return zip_datasets(tuple(children))
    if kind == "Concat":
        joined = children[0].concat(list(children[1:]))
        if node["sampler"]["sampler_name"] != "SequentialSampler":
            joined.use_sampler(_sampler(node["sampler"]))
        return joined
    loader = getattr(pipeline, kind, None)
    if kind == "GeneratorDataset" or not (isinstance(loader, type) and issubclass(loader, Loader)):
        raise DataError(f"deserialize: JSON cannot hold the code or data of {kind}. Build that part in code.")
    return _loader(loader, node)


def _loader(loader: Any, node: Json) -> Dataset:
    arguments = _accepted(loader, {key: value for key, value in node.items() if value not in ([], {}, "")})
    if "sampler" in arguments:
        arguments["sampler"] = _sampler(node["sampler"])
    elif "shuffle" in arguments:
        arguments["shuffle"] = SHUFFLE_CODES[node["shuffle"]]
    return loader(**arguments)


def _accepted(kind: type, fields: Json) -> Json:
    parameters = inspect.signature(kind).parameters
    return {key: value for key, value in fields.items() if key in parameters and (key != "num_samples" or value)}


def _sampler(fields: Json) -> Any:
    name = fields["sampler_name"]
    kind = getattr(samplers, name, None) if name.endswith("Sampler") and name != "Sampler" else None
    if kind is None or not fields.get("reshuffle_each_epoch", True):
        raise DataError(
            f"deserialize: the JSON does not hold the order of this {name}, as for a user's sampler or "
            "MindSpore's `split`. Build that part in code."
        )
    shuffle = {"shuffle": SHUFFLE_CODES[fields["shuffle_mode"]]} if "shuffle_mode" in fields else {}
    sampler = kind(**_accepted(kind, fields | shuffle))
    for child in fields.get("child_sampler", ()):
        sampler.add_child(_sampler(child))
    return sampler
