"""Jobs on the Pythons and MindSpores of vendors' images."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from support import ROOT
from support.jobs import mslaunch, needs_namespaces

pytestmark = pytest.mark.slow


def python_named(name):
    variable = f"MSLAUNCH_TEST_{name}_PYTHON"
    if not os.environ.get(variable):
        pytest.skip(f"needs the Python that .ci/tools names in {variable}")
    return os.environ[variable]


def path_to(python):
    return f"{Path(python).parent}{os.pathsep}{os.defpath}"


IMPORT_ALL = """
import importlib, pkgutil, typing, mslaunch
from mslaunch.pipeline.base.argument_types import CheckedFields
for found in pkgutil.walk_packages(mslaunch.__path__, "mslaunch."):
    if not found.name.endswith(("__main__", ".old_spellings")) and ".testing" not in found.name:
        for value in list(vars(importlib.import_module(found.name)).values()):
            if type(value) is not type(list[int]) and isinstance(value, type):
                if CheckedFields in value.__mro__ or hasattr(value, "__struct_fields__"):
                    typing.get_type_hints(value)
"""


def test_every_module_and_evaluated_annotation_loads_on_the_oldest_python():
    subprocess.run([python_named("MINDSPORE27"), "-c", IMPORT_ALL], env={"PYTHONPATH": ROOT / "src"}, check=True)


TRAIN = """
import mindspore as ms, mindspore.dataset as ds, numpy as np
from mindspore.dataset import transforms, vision

ms.set_seed(1)
ms.set_context(mode=ms.GRAPH_MODE, device_target="CPU")
steps = [vision.Decode(), vision.Resize((4, 4)), vision.Normalize([128.0] * 3, [128.0] * 3), vision.HWC2CHW()]
data = ds.ImageFolderDataset(os.environ["MSLAUNCH_DATASET"], shuffle=False)
data = data.map(steps, "image").map(transforms.TypeCast(ms.int32), "label").batch(4)
net = ms.nn.SequentialCell(ms.nn.Flatten(), ms.nn.Dense(48, 2, weight_init="zeros", bias_init="zeros"))
loss = ms.nn.SoftmaxCrossEntropyWithLogits(sparse=True, reduction="mean")
losses = []
if ms.__version__ == "2.0.0":  # There, making this operator asks what `init` asks, and must start no scheduler.
    ms.ops.AllReduce()
    assert "MS_ROLE" not in os.environ

class Record(ms.train.Callback):
    def on_train_step_end(self, context):
        losses.append(float(context.original_args().net_outputs.asnumpy()))

callbacks = [Record(), ms.train.ModelCheckpoint("net", str(OUT))]
ms.train.Model(net, loss, ms.nn.SGD(net.trainable_params(), 0.02)).train(3, data, callbacks=callbacks)
found = {"python": sys.version_info[:2], "mindspore": ms.__version__, "engine": type(data).__module__, "losses": losses}
(OUT / "found.json").write_text(json.dumps(found))
"""


@pytest.mark.parametrize("release", ["2.0", "2.7", "2.10"])
def test_a_job_trains_through_model_train_alike_under_both_engines(project, tmp_path, release):
    if release == "2.10":
        pytest.importorskip("mindspore", reason="needs MindSpore 2.10")
        agent = script = sys.executable
    else:
        agent = python_named("MINDSPORE27")  # It has mslaunch's dependencies, and lends them to the other 3.9.
        script = python_named("MINDSPORE2") if release == "2.0" else agent
    for number in range(8):
        folder = tmp_path / "images" / str(number % 2)
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16), (200 * (number % 2), 20 * number, 90)).save(folder / f"{number}.jpg")

    losses = {}
    for engine in ("mslaunch", "mindspore"):
        out = tmp_path / engine
        file = project.write(
            TRAIN, engine=engine, datasets=[{"url": str(tmp_path / "images")}], outputs=[{"url": str(out)}]
        )
        env = os.environ | {"PYTHONPATH": str(ROOT / "src"), "PATH": path_to(script)}
        done = mslaunch("submit", file, python=agent, env=env)

        assert done.returncode == 0, done.stdout + done.stderr
        found = json.loads((out / "found.json").read_text())
        assert found["python"] == [3, 9] or release == "2.10"
        assert found["mindspore"].startswith(f"{release}.")
        assert found["engine"].startswith(f"{engine}.")
        assert any(out.glob("net-3_2.ckpt"))
        losses[engine] = found["losses"]

    assert len(losses["mslaunch"]) == 6
    assert losses["mslaunch"][-1] < losses["mslaunch"][0]
    assert losses["mslaunch"] == pytest.approx(losses["mindspore"], rel=1e-4)


ON_OLD_PYTHON = """
import mindspore.dataset, moxing as mox
from c2net.context import obs_copy_folder, prepare
from moxing.framework.file import file_io

