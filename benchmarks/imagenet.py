"""Image loading beside MindSpore, PyTorch, tf.data and DALI: the tables of docs/performance.md.

    python benchmarks/imagenet.py IMAGES WORK [CASE ...] [--pytorch PYTHON] [--tensorflow PYTHON] [--dali PYTHON]

IMAGES holds real ImageNet files in class folders. WORK keeps copies of them between runs.
"""

import argparse
import contextlib
import os
import random
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import harness

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))

PEERS = {"pytorch": "PyTorch DataLoader", "tensorflow": "tf.data", "dali": "DALI on the CPU"}
CIFAR_ROWS, CIFAR_ROW_BYTES = 10_000, 1 + 3 * 32 * 32


def copy_images(images, folder, copies):
    """Each copy gets a comment of its own, so that no loader can tell that it has seen the picture."""
    for file in [] if folder.exists() else images.glob("*/*"):
        data = file.read_bytes()
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            comment = b"\xff\xfe\x00\x0a%08d" % copy
            (folder / file.parent.name / f"{copy}_{file.name}").write_bytes(data[:2] + comment + data[2:])


def make_cifar(folder):
    """Random pixels in CIFAR-10's binary format. Nothing is compressed, so their values do not matter."""
    folder.mkdir(exist_ok=True)
    for number in range(1, 6):
        rows = bytearray(random.randbytes(CIFAR_ROWS * CIFAR_ROW_BYTES))
        rows[::CIFAR_ROW_BYTES] = bytes(range(10)) * (CIFAR_ROWS // 10)
        (folder / f"data_batch_{number}.bin").write_bytes(rows)


@contextlib.contextmanager
def delayed(endpoint, milliseconds):
    """The address of a relay that holds up each request, and takes little of the loader's CPU."""
    command = [sys.executable, HERE / "relay.py", endpoint.rpartition(":")[2], str(milliseconds)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as relay:
        try:
            yield relay.stdout.readline().strip()
        finally:
            relay.kill()


@contextlib.contextmanager
def rclone_mount(endpoint, folder):
    from support.servers import running, wait_until

    folder.mkdir(exist_ok=True)
    remote = f":s3,provider=Minio,env_auth=true,endpoint='{endpoint}':images"
    with running(
        ["rclone", "mount", remote, folder, "--read-only", "--no-modtime", "--vfs-refresh", "--config", os.devnull]
    ):
        try:
            wait_until(folder.is_mount, "rclone's mount")
            yield
        finally:
            subprocess.run(["fusermount3", "-uz", folder], check=False)


class Cases:
    def __init__(self, options):
        self.options, self.work = options, options.work
        self.images, self.tenfold = self.work / "images", self.work / "tenfold"

    def loader(self, name, work="training", folder=None):
        python = vars(self.options).get(name) or sys.executable
        return [python, HERE / "imagenet_loaders.py", name, folder or self.tenfold, work]

    def compare(self, title, contenders, **options):
        for folder in {part for command in contenders.values() for part in command} & {self.images, self.tenfold}:
            for file in folder.glob("*/*"):
                file.read_bytes()  # into the page cache
        return harness.compare(title, contenders, self.options.rounds, **options)

    def beside_mindspore(self, title, work, folder=None, **more):
        both = {"MindSpore": self.loader("mindspore", work, folder), "mslaunch": self.loader("mslaunch", work, folder)}
        return self.compare(title, {**both, **more})

    def prepare(self):
        for name, copies in (("images", self.options.copies), ("tenfold", 10 * self.options.copies)):
            copy_images(self.options.images, self.work / name, copies)
        make_cifar(self.work / "cifar")

    def training(self):
        spellings = {
            "mslaunch, Decode + RandomResizedCrop": self.loader("mslaunch", "separate"),
            "mslaunch, the same with a map each": self.loader("mslaunch", "maps"),
            "mslaunch, stock entropy decoder": ["env", "MSLAUNCH_NATIVE=stock", *self.loader("mslaunch")],
            "mslaunch, no extension": ["env", "MSLAUNCH_NATIVE=off", *self.loader("mslaunch")],
        }
        self.beside_mindspore("Training chain, first epoch", "training", **spellings)

    def peers(self):
        present = {title: self.loader(name) for name, title in PEERS.items() if vars(self.options)[name]}
        for name in PEERS.keys() - {name for name, title in PEERS.items() if title in present}:
            print(f"{PEERS[name]} is left out: give its environment's Python with --{name}.")
        readings = self.compare("Training chain, other loaders", {"mslaunch": self.loader("mslaunch"), **present})
        for title in present:
            ratios = [ours.rate / theirs.rate for ours, theirs in zip(readings["mslaunch"], readings[title])]
            print(f"mslaunch against {title}: {statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})")

    def later(self):
        cached = {"mslaunch, DatasetCache": self.loader("mslaunch", "cached", self.images)}
        self.beside_mindspore("Later epochs", "later", self.images, **cached)

    def evaluation(self):
        self.beside_mindspore("Evaluation chain", "evaluation")

    def color(self):
        spelling = {"mslaunch, Decode + RandomResizedCrop, a map each": self.loader("mslaunch", "color-maps")}
        self.beside_mindspore("With RandomColorAdjust", "color", **spelling)

    def cifar(self):
        self.beside_mindspore("CIFAR-10", "cifar", self.work / "cifar")

    def gil(self):
        self.beside_mindspore("Beside a step that holds the GIL", "gil")

    def sinking(self):
        both = {"mslaunch": self.loader("mslaunch"), "mslaunch, below device_que": self.loader("bridge")}
        self.compare("Through the bridge to a device", both)

    def cold(self):
        from support.servers import s3_server

        cache, mount = self.work / "cache", self.work / "mount"
        with s3_server(self.work / "minio") as server, contextlib.ExitStack() as mounted:
            os.environ.update(server.env, AWS_EC2_METADATA_DISABLED="true", MSLAUNCH_CACHE_DIR=str(cache))
            if not server.client.bucket_exists("images"):
                server.client.make_bucket("images")
                subprocess.run(
                    [Path(sys.executable).with_name("mslaunch"), "cp", self.images, "s3://images"], check=True
                )
            with delayed(server.endpoint, 20) as slow, mounted:
                os.environ["AWS_ENDPOINT_URL"] = slow
                contenders = {"MindSpore on local disk": self.loader("mindspore", folder=self.images)}
                if shutil.which("rclone"):
                    mounted.enter_context(rclone_mount(slow, mount))
                    contenders["MindSpore over rclone"] = self.loader("mindspore", folder=mount)
                else:
                    print("rclone is not installed, so MindSpore over a mount is left out.")
                contenders["mslaunch"] = self.loader("mslaunch", "cold", "s3://images")
                self.compare("Cold epoch at +20 ms", contenders, before_each=lambda: shutil.rmtree(cache, True))

    def growth(self):
        sizes = {folder.name: self.loader("mslaunch", "whole", folder) for folder in (self.images, self.tenfold)}
        self.compare("Ten times the files", sizes)

    def cores(self):
        """The first epoch on ever more of this machine's cores."""
        cpus = sorted(os.sched_getaffinity(0))
        for count in (2**power for power in range(len(cpus).bit_length())):
            pinned = ["taskset", "-c", ",".join(map(str, cpus[:count]))]
            loaders = {PEERS["pytorch"]: [*self.loader("pytorch"), "64"]} if self.options.pytorch else {}
            loaders |= {f"mslaunch, batch {batch}": [*self.loader("mslaunch"), batch] for batch in ("16", "64", "256")}
            self.compare(f"Cores: {count}", {name: [*pinned, *command] for name, command in loaders.items()})

    def pixels(self):
        subprocess.run([sys.executable, HERE / "imagenet_pixels.py", self.options.images], check=True)

    def serial(self):
        subprocess.run([sys.executable, HERE / "imagenet_serial.py", self.images], check=True)

    def imports(self):
        for statement in ("import mslaunch.pipeline", "from mslaunch.pipeline import ImageFolderDataset, vision"):
            times = []
            for _ in range(self.options.rounds):
                start = time.perf_counter()
                subprocess.run([sys.executable, "-c", statement], check=True)
                times.append(time.perf_counter() - start)
            print(f"`{statement}`, with Python's own start: {statistics.median(times):.2f} s")


def main():
    every = "prepare pixels training peers later evaluation color cifar gil sinking cold growth cores serial imports"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=every.split(), help=every)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--copies", type=int, default=2, help="how many times over IMAGES makes an epoch")
    for name, title in PEERS.items():
        parser.add_argument(f"--{name}", metavar="PYTHON", help=f"the interpreter of an environment with {title}")
    options = parser.parse_args()
    for case in options.cases:
        getattr(Cases(options), case)()


if __name__ == "__main__":
    main()
