"""Every transform beside MindSpore's: python benchmarks/transforms.py [FAMILY ...] [--pipeline] [--only REGEX]

A family is a file in transform_cases/ whose `cases(ds)` yields (title, transform, inputs) for either library's
`dataset` module. By default each transform is called directly, with the process held to one core. With --pipeline it
runs in `map` on two workers.
"""

import argparse
import gc
import importlib
import math
import os
import re
import runpy
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

FAMILIES = Path(__file__).parent / "transform_cases"
LIBRARIES = ("mindspore.dataset", "mslaunch.pipeline")


def fresh(inputs: tuple) -> tuple:
    """MindSpore writes to boxes, so small inputs are copied, for both libraries."""
    return tuple([each.copy() if getattr(each, "nbytes", math.inf) < 1024 else each for each in inputs])


def time_calls(transform: Callable, inputs: tuple, seconds: float, clock: Callable[[], float]) -> float:
    """Seconds a call."""
    transform(*fresh(inputs))
    start, calls = clock(), 0
    while not calls or clock() - start < seconds:
        transform(*fresh(inputs))
        calls += 1
    return (clock() - start) / calls


def time_rows(ds, transform: Callable, inputs: tuple, seconds: float) -> float:
    """Seconds a row over a whole epoch, since either engine may work far ahead of the reader."""
    values = tuple(map(np.array, inputs))
    names = [f"in_{index}" for index in range(len(values))]
    operations = [ds.vision.ToPIL(), transform] if hasattr(inputs[0], "getbands") else [transform]
    result = transform(*fresh(inputs))
    results = [f"out_{index}" for index in range(len(result) if isinstance(result, tuple) else 1)]
    count = 4 + int(seconds / (time_calls(transform, inputs, 0.002, time.perf_counter) + 1e-4))
    source = ds.GeneratorDataset(lambda: (fresh(values) for _ in range(count)), names, shuffle=False)
    mapped = source.map(operations, names, results, num_parallel_workers=2)
    start = time.perf_counter()
    for _ in mapped.create_tuple_iterator(num_epochs=1, output_numpy=True):
        pass
    return (time.perf_counter() - start) / count


def sweep(options: argparse.Namespace) -> dict[str, float]:
    """Prints a row for each transform. The libraries take turns on it, since the host's speed drifts by the second."""
    libraries = [importlib.import_module(name) for name in LIBRARIES]
    clock = time.process_time if options.cpu_time else time.perf_counter
    gc.freeze()

    def measure(ds, transform: Callable, inputs: tuple) -> float:
        if options.pipeline:
            return time_rows(ds, transform, inputs, options.seconds)
        return time_calls(transform, inputs, options.seconds, clock)

    print("| Transform | MindSpore, µs | mslaunch, µs | Speed against MindSpore (range) |\n|---|---|---|---|")
    medians = {}
    for family in options.families:
        cases = runpy.run_path(FAMILIES / f"{family}.py")["cases"]
        for pair in zip(*map(cases, libraries)):
            title = pair[0][0]
            if not re.search(options.only, title):
                continue
            rounds = [
                [measure(ds, *case[1:]) * 1e6 for ds, case in zip(libraries, pair)] for _ in range(options.rounds)
            ]
            ratios = [theirs / ours for theirs, ours in rounds]
            medians[title] = statistics.median(ratios)
            theirs, ours = np.median(rounds, axis=0)
            spread = f"{min(ratios):.2f}-{max(ratios):.2f}"
            print(f"| {title} | {theirs:,.0f} | {ours:,.0f} | {medians[title]:.2f} ({spread}) |", flush=True)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=sorted(path.stem for path in FAMILIES.glob("*.py")))
    parser.add_argument("--only", default="", help="only the titles that match")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.025, help="for each transform in each round")
    parser.add_argument("--pipeline", action="store_true")
    parser.add_argument("--cpu-time", action="store_true", help="for direct calls on a busy machine")
    options = parser.parse_args()
    if not options.pipeline:
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    medians = sweep(options)
    slowest = sorted(medians, key=medians.__getitem__)[:5]
    print(f"\nGeometric mean of {len(medians)}: {statistics.geometric_mean(medians.values()):.2f}.")
    print("Slowest: " + "; ".join(f"{title} ({medians[title]:.2f})" for title in slowest))


if __name__ == "__main__":
    main()
