"""The wheels of scripts/build-wheels, on Python 3.9 and a real glibc 2.17. The one for aarch64 runs under qemu-user."""

import functools
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from mslaunch.launcher.backends.kit import NODE_WHEEL, config_map_files
from mslaunch.launcher.checks.job import check_job
from support import ROOT

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

ARCHITECTURES = ("x86_64", "aarch64")
TOOLS = Path(os.environ.get("WHEEL_TOOLS", ""))
JOB = ROOT / "jobs/imagenet"

# Runs the example's script, and prints a digest of each batch that it trains on.
TRAIN = """
import hashlib, os, platform, sys
import mslaunch
mslaunch.activate()
sys.path.insert(0, sys.argv.pop())
import train

def describe(images, original=train.describe):
    print("pixels", images.shape, hashlib.sha256(images.tobytes()).hexdigest())
    return original(images)

train.describe = describe
sys.argv[1:] = ["--epochs", "2"]
train.main()
print("machine", platform.machine(), os.confstr("CS_GNU_LIBC_VERSION"))
print("decoder", sys.modules["mslaunch.pipeline.native._images"].checkpoint_bytes() > 0)
"""


def run(*command, **variables):
    env = {**os.environ, **{name: str(value) for name, value in variables.items()}}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=env)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    if not (os.environ.get("WHEEL_TOOLS") and shutil.which("qemu-aarch64")):
        pytest.skip("needs qemu-user, and a folder for the compilers in WHEEL_TOOLS")
    folder = tmp_path_factory.mktemp("dist")
    run(ROOT / "scripts/build-wheels", folder)
    return folder


def wheel_for(architecture, dist):
    (wheel,) = dist.glob(f"mslaunch-*-cp39-abi3-*manylinux2014_{architecture}*.whl")
    return wheel


@pytest.fixture(scope="module")
def installed(dist, tmp_path_factory):
    """Install an architecture's wheel with all that it needs, and return a Python that runs it on glibc 2.17."""

    @functools.cache
    def install(architecture):
        folder = tmp_path_factory.mktemp(architecture)
        fitting = ["--python-version=3.9", f"--platform=manylinux2014_{architecture}", "--only-binary=:all:"]
        wanted = ["--find-links", dist, f"{wheel_for(architecture, dist)}[opencv]"]
        run(sys.executable, "-m", "pip", "install", "--no-compile", "--target", folder / "site", *fitting, *wanted)
        prefix, python = TOOLS / f"python3.9-{architecture}", folder / "python"
        sysroot = TOOLS / f"compilers/{architecture}-conda-linux-gnu/sysroot"
        libraries = f"{sysroot}/lib64:{sysroot}/usr/lib64:{prefix}/lib"
        program = shutil.copy(prefix / "bin/python3.9", folder)
        patchelf = TOOLS / "packaging/bin/patchelf"
        run(patchelf, "--set-interpreter", next(sysroot.glob("lib64/ld-linux-*")), program)
        run(patchelf, "--force-rpath", "--set-rpath", libraries, program)
        emulator = "qemu-aarch64" if architecture == "aarch64" else ""
        variables = f'PYTHONHOME="{prefix}" PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}{folder}/site"'
        python.write_text(f'#!/bin/sh\n{variables} exec {emulator} "{program}" "$@"\n')
        python.chmod(0o755)
        return python

    return install


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_everything_installs_from_wheels_for_glibc_2_17(installed, architecture, tmp_path):
    (tmp_path / "file").write_text("read by libcurl")
    script = """if True:
        import sys, pycurl
        import mslaunch.pipeline.native._loops
        import mslaunch.storage.base._md5, mslaunch.storage.files._files, mslaunch.storage.objects._blocks
        assert "https" in pycurl.version_info()[8]
        curl = pycurl.Curl()
        curl.setopt(pycurl.URL, sys.argv[1])
        print(curl.perform_rs())
    """
    assert run(installed(architecture), "-c", script, (tmp_path / "file").as_uri()) == "read by libcurl\n"


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_wheel_holds_libjpeg_turbo_with_its_notice(dist, architecture):
    with zipfile.ZipFile(wheel_for(architecture, dist)) as wheel:
        assert b"The libjpeg-turbo Project" in wheel.read("mslaunch/pipeline/native/_images.abi3.so")
        notices = [wheel.read(name) for name in wheel.namelist() if name.endswith("LICENSE.libjpeg-turbo")]
    assert notices and all(b"Independent JPEG Group" in notice for notice in notices)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_wheel_has_the_checkouts_version(dist, architecture):
    wheel = wheel_for(architecture, dist)
    version = wheel.name.split("-")[1]
    in_checkout = run(sys.executable, "-m", "setuptools_scm", "--config", ROOT / "pyproject.toml")

    assert version == in_checkout.strip()
    assert version in zipfile.Path(wheel, "mslaunch/_version.py").read_text()


