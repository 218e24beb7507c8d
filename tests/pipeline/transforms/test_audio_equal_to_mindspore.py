"""With UPDATE_DOCS=1, the last test rewrites the table in docs/reference/audio.md from the cases."""

import builtins
from enum import EnumMeta

import numpy as np
import pytest

from mslaunch.backports import strict_zip
from mslaunch.pipeline import audio
from mslaunch.pipeline.engine.randomness import Draws
from support import transform_oracle as oracle
from support.audio_cases import DISTRIBUTIONS, MATRICES, SAMPLES, SUMS, VALUES
from support.docs_tables import assert_coverage_is_current

pytestmark = pytest.mark.filterwarnings("ignore:Some of .* mel filters")


@pytest.fixture
def theirs(ms):
    return pytest.importorskip("mindspore.dataset.audio")


def assert_close(actual, expected, share, label=""):
    for mine, other in strict_zip(oracle.columns(actual), oracle.columns(expected)):
        assert np.isfinite(other).all() and other.any(), label
        oracle.assert_same_result(mine, other, share * float(abs(other).max()), label)


@pytest.mark.parametrize("case", VALUES, ids=str)
def test_values_equal_mindspores(theirs, case):
    transform = case.op.build(audio, builtins)
    for label, (value,) in case.runs(SAMPLES):
        assert_close(transform(value), case.op.build(theirs, builtins)(value.copy()), case.tolerance, label)


@pytest.mark.parametrize("case", MATRICES, ids=str)
def test_matrices_equal_mindspores(theirs, case):
    assert_close(case.op.build(audio), case.op.build(theirs), case.tolerance)


def features(result, given):
    """The changes that a transform made, or else its result: their sum, their energy and some single values."""
    flat = (result - given if result.shape == given.shape else result).ravel().astype(float)
    # Rounded, since a value that comes up often would otherwise count as two.
    return np.round([flat.sum(), flat @ flat, *flat[np.arange(12) * (len(flat) - 1) // 11]], 4)


@pytest.mark.parametrize("case", DISTRIBUTIONS, ids=str)
def test_random_results_follow_mindspores_distribution(ms, theirs, case, effort):
    count = effort(600, 6000)
    transform, given = case.op.build(audio), SAMPLES[case.inputs]
    expected = oracle.mindspore_samples(ms, case.op.build(theirs), [given], count)
    actual = [transform.run((given,), Draws(key)) for key in range(count)]
    assert (actual[0][0].shape, actual[0][0].dtype) == (expected[0][0].shape, expected[0][0].dtype)
    oracle.assert_same_distribution(*([features(row[0], given) for row in rows] for rows in (actual, expected)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"max_iter": 3},
        {"tolerance_loss": 0.01},
        {"tolerance_change": 0.001},
        {"max_iter": 30, "sgdargs": {"sgd_lr": 0.5, "sgd_momentum": 0.7}},
    ],
    ids=str,
)
def test_inverse_mel_scale_descends_as_mindspore_does_from_the_same_start(ms, theirs, options):
    def seeded(**options):
        ms.dataset.config.set_seed(1)
        return theirs.InverseMelScale(9, 3, **options)(SAMPLES["bands"].copy())

    start = seeded(max_iter=1, sgdargs={"sgd_lr": 0.0, "sgd_momentum": 0.0})
    assert_close(audio.InverseMelScale(9, 3, **options).apply(SAMPLES["bands"], start), seeded(**options), SUMS[0])


def test_a_negative_shift_with_a_limiter_mirrors_mindspores_positive_one(theirs):
    expected = -theirs.DCShift(0.4, 0.05)(-SAMPLES["loud"])
    np.testing.assert_allclose(audio.DCShift(-0.4, 0.05)(SAMPLES["loud"]), expected, atol=1e-6)


def test_every_name_has_mindspores_signature(theirs):
    public = {name: value for name, value in vars(theirs).items() if callable(value) and not name.startswith("_")}
    assert sorted(public) == sorted(audio.__all__)
    for name, other in public.items():
        mine = getattr(audio, name)
        if isinstance(other, EnumMeta):
            assert {each.name: each.value for each in mine} == {each.name: each.value for each in other}
        else:
            assert oracle.parameters(mine) == oracle.parameters(other)


def coverage():
    rows = {}
    for case in sorted(VALUES + MATRICES, key=lambda case: case.tolerance):
        check = f"Within {case.tolerance:.0e}: {case.reason}" if case.tolerance else "Equal values"
        rows.setdefault(check, set()).add(case.op.name)
    return rows | {"The same distribution": {case.op.name for case in DISTRIBUTIONS}}


def test_every_public_name_is_covered():
    public = {name for name in audio.__all__ if not isinstance(getattr(audio, name), EnumMeta)}
    assert set().union(*coverage().values()) == public


def test_the_docs_table_is_up_to_date():
    assert_coverage_is_current("audio.md", coverage())
