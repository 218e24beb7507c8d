"""Checks of the arguments that many vision transforms share. Each returns its argument in one plain form."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

from mslaunch.pipeline.base.checks import check_int, check_number, check_type

MAX_SIDE = 2**24

Size = int | Sequence[int]
Interval = Sequence[float]
Color = int | Sequence[int]


def check_length(name: str, value: Any, *lengths: int) -> None:
    check_type(name, value, tuple, list)
    if len(value) not in lengths:
        raise ValueError(f"{name} must have {' or '.join(map(str, lengths))} values, got {value!r}")


def check_probability(name: str, value: Any) -> None:
    check_number(name, value, 0, 1)


def check_factor(name: str, value: Any) -> None:
    check_number(name, value, 0, MAX_SIDE)


def int_pair(name: str, value: Any, low: int = 1) -> tuple[int, int]:
    """A pair such as (height, width), or one integer for both."""
    check_type(name, value, Integral, tuple, list)
    pair = (value, value) if isinstance(value, Integral) else value
    check_length(name, pair, 2)
    for each in pair:
        check_int(name, each, low, MAX_SIDE)
    return int(pair[0]), int(pair[1])


def interval(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    check_length(name, value, 2)
    for each in value:
        check_number(name, each, low, high)
    if value[0] > value[1]:
        raise ValueError(f"{name} must be (smallest, largest), got {value!r}")
    return value[0], value[1]


def spread(name: str, value: Any, centre: float, low: float = -math.inf, high: float = math.inf) -> tuple[float, float]:
    """An interval, or a number that says how far it reaches to each side of `centre`."""
    check_type(name, value, Real, tuple, list)
    if isinstance(value, tuple | list):
        return interval(name, value, low, high)
    check_number(name, value, 0, high - centre)
    return max(centre - value, low), centre + value


def rgb(name: str, value: Any) -> tuple[int, int, int]:
    """(red, green, blue), or one integer for all three."""
    check_type(name, value, Integral, tuple, list)
    color = (value,) * 3 if isinstance(value, Integral) else value
    check_length(name, color, 3)
    for each in color:
        check_int(name, each, 0, 255)
    return int(color[0]), int(color[1]), int(color[2])


def margins(name: str, value: Any) -> tuple[int, int, int, int]:
    """(left, top, right, bottom), or (left and right, top and bottom), or one integer for all four."""
    check_type(name, value, Integral, tuple, list)
    sides = (value, value) if isinstance(value, Integral) else value
    check_length(name, sides, 2, 4)
    for each in sides:
        check_int(name, each, 0, MAX_SIDE)
    return int(sides[0]), int(sides[1]), int(sides[-2]), int(sides[-1])
