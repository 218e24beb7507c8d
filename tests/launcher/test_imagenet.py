"""The example job, and a real OpenI script that runs unedited."""

import io
import json
import os
import re
import shutil
import sys

import numpy as np
import pytest

from support import ROOT
from support.jobs import WITHOUT_NAMESPACES, mslaunch, mslaunch_json, needs_namespaces, path_with_no_python
from support.openi import REFERENCE, assert_described_its_pipeline, needs_reference, reference_job

EXAMPLE = ROOT / "jobs/imagenet"


def assert_trained(read):
    losses = [epoch["loss"] for epoch in json.loads(read("metrics.json"))]
    assert len(losses) == 5 and losses[-1] < 0.9 * losses[0]
    assert np.load(io.BytesIO(read("checkpoint.npz")))["weights"].shape == (10, 4)


@pytest.mark.parametrize(
    "prefix", [[], pytest.param(WITHOUT_NAMESPACES, marks=needs_namespaces)], ids=["namespaces", "none"]
)
def test_the_example_trains_with_no_server_no_mindspore_and_no_python_on_path(
    tmp_path, python_without_mindspore, prefix
):
    job = shutil.copytree(EXAMPLE, tmp_path / "imagenet", ignore=shutil.ignore_patterns("runs"))
    env = {**os.environ, "PATH": path_with_no_python(tmp_path / "bin")}
    done = mslaunch("submit", job / "job.yaml", python=python_without_mindspore, prefix=prefix, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "epoch 5: loss" in done.stdout
    assert ("does not allow user namespaces" in done.stderr) or not prefix
    (run,) = (job / "runs").iterdir()
    assert_trained(lambda name: (run / name).read_bytes())


@pytest.mark.slow
def test_one_setting_points_the_example_at_a_bucket(bucket, python_without_mindspore, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(python_without_mindspore), prepend=os.pathsep)
    bucket.put_folder(EXAMPLE / "photos", "photos")
    status = mslaunch_json("submit", EXAMPLE / "job.yaml", "--set", f"storage.root={bucket.url()}")
    assert status["state"] == "succeeded", status
    assert_trained(lambda name: bucket.get(f"runs/{status['id']}/{name}"))


@needs_namespaces
@needs_reference
@pytest.mark.parametrize("with_mindspore", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_real_openi_script_runs_unedited(project, bucket, python_without_mindspore, with_mindspore, request):
    if with_mindspore:
        request.getfixturevalue("ms")
    python = sys.executable if with_mindspore else python_without_mindspore
    file = project.write(**reference_job(project.code, bucket) | {"command": f"python -X importtime {REFERENCE.name}"})
    env = {**os.environ, "PATH": f"{os.path.dirname(python)}:{os.environ['PATH']}"}
    done = mslaunch("submit", file, python=python, env=env)
    assert done.returncode == 0, re.sub("import time:.*\n", "", done.stdout) + done.stderr
    assert ("mindspore._c_expression" in done.stdout) == with_mindspore
    assert_described_its_pipeline(bucket)


@pytest.mark.slow
def test_the_example_goes_on_exactly_from_its_checkpoint(project, python_without_mindspore):
    train = f"{python_without_mindspore} train.py --epochs"
    whole = f"{train} 2 && mv $MSLAUNCH_OUTPUT/metrics.json $SIGNALS && rm $MSLAUNCH_OUTPUT/*"
    command = f"{whole} && {train} 1 && {train} 2"
    log = project.succeed(code=str(EXAMPLE), command=command, datasets=[{"url": str(EXAMPLE / "photos")}])
    expected, resumed = (json.loads((folder / "metrics.json").read_text()) for folder in (project.signals, project.out))
    assert resumed == expected and len(expected) == 2
    assert log.count("epoch 1: loss") == 2, "the last run should not have started afresh"
