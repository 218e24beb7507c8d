"""A real engine and its MinIO, in namespaces that have no route out. `.ci/services` installs the engines."""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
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

    def command(self, *words):
        return [
            "nsenter",
            f"--target={self.pid}",
            *("-C", "-n", "-m", "-p", "-u", "-i"),
            f"--wdns={self.folder}",
            *map(str, words),
        ]

    def command_lines(self, job_id):
        """Of every process in the enclosure, the engine's own included."""
        found = filter(psutil.Process.is_running, psutil.Process(self.pid).children(recursive=True))
        return [" ".join(process.as_dict(["cmdline"])["cmdline"] or []) for process in found]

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
        yield engine


class EnclosedSuite(BackendSuite):
    @pytest.fixture
    def user(self, user):
        """The one in conftest.py, who is inside the enclosure's network."""
        return user
