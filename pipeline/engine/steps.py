"""Pure steps on a table, and their rewriting into fused kernels."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Optional

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.bytes_field import as_argument
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.row_kernels import RowKernels, fusable_part
from mslaunch.pipeline.engine.source import Column, Table
from mslaunch.pipeline.engine.transform import SeededOp, as_tuple, call, is_builtin
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.native.steps import ImageKernel, KernelInput

SMALL_VALUE_BYTES = 16 * 1024  # below this, stacking values costs less than a call for each


# Takes the operations to come and those already done, and gives a kernel for the first few to come, if it can.
Fuser = Callable[[Sequence[SeededOp], Sequence[SeededOp]], Optional[ImageKernel]]


@dataclass(frozen=True, eq=False)
class Step:
    """Feeds the `inputs` columns through `operations`; the new table is `layout`, picked from old columns + results."""

    layout: tuple[int, ...]
    inputs: tuple[int, ...] = ()
    operations: tuple[SeededOp, ...] = ()
    results: int = 0
    in_place: bool = False  # one column in, and its result in its place
    fuse: Fuser | None = None  # None runs the transforms row by row
    # The seeds of the operations whose results become arrays, such as those that ended a `map` in a merged step.
    arrays_after: frozenset[int] = frozenset()

    @cached_property
    def name(self) -> str:
        return ", ".join(operation_name(operation) for operation, _ in self.operations) or "project"

    @cached_property
    def takes_turns(self) -> bool:
        return any(is_builtin(operation) and operation._takes_turns for operation, _ in self.operations)

    @cached_property
    def _row_kernels(self) -> RowKernels:
        return RowKernels(self.operations, self.arrays_after)

    def run(self, table: Table, keys: np.ndarray) -> Table:
        return self.arrange(table, self.compute([table[column] for column in self.inputs], keys))

    def arrange(self, old: Sequence[Any], results: Sequence[Any]) -> list[Any]:
        both = [*old, *results]
        return [both[column] for column in self.layout]

    def compute(self, columns: Table, keys: np.ndarray) -> Table:
        operations = self.operations
        while self.fuse and operations and len(columns) == 1:
            stack = _on_stack(operations[0].operation, columns[0])
            if stack is None:
                break
            columns, operations = [stack], operations[1:]
        if not operations:
            return self._counted(columns)
        pairs = strict_zip(tables.rows(columns), keys.tolist())
        return tables.from_rows([self.compute_row(values, key, operations) for values, key in pairs])

    def compute_row(self, values: tables.Row, key: int, operations: Sequence[SeededOp]) -> tables.Row:
        """`operations` are the step's own, or the last few of them."""
        at = len(self.operations) - len(operations)
        while at < len(self.operations):
            fused_count, values = self._row_kernels.run(at, values, key)
            if fused_count:
                at += fused_count
                continue
            operation, op_seed = self.operations[at]
            at += 1
            if is_builtin(operation):
                values = call(operation, values, Draws(key, op_seed))
            else:
                values = as_tuple(operation(*map(as_argument, values)))
            if op_seed in self.arrays_after:
                values = tuple(map(tables.as_value, values))
        return self._counted(tuple(map(tables.as_value, values)))

    def _counted(self, results: Any) -> Any:
        if len(results) != self.results:
            raise DataError(
                f"map: {self.name} gave {len(results)} values for {self.results} output columns. "
                "Name one column for each in `output_columns`; a tuple is several values, a list is one."
            )
        return results


