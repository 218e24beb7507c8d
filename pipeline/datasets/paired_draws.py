"""Keeps an image and its mask aligned when each has its own random transforms.

A seeded MindSpore starts every transform on the same numbers, so two `RandomCrop`s pick the same box for their nth
rows. Segmentation scripts rely on that. The rule here is: **with a seed, a column's nth random transform of a kind
draws what every other column's nth of that kind draws for the same row.** Transforms of different kinds, and two of
one kind on one column, stay independent.

Numbers come from a row's key and a transform's op_seed. So matching transforms get one op_seed and, where they are on
different sides of a `zip`, the rows that will be paired get one key.
"""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.settings import current_seed
from mslaunch.pipeline.engine.nodes.callbacks import Notify
from mslaunch.pipeline.engine.nodes.flat_map import FlatMap
from mslaunch.pipeline.engine.nodes.generator import Iterate
from mslaunch.pipeline.engine.nodes.map import Fetch, Map, Rename
from mslaunch.pipeline.engine.nodes.order import Rekey, Repeat
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.nodes.zip_concat import Concat, Zip
from mslaunch.pipeline.engine.plan import Node, fold
from mslaunch.pipeline.engine.randomness import Draws, derive
from mslaunch.pipeline.engine.transform import SeededOp, Transform, is_builtin, is_python_only
from mslaunch.pipeline.transforms.containers import Container

# MindSpore also seeds the worker processes of every node alike, so a function's own draws are a kind there.
WORKERS = -1  # the operation number under which those draws are listed


class _Use(NamedTuple):
    """The nth time that a column meets a kind of transform. Transforms of equal use draw alike."""

    kind: str
    nth: int


class _Location(NamedTuple):
    side: Node | None  # the side of the nearest `zip` that a node is on
    part: int  # tells the parts of a concat apart, and is equal on the sides of a `zip`


_Uses = dict[Node, dict[int, _Use]]  # for each node, by the operation's number
_History = dict[str, Counter[str]]  # for each column, how often it has met each kind


def aligned_if_seeded(plan: Node) -> Node:
    return plan if current_seed() is None else aligned(plan)


def aligned(plan: Node) -> Node:
    """The plan with the rule applied. The first transform of each use keeps its seed, and the others take it."""
    uses, places = _uses(plan), _places(plan)
    op_seeds: dict[_Use, int] = {}
    sides: dict[_Use, list[Node | None]] = defaultdict(list)
    for node, own in uses.items():
        for number, use in own.items():
            op_seeds.setdefault(use, node.id if number == WORKERS else derive(node.id, number))
            sides[use].append(places[node].side)
    shared = {use: op_seed for use, op_seed in op_seeds.items() if len(sides[use]) > 1}
    across_zip = {use for use in shared if len(set(sides[use])) > 1}
    sharding = (node.sampling.shards for node in plan.walk() if isinstance(node, Read))
    ranks, rank = max(((shards.count, shards.id) for shards in sharding), default=(1, 0))

    def rewrite(old: Node, below: Sequence[tuple[Node, bool]]) -> tuple[Node, bool]:
        """The new node, and whether its rows have keys that the other sides of a zip share."""
        node = replace(old, children=tuple(child for child, _ in below))
        rekeyed = [is_rekeyed for _, is_rekeyed in below]
        if isinstance(node, Zip) and any(rekeyed):
            return replace(node, keys_from=rekeyed.index(True)), True
        if isinstance(node, Repeat) and node.times == 1 and places[old].side:
            node = replace(node, keeps_seeds=True)
        if isinstance(node, FlatMap):
            expand = node.expand
            node = replace(node, expand=lambda row: aligned(expand(row)))
        is_rekeyed = bool(rekeyed) and all(rekeyed)
        if isinstance(node, (Map, Fetch)):
            node = _with_seeds(node, {number: shared[use] for number, use in uses[old].items() if use in shared})
            crossing = {number for number, use in uses[old].items() if use in across_zip}
            # Rows straight from a generator are always rekeyed. Saved states depend on these keys.
            follows_generator = bool(across_zip) and isinstance(node.child, Iterate)
            if not is_rekeyed and (crossing or follows_generator):
                node = _rekeyed(node, places[old].part, ranks, rank)
                # Workers have drawn by now. A transform draws when its row is loaded, so that key has to stay.
                is_rekeyed = bool(crossing - {WORKERS})
        return node, is_rekeyed

    return fold(plan, rewrite)[0]


