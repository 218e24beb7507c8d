"""A real engine and its MinIO, in namespaces that have no route out. `.ci/services` installs the engines."""

import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

import psutil
import pytest
import yaml
from filelock import FileLock

from support.servers import ACCESS_KEY, SECRET_KEY, S3Server, answers, wait_until

IMAGE = "localhost/training:1"  # has Python and the libraries, and no mslaunch
ABSENT_IMAGE = "127.0.0.1:19000/absent:1"  # the registry is the enclosure's MinIO, which has no images
SECRET = "s3cret 'with' \"$quotes\" 密"
real_engine = [pytest.mark.slow, pytest.mark.timeout(400)]
_PROGRAMS = {"docker": "dockerd", "podman": "podman", "kubernetes": "kubelet", "slurm": "slurmctld", "ray": "ray"}


@dataclass
class Engine:
    pid: int
    folder: Path
    env: dict
    store: S3Server
    job_keys: dict = field(default_factory=dict)

    def command(self, *words):
        return [
            "nsenter",
            f"--target={self.pid}",
            *("-C", "-n", "-m", "-p", "-u", "-i"),
            f"--wdns={self.folder}",
            *map(str, words),
        ]

    def run(self, *words, check=True, env=(), **options):
        env = {**self.env, **dict(env)}
        done = subprocess.run(self.command(*words), env=env, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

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
    (images := Path(installed, "stores", name)).mkdir(parents=True, exist_ok=True)  # kept, since loading one is slow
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
        engine = Engine(first.pid, folder, env, S3Server(f"http://{store_host}:19000", is_minio=True))
        with engine.network():
            wait_until(lambda: answers(f"{engine.store.endpoint}/minio/health/cluster"), "MinIO")
        yield engine


class User:
    """Works through the command line, in folders with awkward names."""

    def __init__(self, engine, folder):
        self.engine, self.code, self.home = engine, folder / "my $code 代码", folder / "home, 'sweet' \"$HOME\" %j 家"
        self.code.mkdir()
        self.bucket = engine.store.new_bucket()
        self.env = {**engine.store.env, "MSLAUNCH_HOME": str(self.home), "MSLAUNCH_CACHE_DIR": str(folder / "cache")}
        self.env["TOKEN"] = SECRET

    def write(self, script="", options=(), **keys):
        """`options` are the back end's. The script starts with a few imports, `OUT` and `RANK`."""
        preamble = "import json, os, signal, sys, time\nfrom pathlib import Path\n"
        preamble += "OUT, RANK = Path(os.environ['MSLAUNCH_OUTPUT']), int(os.environ['RANK_ID'])\n"
        (self.code / "train.py").write_text(preamble + textwrap.dedent(script))
        job = {"name": "test", "command": "python train.py", "outputs": [{"url": self.bucket.url("out")}]}
        job |= self.engine.job_keys | keys
        job[job["backend"]] = job.get(job["backend"], {}) | dict(options)
        (self.code / "job.yaml").write_text(yaml.safe_dump(job, allow_unicode=True))
        return self.code / "job.yaml"

    def move_keys_to_a_profile(self):
        lines = [f"{name.lower()} = {self.env.pop(name)}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
        (file := self.code.with_name("credentials")).write_text("\n".join(["[team]", *lines]))
        self.env |= {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_PROFILE": "team"}

    def mslaunch(self, *arguments):
        return self.engine.run(sys.executable, "-m", "mslaunch", *arguments, check=False, env=self.env)

    def ask(self, *arguments):
        done = self.mslaunch(*arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout) | {"returncode": done.returncode, "stderr": done.stderr}

    def submit(self, script="", *flags, **keys):
        return self.ask("submit", self.write(script, **keys), *flags)

    def succeed(self, script="", **keys):
        status = self.submit(script, **keys)
        assert (status["state"], status["returncode"]) == ("succeeded", 0), status["stderr"] + str(status)
        return status

    def refusal(self, script="", **keys):
        """What the user is told of a job that cannot run."""
        done = self.mslaunch("submit", self.write(script, **keys))
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def follow(self, job_id):
        """The log and the status, once the job has ended."""
        return self.mslaunch("logs", job_id, "-f").stdout, self.ask("status", job_id)

    def await_output(self, name):
        wait_until(lambda: self.bucket.keys(f"out/{name}"), f"the output {name}", 150)
