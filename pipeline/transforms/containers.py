"""Transforms that run other transforms, or the user's functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from mslaunch.pipeline.base.argument_types import CheckedFields, Probability
from mslaunch.pipeline.base.checks import check_callable, check_type
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import Transform, call, is_builtin, is_pure


def check_operations(name: str, operations: Any) -> None:
    check_type(name, operations, list, tuple)
    if not operations:
        raise ValueError(f"{name} must not be empty")
    for operation in operations:
        check_callable(f"{name}: each one", operation)
        if isinstance(operation, type) and issubclass(operation, Transform):
            raise TypeError(f"{name} holds the class {operation.__name__}. Write {operation.__name__}(...).")


Operations = Annotated[Sequence[Any], check_operations]

# MindSpore implements these in Python only, which changes how it seeds them and what `Compose` returns.
_PYTHON_ONLY = {
    *("FiveCrop", "Grayscale", "HsvToRgb", "LinearTransformation", "MixUp", "RandomErasing", "RandomGrayscale"),
    *("RandomOrder", "RandomPerspective", "RgbToHsv", "TenCrop", "ToNumpy", "ToPIL"),
}


def is_python_only(operation: Any) -> bool:
    if not is_builtin(operation):
        return False
    inner = getattr(operation, "transforms", ())
    return (
        type(operation).__name__ in _PYTHON_ONLY
        or getattr(operation, "to_pil", False)
        or any(map(is_python_only, inner))
    )


def not_random(function: Any) -> Any:
    """Mark a function as drawing no random numbers, so that a `DatasetCache` may keep its results."""
    function.random = False
    return function


class Container(CheckedFields, Transform):
    """Runs in turn the operations that `choose` picks for a row. They share the row's random numbers."""

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        raise NotImplementedError

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        for operation in self.choose(draws):
            values = call(operation, values, draws)
        return values

    def uses_pillow(self, values: tuple[Any, ...]) -> bool:
        return super().uses_pillow(values) or is_python_only(self)

    @property
    def calls_user_code(self) -> bool:
        return not all(map(is_pure, self.transforms))

    @property
    def is_random(self) -> bool:
        return True


@dataclass(frozen=True)
class Compose(Container):
    """Run `transforms`, which may include Python functions, in turn: `Compose([Decode(), Resize(256)])`."""

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        return self.transforms

    def parts(self) -> Sequence[Any]:
        parts: list[Any] = []
        for operation in self.transforms:
            parts += operation.parts() if is_builtin(operation) else [operation]
        return parts

    def returns_tuple(self, values: tuple[Any, ...]) -> bool:
        """As in MindSpore, a direct call that involves Pillow gives a tuple even of one, and scripts index it."""
        return self.uses_pillow(values)

    @property
    def is_random(self) -> bool:
        return any(is_builtin(each) and each.is_random for each in self.transforms)


@dataclass(frozen=True)
class RandomApply(Container):
    """Run all of `transforms` with probability `prob`, and otherwise none."""

    transforms: Operations
    prob: Probability = 0.5

    def choose(self, draws: Draws) -> Sequence[Any]:
        return self.transforms if draws.random() < self.prob else ()


@dataclass(frozen=True)
class RandomChoice(Container):
    """Run one of `transforms`, chosen at random."""

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        return [self.transforms[draws.integer(0, len(self.transforms) - 1)]]


@dataclass(frozen=True)
class RandomOrder(Container):
    """Run all of `transforms` in a random order."""

    transforms: Operations

    def choose(self, draws: Draws) -> Sequence[Any]:
        return [self.transforms[index] for index in draws.permutation(len(self.transforms))]