@dataclass(eq=False)
class Fused:
    """A kernel, and the equivalent plain step, which does the rows that the kernel leaves undone."""

    kernel: ImageKernel
    plain: Step

    @cached_property
    def name(self) -> str:
        return f"{self.plain.name} (fused)"

    def run(self, table: Table, keys: np.ndarray, out: np.ndarray) -> Table:
        column = table[self.plain.inputs[0]]
        if not isinstance(column[0], (np.ndarray, np.generic, str)):
            return self.plain.run(table, keys)
        if self.kernel.follows_input:
            kernel = self._sized_for(column)
            if kernel is None:
                return self.plain.run(table, keys)
            if out.shape[1:] != kernel.shape:
                out = np.empty((len(keys), *kernel.shape), kernel.dtype)
        undone = np.array(self.kernel.run(column, keys, out), np.int64)
        return self.plain.arrange(table, [self._finish(column, keys, out, undone) if len(undone) else out])

    def _sized_for(self, column: Column) -> ImageKernel | None:
        """The kernel with these rows' size, if they have one. It is kept, so that later batches get a fitting `out`."""
        kernel = self.kernel
        sizes = set(map(kernel.size_for, column if isinstance(column, list) else column[:1]))
        size = sizes.pop() if len(sizes) == 1 else None
        if kernel.size != (size or (0, 0)):
            kernel = self.kernel = replace(kernel, size=size or (0, 0))
        return kernel if size else None

    def _finish(self, column: Column, keys: np.ndarray, out: np.ndarray, undone: np.ndarray) -> Column:
        left = tables.pick(column, undone)
        if isinstance(left, list):
            left = [np.fromfile(value, np.uint8) if isinstance(value, str) else value for value in left]
        finished = dict(strict_zip(undone.tolist(), tables.values(self.plain.compute([left], keys[undone])[0])))
        if any(tables.form(value) != tables.form(out[0, ...]) for value in finished.values()):
            return [finished.get(row, out[row, ...]) for row in range(len(out))]
        for row, value in finished.items():
            out[row] = value
        return out


class CompiledSteps:
    """A recipe's steps, rewritten so that each run of fusable transforms on a column is one call per chunk."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.stages = [stage for step in _merged(steps) for stage in _fused(step)]
        self._turn = threading.Lock()

    @cached_property
    def reads_files(self) -> bool:
        """Whether the first thing to touch column 0 is a kernel, which can be given paths."""
        for stage in self.stages:
            step = stage.plain if isinstance(stage, Fused) else stage
            if not step.in_place or step.inputs == (0,):
                return isinstance(stage, Fused) and stage.kernel.source is not KernelInput.PIXELS
        return False

    def run(
        self, table: Table, keys: np.ndarray, outs: Mapping[Fused, np.ndarray], finished: Callable[[str], None]
    ) -> Table:
        for stage in self.stages:
            if isinstance(stage, Fused):
                table = stage.run(table, keys, outs[stage])
            else:
                with self._turn if stage.takes_turns else nullcontext():
                    table = stage.run(table, keys)
            finished(stage.name)
        return table


def operation_name(operation: Any) -> str:
    return getattr(operation, "__name__", type(operation).__name__)


def _on_stack(operation: Any, column: Column) -> np.ndarray | None:
    """Apply a transform to all rows in one call, or return None if it or the column does not allow that."""
    if not is_builtin(operation) or not operation.works_on_stacks:
        return None
    if isinstance(column, list):
        first = column[0]
        small = isinstance(first, np.ndarray) and first.nbytes <= SMALL_VALUE_BYTES and first.dtype.kind not in "SU"
        if not small or len(set(map(tables.form, column))) > 1:
            return None
        column = np.array(column)
    return operation.apply_to_stack(column)


def _merged(steps: Sequence[Step]) -> list[Step]:
    """Join in-place steps on one column, across in-place steps on other columns."""
    merged: list[Step] = []
    open_steps: dict[tuple[int, ...], int] = {}  # for each column, the merged step that the next may join
    for step in steps:
        if not (step.in_place and step.fuse):
            open_steps.clear()
            merged.append(step)
        elif step.inputs in open_steps:
            at = open_steps[step.inputs]
            earlier = merged[at]
            ends = earlier.arrays_after | step.arrays_after | {earlier.operations[-1].op_seed}
            merged[at] = replace(earlier, operations=earlier.operations + step.operations, arrays_after=ends)
        else:
            open_steps[step.inputs] = len(merged)
            merged.append(step)
    return merged


def _fused(step: Step) -> Iterator[Step | Fused]:
    if not (step.in_place and step.fuse):
        yield step
        return
    operations, plain_from, at = step.operations, 0, 0
    # A chunk's kernel takes arrays. What follows a transform that may give a PIL image is fused row by row.
    while at < len(operations) and not (at and getattr(operations[at - 1].operation, "may_give_pil", True)):
        kernel = step.fuse(fusable_part(operations[at:], step.arrays_after, is_pil=False), operations[:at])
        if kernel is None:
            at += 1
            continue
        if plain_from < at:
            yield replace(step, operations=operations[plain_from:at])
        yield Fused(kernel, replace(step, operations=operations[at : at + kernel.length]))
        plain_from = at = at + kernel.length
    if plain_from < len(operations):
        yield replace(step, operations=operations[plain_from:])
