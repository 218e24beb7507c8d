"""A real engine and its MinIO, in namespaces that have no route out. `.ci/services` installs the engines."""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from filelock import FileLock

from mslaunch.launcher.backends.testing import BackendSuite, Engine, S3Server
from mslaunch.launcher.backends.testing import User as User  # for benchmarks/start_up.py
from support.servers import ACCESS_KEY, SECRET_KEY, answers, wait_until

IMAGE = "localhost/training:1"  # has Python and the libraries, and no mslaunch
ABSENT_IMAGE = "127.0.0.1:19000/absent:1"  # the registry is the enclosure's MinIO, which has no images
real_engine = [pytest.mark.slow, pytest.mark.timeout(400)]
_PROGRAMS = {"docker": "dockerd", "podman": "podman", "kubernetes": "kubelet", "slurm": "slurmctld", "ray": "ray"}
_PROGRAMS["ssh"] = "sshd"


class EnclosedEngine(Engine):
    def __init__(self, pid, folder, env, store):
        super().__init__(store, env=env)
        self.pid, self.folder = pid, folder
        self.libraries = []  # the engine's client, which `forking_cli` then imports only once
        self.clear = lambda: None  # It removes what a test has left on the engine, which would fail the next ones.
        self._cli = None

    def command(self, *words):
        return [
            "nsenter",
            f"--target={self.pid}",
            *("-C", "-n", "-m", "-p", "-u", "-i"),
            f"--wdns={self.folder}",
            *map(str, words),
        ]

    def mslaunch(self, arguments, env):
        # It is taken away while it works, so that after an interrupted test no late reply is read as the next one's.
        cli, self._cli = self._cli or self._start_cli(), None
        with (
            tempfile.NamedTemporaryFile("r", dir=self.folder) as out,
            tempfile.NamedTemporaryFile("r", dir=self.folder) as err,
        ):
            request = {"arguments": arguments, "env": self.env | env, "stdout": out.name, "stderr": err.name}
            print(json.dumps(request), file=cli.stdin, flush=True)
            code, self._cli = int(cli.stdout.readline()), cli
            return subprocess.CompletedProcess(arguments, code, out.read(), err.read())

    def _start_cli(self):
        command = self.command(sys.executable, Path(__file__).with_name("forking_cli.py"), *self.libraries)
        return subprocess.Popen(command, env=self.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self):
        if self._cli:
            self._cli.communicate(timeout=60)

    def processes(self):
        """The command line of every process in the enclosure, the engine's own included."""
        found = {}
        for process in psutil.Process(self.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found[process] = " ".join(process.cmdline())
        return found

    def command_lines(self, job_id):
        return list(self.processes().values())

    def kill(self, module):
        """Kill the enclosure's processes that run this module."""
        for process, line in self.processes().items():
            if f"-m {module}" in line:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()

    def remove_containers(self):
        self.run("sh", "-c", "docker ps --all --quiet | xargs -r docker rm --force", check=False)

    @contextlib.contextmanager
    def network(self):
        """Moves this thread, and no other, into the enclosure's network."""
        with open("/proc/thread-self/ns/net") as outside, open(f"/proc/{self.pid}/ns/net") as inside:
            assert ctypes.CDLL(None).setns(inside.fileno(), 0) == 0
            try:
                yield
            finally:
                assert ctypes.CDLL(None).setns(outside.fileno(), 0) == 0


@contextlib.contextmanager
def enclosed(name, folder, store_host="127.0.0.1"):
    installed = os.environ.get("MSLAUNCH_TEST_ENGINES")
    path = os.pathsep.join([os.path.dirname(sys.executable), f"{installed}/tools/bin", os.environ["PATH"]])
    if not installed or not all(shutil.which(program, path=path) for program in (_PROGRAMS[name], "minio")):
        pytest.skip(f'needs {_PROGRAMS[name]} and minio: run `eval "$(.ci/services FOLDER)"`')
    if os.geteuid() or not os.path.isdir("/sys/fs/cgroup/unified"):
        pytest.skip("the engines' enclosure needs root and hybrid cgroups")
    images = Path(installed, "stores", name)
    images.mkdir(parents=True, exist_ok=True)  # kept, since loading one is slow
    env = {
        **{key: value for key, value in os.environ.items() if key.startswith(("PYTHON", "MSLAUNCH_TEST"))},
        "PATH": path,
        "HOME": str(folder),
        "LANG": "C.UTF-8",
        "IMAGE": IMAGE,
        "STORE": str(images),
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOGC": "400",  # MinIO and most engines are written in Go. This trades memory for CPU.
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "DOCKER_HOST": "unix:///run/test-docker.sock",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "test-token",
        **{key: f"{folder}/{key.lower()}" for key in ("KUBECONFIG", "SLURM_CONF", "CONTAINERS_CONF")},
        "CONTAINERS_STORAGE_CONF": f"{folder}/storage.conf",
    }
    keys = {"MINIO_ROOT_USER": ACCESS_KEY, "MINIO_ROOT_PASSWORD": SECRET_KEY}
    command = ["bash", Path(__file__).with_name("engines") / "enclose.sh", name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        FileLock(f"{images}.lock", timeout=300),
        subprocess.Popen(command, cwd=folder, env=env | keys, **pipes) as shell,
    ):
        assert shell.stdout.readline() == "ready\n", (folder / "engine.log").read_text()[-3000:]
        (first,) = psutil.Process(shell.pid).children()[0].children()
        engine = EnclosedEngine(first.pid, folder, env, S3Server(f"http://{store_host}:19000", ACCESS_KEY, SECRET_KEY))
        with engine.network():
            wait_until(lambda: answers(f"{engine.store.endpoint}/minio/health/cluster"), "MinIO")
        with contextlib.closing(engine):
            yield engine


class EnclosedSuite(BackendSuite):
    @pytest.fixture
    def user(self, user):
        """The one in conftest.py, who is inside the enclosure's network."""
        return user
