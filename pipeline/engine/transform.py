"""What the engine asks of a built-in transform."""

from __future__ import annotations

import random
from collections.abc import Sequence
from enum import Enum
from typing import Any, ClassVar, NamedTuple, Optional, TypeVar

import numpy as np

from mslaunch.pipeline.engine.randomness import Draws, eager_draws

NO_DRAWS = Draws(0)  # for transforms that draw nothing
_T = TypeVar("_T", bound="Transform")

# MindSpore implements these in Python only, which changes how it seeds them and what `Compose` returns.
_PYTHON_ONLY = {
    *("FiveCrop", "Grayscale", "HsvToRgb", "LinearTransformation", "MixUp", "RandomErasing", "RandomGrayscale"),
    *("RandomOrder", "RandomPerspective", "RgbToHsv", "TenCrop", "ToNumpy", "ToPIL"),
}


class Implementation(Enum):
    """What scripts assign to a transform's `implementation`: in a `map`, C gets an array and PY a PIL image."""

    C = 0
    PY = 1


def _hash_of_class(transform: Transform) -> int:
    return hash(type(transform))


class Transform:
    """A pure function of one row's values. Subclasses are dataclasses with MindSpore's signatures.

    `apply` takes one argument per input column and returns a value, or a tuple for several columns. It must not
    change its arguments, which may be read-only views of a source or a cache.
    """

    # Set this for a transform of many short calls that release the GIL. Several threads would spend more time on
    # passing the GIL than on the work, so only one at a time runs such a transform.
    _takes_turns: ClassVar[bool] = False

    implementation: Optional[Implementation] = None  # the argument checks evaluate this, on Python 3.9 too

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__hash__" not in vars(cls):  # or `dataclass` would make the class unhashable
            cls.__hash__ = _hash_of_class  # type: ignore[method-assign, assignment]

    def apply(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def apply_to_stack(self, stack: np.ndarray) -> np.ndarray | None:
        """`apply` for many rows at once (axis 0), with the same result; None where the transform has no such twin."""
        return None

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        return as_tuple(self.apply(*values))

    def parts(self) -> Sequence[Any]:
        """The operations that this one merely runs in turn, so that the engine can fuse them."""
        return (self,)

    @property
    def calls_user_code(self) -> bool:
        """Whether this wraps a Python function, which may hold state."""
        return False

    @property
    def is_random(self) -> bool:
        return False

    @property
    def may_give_pil(self) -> bool:
        """Whether an array may come out as a PIL image: true for `ToPIL`, `to_pil=True` and containers."""
        return type(self).__name__ == "ToPIL" or getattr(self, "to_pil", False) or hasattr(self, "transforms")

    @property
    def works_on_stacks(self) -> bool:
        return type(self).apply_to_stack is not Transform.apply_to_stack

    def __call__(self, *values: Any) -> Any:
        results = self.run(tuple(map(as_operand, values)), self._direct_draws(values) if self.is_random else NO_DRAWS)
        return results[0] if len(results) == 1 and not self.returns_tuple(values) else results

    def _direct_draws(self, values: tuple[Any, ...]) -> Draws:
        """MindSpore's Pillow code draws from `random`, and scripts seed that to treat an image and its mask alike."""
        return Draws(random.getrandbits(64)) if self.uses_pillow(values) else eager_draws()

    def uses_pillow(self, values: tuple[Any, ...]) -> bool:
        """Whether MindSpore would run a direct call through Pillow."""
        return any(hasattr(value, "getbands") for value in values)  # only a PIL image has it

    def returns_tuple(self, values: tuple[Any, ...]) -> bool:
        """Whether a direct call wraps even a single result in a tuple."""
        return False

    def device(self: _T, device_target: str = "CPU") -> _T:
        if device_target != "CPU":
            raise ValueError(
                f"{type(self).__name__}.device({device_target!r}): mslaunch transforms run on the CPU. "
                "Drop the call, or set `engine: mindspore` in job.yaml."
            )
        return self


class RandomTransform(Transform):
    """Draws first and computes second: `apply` gets the row's values, then what `draw` returned."""

    def draw(self, *args: Any, **kwargs: Any) -> Any:
        """Takes the row's `Draws`, then its values."""
        raise NotImplementedError

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        return as_tuple(self.apply(*values, self.draw(draws, *values)))

    @property
    def is_random(self) -> bool:
        return True


class SeededOp(NamedTuple):
    """An operation and its own seed. Its random numbers for a row are `Draws(row_key, op_seed)`."""

    operation: Any
    op_seed: int


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def as_operand(value: Any) -> Any:
    """A value as built-in transforms take it: an array, or a PIL image left as it is."""
    if type(value) is np.ndarray or hasattr(value, "getbands"):
        return value
    return np.asarray(value.asnumpy() if hasattr(value, "asnumpy") else value)


def call(operation: Any, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
    """Run a built-in transform or a user's function on one row's values."""
    if is_builtin(operation):
        return operation.run(tuple(map(as_operand, values)), draws)
    return as_tuple(operation(*values))


def is_builtin(operation: Any) -> bool:
    """False for a user's subclass that overrides `__call__`, which must then be called as any function is."""
    return isinstance(operation, Transform) and type(operation).__call__ is Transform.__call__


def is_pure(operation: Any) -> bool:
    return is_builtin(operation) and not operation.calls_user_code


def is_python_only(operation: Any) -> bool:
    if not is_builtin(operation):
        return False
    inner = getattr(operation, "transforms", ())
    return (
        type(operation).__name__ in _PYTHON_ONLY
        or getattr(operation, "to_pil", False)
        or any(map(is_python_only, inner))
    )


def keeps_pil(operation: Any) -> bool:
    """Whether MindSpore runs this built-in transform in Python whatever comes before it, so that PIL images pass."""
    name = type(operation).__name__
    if name == "Compose" and operation.implementation is None:
        return any(is_builtin(each) and keeps_pil(each) for each in operation.transforms)
    is_only_python = (name in _PYTHON_ONLY and name != "ToNumpy") or getattr(operation, "to_pil", False)
    return is_only_python or _asks_for_python(operation)


def _asks_for_python(operation: Any) -> bool:
    """True for 1.x's `py_transforms`, and for a container that holds one."""
    if operation.implementation is not None:
        return operation.implementation.name == "PY"  # by name, since it may be MindSpore's own enum
    return any(is_builtin(each) and _asks_for_python(each) for each in getattr(operation, "transforms", ()))
