"""The kit fits a Kubernetes ConfigMap. tests/test_wheels.py checks the larger one, with a wheel's decoder."""

import io
import os
import random
import subprocess
import sys
import tarfile

import pytest

from mslaunch.launcher.backends import kit
from mslaunch.launcher.errors import LaunchError

LIMIT = 2**20


def grow_the_kit(monkeypatch, tmp_path, size):
    (tmp_path / "noise").write_bytes(random.Random(0).randbytes(size))
    files = kit._library_files() | {"noise": str(tmp_path / "noise")}
    monkeypatch.setattr(kit, "_library_files", lambda: files)
    monkeypatch.setenv("MSLAUNCH_HOME", str(tmp_path / "home"))


def test_the_usual_kit_has_no_example_and_fits_without_xz():
    files = kit.config_map_files()

    assert sum(map(len, files.values())) <= LIMIT
    with tarfile.open(fileobj=io.BytesIO(files[kit.ARCHIVE]), mode="r:gz") as archive:
        assert [name for name in archive.getnames() if name.startswith("mslaunch/example")] == []


@pytest.mark.slow
def test_a_larger_kit_fits_too_and_starts_or_says_that_the_node_lacks_lzma(monkeypatch, tmp_path):
    grow_the_kit(monkeypatch, tmp_path, LIMIT - (kit.make_kit() / kit.ARCHIVE).stat().st_size)
    assert sum((tmp_path / name).write_bytes(data) for name, data in kit.config_map_files().items()) <= LIMIT
    command = [sys.executable, tmp_path / kit.BOOT, "--no-install", "-c", "import mslaunch; print(mslaunch.__file__)"]

    assert subprocess.check_output(command, text=True).startswith(str(tmp_path / "home"))
    (tmp_path / "python").mkdir()
    (tmp_path / "python/lzma.py").write_text("raise ImportError")
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONPATH": str(tmp_path / "python")})
    assert done.returncode == 1 and b"built without `lzma`" in done.stderr


def test_a_kit_that_cannot_fit_is_refused(monkeypatch, tmp_path):
    grow_the_kit(monkeypatch, tmp_path, LIMIT)
    monkeypatch.setattr(kit.boot, "package_files", lambda _: {})  # xz would take seconds over the real files.

    with pytest.raises(LaunchError, match="ConfigMap holds 1,048,576"):
        kit.config_map_files()
