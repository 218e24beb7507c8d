"""Clean installs from a package index. Unless a test says otherwise, they bring the newest NumPy and OpenCV."""

import importlib.metadata
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile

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
    """A new shallow clone in which the README's first command has run."""
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    folder = tmp_path_factory.mktemp("install") / "mslaunch"
    run("git", "clone", "-q", "--depth=1", ROOT.as_uri(), folder)
    command = re.search(r"```sh\n(.*?)\n", (folder / "README.md").read_text())[1]
    state = {"MSLAUNCH_HOME": str(folder.parent / "home"), "MSLAUNCH_CACHE_DIR": str(folder.parent / "cache")}
    run("bash", "-c", command, cwd=folder, env=os.environ | state)
    return folder


@pytest.fixture(scope="module")
def sdist(clone, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    run(sys.executable, "-m", "build", "--sdist", "--no-isolation", "--outdir", folder, clone)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def repository(clone, tmp_path_factory):
    """The same files in a repository with a whole history, since pip stalls on the URL of a shallow one."""
    folder = tmp_path_factory.mktemp("repository")
    run("git", "checkout-index", "--all", f"--prefix={folder}/", cwd=clone)
    for command in (["init", "-q"], ["add", "--all", "--force"], ["commit", "-qm", "All"]):
        run("git", "-c", "user.name=test", "-c", "user.email=test@example.org", *command, cwd=folder)
    return folder


def assert_trained(job):
    (metrics,) = job.glob("runs/*/metrics.json")
    losses = [epoch["loss"] for epoch in json.loads(metrics.read_text())]
    assert losses[-1] < losses[0]


def assert_trains_the_example(environment, folder):
    """As a user who has no checkout."""
    mslaunch = [*AS_ORDINARY_USER, environment / "bin/mslaunch"]
    run(*mslaunch, "init", "--example", "job", cwd=folder)
    run(*mslaunch, "submit", "job/job.yaml", cwd=folder)
    assert_trained(folder / "job")


def installed_version(environment):
    (site,) = environment.glob("lib/*/site-packages")
    (installed,) = importlib.metadata.distributions(name="mslaunch", path=[str(site)])
    assert run(environment / "bin/mslaunch", "--version") == f"mslaunch {installed.version}\n"
    return installed.version


def assert_is_the_version_of(checkout, version):
    """It names the commit, unless a tag does."""
    tags = run("git", "tag", "--points-at=HEAD", cwd=checkout).split()
    commit = run("git", "rev-parse", "HEAD", cwd=checkout)
    assert f"v{version}" in tags or f"+g{commit[:7]}" in version


def test_the_readmes_first_command_trains_and_leaves_the_checkout_clean(clone):
    assert_trained(clone / "jobs/imagenet")
    assert run("git", "status", "--porcelain", cwd=clone) == ""
    assert_is_the_version_of(clone, installed_version(clone / ".venv"))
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
    install = [sys.executable, "-m", "pip", "install", "--no-build-isolation", "--target", tmp_path / "site"]
    run(*install, package, "minio", "pytest")
    checks = shutil.copy(package / "check_spawn.py", tmp_path)
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTEST_ADDOPTS": "", "PATH": os.defpath}

    report = run(clone / ".venv/bin/python", "-m", "pytest", "--basetemp=runs", checks, cwd=tmp_path, env=env)

    assert " 2 passed" in report


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_a_type_checker_sees_the_api_of_the_installed_wheel(clone, checker, tmp_path):
    assert_finds_the_mistakes(checker, clone / ".venv/bin/python", tmp_path)


def test_a_wheel_built_from_a_git_url_without_symbolic_links_runs_a_job_elsewhere(clone, repository, tmp_path):
    pip = clone / ".venv/bin/pip"
    no_links = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "core.symlinks", "GIT_CONFIG_VALUE_0": "false"}
    run(pip, "wheel", "--no-deps", "-w", tmp_path, f"git+file://{repository}", env=os.environ | no_links)
    run(pip, "install", "--no-deps", "--force-reinstall", *tmp_path.glob("mslaunch-*.whl"))

    assert_trains_the_example(clone / ".venv", tmp_path)
    assert_is_the_version_of(repository, installed_version(clone / ".venv"))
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
def test_an_ordinary_user_trains_on_other_pythons(
    clone, sdist, repository, tmp_path, python, archive, needs, variables
):
    if not (program := os.environ.get(f"MSLAUNCH_TEST_{python}_PYTHON")):
        pytest.skip(f"needs another Python, named in MSLAUNCH_TEST_{python}_PYTHON")
    source = sdist if archive == "sdist" else f"git+file://{repository}"
    run(*AS_ORDINARY_USER, program, "-m", "venv", tmp_path / "venv")
    run(*AS_ORDINARY_USER, tmp_path / "venv/bin/pip", "install", source, *needs, env=os.environ | variables)

    assert_trains_the_example(tmp_path / "venv", tmp_path)
    assert_is_the_version_of(clone if archive == "sdist" else repository, installed_version(tmp_path / "venv"))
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


