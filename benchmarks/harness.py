"""Runs contenders in turn, each round in a fresh process, and prints their rates as ratios to a peer.

Host speed drifts, so only ratios within one round count. A contender is a command. If its last line of output is
`{"amount": ..., "seconds": ...}` (see `report`), that gives its rate; otherwise `amount` over its wall time does.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Reading:
    rate: float
    cpu_seconds: float
    peak_mb: float


def report(amount: float, seconds: float) -> None:
    """Called last by a contender that times itself, to leave out its start-up."""
    print(json.dumps({"amount": amount, "seconds": seconds}))


def measure(command: Sequence[str | Path], amount: float | None = None) -> Reading:
    """CPU time and peak memory are the whole process's, start-up included; memory is that of the largest process."""
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        raise SystemExit(f"{command} failed:\n{output}")
    if amount is None:
        timed = json.loads(output.splitlines()[-1])
        amount, seconds = timed["amount"], timed["seconds"]
    return Reading(amount / seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def compare(
    title: str,
    contenders: Mapping[str, Sequence[str | Path]],
    rounds: int,
    amount: float | None = None,
    before_each: Callable[[], object] = lambda: None,
) -> dict[str, list[Reading]]:
    """Print a Markdown table in which the first contender is the peer."""
    readings: dict[str, list[Reading]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, command in contenders.items():
            before_each()
            readings[name].append(measure(command, amount))
    peer = next(iter(contenders))
    print(f"\n| {title} | Rate | Against {peer} (range) | CPU s | Peak MB |\n|---|---|---|---|---|")
    for name, own in readings.items():
        ratios = [mine.rate / theirs.rate for mine, theirs in zip(own, readings[peer])]
        print(
            f"| {name} | {statistics.median(r.rate for r in own):,.0f} "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}) "
            f"| {statistics.median(r.cpu_seconds for r in own):.1f} | {max(r.peak_mb for r in own):.0f} |",
            flush=True,
        )
    return readings
