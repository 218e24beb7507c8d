"""Argument types that carry their ranges, so that a transform's fields say all that is checked of each."""

from dataclasses import fields
from numbers import Real
from types import NoneType
from typing import Annotated, Any, NamedTuple, get_args, get_origin

from mslaunch.pipeline.base.checks import INT32_MAX, check_int, check_number, check_positive, check_type

LARGEST = 2**24


class Range(NamedTuple):
    low: float
    high: float = LARGEST
    positive: bool = False


Number = Annotated[float, Range(-LARGEST)]
NonNegative = Annotated[float, Range(0)]
Positive = Annotated[float, Range(0, positive=True)]
Fraction = Annotated[float, Range(0, 1, positive=True)]
Decibels = Annotated[float, Range(-700, 700)]  # about all that float32 holds
Percent = Annotated[float, Range(0, 100)]
Whole = Annotated[int, Range(0, INT32_MAX)]
Count = Annotated[int, Range(1, INT32_MAX)]


def check_argument(name: str, value: Any, hint: Any) -> None:
    if NoneType in get_args(hint):
        if value is None:
            return
        hint = get_args(hint)[0]
    if get_origin(hint) is Annotated:
        kind, limits = get_args(hint)
        if limits.positive:
            check_positive(name, value)
        (check_int if kind is int else check_number)(name, value, limits.low, limits.high)
    elif hint is not Any:
        check_type(name, value, Real if hint is float else hint)


def check_arguments(function: Any, **values: Any) -> None:
    for name, value in values.items():
        check_argument(f"{function.__name__}: {name}", value, function.__annotations__[name])


def check_fields(transform: Any) -> None:
    for field in fields(transform):
        check_argument(f"{type(transform).__name__}: {field.name}", getattr(transform, field.name), field.type)