def _with_seeds(node: Map | Fetch, op_seeds: dict[int, int]) -> Map | Fetch:
    node = replace(node, worker_seed=op_seeds.pop(WORKERS, None))
    if not isinstance(node, Map):
        return node
    return replace(node, shared={n: SeededOp(_by_kind(node.operations[n]), op_seed) for n, op_seed in op_seeds.items()})


def _rekeyed(node: Node, part: int, ranks: int, rank: int) -> Node:
    if isinstance(node.child, Notify):  # it must stay next to its map
        return replace(node, children=(_rekeyed(node.child, part, ranks, rank),))
    return replace(node, children=(Rekey(node.id, node.children, part, ranks, rank),))


def _places(plan: Node) -> dict[Node, _Location]:
    places, waiting = {}, [(plan, _Location(None, 0))]
    while waiting:
        node, place = waiting.pop()
        places[node] = place
        if isinstance(node, Concat):
            waiting += [(part, place._replace(part=derive(place.part, n))) for n, part in enumerate(node.parts)]
        else:
            waiting += [
                (child, place._replace(side=child) if isinstance(node, Zip) else place) for child in node.children
            ]
    return places


def _uses(plan: Node) -> _Uses:
    uses: _Uses = {}

    def follow(node: Node, below: Sequence[_History]) -> _History:
        history: _History = defaultdict(Counter)
        for each in below:
            for column, met in each.items():
                history[column] = history[column] | met
        if isinstance(node, Rename):
            history = {new: history[old] for old, new in strict_zip(node.child.columns, node.columns)}
        elif isinstance(node, Fetch):
            uses[node] = {WORKERS: _Use("a generator's workers", 0)} if _has_processes(node) else {}
        elif isinstance(node, Map):
            uses[node] = _follow_map(node, history)
        return {column: history[column] for column in node.columns if history.get(column)}

    fold(plan, follow)
    return uses


def _follow_map(node: Map, history: _History) -> dict[int, _Use]:
    """Give the uses of a map's operations, and add them to the history of its output columns."""
    before: Counter[str] = Counter()
    for column in node.inputs:
        before |= history[column]
    uses, met = {}, before.copy()
    for number, kind in _aligned_kinds(node):
        uses[number] = _Use(kind, met[kind])
        met[kind] += 1
    added = Counter({use.kind: met[use.kind] for use in uses.values()})
    inherited: _History = {column: history[column] for column in node.inputs}
    if len(node.inputs) == len(node.outputs):
        inherited = dict(strict_zip(node.outputs, inherited.values()))
    for column in node.outputs:
        history[column] = added | inherited.get(column, before)
    return uses


def _aligned_kinds(node: Map) -> Iterator[tuple[int, str]]:
    """Leaves out what MindSpore runs in Python on threads, where all maps take turns at one `random`."""
    if _has_processes(node) and not node.is_pure:
        yield WORKERS, "a map's workers"
    in_python = False
    for number, operation in enumerate(node.operations):
        if not is_builtin(operation) or type(operation).__name__ == "ToTensor":
            in_python = False
            continue
        if is_python_only(operation) and not _moves_pixels(operation):
            in_python = True
        if operation.is_random and (node.workers.processes or not in_python):
            yield number, _kind(operation)


def _has_processes(node: Map | Fetch) -> bool:
    return node.workers.processes and node.workers.count > 1


