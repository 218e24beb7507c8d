import sys

import pytest

from support.type_checkers import assert_finds_the_mistakes


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_type_checker_sees_the_api_of_a_checkout(checker, tmp_path):
    assert_finds_the_mistakes(checker, sys.executable, tmp_path)
