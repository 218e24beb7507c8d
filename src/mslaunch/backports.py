"""What Python 3.10 added and 3.9 lacks. Later versions get the built-in ones."""

import sys
from collections.abc import Iterable, Iterator, Sized
from functools import partial
from itertools import tee, zip_longest
from typing import TYPE_CHECKING, Any

__all__ = ["pairwise", "strict_zip"]

_ENDED = object()


def _strict_zip(*iterables: Any) -> Iterator[tuple[Any, ...]]:
    """`zip(..., strict=True)`: a ValueError if one iterable ends before another."""
    if all(isinstance(each, Sized) for each in iterables) and len(set(map(len, iterables))) <= 1:
        return zip(*iterables)
    return map(_whole_row, zip_longest(*iterables, fillvalue=_ENDED))


def _whole_row(row: tuple[Any, ...]) -> tuple[Any, ...]:
    for value in row:
        if value is _ENDED:
            raise ValueError("zip() arguments differ in length")
    return row


def _pairwise(values: Iterable[Any]) -> Iterator[tuple[Any, Any]]:
    firsts, seconds = tee(values)
    next(seconds, None)
    return zip(firsts, seconds)


if TYPE_CHECKING:
    from builtins import zip as strict_zip
    from itertools import pairwise
elif sys.version_info >= (3, 10):
    from itertools import pairwise

    strict_zip = partial(zip, strict=True)
else:
    pairwise, strict_zip = _pairwise, _strict_zip
