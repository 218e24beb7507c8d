"""Storage beside s5cmd and boto3, on a MinIO that this script starts.

    python benchmarks/storage.py IMAGES WORK [CASE ...]

IMAGES is a folder of real files. WORK holds the server's data between runs; the `prepare` cases fill it.
"""

import argparse
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import harness

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

BUCKET = "s3://bench"
GIB = 1 << 30
SELF = [sys.executable, __file__, "--contender"]
OURS = [str(Path(sys.executable).with_name("mslaunch")), "cp"]


def s5cmd(endpoint, *arguments, workers=256):
    return ["s5cmd", "--log", "error", "--endpoint-url", endpoint, "--numworkers", str(workers), "cp", *arguments]


def boto3_download(prefix, folder, threads):
    import boto3
    from botocore.config import Config

    client = boto3.client("s3", config=Config(max_pool_connections=int(threads)))
    pages = client.get_paginator("list_objects_v2").paginate(Bucket="bench", Prefix=prefix)

    def download(key):
        path = Path(folder, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(client.get_object(Bucket="bench", Key=key)["Body"].read())

    with ThreadPoolExecutor(int(threads)) as pool:
        list(pool.map(download, [item["Key"] for page in pages for item in page.get("Contents", [])]))


def first_batch(url):
    """From the end of the listing to the first decoded batch, with a cold cache."""
    import mslaunch.pipeline as ds
    from mslaunch.pipeline import vision
    from mslaunch.storage.snapshots import shared_listing

    real, ended = shared_listing.list_tree, []

    async def timed(*arguments):
        listing = await real(*arguments)
        ended.append(time.perf_counter())
        return listing

    shared_listing.list_tree = timed
    start = time.perf_counter()
    data = ds.ImageFolderDataset(url, shuffle=True).map(vision.RandomCropDecodeResize(224), "image").batch(32)
    next(data.create_tuple_iterator(num_epochs=1, output_numpy=True))
    print(f"{len(ended)} listing of {ended[0] - start:.1f} s; first batch {time.perf_counter() - ended[0]:.2f} s later")


def make_snapshot(path):
    """List 1.3 million ImageNet-like keys from a store that makes its pages up."""
    import hashlib

    from mslaunch.storage.files import operations
    from mslaunch.storage.snapshots.take import snapshot
    from mslaunch.storage.stores import protocol, registry

    class MadeUp:
        name = identity = "s3://made-up"
        on_disk = False

        async def list_page(self, prefix, marker="", shallow=False, limit=1000):
            if shallow:
                return protocol.Page([], [f"train/n{number:08}/" for number in range(1000)], None)
            folder = prefix.split("/")[1] or "n00000000"
            keys = [f"train/{folder}/{folder}_{n:05}.JPEG" for n in (range(1000, 1300) if marker else range(1000))]
            entries = [protocol.Entry(key, 110_000, hashlib.md5(key.encode()).hexdigest(), 1.7e9) for key in keys]
            return protocol.Page(entries, [], None if marker else keys[-1])

    registry.locate = lambda url, endpoint=None: (MadeUp(), "train")
    listed = snapshot("s3://made-up/train")
    operations.save_snapshot(listed, path)


def use_snapshot(path):
    import psutil

    from mslaunch.storage.files import operations

    before = psutil.Process().memory_info()
    listed = operations.load_snapshot(path)
    each = 0.0
    for _ in range(0, len(listed), 250):
        indices = random.sample(range(len(listed)), 250)
        start = time.process_time()
        listed.spans(indices)
        each += (time.process_time() - start) / len(listed)
    after = psutil.Process().memory_info()
    private = (after.rss - after.shared - before.rss + before.shared) / 1e6
    print(f"{len(listed):,} keys; a rank adds {private:.0f} MB of its own; {each * 1e6:.1f} µs for a random span")


class Cases:
    def __init__(self, options, server):
        self.images, self.work, self.rounds, self.copies = options.images, options.work, options.rounds, options.copies
        self.server, self.endpoint, self.per_folder = server, server.endpoint, options.per_folder
        self.small, self.big, self.out = self.work / "small", self.work / "big", self.work / "out"
        self.files = self.copies * sum(path.is_file() for path in self.images.rglob("*"))

    def clear(self):
        shutil.rmtree(self.out, ignore_errors=True)
        shutil.rmtree(self.work / "minio/bench/up", ignore_errors=True)

    def prepare(self):
        if not self.server.client.bucket_exists("bench"):
            self.server.client.make_bucket("bench")
        paths = sorted(path for path in self.images.rglob("*") if path.is_file())
        for copy in range(self.copies):
            for number, path in enumerate(paths):
                folder = self.small / f"{copy}/{number // self.per_folder}"
                folder.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, folder / f"{number}{path.suffix}")
        subprocess.run(s5cmd(self.endpoint, f"{self.small}/", f"{BUCKET}/small/"), check=True)

    def prepare_big(self):
        with self.big.open("wb") as file:
            file.writelines(os.urandom(GIB // 64) for _ in range(64))
        subprocess.run(s5cmd(self.endpoint, self.big, f"{BUCKET}/big"), check=True)

    def prepare_many(self):
        """100,000 objects in 1,000 classes, all one small real image."""
        smallest = min((path for path in self.images.rglob("*") if path.is_file()), key=os.path.getsize)
        subprocess.run([*OURS, smallest, f"{BUCKET}/one"], check=True)
        stored = self.work / "minio/bench"  # linking MinIO's own files takes seconds, and uploading minutes
        for label in range(1000):
            first = stored / f"many/{label:04}/0.JPEG"
            if not first.exists():
                shutil.copytree(stored / "one", first)
                for number in range(1, 100):
                    shutil.copytree(first, first.with_stem(str(number)), copy_function=os.link)

    def download(self, title="Small files down, files/s", endpoint=None, threads=16):
        endpoint = endpoint or self.endpoint
        there = ["env", f"AWS_ENDPOINT_URL={endpoint}"]
        contenders = {
            "s5cmd": s5cmd(endpoint, f"{BUCKET}/small/*", f"{self.out}/"),
            "mslaunch": [*there, *OURS, f"{BUCKET}/small", self.out],
        }
        harness.compare(title, contenders, self.rounds, self.files, self.clear)
        boto3 = [*there, *SELF, "boto3_download", "small/", self.out, str(threads)]
        contenders = {"boto3": boto3, "mslaunch": contenders["mslaunch"]}
        harness.compare(title, contenders, self.rounds, self.files, self.clear)

    def latency(self):
        from support.servers import running

        command = [sys.executable, Path(__file__).with_name("relay.py"), self.endpoint.rpartition(":")[2], "20"]
        with running(command, stdout=subprocess.PIPE, text=True) as relay:
            self.download("Small files down at +20 ms, files/s", relay.stdout.readline().strip(), threads=64)

    def proxied(self):
        """The same delay from the tests' fault proxy, which takes far more of the two cores for itself."""
        from support.servers import fault_proxy

        with fault_proxy(self.endpoint, "--latency", 1, "--latency-ms", 20) as slow:
            self.download("Small files down at +20 ms by the fault proxy, files/s", slow, threads=64)

    def upload(self):
        contenders = {
            "s5cmd": s5cmd(self.endpoint, f"{self.small}/0/", f"{BUCKET}/up/", workers=16),
            "mslaunch": [*OURS, self.small / "0", f"{BUCKET}/up"],
        }
        harness.compare("Small files up, files/s", contenders, self.rounds, self.files / self.copies, self.clear)

    def big_down(self, title="1 GiB down, MiB/s", key="big", pattern=""):
        contenders = {
            "s5cmd": s5cmd(self.endpoint, f"{BUCKET}/{key}{pattern}", f"{self.out}/"),
            "mslaunch": [*OURS, f"{BUCKET}/{key}", f"{self.out}/"],
        }
        harness.compare(title, contenders, self.rounds, 1024, self.clear)

    def shapes(self):
        """The same bytes stored in other ways, which decide how much of them can be hashed side by side."""
        self.clear()
        self.out.mkdir()
        subprocess.run(["split", "-b", "32M", self.big, f"{self.out}/"], check=True)
        subprocess.run([*OURS, self.out, f"{BUCKET}/shapes/files"], check=True)
        subprocess.run([*OURS, self.big, f"{BUCKET}/shapes/ours"], check=True)
        subprocess.run(s5cmd(self.endpoint, "--part-size", "2048", self.big, f"{BUCKET}/shapes/whole"), check=True)
        self.big_down("1 GiB down in parts of 8 MiB, MiB/s", "shapes/ours")
        self.big_down("1 GiB down in one part, MiB/s", "shapes/whole")
        self.big_down("1 GiB down as 32 files, MiB/s", "shapes/files", "/*")
        shutil.rmtree(self.work / "minio/bench/shapes")

    def big_up(self):
        contenders = {
            "s5cmd": s5cmd(self.endpoint, self.big, f"{BUCKET}/up/"),
            "mslaunch": [*OURS, self.big, f"{BUCKET}/up/"],
        }
        harness.compare("1 GiB up, MiB/s", contenders, self.rounds, 1024, self.clear)

    def cold_start(self):
        subprocess.run([*SELF, "first_batch", f"{BUCKET}/many"], check=True)

    def snapshot(self):
        path = self.work / "snapshot"
        peak = harness.measure([*SELF, "make_snapshot", path], amount=1).peak_mb
        print(f"Listing and saving peak at {peak:.0f} MB; the file has {path.stat().st_size / 1e6:.0f} MB", flush=True)
        subprocess.run([*SELF, "use_snapshot", path], check=True)


def main():
    if sys.argv[1:2] == ["--contender"]:
        return globals()[sys.argv[2]](*sys.argv[3:])
    from support.servers import s3_server

    every = ["prepare", "download", "latency", "proxied", "upload", "prepare_big", "big_down", "big_up"]
    every += ["shapes", "snapshot", "prepare_many", "cold_start"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=every, help=" ".join(every))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--copies", type=int, default=5, help="how many times over IMAGES is stored")
    parser.add_argument("--per-folder", type=int, default=200, help="how many small files share a folder")
    options = parser.parse_args()
    with s3_server(options.work / "minio") as server:
        cache = options.work / "cache"
        os.environ.update(server.env, AWS_REGION="us-east-1", AWS_EC2_METADATA_DISABLED="true")
        os.environ["MSLAUNCH_CACHE_DIR"] = str(cache)
        cases = Cases(options, server)
        for case in options.cases:
            shutil.rmtree(cache, ignore_errors=True)
            getattr(cases, case)()
        cases.clear()


if __name__ == "__main__":
    main()
