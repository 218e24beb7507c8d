"""`mslaunch submit` inside a container with Docker's default settings, which forbid user namespaces."""

import contextlib
from pathlib import Path

import pytest
import yaml
from backends.enclosure import IMAGE

from support import ROOT

FIXED_PATHS = """
import os
assert len(os.listdir("/cache/sfs/data/imagenet/train")) > 1
os.makedirs("/cache/saved")
for path in ("/cache/output/result", "/cache/saved/model.bin"):
    with open(path, "w") as file:
        file.write(str(os.geteuid()))
"""


@contextlib.contextmanager
def default_container(engine, folder, uid, command):
    """Yields a function that runs a shell line in it. /job has a job file, and is `folder` outside."""
    c2net = pytest.importorskip("c2net")
    job = {
        "name": "fixed",
        "command": command,
        "datasets": [{"url": "/source/jobs/imagenet/photos", "path": "/cache/sfs/data/imagenet"}],
        "outputs": [{"url": "/results"}],
    }
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    folder.chmod(0o755)
    volumes = {ROOT: "/source", folder: "/job", Path(c2net.__file__).parent: "/packages/c2net"}
    options = [f"--volume={source}:{target}:ro" for source, target in volumes.items()]
    options += [
        "--env=PYTHONPATH=/source/src:/packages",
        "--env=HOME=/tmp",
        "--workdir=/job",
        "--init",
        "--network=none",
    ]
    name = engine.run("docker", "run", "--detach", *options, IMAGE, "sleep", "300").stdout.strip()

    def run(line, user=uid, code=0):
        done = engine.run("docker", "exec", f"--user={user}", name, "sh", "-c", line, check=False)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout + done.stderr

    try:
        run("install -d -m 777 /results", user=0)
        yield run
    finally:
        engine.run("docker", "rm", "--force", name)


def submit_inside(run, uid):
    """An ordinary user is told one command, and runs it. /cache is then left as it was."""
    if uid:
        command = run("python3 -m mslaunch submit job.yaml", code=1).split("Run `sudo ")[1].partition("`")[0]
        run(command, user=0)
    assert "uses this machine's real /cache" in run("python3 -m mslaunch submit job.yaml")
    assert run("ls -A /cache" if uid else "test ! -e /cache") == ""