def links_in(description):
    return re.findall(r"\]\(([^)]*)\)", re.sub(r"```.*?```|`[^`]*`", "", description, flags=re.DOTALL))


def test_the_sdist_holds_every_tracked_file_once_and_none_of_the_examples_results(clone, sdist):
    tracked = run("git", "ls-files", "-z", cwd=clone).split("\0")[:-1]
    with tarfile.open(sdist) as archive:
        held = {member.name.partition("/")[2] for member in archive if not member.isdir()}
    generated = {"PKG-INFO", "setup.cfg", "src/mslaunch/_version.py", *(name for name in held if ".egg-info/" in name)}

    assert held - generated == {name for name in tracked if not (clone / name).is_symlink()}


def test_an_index_shows_no_dead_link_where_the_files_have_no_address(clone, sdist):
    paths = [link for link in links_in((clone / "README.md").read_text("utf-8")) if not re.match(r"#|\w+:", link)]
    with tarfile.open(sdist) as archive:
        description = archive.extractfile(sdist.name.replace(".tar.gz", "/PKG-INFO")).read().decode()

    assert paths
    assert [link for link in links_in(description) if not re.match(r"#|\w+:", link)] == []
    assert [path for path in paths if f"(`{path.partition('#')[0]}`)" not in description] == []


@pytest.fixture(scope="module")
def built_from_sdist(sdist, tmp_path_factory):
    """The unpacked sdist, and a wheel that was built in it where there is no OpenCV."""
    folder = tmp_path_factory.mktemp("built")
    run("tar", "-xf", sdist, cwd=folder)
    (source,) = folder.iterdir()
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    pip = [sys.executable, "-m", "pip", "--python", folder / "venv"]
    variables = {"CC": "false", "MSLAUNCH_SOURCE_URL": "https://example.org/tag/"}
    run(*pip, "wheel", "--no-deps", "-w", folder, source, env=os.environ | variables)
    return source, next(folder.glob("*.whl"))


def test_a_wheel_that_is_built_where_there_is_no_opencv_does_not_ask_for_it(built_from_sdist):
    (metadata,) = importlib.metadata.distributions(path=[str(built_from_sdist[1])])
    assert [need for need in metadata.requires if "opencv-" in need and "extra" not in need] == []


def test_an_index_shows_links_to_the_address_of_the_files(clone, built_from_sdist):
    (metadata,) = importlib.metadata.distributions(path=[str(built_from_sdist[1])])
    links = links_in((clone / "README.md").read_text("utf-8"))
    expected = [link if re.match(r"#|\w+:", link) else f"https://example.org/tag/{link}" for link in links]

    assert links_in(metadata.read_text("METADATA")) == expected


def test_building_gives_an_sdist_the_links_that_an_editable_install_and_the_tests_need(clone, built_from_sdist):
    found, expected = (
        {path.name: os.readlink(path) for path in (top / "src/mslaunch").iterdir() if path.is_symlink()}
        for top in (built_from_sdist[0], clone)
    )
    assert found == expected != {}


def test_a_wheel_holds_every_file_of_the_packages_and_of_the_example(clone, built_from_sdist):
    tracked = run("git", "ls-files", "storage", "pipeline", "launcher", "jobs/imagenet", cwd=clone).split()
    with zipfile.ZipFile(built_from_sdist[1]) as wheel:
        held = set(wheel.namelist())

    assert {f"mslaunch/{name.replace('jobs/imagenet', 'example')}" for name in tracked} - held == set()
