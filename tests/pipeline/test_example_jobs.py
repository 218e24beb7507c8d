import json
import subprocess
import sys

import numpy as np
import pytest

import mslaunch.pipeline as ds
from mslaunch.pipeline import vision
from support import ROOT
from support.jobs import mslaunch
from support.rows import iterator


def submit(name, *settings):
    done = mslaunch("submit", ROOT / "jobs" / name / "job.yaml", "--json", *(f"--set={each}" for each in settings))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["id"]


@pytest.mark.slow
def test_lenet_learns_on_mindspore_and_uploads_a_checkpoint_for_each_epoch(ms, bucket, tmp_path):
    subprocess.run([sys.executable, ROOT / "jobs/lenet/draw_digits.py", tmp_path / "mnist"], check=True)
    bucket.put_folder(tmp_path / "mnist", "mnist")
    run = f"runs/{submit('lenet', f'storage.root=obs://{bucket.name}')}"

    assert [key for key in bucket.keys(run) if key.endswith(".ckpt")] == [f"{run}/lenet-{n}.ckpt" for n in (1, 2, 3)]
    assert json.loads(bucket.get(f"{run}/metrics.json"))["accuracy"] > 0.8


@pytest.mark.slow
def test_the_pytorch_job_learns(tmp_path):
    pytest.importorskip("torch")
    submit("pytorch", f"outputs.0.url={tmp_path}/out")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())

    assert metrics[-1]["loss"] < metrics[0]["loss"]
    assert (tmp_path / "out/checkpoint.pt").exists()


@pytest.mark.slow
def test_pytorch_shares_a_batchs_memory_and_keeps_it_from_being_reused(folder):
    torch = pytest.importorskip("torch")
    batches = iterator(
        ds.ImageFolderDataset(folder).map([vision.RandomCropDecodeResize(224), vision.ToTensor()]).batch(2)
    )
    batch = next(batches)[0]
    tensor, before = torch.from_numpy(batch), batch.copy()
    assert tensor.data_ptr() == batch.ctypes.data
    del batch
    for _ in batches:
        pass

    assert np.array_equal(tensor.numpy(), before)
