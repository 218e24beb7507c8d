"""Back ends that other packages register. test_install.py runs the shared suite on one, from an installed mslaunch."""

import json
import os

import pytest

from support import ROOT
from support.jobs import Project, mslaunch


@pytest.fixture
def register(tmp_path, monkeypatch):
    """Lays out a package's metadata as pip does."""

    def register(*lines):
        info = tmp_path / "site/mslaunch_spawn-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mslaunch-spawn\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text("\n".join(["[mslaunch.backends]", *lines]))
        monkeypatch.setenv("PYTHONPATH", f"{info.parent}{os.pathsep}{ROOT / 'tests/launcher/backends/third_party'}")

    return register


def test_a_registered_back_end_has_its_options_checked_and_renders_the_request(register, tmp_path):
    register("spawn = mslaunch_spawn:SpawnBackend")
    file = Project(tmp_path).write(spawn={"logs": str(tmp_path), "python": "python9"})

    done = mslaunch("submit", file, "--backend", "spawn", "--dry-run", "--json")
    assert json.loads(done.stdout)["request"]["commands"][0][0] == "python9"
    done = mslaunch("submit", file, "--backend", "spawn", "--set", "spawn.pyhton=python3")
    assert done.returncode == 2 and "Did you mean 'python'?" in done.stderr


def test_a_broken_one_is_named_and_none_can_take_the_place_of_a_key_or_a_built_in_one(register, tmp_path):
    register("broken = absent_module:Backend", "local = absent_module:Local", "command = absent_module:Command")
    file = Project(tmp_path).write()

    assert mslaunch("submit", file, "--dry-run").returncode == 0
    done = mslaunch("submit", file, "--backend", "broken")
    assert done.returncode == 1 and "Cannot load the back end 'broken' from absent_module:Backend" in done.stderr
    assert "absent_module:Command is ignored: its name 'command' is taken" in done.stderr


def test_doctor_lists_it(register, tmp_path):
    register("spawn = mslaunch_spawn:SpawnBackend")

    assert "Provided by mslaunch_spawn:SpawnBackend" in mslaunch("doctor", cwd=tmp_path).stdout


def test_a_job_for_a_built_in_back_end_does_not_read_the_entry_points(register, tmp_path):
    register("local = absent_module:Local")  # which would be warned of

    assert "ignored" not in mslaunch("submit", Project(tmp_path).write(), "--dry-run").stderr
