"""The comparison behind the model zoo's figures must see each kind of difference, and let chance pass."""

import runpy

import numpy as np
import pytest

from support import ROOT

COMPARISON = runpy.run_path(str(ROOT / "benchmarks/zoo/comparison.py"))
read, differences = COMPARISON["read"], COMPARISON["differences"]
IMAGES = np.random.default_rng(0).random((8, 3, 4), np.float32)
LABELS = np.arange(8, dtype=np.int32)


def readings(seeds, shuffle=True, size=4, repeats=1, **changed):
    """Two passes over a dataset. A column may be a function of the pass's random numbers."""
    passes = []
    for rng in map(np.random.default_rng, seeds):
        columns = {"image": IMAGES, "label": LABELS, **changed}
        columns = {name: value(rng) if callable(value) else value for name, value in columns.items()}
        order = np.tile(rng.permutation(8) if shuffle else np.arange(8), repeats)
        batches = [{name: value[rows] for name, value in columns.items()} for rows in order.reshape(-1, 2)]
        passes.append(read(size, batches))
    return passes


def test_one_wrong_value_in_a_large_sample_is_seen():
    masks = np.zeros((8, 300, 300), np.uint8)
    wrong = masks.copy()
    wrong[3, 100, 101] = 1
    assert differences(readings([1, 2], mask=masks), readings([3, 4], mask=wrong)) == ["values of mask"]


def augmented(rng):
    return IMAGES * rng.random(dtype=np.float32)


@pytest.mark.parametrize("both", [{}, {"shuffle": False}, {"image": augmented}, {"repeats": 100}])
def test_other_random_numbers_are_no_difference(both):
    assert differences(readings([1, 2], **both), readings([3, 4], **both)) == []


@pytest.mark.parametrize(
    ("theirs", "ours", "found"),
    [
        ({}, {"extra": LABELS}, "columns"),
        ({}, {"size": 5}, "get_dataset_size()"),
        ({}, {"repeats": 2}, "batches"),
        ({}, {"label": LABELS.astype(np.int64)}, "types"),
        ({}, {"label": LABELS[:, None]}, "shapes of label"),
        ({}, {"label": LABELS + 1}, "values of label"),
        ({"repeats": 100}, {"repeats": 100, "label": LABELS // 2}, "values of label"),
        ({}, {"image": IMAGES + np.float32(0.001)}, "values of image"),
        ({}, {"label": LABELS[::-1]}, "share a row"),
        ({"shuffle": False}, {}, "order"),
        ({"image": augmented}, {}, "image is random under one engine only"),
    ],
)
def test_a_difference_is_named(theirs, ours, found):
    [difference] = differences(readings([1, 2], **theirs), readings([3, 4], **ours))
    assert found in difference
