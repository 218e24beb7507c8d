"""Small rows, users' functions, resuming and memory over epochs, beside MindSpore.

python benchmarks/rows.py [--rounds 3] [--peer-python PYTHON_WITH_MINDSPORE] [CASE ...]
"""

import argparse
import os
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from harness import compare, report

IMAGENET_ROWS, IMAGENET_CLASSES = 1_281_000, 1000
TITLES = {
    "plain": "NumpySlices, TypeCast, batch(32): rows/s",
    "function": "NumpySlices, Python function, batch(32): rows/s",
    "generator": "GeneratorDataset, CPU-heavy `__getitem__`, batch(32): rows/s",
}


class Heavy:
    """About a millisecond of Python for each row, and a 224x224x3 float image."""

    def __len__(self) -> int:
        return 2048

    def __getitem__(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        total = sum(number * number % 7 for number in range(20_000))
        return np.full((3, 224, 224), total % 5, np.float32), np.array(index)


def build(api: Any, case: str, workers: int) -> Any:
    if case == "generator":
        return api.GeneratorDataset(Heavy(), ["image", "label"], num_parallel_workers=workers).batch(32)
    count = 32_000 if api.__name__.startswith("mindspore") else 320_000
    data = api.NumpySlicesDataset((np.ones((count, 16), np.float64), np.arange(count)), ["x", "y"], shuffle=True)
    operation = import_module(f"{api.__name__}.transforms").TypeCast(np.float32) if case == "plain" else lambda x: x * 2
    return data.map(operation, "x", num_parallel_workers=workers).batch(32)


def contend(module: str, case: str, workers: int) -> None:
    data = build(import_module(module), case, workers)
    began = time.perf_counter()
    rows = sum(len(batch[0]) for batch in data.create_tuple_iterator(num_epochs=1, output_numpy=True))
    report(rows, time.perf_counter() - began)


def resume(folder: Path) -> None:
    """Times the first batch after loading a state at row 1,000,000. The files are links to one photograph."""
    import mslaunch.pipeline as ds

    photo = next(Path(__file__).parents[1].glob("jobs/imagenet/**/chelsea.jpg")).read_bytes()
    for label in range(IMAGENET_CLASSES):
        own = folder / f"n{label:08}"
        if not own.exists():
            own.mkdir(parents=True)
            (own / "0.JPEG").write_bytes(photo)
            for number in range(1, IMAGENET_ROWS // IMAGENET_CLASSES):
                os.link(own / "0.JPEG", own / f"{number}.JPEG")
    began = time.perf_counter()
    photos = ds.ImageFolderDataset(folder)
    print(f"\nListing {len(photos):,} files: {time.perf_counter() - began:.2f} s")
    cropped = photos.map([ds.vision.RandomCropDecodeResize(224), ds.vision.HWC2CHW()])
    for title, data in {
        "plain": cropped,
        "with shuffle(10000) and a function": cropped.shuffle(10_000).map(abs),
    }.items():
        saved = data.batch(16)
        saved.set_init_step(1_000_000 // 16)
        state = saved.create_tuple_iterator().state_dict()
        began = time.perf_counter()
        rows = data.batch(16).create_tuple_iterator()
        rows.load_state_dict(state)
        next(rows)
        print(f"First batch after resuming at row 1,000,000, {title}: {time.perf_counter() - began:.2f} s")


def memory() -> None:
    import psutil

    import mslaunch.pipeline as ds

    photos = ds.ImageFolderDataset(Path(__file__).parents[1] / "jobs/imagenet/photos/train").repeat(32)
    data = photos.map([ds.vision.RandomCropDecodeResize(224), ds.vision.ToTensor()]).batch(16).map(np.negative)
    rows = data.create_tuple_iterator()
    used = [max(psutil.Process().memory_info().rss for _ in rows) >> 20 for _ in range(10)]
    print(f"\nPeak MB in each of ten epochs: {used}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*TITLES, "resume", "memory"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--scratch", type=Path, help="keeps the 1.3 million links of `resume` for the next run")
    parser.add_argument("--contend", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.contend:
        return contend(*options.contend[:2], int(options.contend[2]))
    for case in options.cases:
        if case == "memory":
            memory()
        elif case == "resume":
            with tempfile.TemporaryDirectory() as folder:
                resume(options.scratch or Path(folder))
        else:
            peer = [options.peer_python, __file__, "--contend", "mindspore.dataset", case]
            ours = [sys.executable, __file__, "--contend", "mslaunch.pipeline", case]
            # MindSpore's better setting goes first, as the peer. On two cores that is one worker for heavy rows.
            counts = ("1", "2") if case == "generator" else ("2", "1")
            contenders = {f"MindSpore, workers={count}": [*peer, count] for count in counts}
            contenders["mslaunch"] = [*ours, "2" if case == "generator" else "1"]
            compare(TITLES[case], contenders, options.rounds)


if __name__ == "__main__":
    main()
