"""Every loader beside MindSpore's, and the opening of COCO-sized annotations.

python benchmarks/loaders.py prepare DATA    # writes made-up datasets, about 1 GB
python benchmarks/loaders.py sweep DATA
python benchmarks/loaders.py coco DATA
"""

import argparse
import importlib
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from harness import compare, report

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
# This goes ahead of the present file, which has the same name as the package there.
sys.path.insert(0, str(Path(__file__).parents[1] / "tests/pipeline"))

from loaders.cases import ONE_FOR_EACH_LOADER, Case
from loaders.miniatures import picture, pixels, scenes, write

ENGINES = {"MindSpore": "mindspore.dataset", "mslaunch": "mslaunch.pipeline"}
ROWS = 1000
COCO_IMAGES = 120_000
# MindSpore reads CIFAR only at its full size, so these take its test part.
CIFAR = {"Cifar10Dataset": ("test_batch.bin", 10_000, 10), "Cifar100Dataset": ("test.bin", 10_000, 20, 100)}
SYNTHETIC = {
    "FakeImageDataset": lambda ds, **more: ds.FakeImageDataset(ROWS, (32, 32, 3), **more),
    "RandomDataset": lambda ds, **more: ds.RandomDataset(ROWS, image_schema(ds), **more),
}


def image_schema(ds):
    schema = ds.Schema()
    schema.add_column("image", "uint8", [32, 32, 3])
    schema.add_column("label", "int32", [1])
    return schema


def prepare_loader(case: Case, folder: Path) -> None:
    import mslaunch.pipeline as ds

    if case.loader in CIFAR:
        write(folder, [pixels.cifar_file(*CIFAR[case.loader])])
        return
    small, larger = (case.open(ds, write(folder / f"{n}", case.miniature(n))).get_dataset_size() for n in (4, 8))
    write(folder / "full", case.miniature(4 + (ROWS - small) * 4 // (larger - small)))


def prepare(data: Path) -> None:
    import msgspec

    for case in ONE_FOR_EACH_LOADER:
        prepare_loader(case, data / case.loader)
    images = scenes.coco_images(COCO_IMAGES)
    write(data / "coco", [picture(images[0]["file_name"])])
    with open(data / "coco/instances.json", "wb") as file:
        file.write(
            msgspec.json.encode({"images": images, "categories": scenes.COCO_CATEGORIES})[:-1] + b',"annotations":'
        )
        for number, annotation in enumerate(scenes.coco_objects(images, each=7)):
            file.write((b"," if number else b"[") + msgspec.json.encode(annotation))
        file.write(b"]}")


def epoch_seconds(ds, data: Path, name: str, workers: int) -> float:
    """From opening the dataset to its last row, shuffled."""
    case = next((case for case in ONE_FOR_EACH_LOADER if case.loader == name), None)
    start = time.perf_counter()
    if case is None:
        dataset = SYNTHETIC[name](ds, num_parallel_workers=workers)
    elif name in CIFAR:
        dataset = case.open(ds, data / name, usage="test", num_parallel_workers=workers)
    else:
        dataset = case.open(ds, data / name / "full", num_parallel_workers=workers)
    rows = sum(1 for _ in dataset.create_tuple_iterator(num_epochs=1, output_numpy=True))
    return (time.perf_counter() - start) / rows


def run_sweep(data: Path, engine: str, only: list[str]) -> None:
    """The better of one worker and two, which also leaves a first import out."""
    ds = importlib.import_module(ENGINES[engine])
    names = only or [*(case.loader for case in ONE_FOR_EACH_LOADER), *SYNTHETIC]
    print(json.dumps({name: 1 / min(epoch_seconds(ds, data, name, n) for n in (2, 1)) for name in names}))


def run_coco(data: Path, engine: str) -> None:
    ds = importlib.import_module(ENGINES[engine])
    start = time.perf_counter()
    rows = ds.CocoDataset(str(data / "coco"), str(data / "coco/instances.json")).get_dataset_size()
    report(rows, time.perf_counter() - start)


def sweep(commands: dict[str, list], rounds: int) -> None:
    runs = [[json.loads(subprocess.check_output(c).splitlines()[-1]) for c in commands.values()] for _ in range(rounds)]
    ratios = {name: [ours[name] / theirs[name] for theirs, ours in runs] for name in runs[0][0]}
    print("| Loader | MindSpore, rows/s | mslaunch, rows/s | Ratio (range) |\n|---|---|---|---|")
    for name, own in sorted(ratios.items(), key=lambda item: statistics.median(item[1])):
        theirs, ours = (statistics.median(run[side][name] for run in runs) for side in (0, 1))
        spread = f"{statistics.median(own):.2f} ({min(own):.2f}-{max(own):.2f})"
        print(f"| {name.removesuffix('Dataset')} | {theirs:,.0f} | {ours:,.0f} | {spread} |")
    means = [statistics.geometric_mean(each) for each in zip(*ratios.values())]
    print(f"\nGeometric mean: {statistics.median(means):.1f} ({min(means):.1f}-{max(means):.1f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["prepare", "sweep", "coco"])
    parser.add_argument("data", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="*", default=[], help="the loaders to sweep")
    parser.add_argument("--engine", choices=ENGINES, help="run one contender")
    given = parser.parse_args()
    os.environ["GLOG_v"] = "3"  # noqa: SIM112
    commands = {engine: [sys.executable, *sys.argv, "--engine", engine] for engine in ENGINES}
    if given.what == "prepare":
        prepare(given.data)
    elif given.engine and given.what == "sweep":
        run_sweep(given.data, given.engine, given.only)
    elif given.engine:
        run_coco(given.data, given.engine)
    elif given.what == "sweep":
        sweep(commands, given.rounds)
    else:
        compare("Opening COCO, images/s", commands, given.rounds)


if __name__ == "__main__":
    main()
