"""The peak memory and the time of `mslaunch metrics` on a job with a large log.

python benchmarks/metrics.py --megabytes 1000
"""

import argparse
import json
import sys
import tempfile

from harness import measure

from mslaunch.launcher.records.documents import Outcome, Submission
from mslaunch.launcher.records.record import Record

CHUNK_BYTES = 4 << 20  # The largest that a record can hold.
WARNING = "[WARNING] DEVICE(4242,7f00,python):2026-01-01-00:00:00.000.000 [kernel_select.cc:100] " + "words " * 25
STEPS_AN_EPOCH = 5000


def write_log(record: Record, size: int) -> None:
    """Each step prints two warnings of MindSpore's and a line with two metrics."""
    record.put_submission(Submission(id="large-0", spec={"name": "large", "command": "true"}, code_digest=""))
    attempt = record.attempt(1)
    attempt.put_outcome(Outcome())
    noise = 2 * f"{json.dumps([0, 1800000000.123, WARNING + chr(10)])}\n".encode()
    rows, chunk, written, count = bytearray(), 0, 0, 0
    while written < size:
        epoch, step = divmod(count, STEPS_AN_EPOCH)
        count += 1
        line = (
            f"Epoch: [{epoch + 1}/900], batch: [{step + 1}/5000], loss: {count**-0.2:.6f}, lr: 0.100000, time: 0.2s\n"
        )
        rows += noise + f"{json.dumps([0, 1800000000.123, line])}\n".encode()
        written += len(line) + 2 * (len(WARNING) + 1)
        if len(rows) >= CHUNK_BYTES or written >= size:
            attempt.put_log(0, chunk, bytes(rows))
            rows, chunk = bytearray(), chunk + 1
    print(f"{written / 1e6:,.0f} MB of text, {3 * count:,} lines, {count:,} steps")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as folder:
        record = Record.of(folder, "large-0")
        write_log(record, megabytes * 10**6)
        reading = measure([sys.executable, "-m", "mslaunch", "metrics", record.url, "--json"], amount=megabytes)
    print(f"Peak memory {reading.peak_mb:.0f} MiB, {reading.cpu_seconds:.0f} s of CPU")


if __name__ == "__main__":
    main()
