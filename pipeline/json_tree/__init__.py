"""Pipelines as JSON, in the form that MindSpore reads and writes."""

import json
import os
from dataclasses import asdict
from typing import Any

from mslaunch import storage
from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.datasets.dataset import Dataset
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.timings import Timings
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.json_tree.dump import describe
from mslaunch.pipeline.json_tree.load import rebuild


def serialize(dataset: Dataset, json_filepath: str = "") -> dict[str, Any]:
    """The pipeline as a dict in MindSpore's JSON form, also written to a path or URL if one is given."""
    check_type("serialize: dataset", dataset, Dataset)
    check_type("serialize: json_filepath", json_filepath, str, os.PathLike)
    try:
        text = json.dumps(describe(dataset._plan()), sort_keys=True, separators=(",", ":"))
    except RecursionError:
        raise DataError("serialize: this chain is too long to nest as JSON. Give one `map` several steps.") from None
    if json_filepath:
        _write(json_filepath, text)
    return json.loads(text)


def deserialize(input_dict: dict[str, Any] | None = None, json_filepath: str | None = None) -> Dataset:
    """Build a pipeline from the dict, path or URL of its JSON: ours, MindSpore's or autotune's."""
    if input_dict is None and json_filepath is None:
        raise ValueError("deserialize needs an input_dict or a json_filepath")
    try:
        if json_filepath is not None:
            with storage.open(json_filepath, "rb") as file:
                input_dict = json.load(file)
        assert input_dict is not None
        return rebuild(input_dict.get("tree", input_dict))  # autotune's file has it under "tree"
    except (KeyError, AttributeError, IndexError, RecursionError, json.JSONDecodeError) as error:
        raise DataError(f"{json_filepath or 'input_dict'} is not a pipeline from `serialize`: {error!r}") from None


def compare(pipeline1: Dataset, pipeline2: Dataset) -> bool:
    """Whether both have the same JSON. Their rows are not compared."""
    return serialize(pipeline1) == serialize(pipeline2)


def show(dataset: Dataset, indentation: int = 2) -> None:
    """Print the pipeline's JSON."""
    check_int("show: indentation", indentation)
    print(json.dumps(serialize(dataset), indent=indentation))


def save_tuned(plan: Node, timings: Timings, prefix: str) -> None:
    summary = [asdict(stage) for stage in timings.stages]
    _write(f"{prefix}_{os.environ.get('RANK_ID', 0)}.json", json.dumps({"summary": summary, "tree": describe(plan)}))


def _write(path: Any, text: str) -> None:
    with storage.open(os.fspath(path), "w") as file:
        file.write(text)
