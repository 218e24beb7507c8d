"""Times one model under one engine, and prints the result as JSON. `run.py` starts this afresh each time."""

from __future__ import annotations

import json
import os
import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from models import EXTRAS, MODELS, Model

import mslaunch


def enter(model: Model, checkouts: Path, engine: str) -> None:
    """Set the process up as the model's training script would find it. Both engines get the 1.x spellings."""
    os.environ["MSLAUNCH_ENGINE"] = "mindspore" if engine == "mindspore" else "mslaunch"
    mslaunch.activate()
    import mindspore.dataset  # noqa: F401

    if engine == "mindspore":
        _limit_workers_to_cores()
    os.chdir(checkouts / model.folder)
    sys.path[0], sys.dont_write_bytecode = os.getcwd(), True
    sys.argv = ["train.py", *model.arguments]
    vars(np).update(bool=bool, int=int, float=float)  # The models were written for an older NumPy.


def _limit_workers_to_cores() -> None:
    """MindSpore refuses more workers than there are cores, so it gets as many as there are."""
    from mindspore.dataset import Dataset
    from mindspore.dataset.core import validator_helpers
    from mindspore.dataset.engine import validators

    def store(dataset: Any, workers: int | None) -> None:
        vars(dataset)["_workers"] = workers and min(workers, len(os.sched_getaffinity(0)))

    validators.check_num_parallel_workers = validator_helpers.check_num_parallel_workers = lambda workers: None
    Dataset.num_parallel_workers = property(lambda dataset: vars(dataset).get("_workers"), store)


def cpu_seconds() -> float:
    """Of this process and its workers, living or ended."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(process.cpu_times()[:4]) for process in family)


def read(dataset: Any, rows: int, useful_seconds: Callable[[], float] = float) -> dict[str, float]:
    """The time includes starting the workers, which a script pays for once."""
    useful_before, cpu_before, began = useful_seconds(), cpu_seconds(), time.perf_counter()
    batches = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
    amount = sum(len(batch[0]) for batch in islice(batches, rows // dataset.get_batch_size()))
    # The useful time is read first, so that work which is still going on can only count as overhead.
    seconds, useful, cpu = time.perf_counter() - began, useful_seconds() - useful_before, cpu_seconds() - cpu_before
    return {"amount": amount, "batch": dataset.get_batch_size(), "seconds": seconds, "cpu": cpu, "useful": useful}


def main(name: str, engine: str, checkouts: str, data: str) -> None:
    import limits

    model = (MODELS | EXTRAS)[name]
    enter(model, Path(checkouts), engine)
    if engine == "bare loop":
        result = limits.bare_loop(lambda: read(model.create(Path(data)), model.rows), checkouts)
    elif engine == "overhead":
        useful_seconds = limits.count_useful_time(checkouts)
        result = read(model.create(Path(data)), model.rows, useful_seconds)
    else:
        result = read(model.create(Path(data)), model.rows)
    print(f"\n{json.dumps(result)}", flush=True)
    for worker in psutil.Process().children(recursive=True):
        worker.kill()
    os._exit(0)  # MindSpore can take seconds to stop a pipeline that was not read to its end.


if __name__ == "__main__":
    main(*sys.argv[1:])
