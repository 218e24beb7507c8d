"""Transforms that run other transforms, or the user's functions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Optional

from mslaunch.pipeline.base.argument_types import CheckedFields, Probability
from mslaunch.pipeline.base.checks import check_callable, check_type
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.row_kernels import RowKernels
from mslaunch.pipeline.engine.transform import SeededOp, Transform, call, is_builtin, is_pure, is_python_only, keeps_pil


def check_operations(name: str, operations: Any) -> None:
    check_type(name, operations, list, tuple)
    if not operations:
        raise ValueError(f"{name} must not be empty")
    for operation in operations:
        check_callable(f"{name}: each one", operation)
        if isinstance(operation, type) and issubclass(operation, Transform):
            raise TypeError(f"{name} holds the class {operation.__name__}. Write {operation.__name__}(...).")


Operations = Annotated[Sequence[Any], check_operations]


class PyTensorOperation:
    """What some scripts derive their own transforms from. A subclass writes `__call__`."""


def not_random(function: Any) -> Any:
    """Mark a function as drawing no random numbers, so that a `DatasetCache` may keep its results."""
    function.random = False
    return function


def _run_step(operation: Any, values: tuple[Any, ...], draws: Draws, in_python: bool) -> tuple[Any, ...]:
    if in_python:
        return call(operation, values, draws)
    for part in operation.parts() if is_builtin(operation) else [operation]:
        values = tuple(map(tables.as_value_if_possible, call(part, values, draws)))
    return values


class Container(CheckedFields, Transform):
    """Runs in turn the operations that `choose` picks for a row. They share the row's random numbers."""

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        raise NotImplementedError

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        return self.run_steps(values, ((operation, draws) for operation in self.choose(draws)))

    def run_steps(self, values: tuple[Any, ...], steps: Iterable[tuple[Any, Draws]]) -> tuple[Any, ...]:
        """Given arrays, MindSpore runs a container in C++ if it can, and so makes arrays of each step's results."""
        in_python = super().uses_pillow(values) or keeps_pil(self)
        for operation, draws in steps:
            values = _run_step(operation, values, draws, in_python)
        return values

    def uses_pillow(self, values: tuple[Any, ...]) -> bool:
        return super().uses_pillow(values) or is_python_only(self)

    @property
    def calls_user_code(self) -> bool:
        return not all(map(is_pure, self.transforms))

    @property
    def is_random(self) -> bool:
        return True


@dataclass
class Compose(Container):
    """Run `transforms`, which may include Python functions, in turn: `Compose([Decode(), Resize(256)])`.

    In a `map`, a transform that follows your function gets an array even if the function returned a PIL image, as in
    MindSpore. To stay in Pillow, put `ToPIL()` after the function.

    Some transforms exist only in Python in MindSpore, such as `ToPIL` and `Decode(to_pil=True)`. Those get what the
    function returned. A direct call returns a tuple, even of one, if it holds such a transform or is given a PIL image.
    Unless it holds one, a direct call also makes an array of what each step returns.
    """

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        return self.transforms

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        in_python = Transform.uses_pillow(self, values) or keeps_pil(self)
        kernels, at = self._row_kernels(in_python), 0
        while at < len(self.transforms):
            fused_count, values = kernels.run(at, values, draws) if kernels else (0, values)
            if not fused_count:
                values = _run_step(self.transforms[at], values, draws, in_python)
            at += fused_count or 1
        return values

    def _row_kernels(self, in_python: bool) -> Optional[RowKernels]:
        """None at first: fusing would only cost time in a script that builds a new `Compose` for each row."""
        was_used = "_fused" in vars(self)
        known_key, kernels = vars(self).setdefault("_fused", (None, None))
        key = in_python, *map(id, self.transforms)  # a script may change its list
        if was_used and key != known_key:
            operations = [SeededOp(operation, place) for place, operation in enumerate(self.transforms)]
            kernels = RowKernels(operations, () if in_python else range(len(operations)), one_series=True)
            vars(self)["_fused"] = key, kernels
        return kernels

    def parts(self) -> Sequence[Any]:
        parts: list[Any] = []
        for operation in self.transforms:
            parts += operation.parts() if is_builtin(operation) else [operation]
        return parts

    def returns_tuple(self, values: tuple[Any, ...]) -> bool:
        """As in MindSpore, a direct call that involves Pillow gives a tuple even of one, and scripts index it."""
        others = [each for each in self.transforms if type(each).__name__ != "ToNumpy"]
        return Transform.uses_pillow(self, values) or any(map(is_python_only, others))

    @property
    def is_random(self) -> bool:
        return any(is_builtin(each) and each.is_random for each in self.transforms)


@dataclass
class RandomApply(Container):
    """Run all of `transforms` with probability `prob`, and otherwise none.

    Given an array, it makes an array of what each step returns, as in MindSpore. So does `RandomChoice`.
    """

    transforms: Operations
    prob: Probability = 0.5

    def choose(self, draws: Draws) -> Sequence[Any]:
        return self.transforms if draws.random() < self.prob else ()


@dataclass
class RandomChoice(Container):
    """Run one of `transforms`, chosen at random."""

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        return [self.transforms[draws.integer(0, len(self.transforms) - 1)]]


@dataclass
class RandomOrder(Container):
    """Run all of `transforms` in a random order."""

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        return [self.transforms[index] for index in draws.permutation(len(self.transforms))]
