"""A node runs the mslaunch that submitted its job, and its script has c2net, whatever is installed there."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import mslaunch as package
from mslaunch import launcher
from mslaunch.launcher.backends.kit import make_kit
from mslaunch.launcher.compat import SITE_FOLDER
from support import ROOT
from support.jobs import bare_environment, environment_without, mslaunch, mslaunch_json

WHERE = "import c2net, mslaunch; print(json.dumps([mslaunch.__file__, c2net.__file__]))"
NOT_INSTALLED = ("mslaunch", "__editable__", "c2net")


def site_packages(python):
    return next(Path(python).parents[1].glob("lib/*/site-packages"))


def install_copy(folder, edition):
    """This mslaunch with the same version number, and a mark that tells it apart."""
    shutil.copytree(package.__path__[0], folder / "mslaunch", dirs_exist_ok=True)
    with (folder / "mslaunch/__init__.py").open("a") as file:
        file.write(f"edition = {edition!r}\n")
    info = folder / f"mslaunch-{package.__version__}.dist-info"
    info.mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: mslaunch\nVersion: {package.__version__}\n")
    return folder / "mslaunch"


def on_path(python):
    return {"PATH": f"{os.path.dirname(python)}:{os.environ['PATH']}"}


def printed(log):
    return json.loads(next(line for line in log.splitlines() if line.startswith("[")))


def test_the_jobs_environment_keeps_its_own_c2net_and_not_its_own_mslaunch(project, tmp_path):
    python = bare_environment(tmp_path / "venv")
    for name in ("mslaunch", "c2net"):
        (site_packages(python) / name).mkdir()
        (site_packages(python) / name / "__init__.py").touch()

    log = project.succeed(WHERE, env=on_path(python))

    assert printed(log) == [package.__file__, str(site_packages(python) / "c2net/__init__.py")]


def test_another_version_of_python_borrows_c2net(project):
    python = os.environ.get("MSLAUNCH_TEST_OLDEST_PYTHON")
    if not python:
        pytest.skip("needs another Python, named in MSLAUNCH_TEST_OLDEST_PYTHON")
    script = """
        from c2net.context import prepare, upload_output
        Path(prepare().output_path, "python").write_text(sys.executable)
        upload_output()
    """
    project.succeed(script, env=on_path(python))
    assert (project.out / "python").read_text() == python


@pytest.mark.slow
def test_an_image_with_the_same_version_lends_only_extensions_that_are_built_from_the_same_sources(tmp_path):
    python = environment_without(NOT_INSTALLED, tmp_path / "image")
    installed = install_copy(site_packages(python), "image")
    (installed / "storage/files/_files.abi3.so").write_bytes(b"built for the image")

    def boot():
        script = "import mslaunch; print(mslaunch.__path__[0]); assert not hasattr(mslaunch, 'edition')"
        activated = {"PYTHONPATH": str(installed / os.path.relpath(SITE_FOLDER, package.__path__[0]))}
        command = [python, make_kit() / "boot.py", "-c", script]
        folder = subprocess.check_output(command, text=True, env=os.environ | activated).strip()
        return [file.read_bytes() for file in Path(folder).glob("storage/files/_files.*so")]

    assert b"built for the image" in boot()
    with (installed / "storage/files/_files.c").open("a") as source:
        source.write("// changed\n")
    assert boot() == [file.read_bytes() for file in (ROOT / "storage/files").glob("_files.*so")]


@pytest.mark.slow
def test_a_retry_after_an_upgrade_runs_the_code_that_submitted_and_resume_runs_the_new(project, tmp_path):
    python = environment_without(NOT_INSTALLED[:2], tmp_path / "venv")
    install_copy(site_packages(python), "old")
    script = """
        import mslaunch
        (SIGNALS / "started").touch()
        while not (SIGNALS / "upgraded").exists():
            time.sleep(0.05)
        agent = Path(f"/proc/{os.getppid()}/environ").read_text()
        print("edition", mslaunch.edition, mslaunch.__path__[0].removesuffix("/mslaunch") in agent)
        sys.exit(1)
    """
    file = project.write(script, retries=1, timeout=100, command="exec python train.py", env=on_path(python))
    job = launcher.get_job(mslaunch_json("submit", file, "--detach", python=python)["id"])
    project.await_signal("started")
    install_copy(site_packages(python), "new")
    (project.signals / "upgraded").touch()
    assert job.wait(100).attempt == 2
    mslaunch("resume", job.id, python=python)

    editions = [line.text for line in job.logs() if line.text.startswith("edition")]
    assert editions == ["edition old True\n"] * 2 + ["edition new True\n"] * 2


@pytest.mark.slow
def test_a_node_without_c2net_gets_the_submitters_unchanged(project, tmp_path):
    python = environment_without(NOT_INSTALLED, tmp_path / "image")
    file = project.write(WHERE, backend="local", retries=1, env=on_path(python))
    # The agent is started by the interpreter that `sys.executable` names.
    submit = f"import sys; from mslaunch.launcher.cli.main import main; sys.executable = {python!r}; main()"
    done = subprocess.run([sys.executable, "-c", submit, "submit", file], capture_output=True, text=True, timeout=100)
    assert done.returncode == 0, done.stderr

    shipped, own = Path(printed(done.stdout)[1]).parent, Path(find_spec("c2net").origin).parent
    assert shipped.is_relative_to(os.environ["MSLAUNCH_HOME"])
    sources = [{file.relative_to(top): file.read_bytes() for file in top.rglob("*.py")} for top in (shipped, own)]
    assert sources[0] == sources[1]
    assert "License: MIT" in next(shipped.parent.glob("c2net-*.dist-info/METADATA")).read_text("utf-8")


@pytest.mark.slow
def test_a_local_job_runs_a_checkout_that_is_not_the_installed_mslaunch(project, tmp_path):
    install_copy(tmp_path / "checkout", "checkout")
    file = project.write("import mslaunch; print('edition', mslaunch.edition)")

    assert "edition checkout" in mslaunch("submit", file, cwd=tmp_path / "checkout").stdout


def test_another_version_of_python_can_import_moxing_without_having_lazy_loader(tmp_path):
    lent = os.pathsep.join(["another-version", str(Path(find_spec("lazy_loader").origin).parents[1])])
    env = {"PYTHONPATH": SITE_FOLDER, "_MSLAUNCH_LENT": lent}
    script = "import importlib.util, moxing, mslaunch.pipeline; assert not importlib.util.find_spec('numpy')"
    subprocess.run([bare_environment(tmp_path / "venv"), "-c", script], env=env, check=True)


@pytest.mark.slow
def test_a_node_without_lazy_loader_needs_no_pip(tmp_path):
    python = environment_without((*NOT_INSTALLED, "lazy_loader"), tmp_path / "image")
    script = "import lazy_loader, mslaunch.launcher; print(lazy_loader.__file__)"
    command = [python, make_kit() / "boot.py", "-c", script]
    found = subprocess.check_output(command, text=True, env=os.environ | {"PIP_NO_INDEX": "1"})
    assert found.startswith(os.environ["MSLAUNCH_HOME"]) and "/spare/lazy/" in found
