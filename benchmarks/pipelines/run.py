"""The dataset functions of real models, unedited, under MindSpore's engine and under mslaunch's.

    python benchmarks/pipelines/run.py CHECKOUTS DATA --photos FOLDER    # the first time; it fills DATA
    python benchmarks/pipelines/run.py CHECKOUTS DATA [--models SSD VIT] [--limits]

CHECKOUTS holds clones of mindspore-ai/models, mindspore-lab/mindcv and mindspore-lab/mindyolo. FOLDER has a thousand
ImageNet photographs. The models need the packages in requirements.txt, beside this file.

`--limits` adds two columns. "Bare loop" is the ratio to MindSpore of the model's own functions alone, with no engine
and no built-in transform around them, on every core: about the most that an engine can reach. "Overhead" is the share
of mslaunch's CPU time, in all its processes, that is spent neither in those functions nor in its transforms.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from models import EXTRAS, MODELS

TRIAL = Path(__file__).with_name("trial.py")


def trial(name: str, engine: str, options: argparse.Namespace) -> dict[str, float]:
    command = [sys.executable, TRIAL, name, engine, options.checkouts.resolve(), options.data.resolve()]
    # MindSpore's MixUpBatch now and then fails on a random number of its own.
    for _ in range(3 if engine == "mindspore" else 1):
        done = subprocess.run(command, capture_output=True, text=True, timeout=600)
        if not done.returncode:
            return json.loads(done.stdout.splitlines()[-1])
    raise SystemExit(f"{name} failed under {engine}:\n{done.stderr[-3000:]}")


def rate(result: dict[str, float]) -> float:
    return result["amount"] / result["seconds"]


def compare(name: str, options: argparse.Namespace) -> float:
    """Print a row of the table, and return its ratio."""
    rounds = [[trial(name, engine, options) for engine in ("mindspore", "mslaunch")] for _ in range(options.rounds)]
    peer, own = (median(map(rate, results)) for results in zip(*rounds))
    ratios = [rate(ours) / rate(theirs) for theirs, ours in rounds]
    cpu_ratio = median(theirs["cpu"] / ours["cpu"] for theirs, ours in rounds)
    spread = f"{median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"
    cells = [name, f"{peer:,.0f}", f"{own:,.0f}", spread, f"{cpu_ratio:.2f}"]
    if options.limits:
        bare, counted = trial(name, "bare loop", options), trial(name, "overhead", options)
        cells += [
            f"{rate(bare) / peer:.2f}" if bare["seconds"] else "",
            f"{1 - counted['useful'] / counted['cpu']:.0%}",
        ]
    print(f"| {' | '.join(cells)} |", flush=True)
    return median(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("checkouts", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--photos", type=Path)
    parser.add_argument("--models", nargs="*", choices=[*MODELS, *EXTRAS], default=[*MODELS, *EXTRAS])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--limits", action="store_true", help="also time the model's own functions, and the overhead")
    options = parser.parse_args()
    if options.photos:
        from sample_data import prepare

        prepare(options.photos, options.data)
    titles = ["Model", "MindSpore, rows/s", "mslaunch, rows/s", "Ratio (range)", "In CPU time"]
    titles += ["Bare loop", "Overhead"] if options.limits else []
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    ratios = {name: compare(name, options) for name in options.models}
    counted = [ratio for name, ratio in ratios.items() if name in MODELS]
    if counted:
        print(f"\nGeometric mean: {geometric_mean(counted):.2f}")


if __name__ == "__main__":
    main()
