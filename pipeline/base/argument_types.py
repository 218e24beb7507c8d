"""Annotations that name their check, so that a transform's fields say what it accepts.

In `Annotated[float, function]`, the function is called like those in `checks`, with a name and a value. A plain
class as annotation checks the type alone, and `Optional` lets None pass. Any other annotation is left to `check()`.
These annotations are evaluated, so they cannot use `A | B`, which Python 3.9 lacks.
"""

import os
from collections.abc import Callable, Collection
from dataclasses import fields
from functools import cache
from numbers import Real
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin, get_type_hints

from mslaunch.pipeline.base.checks import (
    INT32_MAX,
    check_callable,
    check_choice,
    check_int,
    check_number,
    check_positive,
    check_type,
    check_unchanged,
)
from mslaunch.pipeline.base.dtypes import numpy_dtype

LARGEST = 2**24  # float32 holds every whole number up to this one


class Range(NamedTuple):
    """Checks for a number from `low` to `high`. With `positive`, 0 is refused too."""

    low: float
    high: float = LARGEST
    positive: bool = False

    def __call__(self, name: str, value: Any) -> None:
        if self.positive:
            check_positive(name, value)
        check_number(name, value, self.low, self.high)


class IntRange(NamedTuple):
    """Checks for an integer from `low` to `high`."""

    low: int
    high: int = INT32_MAX

    def __call__(self, name: str, value: Any) -> None:
        check_int(name, value, self.low, self.high)


class OneOf(NamedTuple):
    """Checks for one of `choices`."""

    choices: Collection[Any]

    def __call__(self, name: str, value: Any) -> None:
        check_choice(name, value, self.choices)


def _check_path(name: str, value: Any) -> None:
    check_type(name, value, str, os.PathLike)


FilePath = Annotated[Union[str, os.PathLike], _check_path]
AnyNumber = Annotated[float, check_number]
AboveZero = Annotated[float, check_positive]
Number = Annotated[float, Range(-LARGEST)]
NonNegative = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, positive=True)]
Probability = Annotated[float, Range(0, 1)]
Fraction = Annotated[float, Range(0, 1, positive=True)]
Decibels = Annotated[float, Range(-700, 700)]
Percent = Annotated[float, Range(0, 100)]
Whole = Annotated[int, IntRange(0)]
Count = Annotated[int, IntRange(1)]
DataType = Annotated[Any, numpy_dtype]
Function = Annotated[Callable[..., Any], check_callable]


def check_argument(name: str, value: Any, annotation: Any) -> Any:
    """Check `value` against `annotation`, and return what the check returned."""
    if get_args(annotation)[1:] == (type(None),):
        if value is None:
            return None
        annotation = get_args(annotation)[0]
    if get_origin(annotation) is Annotated:
        return get_args(annotation)[1](name, value)
    if annotation is not Any and isinstance(annotation, type) and not get_origin(annotation):
        check_type(name, value, Real if annotation is float else annotation)
    return None


@cache
def _annotations(owner: Any) -> dict[str, Any]:
    return get_type_hints(owner, include_extras=True)


def check_arguments(function: Any, **values: Any) -> None:
    for name, value in values.items():
        check_argument(f"{function.__name__}: {name}", value, _annotations(function)[name])


class CheckedFields:
    """A base for dataclasses that checks each field against its annotation, and then calls `check`.

    A field keeps the value as it was given. Where its check returns a normal form, such as (224, 224) for `size=224`,
    that form is stored under the field's name with a leading underscore: `_size`.

    From then on the fields cannot change, since plans share the object. The dataclasses are not declared frozen,
    because a script's subclass may set a field before it calls `__init__`, and scripts add attributes of their own.
    """

    _is_checked = False

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_checked and name in getattr(self, "__dataclass_fields__", ()):
            check_unchanged(self, name, value)
        super().__setattr__(name, value)

    def __post_init__(self) -> None:
        annotations = _annotations(type(self))  # type: ignore[arg-type]
        for field in fields(self):  # type: ignore[arg-type]
            value = getattr(self, field.name)
            normal = check_argument(f"{type(self).__name__}: {field.name}", value, annotations[field.name])
            if normal is not None:
                vars(self)[f"_{field.name}"] = normal
        self.check()
        vars(self)["_is_checked"] = True

    def check(self) -> None:
        """Check what involves several fields, or what an annotation cannot say."""

    def refuse(self, problem: str) -> ValueError:
        return ValueError(f"{type(self).__name__}: {problem}")
