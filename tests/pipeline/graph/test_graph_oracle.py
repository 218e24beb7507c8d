"""Graphs beside MindSpore 2.0, the last version that has them."""

import os
import pickle
import subprocess
from math import sqrt

import numpy as np
import pytest
from graph import graph_cases as cases

import mslaunch.pipeline as ds

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """What MindSpore wrote and answered."""
    python = os.environ.get("MSLAUNCH_TEST_MINDSPORE2_PYTHON")
    if not python:
        pytest.skip("needs MSLAUNCH_TEST_MINDSPORE2_PYTHON, a Python 3.9 with MindSpore 2.0.0: see docs/development")
    folder = tmp_path_factory.mktemp("graphs")
    run = subprocess.run([python, cases.__file__, folder], cwd=folder, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr[-3000:]
    return folder


@pytest.fixture(scope="module")
def theirs(folder):
    return pickle.loads((folder / "answers.pickle").read_bytes())


def described(value):
    if isinstance(value, np.ndarray):
        return value.dtype.name, value.shape, value.tolist()
    return type(value)(map(described, value)) if isinstance(value, (list, tuple)) else value


def test_signatures_and_defaults_are_mindspores(theirs):
    assert cases.signatures(ds) == theirs["signatures"]


def test_queries_give_mindspores_values_shapes_and_types(folder, theirs):
    for name, ours in cases.exact_answers(ds, str(folder / "graph.mindrecord")).items():
        assert described(ours) == described(theirs["exact"][name]), name


def test_sampling_follows_mindspores_distributions(folder, theirs):
    ds.config.set_seed(1)
    for name, ours in cases.random_answers(ds, str(folder / "graph.mindrecord")).items():
        expected = theirs["random"][name]
        for row in {*ours, *expected}:
            # The difference of two counts of one distribution has about their sum as its variance.
            assert abs(ours[row] - expected[row]) <= 5 * sqrt(ours[row] + expected[row]), (name, ours, expected)


@pytest.mark.parametrize(("name", "perf_mode"), [("uneven", True), ("even", False)])
def test_argoverse_rows_are_mindspores(folder, theirs, name, perf_mode):
    assert described(cases.scene_rows(ds, folder / name, perf_mode)) == described(theirs[name])


def test_argoverse_pads_scenes_without_perf_mode_too(folder, theirs):
    np.testing.assert_equal(cases.scene_rows(ds, folder / "uneven", False), theirs["uneven"])


def test_a_users_dataset_gives_mindspores_rows_beside_its_saved_files(folder, theirs):
    for _ in ("processed", "loaded"):
        ours = cases.in_memory_rows(ds, folder / "own", num_shards=2, shard_id=1)
        assert described(ours) == described(theirs["in memory"])
