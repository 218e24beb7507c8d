"""What the launcher adds to a script that does nothing, beside that script run bare.

Usage: python benchmarks/launch.py [--bucket s3://BUCKET]

With --bucket, and the AWS variables set, it also times jobs whose record and outputs are in that bucket.
"""

import argparse
import os
import shlex
import statistics
import sys
import tempfile
from pathlib import Path

from harness import measure

SCRIPT = "open(__import__('os').environ.get('MSLAUNCH_OUTPUT', '.') + '/result', 'w').write('done')"
ONE_DIES = 'trap "" TERM; test $RANK = 0 && sleep 600; sleep 0.5; exit 1'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bucket")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(MSLAUNCH_HOME=f"{folder}/home", MSLAUNCH_CACHE_DIR=f"{folder}/cache")
        code = Path(folder, "code")
        code.mkdir()
        os.chdir(code)
        Path("train.py").write_text(SCRIPT)
        Path("job.yaml").write_text("name: trivial\ncommand: python train.py\n")
        mslaunch = [sys.executable, "-m", "mslaunch"]
        contenders = {
            "`python train.py`": [sys.executable, "train.py"],
            "`mslaunch --help`": [*mslaunch, "--help"],
            "Local job": [*mslaunch, "submit"],
            "Local job, two nodes": [*mslaunch, "submit", "--set", "nodes=2"],
        }
        if options.bucket:
            in_bucket = [*mslaunch, "submit", "--set", f"outputs.0.url={options.bucket}/{{job_id}}"]
            contenders |= {"Job in a bucket": in_bucket, "Job in a bucket, two nodes": [*in_bucket, "--set", "nodes=2"]}
            failing = shlex.join([*in_bucket, "--set", "nodes=2", "--set", f"command={ONE_DIES}"])
            contenders["The same; one rank fails, the other ignores SIGTERM"] = ["sh", "-c", f"! {failing}"]
        seconds: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(options.rounds):
            for name, command in contenders.items():
                seconds[name].append(1 / measure(command, amount=1).rate)
    bare = statistics.median(seconds["`python train.py`"])
    print("| Command | Seconds (range) | Added to the bare script |\n|---|---|---|")
    for name, own in seconds.items():
        median = statistics.median(own)
        print(f"| {name} | {median:.2f} ({min(own):.2f}-{max(own):.2f}) | {median - bare:.2f} |")


if __name__ == "__main__":
    main()
