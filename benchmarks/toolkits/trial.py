"""Takes each toolkit's job through `init`, `check` and `submit`, kills it in its second epoch, and sees it resume.

    python benchmarks/toolkits/trial.py CHECKOUTS s3://BUCKET/PREFIX [TOOLKIT[=PYTHON] ...]

CHECKOUTS has a folder for each toolkit. PYTHON is that of a virtual environment with what the toolkit needs, and by
default this one. The store's address and keys come from the usual AWS variables.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import yaml

JOBS = Path(__file__).parents[2] / "jobs"
MOST_SECONDS = 900


class Signs(NamedTuple):
    """What a toolkit's log and outputs show."""

    second_epoch: str  # A line of its second epoch.
    resumed: str  # The line that says that it loaded the first epoch's checkpoint.
    first_epoch: str | None  # A line that must not come again after that, if the toolkit can skip finished epochs.
    last_checkpoint: str


TOOLKITS = {
    "mindcv": Signs(
        r"Epoch: \[2/2\]", r"Resume training from .*-1_6.ckpt, last step: 6", r"Epoch: \[1/2\]", "-2_6.ckpt"
    ),
    "mindyolo": Signs(r"Epoch 2/2", r"Pretrain model load from .*/tiny-1_6.ckpt", None, "/tiny-2_6.ckpt"),
    "mindocr": Signs(r"epoch: \[2/2\]", r"Resume train from epoch: 2", r"epoch: \[1/2\]", "e2.ckpt"),
    "mindformers": Signs(r"Epoch:\[ *2/", r"dataset skip 128 steps", r"Epoch:\[ *1/", "-2_128.ckpt"),
}


class Failed(Exception):
    pass


def mslaunch(*words: str) -> list[str]:
    return [sys.executable, "-m", "mslaunch", *words]


def try_toolkit(name: str, checkout: Path, python: str, root: str, folder: Path) -> str:
    """Returns the evidence that the job resumed, or raises Failed."""
    env = os.environ | {"PATH": os.pathsep.join([os.path.dirname(os.path.abspath(python)), os.environ["PATH"]])}

    def run(command: list[str]) -> str:
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=MOST_SECONDS)
        if done.returncode:
            raise Failed(f"{shlex.join(command)}:\n{done.stdout}{done.stderr}")
        return done.stdout if "--json" in command else done.stdout + done.stderr

    shutil.copytree(JOBS / name, folder, ignore=shutil.ignore_patterns("toolkit", "data", "runs"))
    shutil.copytree(checkout, folder / "toolkit", ignore=shutil.ignore_patterns(".git"))
    run([sys.executable, "make_data.py", "data"])
    run(mslaunch("cp", "data", f"{root}/data"))

    # The job that runs is the one that `init` writes. The example only gives the script and its arguments.
    example = yaml.safe_load((folder / "job.yaml").read_text())
    _, script, *arguments = shlex.split(example["command"])
    run(mslaunch("init", script, "-o", "guessed.yaml", "--", *arguments))
    job = ["guessed.yaml", "--json", f"--set=storage.root={root}"]
    findings = json.loads(run(mslaunch("check", *job, "--set=retries=1")))["findings"]
    if findings:
        raise Failed(f"check found {findings}")

    signs = TOOLKITS[name]
    job_id = submit_and_kill(mslaunch("submit", *job), folder, env, script, signs.second_epoch)
    later_log = run(mslaunch("resume", job_id))
    folder.with_suffix(".resumed.log").write_text(later_log)
    resumed = re.search(signs.resumed, later_log)
    if not resumed:
        raise Failed(f"it did not load its checkpoint:\n{later_log[-5000:]}")
    if signs.first_epoch and re.search(signs.first_epoch, later_log[resumed.end() :]):
        raise Failed("it trained its first epoch again")
    stored = re.findall(r"\S+\.ckpt", run(mslaunch("ls", "-r", f"{root}/runs/{job_id}")))
    if not any(file.endswith(signs.last_checkpoint) for file in stored):
        raise Failed(f"the last checkpoint is not among {stored}")
    return f"{resumed[0]!r}; {len(stored)} checkpoint files stored"


def submit_and_kill(command: list[str], folder: Path, env: dict[str, str], script: str, cue: str) -> str:
    """Kill the script as soon as it prints `cue`. Returns the job's id, once it has failed."""
    log, result = folder.with_suffix(".log"), folder.with_suffix(".json")
    deadline = time.monotonic() + MOST_SECONDS
    is_killed = False
    with log.open("w") as errors, result.open("w") as output:
        submit = subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=errors)
    try:
        while submit.poll() is None:
            if time.monotonic() > deadline:
                raise Failed(f"it took over {MOST_SECONDS} s; see {log}")
            if not is_killed and re.search(cue, log.read_text(errors="replace")):
                kill_script(script, env["MSLAUNCH_HOME"])
                is_killed = True
            time.sleep(0.05)
    finally:
        submit.terminate()
    if not is_killed or not submit.returncode:
        raise Failed(f"it was not killed in its second epoch:\n{log.read_text(errors='replace')[-5000:]}")
    return json.loads(result.read_text())["id"]


def kill_script(script: str, home: str) -> None:
    """The agent detaches from `submit`, so its processes are known by this trial's own MSLAUNCH_HOME."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if script in process.cmdline()[1:2] and process.environ().get("MSLAUNCH_HOME") == home:
                process.kill()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("root")
    parser.add_argument("toolkits", nargs="*", default=list(TOOLKITS))
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp(prefix="toolkits-"))
    os.environ |= {"MSLAUNCH_HOME": str(scratch / "home"), "MSLAUNCH_CACHE_DIR": str(scratch / "cache")}
    print(f"Job files and logs are kept in {scratch}")
    failures = 0
    for name, _, python in (word.partition("=") for word in options.toolkits):
        if name not in TOOLKITS:
            parser.error(f"{name} is not one of {', '.join(TOOLKITS)}")
        root = f"{options.root.rstrip('/')}/{name}"
        try:
            evidence = try_toolkit(name, options.checkouts / name, python or sys.executable, root, scratch / name)
            print(f"{name}: resumed, with {evidence}", flush=True)
        except Failed as failure:
            failures += 1
            print(f"{name}: FAILED: {failure}", flush=True)
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
