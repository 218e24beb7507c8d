"""Submits unedited launch scripts of mindspore-ai/models, with a stand-in for training, and checks each job.

See docs/performance.md. A plain shell says how many ranks a script starts. Exits 1 if a job falls short.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import select
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent))  # for a caller that runs this file through runpy

from table import update_table

SAMPLE = 30
DEADLINE = 120
STAND_IN = Path(__file__).with_name("stand_in.py")
TRAINING_PROGRAM = re.compile(r"python.*?(\w*train\w*\.py)")
# These need OpenMPI, or would reach beyond the job.
LEFT_OUT = re.compile("mpirun|ssh|kill|sudo|docker|pip |wget|curl")
# For each script: the folder to start in, as seen from the model's, and the arguments that its usage asks for.
CALLS = {
    "DeepSpeech2": (".", ""),
    "DeepLabv3": ("scripts", "FILE"),
    "inceptionv3": (".", "DIR DIR"),
    "PointNet2": (".", "FILE DIR saved"),
    "Unet": (".", "DIR FILE"),
    "LSTM": ("scripts", "FILE 8 DIR DIR"),
    "jasper": (".", "8 0 FILE"),
    "AlphaPose": ("scripts", "FILE"),
    "CascadeRCNN": ("scripts", "FILE FILE"),
    "EGnet": ("scripts", "8 FILE"),
    "GENet_Res50": ("scripts", "FILE DIR True True"),
    "LearningToSeeInTheDark": ("scripts", "FILE DIR"),
    "Non_local": (".", "DIR DIR DIR FILE saved 0"),
    "Pix2Pix": ("scripts", "GPU 0"),
    "ResNeXt": (".", "0 DIR FILE"),
    "StackedHourglass": (".", "0 DIR DIR"),
    "aecrnet": ("script", "DIR name FILE"),
    "cnn_direction_model": (".", "0 DIR"),
    "densenet": (".", "8 FILE densenet121 imagenet DIR FILE"),
    "fastflow": ("scripts", "DIR FILE bottle 0"),
    "inception_resnet_v2": (".", "FILE DIR"),
    "nas-fpn": (".", "8 FILE DIR"),
    "psenet": (".", "FILE FILE FILE"),
    "res2net_faster_rcnn": ("scripts", "FILE res2net_v1_50 DIR"),
    "rfcn": ("scripts", "0 FILE DIR"),
    "squeezenet": (".", "squeezenet cifar10 0 DIR"),
    "tall": (".", "FILE DIR"),
    "wideresnet": ("scripts", "DIR FILE label"),
    "albert": (".", "0 1 DIR"),
    "seq2seq": ("scripts", "FILE"),
}
# The scripts share out a large server's cores. To count their ranks in a plain shell, this ignores which.
LENIENT_TASKSET = '#!/bin/sh\nshift 2\nexec "$@"\n'


def chosen(zoo: Path) -> list[Path]:
    """Evenly spread, by path, over the scripts that start a training program."""
    scripts = [script for part in ("official", "research") for script in sorted((zoo / part).rglob("run*train*.sh"))]
    texts = {script: script.read_text(errors="replace") for script in scripts}
    fit = [script for script, text in texts.items() if TRAINING_PROGRAM.search(text) and not LEFT_OUT.search(text)]
    return fit[:: len(fit) // SAMPLE][:SAMPLE]


def prepare(script: Path, code: Path) -> str:
    """Copy the model with the stand-in in it, and return the command that launches it."""
    model = script.parents[1]
    # A job would install the requirements, which the stand-in does not need.
    unused = shutil.ignore_patterns("*.png", "*.jpg", "*.gif", "infer", "pip-requirements.txt")
    shutil.copytree(model, code, ignore=unused)
    for name in TRAINING_PROGRAM.findall(script.read_text()):
        shutil.copy(STAND_IN, code / name)
    (code / "data").mkdir(exist_ok=True)
    (code / "data/file.json").write_text("{}")
    start, arguments = CALLS[model.name]
    arguments = arguments.replace("FILE", "$GIVEN/file.json").replace("DIR", "$GIVEN")
    return f"GIVEN=$PWD/data; cd {start}; bash {os.path.relpath(script, model / start)} {arguments}"


def ranks_in_plain_shell(script: Path, variables: dict[str, str]) -> int:
    with tempfile.TemporaryDirectory() as scratch:
        code = Path(scratch, "code")
        command = prepare(script, code)
        # Every process inherits one end of the pipe, so it closes when the last of them has ended.
        ended, held = os.pipe()
        options = {"cwd": code, "env": os.environ | variables, "capture_output": True, "timeout": DEADLINE}
        subprocess.run(["bash", "-c", command], pass_fds=[held], **options)
        os.close(held)
        select.select([ended], [], [], DEADLINE)
        os.close(ended)
        return len(list(Path(scratch).rglob("stand_in_*.ckpt")))


def submitted(script: Path, variables: dict[str, str]) -> tuple[int, str, int]:
    """The exit code of `mslaunch submit`, what it printed, and how many checkpoints were stored."""
    with tempfile.TemporaryDirectory() as scratch:
        code, stored = Path(scratch, "code"), Path(scratch, "stored")
        job = {"name": "zoo", "command": prepare(script, code), "outputs": [{"url": str(stored)}], "env": variables}
        (code / "job.yaml").write_text(json.dumps(job | {"timeout": DEADLINE}))
        done = subprocess.run(
            [sys.executable, "-m", "mslaunch", "submit", str(code / "job.yaml")],
            env=os.environ | {"MSLAUNCH_HOME": f"{scratch}/home"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return done.returncode, done.stdout, len(list(stored.rglob("stand_in_*.ckpt")))


def verdict(is_right: bool, code: int, log: str, checkpoints: int) -> str:
    if is_right:
        return "ok"
    print(log, file=sys.stderr)
    return f"exit {code}, {log.count('stand-in finished')} logs, {checkpoints} checkpoints"


def result_of(script: Path, lenient: dict[str, str]) -> dict[str, str]:
    ranks = ranks_in_plain_shell(script, lenient)
    started_here = ranks_in_plain_shell(script, {}) if "taskset" in script.read_text() else ranks
    row = {"ranks": str(ranks), "started by a plain shell": str(started_here)}
    code, log, checkpoints = submitted(script, {})
    is_whole = code == 0 and log.count("stand-in finished") == checkpoints == ranks > 0
    row["training"] = verdict(is_whole, code, log, checkpoints)
    code, log, checkpoints = submitted(script, {"STAND_IN_FAILS": "1"})
    row["failing"] = verdict(code != 0 and "stand-in failed" in log, code, log, checkpoints)
    return row


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a checkout of mindspore-ai/models")
    parser.add_argument("--only", default="", help="a regular expression for the scripts to run")
    parser.add_argument("--csv", type=Path, help="a table of results, in which these scripts' rows are replaced")
    options = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as tools:
        Path(tools, "taskset").write_text(LENIENT_TASKSET)
        Path(tools, "taskset").chmod(0o755)
        for script in chosen(options.zoo):
            name = str(script.relative_to(options.zoo))
            if re.search(options.only, name):
                rows.append({"script": name, **result_of(script, {"PATH": f"{tools}:{os.environ['PATH']}"})})
                print(*rows[-1].values(), sep=" | ", flush=True)
                if options.csv:
                    update_table(options.csv, rows[-1:])
    return int(any(value.startswith("exit") for row in rows for value in row.values()))


if __name__ == "__main__":
    sys.exit(main())
