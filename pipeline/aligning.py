"""With a seed, MindSpore starts every transform on the same numbers, and scripts keep masks on their images by that."""

import warnings
from collections.abc import Sequence
from typing import Any

from mslaunch.pipeline.engine.nodes.mapping import Map
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.settings import current_seed
from mslaunch.pipeline.engine.transform import is_builtin
from mslaunch.pipeline.errors import PipelineWarning

Kind = tuple[str, ...]


def _kind(operation: Any) -> Kind:
    """Names a random crop, flip or warp, or a container with those in it. Empty for anything else."""
    if not is_builtin(operation):
        return ()
    inner = tuple(name for each in getattr(operation, "transforms", ()) for name in _kind(each))
    return (type(operation).__name__, *inner) if inner or getattr(operation, "takes_many", False) else ()


def _maps(plan: Node) -> list[Map]:
    return [node for node in plan.walk() if isinstance(node, Map)]


def _salts(maps: Sequence[Map], column: str, kind: Kind) -> list[int]:
    steps = (node.step for node in maps if column in node.outputs)
    return [salt for step in steps for operation, salt in step.operations if _kind(operation) == kind]


def borrowed_salts(plan: Node, operations: Sequence[Any], inputs: tuple[str, ...]) -> dict[int, int]:
    """By place in `operations`: a column's nth transform of a kind draws what another column's nth did."""
    kinds = list(map(_kind, operations))
    if current_seed() is None or not any(kinds):
        return {}
    maps, borrowed = _maps(plan), {}
    others = [column for column in plan.columns if column not in inputs]
    for place, kind in enumerate(kinds):
        nth = max(len(_salts(maps, column, kind)) for column in inputs) + kinds[:place].count(kind)
        if kind and (lent := [salt for column in others for salt in _salts(maps, column, kind)[nth : nth + 1]]):
            borrowed[place] = lent[0]
    return borrowed


def warn_of_borrowing(plan: Node, operations: Sequence[Any], inputs: tuple[str, ...]) -> None:
    if borrowed := borrowed_salts(plan, operations, inputs):
        message = (
            f"With a seed, {_kind(operations[min(borrowed)])[-1]} draws for {list(inputs)} what it drew for another "
            "column, as in MindSpore. That suits an image and its mask: give both to one `map`, which needs no seed. "
            "For views that differ, wrap the transform in a function."
        )
        warnings.warn(message, PipelineWarning, stacklevel=4)


def warn_of_zipping(sides: Sequence[Node]) -> None:
    kinds = [{_kind(each) for node in _maps(side) for each in node.operations} - {()} for side in sides]
    shared = [
        kind for place, own in enumerate(kinds) for kind in own if any(kind in later for later in kinds[place + 1 :])
    ]
    if shared and current_seed() is not None:
        message = (
            f"{min(shared)[-1]} draws apart on each side of this zip, where a seeded MindSpore draws alike. "
            "If the sides must match, as an image and its mask must, zip first and give both columns to one `map`."
        )
        warnings.warn(message, PipelineWarning, stacklevel=4)
