"""The draws of iterator states of version 1, which must go on with the augmentation that they began with.

There, only a crop, flip or warp draws as an earlier one does, and only one of another column that is still in the row.
"""

from dataclasses import replace
from typing import Any

from mslaunch.pipeline.engine.nodes.flat_map import FlatMap
from mslaunch.pipeline.engine.nodes.map import Map
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.transform import Salted, is_builtin


def aligned(plan: Node) -> Node:
    return plan.rewritten(_aligned_node)


def _aligned_node(node: Node) -> Node:
    if isinstance(node, FlatMap):
        expand = node.expand
        return replace(node, expand=lambda row: aligned(expand(row)))
    if not isinstance(node, Map) or not any(map(_kind, node.operations)):
        return node
    kinds = list(map(_kind, node.operations))
    earlier = [each for each in node.child.walk() if isinstance(each, Map)]
    others = [column for column in node.child.columns if column not in node.inputs]
    shared = {}
    for number, kind in enumerate(kinds):
        nth = max(len(_salts(earlier, column, kind)) for column in node.inputs) + kinds[:number].count(kind)
        lent = [salt for column in others for salt in _salts(earlier, column, kind)[nth : nth + 1]]
        if kind and lent:
            shared[number] = Salted(node.operations[number], lent[0])
    return replace(node, shared=shared)


def _kind(operation: Any) -> tuple[str, ...]:
    """Names a random crop, flip or warp, or a container with those in it. Empty for anything else."""
    if not is_builtin(operation):
        return ()
    inner = tuple(name for each in getattr(operation, "transforms", ()) for name in _kind(each))
    return (type(operation).__name__, *inner) if inner or getattr(operation, "takes_many", False) else ()


def _salts(maps: list[Map], column: str, kind: tuple[str, ...]) -> list[int]:
    steps = (node.step for node in maps if column in node.outputs)
    return [salt for step in steps for operation, salt in step.operations if _kind(operation) == kind]
