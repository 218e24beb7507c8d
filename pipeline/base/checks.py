"""Argument checks, so that a mistake is reported when the pipeline is built.

Each takes the argument's name, such as "Resize: size", and its value, and raises TypeError or ValueError. Transforms
name these checks in the annotations of their fields: see `argument_types`.
"""

import math
from collections.abc import Collection
from dataclasses import FrozenInstanceError
from numbers import Integral, Real
from typing import Any

INT32_MAX = 2**31 - 1


def check_type(name: str, value: Any, *types: type) -> None:
    if not isinstance(value, types) or (isinstance(value, bool) and bool not in types):
        wanted = " or ".join(kind.__name__ for kind in types).replace("Integral", "int").replace("Real", "a number")
        raise TypeError(f"{name} must be {wanted}, got {value!r}")


def check_int(name: str, value: Any, low: int = 0, high: int = INT32_MAX) -> None:
    check_type(name, value, Integral)
    check_number(name, value, low, high)


def check_number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> None:
    check_type(name, value, Real)
    if not low <= value <= high:
        bounds = f"at least {low}" if value < low and high >= INT32_MAX else f"between {low} and {high}"
        raise ValueError(f"{name} must be {bounds}, got {value}")


def check_positive(name: str, value: Any) -> None:
    check_type(name, value, Real)
    if not value > 0:
        raise ValueError(f"{name} must be greater than 0, got {value}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_callable(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(f"{name} must be callable, got {value!r}")


def check_length(name: str, value: Any, *lengths: int) -> None:
    check_type(name, value, tuple, list)
    if len(value) not in lengths:
        raise ValueError(f"{name} must have {' or '.join(map(str, lengths))} values, got {value!r}")


def check_class_indexing(who: str, numbers: Any) -> None:
    check_type(f"{who}: class_indexing", numbers or {}, dict)
    for number in (numbers or {}).values():
        check_int(f"{who}: each number in class_indexing", number, -(2**31))


def column_names(name: str, value: Any) -> tuple[str, ...]:
    """One name or a list of names, as a tuple."""
    check_type(name, value, str, list, tuple)
    names = (value,) if isinstance(value, str) else tuple(value)
    for each in names:
        check_type(f"{name}: each name", each, str)
    if not names or not all(names):
        raise ValueError(f"{name} must not be empty, got {value!r}")
    if len(set(names)) < len(names):
        raise ValueError(f"{name} must not repeat a name, got {value!r}")
    return names


def check_unchanged(owner: Any, name: str, value: Any) -> None:
    """Refuse another value for an argument that has been acted on already."""
    present = getattr(owner, name, None)
    if value is not present and not _equal(value, present):
        kind = type(owner).__name__
        raise FrozenInstanceError(
            f"{kind}.{name} cannot be changed after the {kind} is built. Build a new one with that argument, "
            "or set `engine: mindspore` in job.yaml."
        )


def _equal(first: Any, second: Any) -> bool:
    try:
        return bool(first == second)
    except ValueError:  # arrays compare value by value
        return False
