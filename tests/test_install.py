"""Clean installs from a package index. Unless a test says otherwise, they bring the newest NumPy and OpenCV."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from mslaunch.launcher.backends.shipped.boot import c_digest, package_files
from support import ROOT
from support.jobs import AS_ORDINARY_USER, needs_namespaces
from support.openi import assert_described_its_pipeline, needs_reference, reference_job
from support.type_checkers import assert_finds_the_mistakes

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A new clone in which the README's first command has run."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("install") / "mslaunch"
    run("git", "clone", "-q", ROOT, folder)
    command = re.search(r"```sh\n(.*?)\n", (folder / "README.md").read_text())[1]
    state = {"MSLAUNCH_HOME": str(folder.parent / "home"), "MSLAUNCH_CACHE_DIR": str(folder.parent / "cache")}
    run("bash", "-c", command, cwd=folder, env=os.environ | state)
    return folder


def assert_trained(job):
    (metrics,) = job.glob("runs/*/metrics.json")
    losses = [epoch["loss"] for epoch in json.loads(metrics.read_text())]
    assert losses[-1] < losses[0]


def test_the_readmes_first_command_trains_and_leaves_the_checkout_clean(clone):
    assert_trained(clone / "jobs/imagenet")
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    found = (
        "import importlib.util as u; print(*(bool(u.find_spec(n)) for n in ('c2net', 'cv2', 'mindspore', 'moxing')))"
    )
    assert run(clone / ".venv/bin/python", "-c", found) == "True True False False\n"


@needs_namespaces
@needs_reference
def test_after_that_command_and_nothing_more_openis_script_runs_against_minio(clone, minio, bucket, tmp_path):
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(reference_job(tmp_path, bucket)))
    # No other environment is on PATH, and pip could install nothing.
    run(
        clone / ".venv/bin/mslaunch", "submit", cwd=tmp_path, env=os.environ | {"PATH": os.defpath, "PIP_NO_INDEX": "1"}
    )

    assert_described_its_pipeline(bucket)


@needs_namespaces
def test_a_third_partys_back_end_passes_the_shared_suite_of_the_installed_mslaunch(clone, bucket, tmp_path):
    package = shutil.copytree(ROOT / "tests/launcher/backends/third_party", tmp_path / "package")
    # Into a folder of their own, so that the environment stays as the README left it.
    run(clone / ".venv/bin/pip", "install", "--target", tmp_path / "site", package, "minio", "pytest")
    checks = shutil.copy(package / "check_spawn.py", tmp_path)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTEST_ADDOPTS": "", "PATH": os.defpath}

    report = run(clone / ".venv/bin/python", "-m", "pytest", "--basetemp=runs", checks, cwd=tmp_path, env=env)

    assert " 4 passed" in report


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_type_checker_sees_the_api_of_the_installed_wheel(clone, checker, tmp_path):
    assert_finds_the_mistakes(checker, clone / ".venv/bin/python", tmp_path)


def test_a_wheel_built_from_a_git_url_without_symbolic_links_runs_a_job_elsewhere(clone, tmp_path):
    pip = clone / ".venv/bin/pip"
    no_links = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.symlinks", "GIT_CONFIG_VALUE_0": "false"}
    run(pip, "wheel", "--no-deps", "-w", tmp_path, f"git+file://{ROOT}", env=os.environ | no_links)
    run(pip, "install", "--no-deps", "--force-reinstall", *tmp_path.glob("mslaunch-*.whl"))
    job = shutil.copytree(clone / "jobs/imagenet", tmp_path / "job", ignore=shutil.ignore_patterns("runs"))
    run(*AS_ORDINARY_USER, clone / ".venv/bin/mslaunch", "submit", "job.yaml", cwd=job)

    assert_trained(job)
    (site,) = clone.glob(".venv/lib/*/site-packages")
    assert c_digest(package_files(site / "mslaunch")) == c_digest(package_files(clone / "src/mslaunch"))
    installed = {path.name for path in site.iterdir()}
    assert "mslaunch" in installed
    assert not installed & {"mindspore", "moxing", "storage", "pipeline", "launcher"}


@pytest.mark.parametrize(
    ("python", "archive", "needs", "variables"),
    [
        ("OLDEST", "sdist", ["numpy==1.21.*", "opencv-python-headless<4.12"], {"CC": "false"}),
        ("NEWEST", "git", ["numpy>=2", "opencv-python-headless>=5"], {}),
    ],
)
def test_an_ordinary_user_installs_and_trains_on_other_pythons(clone, tmp_path, python, archive, needs, variables):
    if not (program := os.environ.get(f"MSLAUNCH_TEST_{python}_PYTHON")):
        pytest.skip(f"needs another Python, named in MSLAUNCH_TEST_{python}_PYTHON")
    source = f"git+file://{clone}"
    if archive == "sdist":
        run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", tmp_path, clone)
        (source,) = tmp_path.glob("*.tar.gz")
    run(*AS_ORDINARY_USER, program, "-m", "venv", tmp_path / "venv")
    run(*AS_ORDINARY_USER, tmp_path / "venv/bin/pip", "install", source, *needs, env=os.environ | variables)
    job = shutil.copytree(clone / "jobs/imagenet", tmp_path / "job", ignore=shutil.ignore_patterns("runs"))
    run(*AS_ORDINARY_USER, tmp_path / "venv/bin/mslaunch", "submit", "job.yaml", cwd=job)

    assert_trained(job)
    assert any(tmp_path.glob("venv/lib/*/site-packages/mslaunch/pipeline/native/*.so")) == ("CC" not in variables)


def test_installing_leaves_another_flavour_of_opencv_alone(clone, tmp_path):
    site = next(clone.glob(".venv/lib/*/site-packages"))
    (record := site / "opencv_contrib_python-4.9.0.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: opencv-contrib-python\nVersion: 4.9.0\n")
    headless = next(site.glob("opencv_python_headless-*.dist-info"))
    shutil.move(headless, tmp_path)
    try:
        report = run(clone / ".venv/bin/pip", "install", "-q", "--dry-run", "--report", "-", clone)
    finally:
        shutil.move(tmp_path / headless.name, site)
        shutil.rmtree(record)

    (mslaunch,) = json.loads(report)["install"]
    needs = [need for need in mslaunch["metadata"]["requires_dist"] if need.startswith("opencv")]
    assert needs == ['opencv-python-headless>=4.6; extra == "opencv"']


def test_a_wheel_that_is_built_where_there_is_no_opencv_does_not_ask_for_it(clone, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(tmp_path / "venv/bin/pip", "wheel", "--no-deps", "-w", tmp_path, clone, env=os.environ | {"CC": "false"})
    (wheel,) = tmp_path.glob("*.whl")
    (metadata,) = importlib.metadata.distributions(path=[str(wheel)])
    assert [need for need in metadata.requires if "opencv-" in need and "extra" not in need] == []
