"""What mypy and pyright say of a user's script."""

import os
import re
import subprocess
import sys

import pytest
from filelock import FileLock

from support import ROOT

SCRIPT = """\
import mslaunch.pipeline as ds
from mslaunch import launcher, storage
from mslaunch.pipeline import mindrecord, transforms, vision
from mslaunch.storage import mox

data = ds.ImageFolderDataset("train", shuffle=True, num_shards=8, shard_id=0)
steps = [vision.Decode(), vision.Resize((224, 224)), vision.Normalize([0.5] * 3, [0.2] * 3), transforms.TypeCast("f4")]
rows = data.map(steps, input_columns=["image"]).batch(4, drop_remainder=True).create_dict_iterator(output_numpy=True)
rows.load_state_dict(rows.state_dict())
mindrecord.FileWriter("a.mindrecord", shard_num=1).commit()
mox.file.copy_parallel("s3://a/b", "c")
print(storage.copy("a", "b").copied, launcher.submit("job.yaml").wait().outputs[0].url)
ds.ImageFolderDatset("train")  # wrong
ds.ImageFolderDataset("train", shufle=True)  # wrong
ds.ImageFolderDataset("train").bach(4)  # wrong
data.shuffle(10).bach(4)  # wrong
print(data.batch(4).batch_size, rows.timings().bottleneck, next(rows)["image"], ds.config.get_fusing())
data.batch(4, drop_remaindr=True)  # wrong
data.map(steps, python_multiprocesing=True)  # wrong
rows.timings().botleneck  # wrong
vision.Resize(sise=3)  # wrong
vision.Resise(3)  # wrong
mindrecord.FileWritter("a")  # wrong
storage.copy("a", "b").copies  # wrong
launcher.submit("job.yaml").wait().stat  # wrong
"""


def assert_finds_the_mistakes(checker, python, folder, script=SCRIPT):
    """It objects to the lines marked as wrong, and no other. `python` is the interpreter whose mslaunch it reads."""
    pytest.importorskip(checker)
    (folder / "script.py").write_text(script)
    option = {"mypy": "--python-executable", "pyright": "--pythonpath"}[checker]
    command = [sys.executable, "-m", checker, option, str(python), "script.py"]
    # Nearly all of mypy's time goes into the libraries, so the scripts for this environment share what it has read.
    cache = ROOT / ".mypy_cache/scripts" if (checker, python) == ("mypy", sys.executable) else folder / "cache"
    cache.mkdir(parents=True, exist_ok=True)
    variables = {"MYPY_CACHE_DIR": str(cache), "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"}  # or it asks for a newer pyright
    with FileLock(cache / "lock", timeout=170):
        said = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)
    found = {int(number) for number in re.findall(r"script\.py:(\d+):.* error: ", said.stdout)}
    wrong = {number for number, line in enumerate(script.splitlines(), 1) if line.endswith("# wrong")}
    assert found == wrong, said.stdout + said.stderr
