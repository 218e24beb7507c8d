"""The stand-ins for Python 3.9, which are tested on every version."""

import pytest

from mslaunch.backports import _pairwise, _strict_zip


@pytest.mark.parametrize("kind", [list, iter])
def test_strict_zip_refuses_unequal_lengths(kind):
    assert list(_strict_zip(kind([1, 2]), kind("ab"))) == [(1, "a"), (2, "b")]
    for first, second in (([1, 2], "a"), ([1], "ab")):
        with pytest.raises(ValueError, match="length"):
            list(_strict_zip(kind(first), kind(second)))


def test_pairwise_gives_neighbours():
    assert list(_pairwise(iter("abc"))) == [("a", "b"), ("b", "c")]
    assert list(_pairwise([])) == []
