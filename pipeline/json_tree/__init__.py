"""Pipelines as JSON, in the form that MindSpore reads and writes."""

from __future__ import annotations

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
from mslaunch.pipeline.json_tree.dump import describe, members
from mslaunch.pipeline.json_tree.load import rebuild


def serialize(dataset: Dataset, json_filepath: str = "") -> dict[str, Any]:
    """The pipeline as a dict in MindSpore's JSON form, also written to a path or URL if one is given.

    Each engine reads the other's JSON. A file can hold some hundreds of operations, since Python's `json` nests no
    deeper.
    """
    check_type("serialize: dataset", dataset, Dataset)
    check_type("serialize: json_filepath", json_filepath, str, os.PathLike)
    tree = describe(dataset._plan())
    if json_filepath:
        _write(json_filepath, _text(tree, separators=(",", ":")))
    return tree


def deserialize(input_dict: dict[str, Any] | None = None, json_filepath: str | None = None) -> Dataset:
    """Build a pipeline from the dict, path or URL of its JSON: ours, MindSpore's or autotune's.

    It refuses what that form cannot hold: functions, in-memory data, padding and MindSpore's own `split`.
    """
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
    return members(serialize(pipeline1)) == members(serialize(pipeline2))


def show(dataset: Dataset, indentation: int = 2) -> None:
    """Print the pipeline's JSON."""
    check_int("show: indentation", indentation)
    print(_text(serialize(dataset), indent=indentation))


def save_tuned(plan: Node, timings: Timings, prefix: str) -> None:
    summary = [asdict(stage) for stage in timings.stages]
    _write(f"{prefix}_{os.environ.get('RANK_ID', 0)}.json", _text({"summary": summary, "tree": describe(plan)}))


def _text(tree: dict[str, Any], **layout: Any) -> str:
    """Refuses what Python could not read back."""
    try:
        text = json.dumps(tree, sort_keys=True, **layout)
        json.loads(text)
    except RecursionError:
        raise DataError(
            "This chain is too long to nest as JSON text. Give one `map` several steps, or use the dict itself."
        ) from None
    return text


def _write(path: Any, text: str) -> None:
    with storage.open(os.fspath(path), "w") as file:
        file.write(text)
