"""MindRecord beside MindSpore: reading and writing on disk, and the first row and transferred bytes from a bucket.

    python benchmarks/records.py prepare FOLDER    # 0.6 GB of synthetic rows, which MindSpore writes
    python benchmarks/records.py disk FOLDER
    python benchmarks/records.py cold FOLDER --url s3://bucket/prefix      # an empty cache, against MindSpore on disk
    python benchmarks/records.py upload FOLDER --url s3://bucket/prefix    # 2 GB for each row size
    python benchmarks/records.py bucket FOLDER --url s3://bucket/prefix

The store is the one in AWS_ENDPOINT_URL, and must be plain HTTP on this machine for `bucket` to count bytes.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from harness import compare, measure, report

SCHEMA = {"file_name": {"type": "string"}, "label": {"type": "int32"}, "data": {"type": "bytes"}}
ROWS = {3_000: 40_000, 110_000: 2_000}  # by bytes in a row
APIS = {
    "MindSpore": ("mindspore.dataset", "mindspore.mindrecord"),
    "mslaunch": ("mslaunch.pipeline", "mslaunch.pipeline.mindrecord"),
}
BUCKET_BYTES, BUCKET_FILES, RANKS = 2_000_000_000, 8, 4
RELAY = Path(__file__).with_name("relay.py")
PROXY = Path(__file__).parents[1] / "tests/support/faultproxy.py"


def make_rows(size: int, count: int) -> list[dict[str, Any]]:
    rng = np.random.default_rng(0)
    noise = rng.bytes(2 * size)
    lengths = rng.integers(size // 2, size * 3 // 2, count).tolist()
    return [{"file_name": f"{n:08}.jpg", "label": n % 1000, "data": noise[:length]} for n, length in enumerate(lengths)]


def write(api: str, path: str, size: int, count: int) -> float:
    writer, rows = import_module(APIS[api][1]).FileWriter(path, overwrite=True), make_rows(size, count)
    began = time.perf_counter()
    writer.add_schema(SCHEMA)
    for start in range(0, count, 500):
        writer.write_raw_data(rows[start : start + 500])
    writer.commit()
    return time.perf_counter() - began


def run_write(api: str, path: str, size: str) -> None:
    report(ROWS[int(size)], write(api, path, int(size), ROWS[int(size)]))


def run_read(api: str, path: str) -> None:
    """Opening and two shuffled epochs, row by row. Each side has two workers."""
    open_dataset = import_module(APIS[api][0]).MindDataset
    began = time.perf_counter()
    rows = open_dataset(path, num_parallel_workers=2).create_tuple_iterator(num_epochs=2, output_numpy=True)
    report(sum(1 for _ in range(2) for _ in rows), time.perf_counter() - began)


def run_epoch(api: str, path: str, ranks: str) -> None:
    """Opening and one shuffled epoch of the first rank, row by row."""
    open_dataset = import_module(APIS[api][0]).MindDataset
    began = time.perf_counter()
    dataset = open_dataset(path, num_parallel_workers=2, num_shards=int(ranks), shard_id=0)
    report(sum(1 for _ in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)), time.perf_counter() - began)


def bucket_dataset(url: str, file_count: int, shuffle: str, ranks: int, rank: int = 0) -> Any:
    import mslaunch.pipeline as ds

    keys = (os.environ[f"AWS_{name}"] for name in ("ENDPOINT_URL", "ACCESS_KEY_ID", "SECRET_ACCESS_KEY"))
    files = [f"{url}/{number}" for number in range(file_count)]
    return ds.OBSMindDataset(files, *keys, url, shuffle=ds.Shuffle(shuffle), num_shards=ranks, shard_id=rank)


def ends_of_epochs(url: str, ranks: int, epochs: int, rank: int) -> list[list[float]]:
    dataset = bucket_dataset(url, 1, "partial", ranks, rank)
    rows = dataset.create_tuple_iterator(num_epochs=epochs, output_numpy=True)
    arrivals = ([time.monotonic() for _ in rows] for _ in range(epochs))  # one clock for all processes
    return [[times[0], times[-1]] for times in arrivals]


def pauses(url: str, ranks: int, count: int) -> list[float]:
    """From the last row of an epoch on any rank, until every rank has a row of the next."""
    with ProcessPoolExecutor(ranks, get_context("spawn")) as pool:
        ends = list(pool.map(partial(ends_of_epochs, url, ranks, count + 1), range(ranks)))
    firsts, lasts = np.max(ends, axis=0).T
    return list(firsts[1:] - lasts[:-1])


def run_bucket(url: str, ranks: str, shuffle: str, extent: str) -> None:
    """The clock starts before the pipeline is imported."""
    began = time.perf_counter()
    dataset = bucket_dataset(url, BUCKET_FILES if extent == "first" else 1, shuffle, int(ranks))
    rows = dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
    if extent == "first":
        next(rows)
        amount = 1
    else:
        amount = sum(data.nbytes + name.size * 12 + label.nbytes for data, name, label in rows)
    print(json.dumps({"amount": amount, "seconds": time.perf_counter() - began}))
    rows.close()


def command(*words: Any) -> list[str]:
    return [sys.executable, __file__, "run", *map(str, words)]


def prepare(folder: Path, options: Any) -> None:
    for size, count in ROWS.items():
        for api in APIS:
            write(api, str(folder / f"{api}-{size}"), size, count)


def disk(folder: Path, options: Any) -> None:
    def clear() -> None:
        for path in folder.glob("written*"):
            path.unlink()

    for size in ROWS:
        for api in APIS:  # into the page cache
            with open(folder / f"{api}-{size}", "rb") as file:
                while file.read(1 << 20):
                    pass
        readers = {api: command("read", api, folder / f"MindSpore-{size}") for api in APIS}
        readers["mslaunch, with checksums"] = command("read", "mslaunch", folder / f"mslaunch-{size}")
        compare(f"Read, {size // 1000} KB rows/s", readers, options.rounds)
        writers = {api: command("write", api, folder / "written", size) for api in APIS}
        compare(f"Write, {size // 1000} KB rows/s", writers, options.rounds, before_each=clear)
    clear()


def cold(folder: Path, options: Any) -> None:
    """MindSpore's file of 3 KB rows, from a bucket that is 20 ms away."""
    from mslaunch import storage

    path, url, cache = folder / "MindSpore-3000", f"{options.url}/cold", folder / "cache"
    for suffix in ("", ".db"):
        storage.copy(f"{path}{suffix}", url + suffix)
    port = os.environ["AWS_ENDPOINT_URL"].rpartition(":")[2]
    with subprocess.Popen([sys.executable, RELAY, port, "20"], stdout=subprocess.PIPE, text=True) as relay:
        try:
            assert relay.stdout
            os.environ.update(AWS_ENDPOINT_URL=relay.stdout.readline().strip(), MSLAUNCH_CACHE_DIR=str(cache))
            for ranks in (RANKS, 1):
                readers = {
                    "MindSpore, on disk": command("epoch", "MindSpore", path, ranks),
                    "mslaunch, cold": command("epoch", "mslaunch", url, ranks),
                }
                clear = partial(shutil.rmtree, cache, ignore_errors=True)
                compare(f"One rank of {ranks}, rows/s", readers, options.rounds, before_each=clear)
        finally:
            relay.kill()


