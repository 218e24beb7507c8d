"""Runs the dataset functions of mindspore-ai/models under MindSpore and mslaunch, and compares what they yield.

See README.md here. Exits 1 if a folder that runs on MindSpore fails or differs here.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import pickle
import re
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parents[1] / "tests"), str(HERE.parents[1] / "tests/pipeline")]

from comparison import differences, fixed_columns  # noqa: E402
from recipes import NOT_TRIED, Recipe, recipe_for  # noqa: E402
from selection import FIELDS, Function, chosen  # noqa: E402
from table import update_table  # noqa: E402
from trial import MINDSPORE, OLD_SPELLINGS, OURS, Outcome, attempt  # noqa: E402

from loaders.miniatures import write  # noqa: E402

RUNS = "runs"
DEADLINE = 90
PRELOADED = ["mindspore", "mindspore.mindrecord", "cv2", "pandas", "yaml"] + [
    f"mslaunch.pipeline.{name}" for name in ("datasets.dataset", "vision", "transforms")
]


def forked(work: Callable[[], Any], log: Path) -> Any:
    """The result of `work` in a process of its own, or None if that crashes or hangs."""
    answer = log.with_suffix(".answer")

    def child() -> None:
        os.setsid()
        with log.open("w") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        answer.write_bytes(pickle.dumps(work()))
        sys.stdout.flush()
        os._exit(0)

    answer.unlink(missing_ok=True)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(DEADLINE)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.join()
    return pickle.loads(answer.read_bytes()) if process.exitcode == 0 else None


def outcome_of(function: Function, recipe: Recipe, engine: str, zoo: Path, work: Path) -> Outcome:
    """Each engine gets fresh copies, since models write beside their code and their data."""
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch, "model")
        shutil.copytree(zoo / function.root, model, ignore=shutil.ignore_patterns("*.png", "*.jpg", "infer"))
        if not forked(lambda: write(Path(scratch, "data"), recipe.files()), work / "data.log"):
            raise SystemExit(f"The miniature could not be written. See {work}/data.log.")
        return forked(lambda: attempt(function, recipe, engine, model), work / f"{engine}.log") or {
            "process": f"crashed, or took over {DEADLINE} s"
        }


def status(outcome: Outcome) -> str:
    errors = [f"{mode}: {result}" for mode, result in outcome.items() if isinstance(result, str)]
    return errors[0] if errors else RUNS


def result_of(function: Function, zoo: Path, work: Path, reuse: bool) -> dict[str, str]:
    row = {"folder": function.folder, "field": function.field, "function": f"{function.file}:{function.name}"}
    recipe = recipe_for(function)
    if recipe is None:
        reason = NOT_TRIED.get(function.folder.partition("/")[2], "it has no recipe")
        return row | dict.fromkeys([MINDSPORE, OLD_SPELLINGS, OURS], f"not tried: {reason}")
    saved = work / "mindspore.pickle"
    if not (reuse and saved.exists()):
        work.mkdir(parents=True, exist_ok=True)
        plain = outcome_of(function, recipe, MINDSPORE, zoo, work)
        helped = plain if status(plain) == RUNS else outcome_of(function, recipe, OLD_SPELLINGS, zoo, work)
        saved.write_bytes(pickle.dumps((plain, helped)))
    plain, theirs = pickle.loads(saved.read_bytes())
    ours = outcome_of(function, recipe, OURS, zoo, work)
    found, compared = [], []
    for mode, readings in theirs.items():
        if isinstance(readings, str):
            continue
        if not isinstance(ours.get(mode), list):
            found.append(f"{mode}: runs on MindSpore only")
            continue
        found += [f"{mode}: {difference}" for difference in differences(readings, ours[mode])]
        compared.append(f"{mode}: {len(fixed_columns(readings))} of {len(readings[0].types)}")
    row |= {MINDSPORE: status(plain), OLD_SPELLINGS: status(theirs), OURS: status(ours)}
    return row | {"columns compared by value": "; ".join(compared), "differences": "; ".join(found)}


def summary(rows: list[dict[str, str]]) -> str:
    lines = [f"| Field | Folders | {MINDSPORE} | {OLD_SPELLINGS} | {OURS} | differ |", "|---" * 6 + "|"]
    for field in [*FIELDS.values(), "all"]:
        part = [row for row in rows if field in (row["field"], "all")]
        running = [sum(row[engine] == RUNS for row in part) for engine in (MINDSPORE, OLD_SPELLINGS, OURS)]
        counts = [len(part), *running, sum(bool(row.get("differences")) for row in part)]
        lines.append(f"| {field} | {' | '.join(map(str, counts))} |")
    return "\n".join(lines)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("zoo", type=Path, help="a checkout of mindspore-ai/models")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the logs and saved results")
    parser.add_argument("--only", default="", help="a regular expression for the folders to run")
    parser.add_argument("--reuse", action="store_true", help="take MindSpore's results from the last run in --work")
    parser.add_argument("--csv", type=Path, help="a table of results, in which these folders' rows are replaced")
    options = parser.parse_args()
    for name in PRELOADED:
        import_module(name)
    rows = []
    for function in chosen(options.zoo):
        if re.search(options.only, function.folder):
            row = result_of(function, options.zoo, options.work.resolve() / function.folder, options.reuse)
            print(function.folder, row[OLD_SPELLINGS], row[OURS], row.get("differences", ""), sep=" | ", flush=True)
            rows.append(row)
            if options.csv:
                update_table(options.csv, [row])
    print(summary(rows))
    return int(any(row.get("differences") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
