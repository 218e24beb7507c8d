"""Someone who submits jobs to an engine, with a code folder and a bucket of their own."""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil
import yaml
from minio import Minio

SECRET = "s3cret 'with' \"$quotes\" 密"


def wait_until(condition: Callable[[], Any], what: str, seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, f"Waited {seconds}s for {what}"
        time.sleep(0.2)


@dataclass(frozen=True)
class S3Server:
    """An S3 server for tests, which the nodes can reach too. Each test makes a bucket there, and leaves it."""

    endpoint: str
    access_key: str
    secret_key: str = field(repr=False)

    @property
    def env(self) -> dict[str, str]:
        """The variables that point mslaunch at this server."""
        keys = {"AWS_ACCESS_KEY_ID": self.access_key, "AWS_SECRET_ACCESS_KEY": self.secret_key}
        return {"AWS_ENDPOINT_URL": self.endpoint, **keys}

    @property
    def client(self) -> Minio:
        """A client that shares no code with mslaunch's own."""
        scheme, _, address = self.endpoint.partition("://")
        keys: dict[str, Any] = {"access_key": self.access_key, "secret_key": self.secret_key}
        return Minio(endpoint=address, secure=scheme == "https", region="us-east-1", **keys)


class Bucket:
    """A new, empty bucket."""

    def __init__(self, store: S3Server) -> None:
        self._store, self.name = store, f"test-{uuid.uuid4().hex[:12]}"
        store.client.make_bucket(bucket_name=self.name)

    def url(self, key: str = "") -> str:
        return f"s3://{self.name}/{key}"

    def put(self, key: str, data: bytes) -> None:
        self._store.client.put_object(bucket_name=self.name, object_name=key, data=io.BytesIO(data), length=len(data))

    def get(self, key: str) -> bytes:
        with self._store.client.get_object(bucket_name=self.name, object_name=key) as reply:
            return reply.read()

    def keys(self, prefix: str = "") -> list[str]:
        found = self._store.client.list_objects(bucket_name=self.name, prefix=prefix, recursive=True)
        return sorted(str(item.object_name) for item in found)


@dataclass
class Engine:
    """Where jobs are submitted. `job_keys` go into each job file: `backend`, and that back end's options."""

    store: S3Server
    job_keys: dict[str, Any] = field(default_factory=dict)
    # Without the developer's own keys, endpoint and job records.
    env: dict[str, str] = field(
        default_factory=lambda: {
            name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "S3_", "MSLAUNCH_"))
        },
        repr=False,
    )

    def command(self, *words: Any) -> list[str]:
        """The command line that runs `words` on the submitting machine."""
        return list(map(str, words))

    def run(self, *words: Any, check: bool = True, env: Any = (), **options: Any) -> subprocess.CompletedProcess[str]:
        """Run a command on the submitting machine. `options` go to `subprocess.run`."""
        env = {**self.env, **dict(env)}
        done = subprocess.run(self.command(*words), env=env, capture_output=True, text=True, timeout=300, **options)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done

    def mslaunch(self, arguments: list[str], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
        """Run an mslaunch command on the submitting machine, with further variables."""
        return self.run(sys.executable, "-m", "mslaunch", *arguments, check=False, env=env)

    def command_lines(self, job_id: str) -> list[str]:
        """List the command lines of a running job's processes. Override this if its nodes are on other machines."""
        lines = {process: " ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])}
        found = [process for process, line in lines.items() if job_id in line]
        for process in list(found):
            with contextlib.suppress(psutil.NoSuchProcess):
                found += process.children(recursive=True)
        return [lines.get(process, "") for process in found]


class User:
    """A user who submits jobs through the command line, from folders with awkward names and with a new bucket."""

    def __init__(self, engine: Engine, folder: Path) -> None:
        self.engine, self.code, self.home = engine, folder / "my $code 代码", folder / "home, 'sweet' \"$HOME\" %j 家"
        self.code.mkdir()
        self.bucket = Bucket(engine.store)
        self.env = {**engine.store.env, "MSLAUNCH_HOME": str(self.home), "MSLAUNCH_CACHE_DIR": str(folder / "cache")}
        self.env["TOKEN"] = SECRET

    def write(self, script: str = "", options: Any = (), **keys: Any) -> Path:
        """Write a job with the back end's `options` and further `keys`. Its script can use `OUT` and `RANK`."""
        preamble = "import json, os, signal, sys, time\nfrom pathlib import Path\n"
        preamble += "OUT, RANK = Path(os.environ['MSLAUNCH_OUTPUT']), int(os.environ['RANK_ID'])\n"
        (self.code / "train.py").write_text(preamble + textwrap.dedent(script), "utf-8")
        outputs = [{"url": self.bucket.url("out")}]
        job: dict[str, Any] = {"name": "test", "command": "python train.py", "outputs": outputs}
        job |= self.engine.job_keys | keys
        job[job["backend"]] = job.get(job["backend"], {}) | dict(options)
        (self.code / "job.yaml").write_text(yaml.safe_dump(job, allow_unicode=True), "utf-8")
        return self.code / "job.yaml"

    def move_keys_to_a_profile(self) -> None:
        lines = [f"{name.lower()} = {self.env.pop(name)}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
        file = self.code.with_name("credentials")
        file.write_text("\n".join(["[team]", *lines]))
        self.env |= {"AWS_SHARED_CREDENTIALS_FILE": str(file), "AWS_PROFILE": "team"}

    def mslaunch(self, *arguments: Any) -> subprocess.CompletedProcess[str]:
        return self.engine.mslaunch(list(map(str, arguments)), self.env)

    def ask(self, *arguments: Any) -> dict[str, Any]:
        """Run an mslaunch command with --json, and return its answer with `returncode` and `stderr` added."""
        done = self.mslaunch(*arguments, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout) | {"returncode": done.returncode, "stderr": done.stderr}

    def submit(self, script: str = "", *flags: str, **keys: Any) -> dict[str, Any]:
        """Write a job, submit it with the command-line `flags`, and return its status."""
        return self.ask("submit", self.write(script, **keys), *flags)

    def succeed(self, script: str = "", **keys: Any) -> dict[str, Any]:
        status = self.submit(script, **keys)
        assert (status["state"], status["returncode"]) == ("succeeded", 0), status["stderr"] + str(status)
        return status

    def refusal(self, script: str = "", **keys: Any) -> str:
        """What the user is told of a job that cannot run."""
        done = self.mslaunch("submit", self.write(script, **keys))
        assert done.returncode == 1 and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def follow(self, job_id: str) -> tuple[str, dict[str, Any]]:
        """The log and the status, once the job has ended."""
        return self.mslaunch("logs", job_id, "-f").stdout, self.ask("status", job_id)

    def await_status(self, job_id: str, condition: Callable[[dict[str, Any]], Any], seconds: float = 150) -> None:
        """Ask for the status of a job or a sweep until it meets `condition`."""
        deadline, status = time.monotonic() + seconds, self.ask("status", job_id)
        while not condition(status):
            assert time.monotonic() < deadline, f"After {seconds}s the status is {status}"
            time.sleep(0.5)
            status = self.ask("status", job_id)

    def kill_submitter(self, job_id: str) -> None:
        """Kill the one process that a detached job with `retries` leaves on the submitting machine."""

        def retriers() -> list[psutil.Process]:
            commands = ((each, " ".join(each.info["cmdline"] or [])) for each in psutil.process_iter(["cmdline"]))
            return [each for each, line in commands if "launcher.client.retrier" in line and line.endswith(job_id)]

        found = retriers()  # There are two while it is starting another program.
        assert found
        for retrier in found:
            with contextlib.suppress(psutil.NoSuchProcess):
                retrier.kill()
        wait_until(lambda: not retriers(), "the retrier to end")

    def await_output(self, name: str) -> None:
        wait_until(lambda: self.bucket.keys(f"out/{name}"), f"the output {name}", 150)
