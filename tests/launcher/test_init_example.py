"""`mslaunch init --example`. tests/test_install.py trains the job that it writes."""

import os
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from mslaunch.launcher.cli.main import main
from support import ROOT


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


def invoke(*arguments):
    return CliRunner().invoke(main, list(arguments), catch_exceptions=False)


def contents(folder):
    files = {path.relative_to(folder): path for path in Path(folder).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in files.items() if name.parts[0] not in ("runs", "__pycache__")}


@pytest.mark.parametrize(("folder", "shown"), [([], "job.yaml"), (["my jobs/第一"], "'my jobs/第一/job.yaml'")])
def test_it_writes_the_repositorys_example_with_its_credits(folder, shown):
    done = invoke("init", "--example", *folder)

    assert done.output.endswith(f"Next: run `mslaunch submit {shown}`.\n")
    assert "OpenCV" not in done.output
    assert contents(Path(*folder)) == contents(ROOT / "jobs/imagenet")
    assert Path(*folder, "photos/CREDITS.md").is_file()


@pytest.mark.parametrize("name", ["job.yaml", "train.py", "photos/mine.jpg"])
def test_nothing_is_written_if_a_users_file_is_in_the_way(name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("mine")

    done = invoke("init", "--example")

    assert done.exit_code == 1 and f"would replace {Path(name).parts[0]}," in done.output
    assert invoke("init", "--example", "--force").exit_code == 2
    assert contents(".") == {Path(name): b"mine"}


def test_nothing_is_written_through_a_dangling_link():
    Path("train.py").symlink_to("elsewhere.py")

    assert invoke("init", "--example").exit_code == 1
    assert os.listdir() == ["train.py"]


def test_a_users_ignore_file_stays():
    Path(".gitignore").write_text("mine")

    assert invoke("init", "--example").exit_code == 0
    assert Path(".gitignore").read_text() == "mine"


@pytest.mark.parametrize("words", [["notes"], ["train.py"], ["a", "b"], ["--schema-only"], ["-o", "other.yaml"]])
def test_anything_but_a_folder_is_refused(words):
    Path("notes").touch()

    done = invoke("init", "--example", *words)

    assert done.exit_code and "a folder" in done.output
    assert os.listdir() == ["notes"]


def test_without_opencv_it_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", None)
    numpy = " 'numpy<2'" if np.__version__.startswith("1.") else ""

    assert f" -m pip install 'opencv-python-headless>=4.6'{numpy}\n" in invoke("init", "--example").output