def upload(folder: Path, options: Any) -> None:
    """Each set is one file of MindSpore's, with its index, under eight names."""
    from mslaunch import storage

    for size in options.sizes:
        path = str(folder / "part")
        write("MindSpore", path, size, BUCKET_BYTES // BUCKET_FILES // size)
        for number in range(BUCKET_FILES):
            for suffix in ("", ".db"):
                storage.copy(path + suffix, f"{options.url}/{size}/{number}{suffix}")


def bucket(folder: Path, options: Any) -> None:
    cache = folder / "cache"
    os.environ["MSLAUNCH_CACHE_DIR"] = str(cache)

    def uncached(*words: Any) -> list[str]:
        shutil.rmtree(cache, ignore_errors=True)
        return command("bucket", *words)

    print("| First row from a cold 2 GB set | Ranks | Seconds (range) | Peak MB |\n|---|---|---|---|")
    for size in options.sizes:
        for ranks in (1, RANKS):
            runs = [measure(uncached(f"{options.url}/{size}", ranks, "global", "first")) for _ in range(options.rounds)]
            times = [1 / run.rate for run in runs]
            spread, peak = f"{min(times):.2f}-{max(times):.2f}", max(run.peak_mb for run in runs)
            print(f"| {size // 1000} KB rows | {ranks} | {statistics.median(times):.2f} ({spread}) | {peak:.0f} |")

    print("\n| Pause between epochs, 250 MB, PARTIAL | Ranks | Seconds (range) |\n|---|---|---|")
    for size in options.sizes:
        for ranks in (1, RANKS):
            times = pauses(f"{options.url}/{size}", ranks, options.rounds)
            spread = f"{min(times):.2f}-{max(times):.2f}"
            print(f"| {size // 1000} KB rows | {ranks} | {statistics.median(times):.2f} ({spread}) |", flush=True)

    print(f"\n| One rank of {RANKS}, cold, 250 MB | Shuffle | Transferred / needed | Requests |\n|---|---|---|---|")
    upstream = os.environ["AWS_ENDPOINT_URL"].removeprefix("http://")
    for size in options.sizes:
        for shuffle in options.shuffles:
            with subprocess.Popen([sys.executable, PROXY, "--upstream", upstream], stdout=subprocess.PIPE) as proxy:
                try:
                    assert proxy.stdout
                    url = proxy.stdout.readline().decode().strip()
                    reader = uncached(f"{options.url}/{size}", RANKS, shuffle, "epoch")
                    output = subprocess.check_output(reader, env=os.environ | {"AWS_ENDPOINT_URL": url})
                    stats = json.load(urllib.request.urlopen(f"{url}/_faultproxy/stats"))
                finally:
                    proxy.kill()
            ratio = stats["bytes_down"]["GET"] / json.loads(output)["amount"]
            print(f"| {size // 1000} KB rows | {shuffle} | {ratio:.2f} | {stats['requests']['GET']:,} |", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["run"]:
        return globals()[f"run_{sys.argv[2]}"](*sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "disk", "cold", "upload", "bucket"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--url")
    parser.add_argument("--sizes", type=int, nargs="+", default=list(ROWS), help="bytes in a row, for the bucket")
    parser.add_argument("--shuffles", nargs="+", default=["global", "partial"])
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    globals()[options.step](options.folder, options)


if __name__ == "__main__":
    main()