def train(python, job, output, **variables):
    output.mkdir()
    lines = run(python, "-c", TRAIN, job, MSLAUNCH_DATASET=job / "photos", MSLAUNCH_OUTPUT=output, **variables)
    assert (output / "checkpoint.npz").exists()
    return [line for line in lines.splitlines() if not line.startswith("epoch")]


def test_the_example_gets_the_same_pixels_from_both_wheels(dist, installed, tmp_path):
    *expected, _, _ = train(sys.executable, JOB, tmp_path / "here", MSLAUNCH_ENGINE="mslaunch")
    assert len(set(expected)) == 16
    zipfile.ZipFile(wheel_for("x86_64", dist)).extractall(tmp_path / "site")
    run(sys.executable, "-m", "mslaunch", "init", "--example", tmp_path / "job", PYTHONPATH=tmp_path / "site")
    for architecture in ARCHITECTURES:
        found = train(installed(architecture), tmp_path / "job", tmp_path / architecture)
        assert found == [*expected, f"machine {architecture} glibc 2.17", "decoder True"]


def test_a_kit_made_here_brings_the_fast_decoder_to_an_aarch64_node(dist, installed, tmp_path, monkeypatch):
    monkeypatch.setenv(NODE_WHEEL, str(wheel_for("aarch64", dist)))
    kit = tmp_path / "kit"
    kit.mkdir()
    assert sum((kit / name).write_bytes(data) for name, data in config_map_files().items()) <= 2**20
    job = {"name": "arm", "command": "true", "code": str(JOB), "backend": "docker"}
    job["docker"] = {"arguments": ["--platform=linux/arm64"]}
    assert not [finding for finding in check_job(job) if finding.topic == "architecture"]

    # The node has no mslaunch of its own, and QEMU cannot follow boot.py into another process.
    unpack = "import boot, pathlib, sys; boot.unpack(pathlib.Path(sys.argv[1]), {})"
    run(sys.executable, "-B", "-c", unpack, tmp_path / "node", PYTHONPATH=kit)
    script = "import mslaunch.pipeline.native._images as images; print(images.__file__)"
    found = run(installed("aarch64"), "-c", script, PYTHONPATH=tmp_path / "node")
    assert found.startswith(str(tmp_path / "node"))
    assert (tmp_path / "node/mslaunch/pipeline/native/LICENSE.libjpeg-turbo").exists()


def test_the_same_wheel_decodes_on_the_newest_python(dist, tmp_path):
    python = os.environ.get("MSLAUNCH_TEST_NEWEST_PYTHON")
    if not python:
        pytest.skip("needs another Python, named in MSLAUNCH_TEST_NEWEST_PYTHON")
    zipfile.ZipFile(wheel_for("x86_64", dist)).extractall(tmp_path)
    script = """if True:
        import _images, sys
        out = bytearray(8 * 8 * 3)
        print(_images.decode(open(sys.argv[1], "rb").read(), (0, 0, 8, 8), 3, out), any(out))
    """
    photo = JOB / "photos/train/scene/coffee.jpg"
    assert run(python, "-c", script, photo, PYTHONPATH=tmp_path / "mslaunch/pipeline/native") == "True True\n"