def _moves_pixels(operation: Any) -> bool:
    """True for crops, flips and warps, and for containers that hold any."""
    if isinstance(operation, Container):
        return any(map(_moves_pixels, operation.transforms))
    return getattr(operation, "takes_many", False)


def _kind(operation: Any) -> str:
    """Equal for transforms that draw in the same way. A container's kind ignores the steps that a mask skips."""
    ours = (kind.__name__ for kind in type(operation).__mro__ if kind.__module__.startswith("mslaunch."))
    name = next(ours, "").removesuffix("WithBBox").replace("RandomCropDecodeResize", "RandomResizedCrop")
    if not isinstance(operation, Container):
        return name
    inner = [each for each in _opened(operation.transforms) if is_builtin(each) and each.is_random]
    return f"{name}({', '.join(map(_kind, list(filter(_moves_pixels, inner)) or inner))})"


def _opened(operations: Sequence[Any]) -> list[Any]:
    """With each `Compose` replaced by its parts."""
    return [part for each in operations for part in (each.parts() if is_builtin(each) else [each])]


def _by_kind(operation: Any) -> Any:
    return _ByKind(operation) if isinstance(operation, Container) and is_builtin(operation) else operation


@dataclass(frozen=True)
class _ByKind(Transform):
    """Applies the rule inside a container, so that a colour step on the image alone does not shift its crop."""

    container: Container
    is_random = True
    may_give_pil = True

    @property
    def __name__(self) -> str:
        return type(self.container).__name__

    @property
    def calls_user_code(self) -> bool:
        return self.container.calls_user_code

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        return self.container.run_steps(values, self._steps(draws))

    def _steps(self, draws: Draws) -> Iterator[tuple[Any, Draws]]:
        key = draws.bits()
        met: Counter = Counter()
        for operation in _opened(self.container.choose(draws)):
            kind = _kind(operation)
            yield _by_kind(operation), Draws(key, derive(zlib.crc32(kind.encode()), met[kind]))
            met[kind] += 1


def aligned_v1(plan: Node) -> Node:
    """The rule for iterator states of version 1, which must go on with the augmentation that they began with.

    There, only a crop, flip or warp draws as an earlier one does, and only one of another column still in the row.
    """
    return plan.rewritten(_aligned_node_v1)


def _aligned_node_v1(node: Node) -> Node:
    if isinstance(node, FlatMap):
        expand = node.expand
        return replace(node, expand=lambda row: aligned_v1(expand(row)))
    if not isinstance(node, Map) or not any(map(_kind_v1, node.operations)):
        return node
    kinds = list(map(_kind_v1, node.operations))
    earlier = [each for each in node.child.walk() if isinstance(each, Map)]
    others = [column for column in node.child.columns if column not in node.inputs]
    shared = {}
    for number, kind in enumerate(kinds):
        nth = max(len(_seeds_v1(earlier, column, kind)) for column in node.inputs) + kinds[:number].count(kind)
        borrowed = [op_seed for column in others for op_seed in _seeds_v1(earlier, column, kind)[nth : nth + 1]]
        if kind and borrowed:
            shared[number] = SeededOp(node.operations[number], borrowed[0])
    return replace(node, shared=shared)


def _kind_v1(operation: Any) -> tuple[str, ...]:
    """Names a random crop, flip or warp, or a container with those in it. Empty for anything else."""
    if not is_builtin(operation):
        return ()
    inner = tuple(name for each in getattr(operation, "transforms", ()) for name in _kind_v1(each))
    return (type(operation).__name__, *inner) if inner or getattr(operation, "takes_many", False) else ()


def _seeds_v1(maps: list[Map], column: str, kind: tuple[str, ...]) -> list[int]:
    steps = (node.step for node in maps if column in node.outputs)
    return [op_seed for step in steps for operation, op_seed in step.operations if _kind_v1(operation) == kind]


RULES = (lambda plan: plan, aligned_v1, aligned)  # a saved state names its rule by the index
