"""Submitting a sweep of 100 jobs beside submitting one, and the first page of `jobs` over 10,000 records in a bucket.

Usage: python benchmarks/many_jobs.py sweep
       python benchmarks/many_jobs.py fill --records s3://BUCKET/PREFIX
       python benchmarks/many_jobs.py list --records s3://BUCKET/PREFIX

`fill` writes the records of finished jobs that `list` reads. Both need the AWS variables.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mslaunch.launcher.records.documents import Launch, Outcome, Submission
from mslaunch.launcher.records.record import Record
from mslaunch.launcher.spec import JobSpec

SWEPT_JOBS = 100


def timed(*arguments: str) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "mslaunch", *arguments], stdout=subprocess.PIPE, text=True, check=True)
    return time.perf_counter() - start, done.stdout


def print_table(seconds: dict[str, list[float]]) -> None:
    print("| Command | Seconds (range) |\n|---|---|")
    for name, own in seconds.items():
        print(f"| {name} | {statistics.median(own):.2f} ({min(own):.2f}-{max(own):.2f}) |")


def time_submission(rounds: int) -> None:
    grid = ["--sweep", "n=" + ",".join(map(str, range(SWEPT_JOBS)))]
    contenders = {"Submit one job": [], f"Submit a sweep of {SWEPT_JOBS}": grid}
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    Path("job.yaml").write_text("name: trivial\ncommand: echo {n}\n")
    for _ in range(rounds):
        for name, options in contenders.items():
            took, printed = timed("submit", "--detach", *options)
            seconds[name].append(took)
            timed("cancel", printed.strip())  # It waits, so the next round has the machine to itself.
    print_table(seconds)
    one, sweep = map(statistics.median, seconds.values())
    print(f"\nThe sweep takes {sweep / one:.2f} times as long as one job.")


def fill(records: str, count: int) -> None:
    now = time.time()

    def write(number: int) -> None:
        name, submitted = f"model-{number % 1000}", now - 60 * (count - number)
        job_id = f"{name}-{os.urandom(4).hex()}"
        record = Record.of(records, job_id)
        spec = JobSpec(name=name, command="python train.py")
        record.put_submission(Submission(id=job_id, time=submitted, spec=spec, code_digest=""))
        record.attempt(1).put_launch(Launch(host="elsewhere", retries_left=0, time=submitted))
        record.attempt(1).put_outcome(Outcome(time=submitted + 30))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, range(count)))


def time_listing(records: str, rounds: int) -> None:
    seconds: dict[str, list[float]] = {}
    for options in ([], ["--state", "succeeded"], ["--since", "10m"], ["--name", "model-999"]):
        for _ in range(rounds):
            took, printed = timed("jobs", "--records", records, "--json", *options)
            name = f"`{' '.join(['jobs', *options])}`: {len(json.loads(printed))} shown"
            seconds.setdefault(name, []).append(took)
    print_table(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["sweep", "fill", "list"])
    parser.add_argument("--records")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.what != "sweep" and not options.records:
        parser.error(f"{options.what} needs --records")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MSLAUNCH_HOME=f"{folder}/home", MSLAUNCH_CACHE_DIR=f"{folder}/cache")
        Path(folder, "code").mkdir()
        os.chdir(Path(folder, "code"))
        if options.what == "sweep":
            time_submission(options.rounds)
        elif options.what == "fill":
            fill(options.records, options.count)
        else:
            time_listing(options.records, options.rounds)


if __name__ == "__main__":
    main()
