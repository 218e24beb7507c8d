"""How long after the last arrival a barrier has released every rank, on a folder and on MinIO.

Usage: python benchmarks/barrier.py [RANKS...]
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from mslaunch import storage
from support.servers import s3_server

ROUNDS = 6
FORK = multiprocessing.get_context("fork")


def delays(url: str, size: int) -> list[float]:
    """One for each round. Rank 0, whose lateness costs the most, is last in every other one."""
    arrived, left = FORK.RawArray("d", ROUNDS), FORK.RawArray("d", ROUNDS * size)
    together = FORK.Barrier(size)

    def work(rank: int) -> None:
        storage.barrier(url, rank=rank, size=size, timeout=60)
        for turn in range(ROUNDS):
            together.wait(60)
            if rank == turn % 2:
                time.sleep(1)
                arrived[turn] = time.monotonic()
            storage.barrier(url, rank=rank, size=size, timeout=60)
            left[turn * size + rank] = time.monotonic()

    ranks = [FORK.Process(target=work, args=(rank,)) for rank in range(size)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    assert not any(process.exitcode for process in ranks)
    return [max(left[turn * size : (turn + 1) * size]) - arrived[turn] for turn in range(ROUNDS)]


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, s3_server(f"{folder}/minio") as server:
        os.environ.update(server.env)
        bucket = server.new_bucket().url("sync")
        storage.barrier(bucket, rank=0, size=1)
        storage.exists(bucket)  # so that the ranks import nothing
        for size in map(int, sys.argv[1:] or (8, 64)):
            for name, url in (("folder", f"{folder}/sync"), ("MinIO", bucket)):
                found = delays(url, size)
                first, other = statistics.median(found[::2]), statistics.median(found[1::2])
                print(
                    f"{name}, {size} ranks: rank 0 last {first:.2f} s, another {other:.2f} s, worst {max(found):.2f} s",
                    flush=True,
                )


if __name__ == "__main__":
    main()
