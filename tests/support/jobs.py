"""Writing and running small jobs in tests."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import textwrap
import venv
from functools import cache
from pathlib import Path

import psutil
import pytest
import yaml
from click.testing import CliRunner

from mslaunch import launcher
from mslaunch.launcher.base.home import home
from mslaunch.launcher.cli.main import main
from support.servers import wait_until

# Prefixes for a command. Each changes only a user namespace of its own.
AS_ORDINARY_USER = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
_OWN_ROOT = [
    "unshare",
    "--map-root-user",
    sys.executable,
    "-I",
    "-S",
    str(Path(__file__).with_name("no_namespaces.py")),
]
WITHOUT_NAMESPACES = [*_OWN_ROOT, "-"]  # and with a /cache that cannot be written


def with_real_cache(folder):
    """A prefix as WITHOUT_NAMESPACES, where `folder` is the machine's /cache."""
    return [*_OWN_ROOT, str(folder)]


@cache
def _has_namespaces():
    trial = ["unshare", "--map-root-user", "--mount", "true"]
    return bool(shutil.which("unshare")) and subprocess.run(trial, capture_output=True).returncode == 0


needs_namespaces = pytest.mark.skipif(not _has_namespaces(), reason="needs user namespaces and util-linux")


class Project:
    """A code folder with a job file. Its outputs go to `out`; `signals` is a folder that script and test share."""

    def __init__(self, root, shared_home=None):
        self.root, self.code, self.out, self.signals = root, root / "code", root / "out", root / "signals"
        self.code.mkdir()
        self.signals.mkdir()
        self.file = self.code / "job.yaml"
        self._jobs, self._shared_home = [], shared_home

    def write(self, script="", **keys):
        """The script starts with `os`, `sys`, `time`, `signal`, `json`, `Path`, `OUT`, `SIGNALS` and `RANK` defined."""
        preamble = (
            "import json, os, signal, sys, time\nfrom pathlib import Path\n"
            "OUT, SIGNALS = Path(os.environ['MSLAUNCH_OUTPUT']), Path(os.environ['SIGNALS'])\n"
            "RANK = int(os.environ['RANK_ID'])\n"
        )
        (self.code / "train.py").write_text(preamble + textwrap.dedent(script))
        job = {"name": "test", "command": "python train.py", "outputs": [{"url": str(self.out)}], **keys}
        job["env"] = {"SIGNALS": str(self.signals), **keys.get("env", {})}
        self.file.write_text(yaml.safe_dump(job, allow_unicode=True))
        return self.file

    def start(self, script="", **keys):
        if self._shared_home and "backend" not in keys and keys.keys() & {"retries", "resources"}:
            self._share_kit()
        self._jobs.append(launcher.submit(self.write(script, **keys)))
        return self._jobs[-1]

    def _share_kit(self):
        """Such a job runs from a copy of mslaunch. Packing and compiling one for each test would take seconds."""
        home().mkdir(parents=True, exist_ok=True)
        for name in ("kits", "shipped"):
            (self._shared_home / name).mkdir(exist_ok=True)
            with contextlib.suppress(FileExistsError):
                (home() / name).symlink_to(self._shared_home / name)

    def run(self, script="", **keys):
        """The final status and the log."""
        job = self.start(script, **keys)
        return job.wait(120), log_of(job)

    def succeed(self, script="", **keys):
        status, log = self.run(script, **keys)
        assert status.state == "succeeded", f"{status.reason}\n{log}"
        return log

    def await_signal(self, name):
        wait_until((self.signals / name).exists, f"the script to reach {name!r}")

    def stop_all(self):
        for job in self._jobs:
            if agents_of(job.id):
                with contextlib.suppress(OSError):
                    job.cancel(force=True)  # or it would be retried
            for process in agents_of(job.id).values():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


def log_of(job):
    return "".join(line.text for line in job.logs())


def agents_of(job_id, attempt=None):
    """The local agents of a job that this process submitted, by node."""
    found = {}
    for process in psutil.Process().children(recursive=True):
        try:
            words = process.cmdline()
        except psutil.Error:
            continue
        if (
            "--node" in words
            and any(word.endswith(job_id) for word in words)
            and attempt in (None, int(words[words.index("--attempt") + 1]))
        ):
            found[int(words[-1])] = process
    return found


def is_gone(pid):
    """Whether every thread has ended, so that the process holds no file or lock any more."""
    try:
        process = psutil.Process(pid)
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def mslaunch(*arguments, python=sys.executable, prefix=(), **options):
    command = [*prefix, python, "-m", "mslaunch", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=170, **options)


def invoke(*arguments):
    """In this process, which is far cheaper. Not for a command that follows a job, since it sets signal handlers."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def mslaunch_json(*arguments, **options):
    done = mslaunch(*arguments, "--json", **options)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def bare_environment(folder):
    venv.create(folder, symlinks=True)
    return str(folder / "bin/python")


def environment_without(package, folder):
    """The interpreter of a new environment that has everything that this one has, except `package`."""
    python = bare_environment(folder)
    packages = next(folder.glob("lib/*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.lower().startswith(package):
            (packages / entry.name).symlink_to(entry)
    return python


def path_with_no_python(folder):
    """A PATH with a shell and no interpreter."""
    folder.mkdir()
    for name in ("sh", "bash", "unshare", "setpriv"):
        found = shutil.which(name)
        if found:
            (folder / name).symlink_to(found)
    return str(folder)
