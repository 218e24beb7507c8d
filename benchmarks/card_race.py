"""Whether two jobs ever get one card, among racing submissions of which some are killed.

Usage: python benchmarks/card_race.py [--jobs 200] [--cards 8] [--at-once 16] [--seed 0]

The cards are a stand-in `nvidia-smi` that never shows a process, so mslaunch's locks alone keep the jobs apart. Each
script locks a file for each of its cards, and notes a clash if another script has that file.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from mslaunch import launcher

TOOL = '#!/bin/sh\ncase $1 in --query-gpu=*) for card in $(seq 0 {last}); do echo "$card, GPU-$card"; done;; esac\n'
SCRIPT = """
import fcntl, os, sys, time
notes, job = sys.argv[1], os.environ["MSLAUNCH_JOB_ID"]
cards = os.environ["CUDA_VISIBLE_DEVICES"].split(",")
files = [open(f"{notes}/card-{card}", "w") for card in cards]
try:
    for file in files:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    open(f"{notes}/clash-{job}", "w").close()
assert len(set(cards)) == int(sys.argv[2])
open(f"{notes}/started-{job}", "w").close()
time.sleep(float(sys.argv[3]))
"""
FATES = ["left alone"] * 3 + ["killed early", "killed while running"]
PATIENCE_SECONDS = 900


def run_one(folder: Path, cards: int, seed: str) -> tuple[str, str]:
    """Submit a job, perhaps kill its agent, and return its fate and how it ended."""
    chance = random.Random(seed)
    count, fate = chance.randint(1, min(3, cards)), chance.choice(FATES)
    seconds = PATIENCE_SECONDS if fate == "killed while running" else chance.uniform(0.1, 1)
    command = [sys.executable, "-S", "hold.py", str(folder / "notes"), str(count), str(seconds)]
    file = folder / f"{seed}.yaml"
    file.write_text(json.dumps({"name": "race", "code": "code", "command": command, "resources": {"gpus": count}}))
    submit = [sys.executable, "-m", "mslaunch", "submit", str(file), "--detach", "--json"]
    job = launcher.get_job(json.loads(subprocess.run(submit, capture_output=True).stdout)["id"])
    deadline = time.monotonic() + PATIENCE_SECONDS
    while fate == "killed while running" and not (folder / f"notes/started-{job.id}").exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{job.id} never got its cards: {job.status().reason}")
        time.sleep(0.1)
    if fate != "left alone":
        time.sleep(chance.uniform(0, 2))
        (agent,) = json.loads(Path(job.record_url, "attempts/1/launch.json").read_text())["handle"]
        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(agent["pid"])
            if job.record_url in process.cmdline():
                process.kill()
    return fate, job.wait(PATIENCE_SECONDS).state


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in (("--jobs", 200), ("--cards", 8), ("--at-once", 16), ("--seed", 0)):
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        for name in ("bin", "code", "notes"):
            (folder / name).mkdir()
        (folder / "bin/nvidia-smi").write_text(TOOL.format(last=options.cards - 1))
        (folder / "bin/nvidia-smi").chmod(0o755)
        (folder / "code/hold.py").write_text(SCRIPT)
        for name in ("CUDA_VISIBLE_DEVICES", "MSLAUNCH_RECORDS"):
            os.environ.pop(name, None)
        os.environ["PATH"] = f"{folder}/bin{os.pathsep}{os.environ['PATH']}"
        os.environ.update(MSLAUNCH_HOME=f"{folder}/home", MSLAUNCH_CARD_LOCKS=f"{folder}/locks")
        began = time.monotonic()
        with ThreadPoolExecutor(options.at_once) as pool:
            seeds = (f"{options.seed}-{index}" for index in range(options.jobs))
            ends = Counter(pool.map(lambda seed: run_one(folder, options.cards, seed), seeds))
        started, clashes = (len(list(folder.glob(f"notes/{kind}-*"))) for kind in ("started", "clash"))
    print("| Jobs | Ended as | Count |\n|---|---|---|")
    for (fate, state), count in sorted(ends.items()):
        print(f"| {fate} | {state} | {count} |")
    print(f"\n{started} scripts ran in {time.monotonic() - began:.0f} s. Those that shared a card: {clashes}")
    return int(clashes > 0 or ends["left alone", "failed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
