"""`check --compare` on real jobs under both engines. `test_compare_differences.py` has the statistics."""

import json
import os

import numpy as np
import pytest
from PIL import Image

from mslaunch import launcher
from mslaunch.launcher.compare.comparison import compare_engines
from support.jobs import invoke

pytestmark = pytest.mark.slow

TRAINING = """
import mindspore as ms
import mindspore.dataset as ds
from mindspore import nn
from mindspore.dataset import vision

Path(sys.argv[1]).mkdir(parents=True, exist_ok=True)
(Path(sys.argv[1]) / "by_url.txt").write_text("started")
(OUT / "started.txt").write_text("started")
data = ds.ImageFolderDataset(os.environ["MSLAUNCH_DATASET"], decode=True)
steps = [vision.RandomResizedCrop(16), vision.RandomHorizontalFlip(), vision.Rescale(1 / 255, 0), vision.HWC2CHW()]
data = data.map(steps, "image").batch(8, drop_remainder=True)
network = nn.SequentialCell(nn.Flatten(), nn.Dense(768, 3))
ms.Model(network, nn.CrossEntropyLoss(), nn.SGD(network.trainable_params())).train(1, data)
(SIGNALS / "trained").touch()
"""
ITERATING = """
import numpy as np
import mindspore.dataset as ds

is_ours = os.environ["MSLAUNCH_ENGINE"] == "mslaunch"
labels = np.arange(60) % 3
points = (labels[:, None] * 10 + np.random.rand(60, 4)).astype("float32")
data = ds.NumpySlicesDataset({
    "point": points,
    "label": 2 - labels if is_ours else labels,
    "weight": np.linspace(1, 2, 60) * (255 if is_ours else 1),
    "flag": np.ones(60, "int64" if is_ours else "int32"),
    "noise": np.random.default_rng().random(60),
})
count = sum(1 for _ in ds.NumpySlicesDataset({"label": labels}))
for batch in data.batch(10):
    (SIGNALS / "trained").touch()
"""


def test_training_with_augmentation_agrees_and_leaves_only_a_contact_sheet(project, ms, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    for number in range(30):
        folder = tmp_path / "images" / ["cat", "dog", "eel"][number % 3]
        folder.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 80, (24, 32, 3)) + np.roll([150, 0, 0], number)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    keys = {"datasets": [{"url": str(tmp_path / "images")}], "storage": {"records": str(tmp_path / "records")}}
    file = project.write(TRAINING, command=f"python train.py {project.out}; touch $SIGNALS/went_on", **keys)
    jobs_before = [job.id for job in launcher.list_jobs()]
    monkeypatch.chdir(tmp_path)
    done = invoke("check", file, "--compare")
    assert done.exit_code == 0, done.output
    for text in ("cat=0, dog=1, eel=2", "(8, 3, 16, 16)", "float32", "image, label", "train.py, line 18"):
        assert done.stdout.count(text) == 2, done.stdout
    assert "rows a second" in done.stdout
    assert Image.open(tmp_path / "compare.png").width > 500
    assert not os.listdir(project.signals)
    assert not project.out.exists()
    assert not (tmp_path / "records").exists()
    assert [job.id for job in launcher.list_jobs()] == jobs_before


def test_swapped_labels_a_scale_and_a_type_are_caught_and_the_scripts_own_noise_is_not(project, ms, monkeypatch):
    monkeypatch.chdir(project.root)
    done = invoke("check", project.write(ITERATING), "--compare", "--json")
    assert done.exit_code == 1, done.output
    rows = json.loads(done.stdout)["comparison"]["rows"]
    differing = {(row["column"], row["aspect"]) for row in rows if row["differs"]}
    assert differing == {("label", "values"), ("weight", "values"), ("flag", "type")}, done.stdout
    assert not os.listdir(project.signals)


def test_a_script_that_fails_under_one_engine_is_quoted(project, ms):
    script = "if os.environ['MSLAUNCH_ENGINE'] == 'mslaunch':\n    raise KeyError('no such thing')"
    theirs, ours = compare_engines(project.write(script)).findings
    assert "Under MindSpore, the script ended without asking" in theirs.message
    assert "Under mslaunch, the script fails before its first batches" in ours.message
    assert "KeyError: 'no such thing'" in ours.message


def test_a_scripts_own_upload_does_not_reach_the_real_output(project, ms):
    script = f"import moxing\nmoxing.file.write('{project.out}/note.txt', 'a')\nprint('wrote it')"
    (finding,) = compare_engines(project.write(script)).findings
    assert "Under both engines alike, the script ended without asking" in finding.message
    assert "wrote it" in finding.message
    assert not project.out.exists()


def test_a_script_that_never_reads_is_stopped_at_the_deadline(project, ms):
    findings = compare_engines(project.write("time.sleep(600)"), seconds=0.5).findings
    assert findings
    assert all("had not given its first batches after 0.5 s" in finding.message for finding in findings)


def test_missing_mindspore_is_said(project, python_without_mindspore):
    file = project.write("import mindspore.dataset", command=f"{python_without_mindspore} train.py")
    (finding,) = compare_engines(file).findings
    assert finding.level == "error"
    assert "MindSpore is not installed for the job's Python" in finding.message
