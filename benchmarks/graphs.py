"""Graph queries beside MindSpore 2.0's: python benchmarks/graphs.py MINDSPORE2_PYTHON

docs/development/README.md says how to make that Python. This file runs under it too, so it keeps to Python 3.9.
"""

import importlib
import json
import statistics
import subprocess
import sys
import time

import numpy as np

NODES, EDGES, BATCH, ROUNDS = 20_000, 200_000, 1024, 3


def seconds_of(library: str) -> dict:
    ds = importlib.import_module(library)
    rng = np.random.default_rng(0)
    edges, features = rng.integers(NODES, size=(2, EDGES), dtype=np.int32), rng.random((NODES, 64), np.float32)
    nodes = rng.integers(NODES, size=BATCH).tolist()
    build, start = ds.Graph, time.perf_counter()
    graph = build(edges, node_feat={"x": features})
    graph.get_all_neighbors([0], "0")  # what either leaves to the first query
    seconds = {"Building": time.perf_counter() - start}
    queries = {
        "get_all_neighbors": lambda: graph.get_all_neighbors(nodes, "0"),
        "get_sampled_neighbors, 10 then 5": lambda: graph.get_sampled_neighbors(nodes, [10, 5], ["0", "0"]),
        "get_neg_sampled_neighbors, 20": lambda: graph.get_neg_sampled_neighbors(nodes, 20, "0"),
        "get_node_feature": lambda: graph.get_node_feature(nodes, ["x"]),
        "random_walk, 10 steps": lambda: graph.random_walk(nodes, [0] * 10),
        "random_walk, biased": lambda: graph.random_walk(nodes, [0] * 10, 2.0, 0.5),
    }
    for title, query in queries.items():
        start, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - start < 0.1:
            query()
            calls += 1
        seconds[title] = (time.perf_counter() - start) / calls
    return seconds


def main(python: str) -> None:
    commands = (
        [python, __file__, "--run", "mindspore.dataset"],
        [sys.executable, __file__, "--run", "mslaunch.pipeline"],
    )
    rounds = [[json.loads(subprocess.check_output(c).splitlines()[-1]) for c in commands] for _ in range(ROUNDS)]
    print("| Query | MindSpore, ms | mslaunch, ms | Speed against MindSpore (range) |\n|---|---|---|---|")
    for title in rounds[0][0]:
        theirs, ours = (statistics.median(each[side][title] for each in rounds) * 1000 for side in (0, 1))
        ratios = sorted(each[0][title] / each[1][title] for each in rounds)
        spread = f"{statistics.median(ratios):.1f} ({ratios[0]:.1f}-{ratios[-1]:.1f})"
        print(f"| {title} | {theirs:,.2f} | {ours:,.2f} | {spread} |")


if __name__ == "__main__":
    if len(sys.argv) == 3 and sys.argv[1] == "--run":
        print(json.dumps(seconds_of(sys.argv[2])))
    elif len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        sys.exit(__doc__)
