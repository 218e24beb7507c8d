"""From the source archive: without a compiler. tests/test_install.py builds with one."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import ROOT

pytestmark = pytest.mark.slow

PIPELINE = """
import sys, warnings
import mslaunch.pipeline as ds
from mslaunch.pipeline import vision

assert ds.__file__.startswith(sys.argv[1])
warnings.simplefilter("always")
for _ in range(2):
    data = ds.ImageFolderDataset(sys.argv[2]).map([vision.RandomCropDecodeResize(32), vision.HWC2CHW()]).batch(2)
    print([batch.shape for batch, _ in data.create_tuple_iterator(num_epochs=1, output_numpy=True)])
"""


def python(*arguments, cwd=None, **variables):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=cwd, env={**os.environ, **variables}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    pytest.importorskip("build")
    folder = tmp_path_factory.mktemp("source")
    junk = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "build", "dist", "tests", "jobs", "docs")
    shutil.copytree(ROOT, folder / "checkout", symlinks=True, ignore=junk)
    python("-m", "build", "--sdist", "--no-isolation", "--outdir", folder, folder / "checkout")
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "unpacked")
    return next((folder / "unpacked").iterdir())


def wheel_from(source, folder, **variables):
    shutil.copytree(source, folder / "source")
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", folder, folder / "source", **variables)
    return next(folder.glob("*.whl"))


def run_pipeline(wheel, folder, photo_files):
    zipfile.ZipFile(wheel).extractall(folder / "site")
    (folder / "data/class").mkdir(parents=True)
    for file in photo_files[:2]:
        shutil.copy(file, folder / "data/class")
    done = python("-c", PIPELINE, folder, folder / "data", cwd=folder, PYTHONPATH=str(folder / "site"))
    assert done.stdout.startswith("[(2, 3, 32, 32)]\n" * 2)
    return done


def test_without_a_compiler_it_installs_and_says_once_what_is_missing(source, tmp_path, photo_files):
    done = run_pipeline(wheel_from(source, tmp_path, CC="false"), tmp_path, photo_files)
    assert done.stderr.count("apt install gcc libjpeg-dev python3-dev") == 1
