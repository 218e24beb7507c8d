"""The example job, and a real OpenI script that runs unedited."""

import io
import json
import os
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
def test_one_setting_points_the_example_at_a_bucket(bucket):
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
    file = project.write(
        "import mindspore; print('real:', hasattr(mindspore, 'Tensor'))",
        **reference_job(project.code, bucket) | {"command": f"python {REFERENCE.name} && python train.py"},
    )
    env = {**os.environ, "PATH": f"{os.path.dirname(python)}:{os.environ['PATH']}"}
    done = mslaunch("submit", file, python=python, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"real: {with_mindspore}" in done.stdout
    assert_described_its_pipeline(bucket)


@pytest.mark.slow
def test_the_example_goes_on_exactly_from_its_checkpoint(project, python_without_mindspore):
    train = f"{python_without_mindspore} train.py --epochs"
    losses = []
    for command in (f"{train} 3", f"{train} 1 && {train} 3"):
        project.succeed(code=str(EXAMPLE), command=command, datasets=[{"url": str(EXAMPLE / "photos")}])
        losses.append(json.loads((project.out / "metrics.json").read_text()))
    assert losses[0] == losses[1] and len(losses[0]) == 3
