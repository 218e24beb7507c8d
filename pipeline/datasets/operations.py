"""Checks the arguments of `map` and the batch operations, and says how to build their nodes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, NamedTuple

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.base.checks import check_callable, check_int, check_type, column_names
from mslaunch.pipeline.base.cpus import fit_to_cpus, usable_cpus
from mslaunch.pipeline.base.settings import ErrorSamplesMode, settings
from mslaunch.pipeline.datasets.callbacks import DSCallback
from mslaunch.pipeline.engine.collate import Collate, Padding
from mslaunch.pipeline.engine.nodes.batch import Batch, BucketBatch
from mslaunch.pipeline.engine.nodes.callbacks import Notify
from mslaunch.pipeline.engine.nodes.map import Map, MapBatches, Project, Tolerate
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.transform import is_builtin, is_pure
from mslaunch.pipeline.engine.user_functions import Workers
from mslaunch.pipeline.errors import warn_once

DEFAULT_PROCESSES = 8
Ids = Iterator[int]
Build = Callable[[Ids, Node], Node]


def workers(who: str, count: int | None, processes: bool | None = False, max_rowsize: Any = None) -> Workers:
    """`max_rowsize` has nothing to act on: shared memory grows to fit the rows."""
    processes = False if processes is None else processes
    check_type(f"{who}: python_multiprocessing", processes, bool)
    if max_rowsize is not None:
        check_type(f"{who}: max_rowsize", max_rowsize, Integral, list)
    if count is None:
        default = min(settings.num_parallel_workers or DEFAULT_PROCESSES, usable_cpus()) if processes else 1
        return Workers(default, processes)
    check_int(f"{who}: num_parallel_workers", count, 1)
    # One worker always fits, and asking for the CPU quota costs more than building a small dataset.
    return Workers(1 if count == 1 else fit_to_cpus(int(count)), processes)


def _flattened(operations: Any) -> list[Any]:
    if isinstance(operations, (list, tuple)):
        return [part for operation in operations for part in _flattened(operation)]
    check_callable("map: each of the operations", operations)
    parts = operations.parts() if is_builtin(operations) else (operations,)
    return [operations] if len(parts) == 1 and parts[0] is operations else _flattened(list(parts))


class ColumnArguments(NamedTuple):
    """The `input_columns`, `output_columns` and `column_order` of a `map` or a `batch`, as they were given."""

    inputs: Any
    outputs: Any
    order: Any

    def checked(self, who: str, default: tuple[str, ...]) -> tuple[tuple[str, ...], ...]:
        inputs = default if self.inputs is None else column_names(f"{who}: input_columns", self.inputs)
        outputs = inputs if self.outputs is None else column_names(f"{who}: output_columns", self.outputs)
        return inputs, outputs, () if self.order is None else column_names(f"{who}: column_order", self.order)


def map_builder(
    plan: Node, operations: Any, columns: ColumnArguments, asked: Workers, threads: Any, cache: Any, callbacks: Any
) -> Build:
    flat = tuple(_flattened(operations))
    if not flat:
        raise ValueError("map: operations must not be empty")
    inputs, outputs, order = columns.checked("map", plan.columns[:1])
    listeners = _callbacks(callbacks)

    def build(ids: Ids, child: Node) -> Node:
        # The nodes around the map take negative ids, so that adding one changes no later node's random numbers.
        number = next(ids)
        # A callback may change what a user's function does, so it runs before it. Built-in transforms cannot change.
        notify_first = not all(map(is_pure, flat))
        if listeners and notify_first:
            child = Notify(-1 - 2 * number, (child,), listeners)
        hooks = settings.debug_hooks if settings.debug_mode else ()
        node: Node = Map(number, (child,), asked, inputs, outputs, flat, threads, hooks)
        if cache is not None:
            from mslaunch.pipeline.datasets.cache import cached  # slow to import, and seldom needed

            node = cached(node, cache)
        if settings.error_samples_mode is not ErrorSamplesMode.RETURN:
            node = Tolerate(-2 - 2 * number, (node,), settings.error_samples_mode)
        if listeners and not notify_first:
            node = Notify(-1 - 2 * number, (node,), listeners)
        return Project(next(ids), (node,), order) if order else node

    return build


def _callbacks(callbacks: Any) -> tuple[DSCallback, ...]:
    if callbacks is None:
        return ()
    listed = tuple(callbacks) if isinstance(callbacks, (list, tuple)) else (callbacks,)
    for callback in listed:
        check_type("map: each callback", callback, DSCallback)
    return listed


def _padding(who: str, plan: Node, pad_info: Any) -> dict[int, Padding]:
    if pad_info is None:
        return {}
    check_type(f"{who}: pad_info", pad_info, dict)
    if not pad_info:
        return dict.fromkeys(range(len(plan.columns)), (None, None))
    padding: dict[int, Padding] = {}
    for number, (name, entry) in strict_zip(plan.column_numbers(who, tuple(pad_info)), pad_info.items()):
        if entry is not None and not (isinstance(entry, (tuple, list)) and len(entry) == 2):
            raise ValueError(f"{who}: pad_info[{name!r}] must be (shape, value), got {entry!r}")
        shape, value = entry or (None, None)
        if shape is not None:
            check_type(f"{who}: the shape in pad_info[{name!r}]", shape, list, tuple)
            for size in shape:
                check_int(f"{who}: each size in pad_info[{name!r}]", 1 if size in (None, -1) else size, 1)
            shape = tuple(shape)  # the script may change its list later
        padding[number] = (shape, value)
    return padding


def _check_arity(who: str, function: Any, count: int, meaning: str) -> None:
    check_callable(who, function)
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        raise ValueError(f"{who} must take {meaning}") from None
    except ValueError:
        pass  # a built-in function may have no signature


def batch_builder(
    plan: Node, batch_size: Any, drop: bool, asked: Workers, per_batch_map: Any, columns: ColumnArguments, pad_info: Any
) -> Build:
    if callable(batch_size):
        _check_arity("batch: a batch_size function", batch_size, 1, "one argument, a BatchInfo")
    else:
        check_int("batch: batch_size", batch_size, 1)
        batch_size = int(batch_size)
    check_type("batch: drop_remainder", drop, bool)
    inputs, outputs, order = columns.checked("batch", () if per_batch_map is None else plan.columns)
    if per_batch_map is not None:
        _check_arity("batch: per_batch_map", per_batch_map, len(inputs) + 1, f"{list(inputs)} and then a BatchInfo")
        if pad_info is not None:
            raise ValueError("batch: pad_info and per_batch_map cannot be combined. Pad inside per_batch_map.")
    elif inputs:
        raise ValueError("batch: input_columns names the arguments of per_batch_map. Pass one, or drop input_columns.")
    elif not set(outputs) <= set(plan.columns):  # toolkits name the present columns, which needs no warning
        warn_once("batch: output_columns renames nothing without a per_batch_map, as in MindSpore. Use `rename`.")
    collate = Collate(
        plan.columns, _padding("padded_batch", plan, pad_info), frozenset(plan.column_numbers("batch", inputs))
    )

    def build(ids: Ids, child: Node) -> Node:
        node: Node = Batch(next(ids), (child,), batch_size, drop, collate)
        if per_batch_map is not None:
            node = MapBatches(next(ids), (node,), asked, inputs, outputs, per_batch_map)
        return Project(next(ids), (node,), order) if order else node

    return build


def bucket_builder(
    plan: Node,
    columns: Any,
    length_of: Any,
    boundaries: list[int],
    sizes: list[int],
    pad_info: Any,
    pad_to_boundary: bool,
    drop_remainder: bool,
) -> Build:
    who = "bucket_batch_by_length"
    inputs = column_names(f"{who}: column_names", columns)
    plan.column_numbers(who, inputs)
    if length_of is not None:
        check_callable(f"{who}: element_length_function", length_of)
    elif len(inputs) > 1:
        raise ValueError(f"{who}: with several columns it needs an element_length_function")
    for name, numbers in ("bucket_boundaries", boundaries), ("bucket_batch_sizes", sizes):
        check_type(f"{who}: {name}", numbers, list, tuple)
        for number in numbers:
            check_int(f"{who}: each of {name}", number, 1)
    if not boundaries or any(low >= high for low, high in pairwise(boundaries)) or len(sizes) != len(boundaries) + 1:
        raise ValueError(
            f"{who}: bucket_boundaries must be in increasing order, and bucket_batch_sizes must have one entry more, "
            f"for the rows past the last boundary. Got {boundaries} and {sizes}."
        )
    check_type(f"{who}: pad_to_bucket_boundary", pad_to_boundary, bool)
    check_type(f"{who}: drop_remainder", drop_remainder, bool)
    padding = _padding(who, plan, pad_info or {})
    open_ended = pad_to_boundary and any(None in (shape or ()) for shape, _ in padding.values())

    def collate(boundary: int | None) -> Collate | None:
        if not open_ended:
            return Collate(plan.columns, padding)
        if boundary is None:
            return None
        fixed = dict(padding)
        for column, (shape, fill) in padding.items():
            if shape:
                fixed[column] = tuple(size or boundary - 1 for size in shape), fill
        return Collate(plan.columns, fixed)

    collates = tuple(map(collate, [*boundaries, None]))
    options = inputs, length_of, tuple(map(int, boundaries)), tuple(map(int, sizes)), collates, drop_remainder
    return lambda ids, child: BucketBatch(next(ids), (child,), *options)
