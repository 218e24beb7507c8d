"""The version comes from git, and travels with the package. tests/test_install.py checks it in real installs."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import mslaunch
from support import ROOT
from support.jobs import environment_without


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options).strip()


@pytest.mark.slow
def test_the_version_follows_commits_and_tags_and_is_never_below_the_last_release(tmp_path):
    def git(*arguments):
        return run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments, cwd=tmp_path)

    def version():
        return run(sys.executable, "-m", "setuptools_scm", cwd=tmp_path)

    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    without_git = version()
    assert re.fullmatch(r"(?!0\.0\.|0\.1\.0)\d+\.\d+\.\d+\.dev0", without_git)
    git("init", "-q")
    git("add", "pyproject.toml")
    git("commit", "-qm", "First")
    assert version().startswith(f"{without_git[:-1]}1+g{git('rev-parse', '--short', 'HEAD')}")
    git("tag", "v7.2.0")
    assert version() == "7.2.0"
    git("commit", "-qm", "Second", "--allow-empty")
    assert version().startswith("7.2.1.dev1+g")


def test_importing_mslaunch_imports_nothing_else():
    script = "import sys; before = set(sys.modules); import mslaunch; print(*set(sys.modules) - before)"
    assert run(sys.executable, "-S", "-c", script, env={"PYTHONPATH": ROOT / "src"}) == "mslaunch"
    assert not hasattr(mslaunch, "version")


@pytest.mark.slow
def test_a_node_without_mslaunch_has_the_submitters_version_and_no_example(tmp_path):
    package = shutil.copytree(mslaunch.__path__[0], tmp_path / "submitter/mslaunch")
    (package / "_version.py").write_text('__version__ = "7.2.1.dev1+g1234567"\n')
    pack = "from mslaunch.launcher.backends.kit import make_kit; print(make_kit())"
    kit = run(sys.executable, "-c", pack, env=os.environ | {"PYTHONPATH": str(package.parent)})
    node = [environment_without(("mslaunch", "__editable__"), tmp_path / "node"), f"{kit}/boot.py"]
    script = "import importlib.metadata, mslaunch; print(mslaunch.__version__, importlib.metadata.version('mslaunch'))"

    assert run(*node, "-c", script).split() == ["7.2.1.dev1+g1234567"] * 2
    assert run(*node, "-m", "mslaunch", "--version") == "mslaunch 7.2.1.dev1+g1234567"
    refused = subprocess.run([*node, "-m", "mslaunch", "init", "--example"], capture_output=True, text=True)
    assert refused.returncode == 1 and "has no example" in refused.stderr
