import inspect
from collections import Counter
from enum import Enum

import numpy as np
import pytest
from PIL import Image

from mslaunch.pipeline import transforms, utils, vision
from mslaunch.pipeline.engine.randomness import Draws
from support import transform_oracle as oracle
from support.transform_cases import DISTRIBUTIONS, OUTCOMES, VALUES
from support.transform_samples import SAMPLES


@pytest.fixture
def count(effort):
    return effort(500, 3000)


@pytest.fixture
def theirs(ms):
    return ms.dataset.vision, ms.dataset.transforms


@pytest.mark.parametrize("case", VALUES, ids=str)
def test_values_equal_mindspores(theirs, case):
    for label, values in case.runs(SAMPLES):
        expected = case.op.build(*theirs)(*(value.copy() for value in values))
        actual = case.op.build(vision, transforms)(*values)
        assert isinstance(actual, tuple) == isinstance(expected, tuple)
        oracle.assert_same_result(actual, expected, case.tolerance, label)


def test_the_long_side_of_a_pil_image_is_rounded_as_mindspore_rounds_it(theirs):
    for size, shape in (299, (300, 260)), (36, (18, 28)), (256, (500, 375)):
        image = Image.new("L", shape)
        assert vision.Resize(size)(image).size == theirs[0].Resize(size)(image).size


def features(row):
    """Each column's shape, spread, the means of its quarters and channels, and a few single values."""
    found = []
    for column in map(np.asarray, row):
        flat = column.ravel().astype(float) if column.size else np.zeros(15)
        quarters = np.add.reduceat(flat, np.arange(4) * len(flat) // 4)
        spots = flat[np.arange(9) * (len(flat) - 1) // 8]
        found += [*column.shape, flat @ flat / len(flat), flat[::3].sum(), *quarters, *spots]
    return np.round(found, 2)


@pytest.mark.parametrize("case", DISTRIBUTIONS, ids=str)
def test_random_results_follow_mindspores_distribution(ms, theirs, case, count):
    transform = case.op.build(vision, transforms)
    for label, values in case.runs(SAMPLES):
        operations = [ms.dataset.vision.ToPIL()] * label.startswith("pil") + [case.op.build(*theirs)]
        expected = oracle.mindspore_samples(ms, operations, list(map(np.array, values)), count)
        actual = [transform.run(tuple(values), Draws(key)) for key in range(count)]
        oracle.assert_same_distribution(np.array(list(map(features, actual))), np.array(list(map(features, expected))))


def outcomes_as_in_mindspore(transform, image, count):
    """MindSpore's translations move the whole image out of view. Ours are tested in test_images.py."""
    draws = Counter(tuple(transform.draw(Draws(key), image)) for key in range(count))
    outcomes = Counter()
    for steps, times in draws.items():
        far = [(name, amount * 1000 if name.startswith("Translate") else amount) for name, amount in steps]
        outcomes[transform.apply(image, far).tobytes()] += times
    return outcomes


@pytest.mark.parametrize("case", OUTCOMES, ids=str)
def test_policies_have_mindspores_outcomes(ms, theirs, case, count):
    image = SAMPLES[case.inputs]
    expected = Counter(row[0].tobytes() for row in oracle.mindspore_samples(ms, case.op.build(*theirs), [image], count))
    actual = outcomes_as_in_mindspore(case.op.build(vision), image, 12_000)  # enough to meet every one

    assert sum(outcome not in actual for outcome in expected) == 0
    ranks = {outcome: [rank] for rank, outcome in enumerate(actual)}
    oracle.assert_same_distribution(
        *(np.array([ranks[each] for each in side.elements()]) for side in (actual, expected))
    )


def test_mindspores_types_are_understood(ms):
    assert transforms.TypeCast(ms.int32)(2.5).dtype == np.int32
    assert transforms.Mask(transforms.Relational.EQ, 1, ms.float32)([1, 2]).dtype == np.float32
    assert vision.ToTensor(ms.float16)(ms.Tensor(SAMPLES["rgb"].copy())).dtype == np.float16


@pytest.mark.parametrize("ours", [vision, transforms, utils], ids=lambda module: module.__name__)
def test_every_name_has_mindspores_signature(ms, ours):
    module = pytest.importorskip(ours.__name__.replace("mslaunch.pipeline", "mindspore.dataset"))
    public = {name: value for name, value in vars(module).items() if callable(value) and not name.startswith("_")}
    assert set(public) == set(ours.__all__) - {"PyTensorOperation"}  # which 2.10 has only in an inner module
    for name in public:
        mine, other = getattr(ours, name), public[name]
        if inspect.isclass(other) and issubclass(other, Enum):
            assert {key: each.value for key, each in mine.__members__.items()} == {
                key: each.value for key, each in other.__members__.items()
            }
        elif name != "not_random":  # its one parameter has two names there
            oracle.assert_same_signature(mine, other)
