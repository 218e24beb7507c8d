"""The argument types that vision transforms share, and their checks, which return the argument's normal form."""

import math
from collections.abc import Sequence
from functools import partial
from numbers import Integral, Real
from typing import Annotated, Any, Union

from mslaunch.pipeline.base.checks import check_int, check_length, check_number, check_positive, check_type
from mslaunch.pipeline.vision.enums import Inter

MAX_SIDE = 2**24

Interval = Sequence[float]  # (smallest, largest)
Pair = Sequence[float]  # (x, y)


def _integers(name: str, value: Any, lengths: tuple[int, ...], low: int, high: int) -> list[int]:
    """Integers from `low` to `high`, as many as one of `lengths`. A single integer is repeated to the first length."""
    check_type(name, value, Integral, tuple, list)
    values = [value] * lengths[0] if isinstance(value, Integral) else value
    check_length(name, values, *lengths)
    for each in values:
        check_int(name, each, low, high)
    return [int(each) for each in values]


def int_pair(name: str, value: Any, low: int = 1) -> tuple[int, int]:
    """A pair such as (height, width), or one integer for both."""
    first, second = _integers(name, value, (2,), low, MAX_SIDE)
    return first, second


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
    if isinstance(value, (tuple, list)):
        return interval(name, value, low, high)
    check_number(name, value, 0, high - centre)
    return max(centre - value, low), centre + value


def rgb(name: str, value: Any) -> tuple[int, int, int]:
    """(red, green, blue), or one integer for all three."""
    red, green, blue = _integers(name, value, (3,), 0, 255)
    return red, green, blue


def margins(name: str, value: Any) -> tuple[int, int, int, int]:
    """(left, top, right, bottom), or (left and right, top and bottom), or one integer for all four."""
    sides = _integers(name, value, (2, 4), 0, MAX_SIDE)
    return sides[0], sides[1], sides[-2], sides[-1]


def check_pair(name: str, pair: Any, limit: float = 2**31) -> None:
    check_length(name, pair, 2)
    for each in pair:
        check_number(name, each, -limit, limit)


def _check_area_range(name: str, value: Any) -> None:
    check_positive(f"{name}, at its largest,", interval(name, value, 0)[1])


def _check_aspect_range(name: str, value: Any) -> None:
    check_positive(name, interval(name, value, 0)[0])


def _check_warp_filter(name: str, value: Any) -> None:
    check_type(name, value, Inter)
    if value in (Inter.ANTIALIAS, Inter.PILCUBIC):
        raise ValueError(
            f"{name} must be NEAREST, BILINEAR, BICUBIC or AREA: Inter.{value.name} works only for resizing"
        )


Size = Annotated[Union[int, Sequence[int]], int_pair]
Color = Annotated[Union[int, Sequence[int]], rgb]
Padding = Annotated[Union[int, Sequence[int]], margins]
Point = Annotated[Pair, check_pair]
Factors = Annotated[Interval, partial(interval, low=0)]
AreaRange = Annotated[Interval, _check_area_range]
AspectRange = Annotated[Interval, _check_aspect_range]
WarpFilter = Annotated[Inter, _check_warp_filter]