print("running on", sys.version_info[:2], "with", mindspore.dataset.ENGINE)
(OUT / "mounted.txt").write_text(Path("/cache/data/a.txt").read_text())
(Path(prepare().output_path) / "c2net.txt").write_text("saved")
url = os.environ["URL"]
mox.file.copy_parallel(src_url=url + "/data", dst_url=Path("/tmp/copied"), file_list=iter(["a.txt"]))
obs_copy_folder("/tmp/copied", url + "/again")
assert mox.file.read(url + "/again/a.txt", binary=True) == b"rows"
assert mox.file.stat(url + "/again/a.txt").length == 4
assert [files for _, _, files in mox.file.walk(url + "/again")] == [["a.txt"]]
for fails, expected in [
    (lambda: mox.file.stat(url + "/absent"), mox.file.MoxFileNotExistsException),
    (lambda: mox.file.set_auth(ak="only one"), ValueError),
    (lambda: mox.file.shift("os", "mox"), NotImplementedError),
    (lambda: __import__("mslaunch"), ImportError),
]:
    try:
        fails()
    except expected as error:
        print("refused:", error)
"""


@pytest.fixture
def old_image(tmp_path):
    """Variables under which `python` is a 3.7 outside any environment, with a stand-in for its MindSpore."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/python").symlink_to(python_named("TOO_OLD"))
    (tmp_path / "packages/mindspore").mkdir(parents=True)
    (tmp_path / "packages/mindspore/__init__.py").touch()
    (tmp_path / "packages/mindspore/dataset.py").write_text("ENGINE = 'its own engine'")
    return {"PATH": path_to(tmp_path / "bin/python"), "PYTHONPATH": str(tmp_path / "packages")}


@needs_namespaces
def test_a_script_on_python_3_7_has_its_mounts_outputs_logs_and_moxing(project, bucket, old_image):
    bucket.put("data/a.txt", b"rows")
    datasets = [{"url": bucket.url("data"), "path": "/cache/data"}]

    log = project.succeed(ON_OLD_PYTHON, datasets=datasets, env={"URL": bucket.url().rstrip("/"), **old_image})

    assert "running on (3, 7) with its own engine" in log
    assert log.count("MindSpore's own data engine") == 1
    assert log.count("refused:") == 4
    assert "mox.file.shift needs Python 3.9" in log
    assert (project.out / "mounted.txt").read_text() == "rows"
    assert (project.out / "c2net.txt").read_text() == "saved"
    assert bucket.get("again/a.txt") == b"rows"


def test_an_upload_that_c2net_swallows_on_python_3_7_fails_the_job(project, bucket, old_image):
    script = """
        import mindspore
        from c2net.context import obs_copy_file
        obs_copy_file("train.py", "s3://no-such-bucket/train.py")
    """
    status, log = project.run(script, env=old_image)

    assert status.state == "failed", log
    assert "no-such-bucket" in status.reason
