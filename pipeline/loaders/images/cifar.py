"""CIFAR-10 and CIFAR-100, in their binary and their Python versions."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats import pickles
from mslaunch.pipeline.formats.annotations import damaged, parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.loaders.arrays import Arrays
from mslaunch.pipeline.loaders.base_classes import Parts

PIXELS = 3 * 32 * 32
BATCH_NAME = re.compile(r"data_batch_([1-5])(?:\.bin)?")


class Cifar(NamedTuple):
    labels: tuple[str, ...]  # the bytes before each image; the Python version's keys are their plurals
    binary: dict[str, str]  # the files of each part
    pickled: dict[str, str]


CIFAR10 = Cifar(
    ("label",),
    {"train": "*data_batch*.bin", "test": "*test_batch*.bin"},
    {"train": "data_batch_[0-9]", "test": "test_batch"},
)
CIFAR100 = Cifar(
    ("coarse_label", "fine_label"), {"train": "*train*.bin", "test": "*test*.bin"}, {"train": "train", "test": "test"}
)


def read_cifar(who: str, dataset_dir: Any, usage: str | None, kind: Cifar) -> dict[str, np.ndarray]:
    """The columns of CIFAR. With no `usage` it reads the parts that are there, which may be only one."""
    chosen = choose(f"{who}: usage", usage, "all", ("train", "test", "all"))
    parts = ("train", "test") if chosen == "all" else (chosen,)
    folder = Folder(who, dataset_dir)
    present = [name for name in folder.names() if not name.endswith("/")]
    for files, read in ((kind.binary, _read_binary), (kind.pickled, _read_pickled)):
        names = [name for name in present if any(fnmatchcase(name, files[part]) for part in parts)]
        if names:
            if usage == "all":
                folder.check_parts({files[part]: any(fnmatchcase(n, files[part]) for n in names) for part in parts})
            _check_no_batch_is_skipped(folder, names)
            images, labels = strict_zip(*(read(folder, name, kind.labels) for name in names))
            columns = np.concatenate(labels).T.astype(np.uint32, order="C")
            return {"image": np.concatenate(images), **dict(strict_zip(kind.labels, columns))}
    raise folder.missing(*(files[part] for files in (kind.binary, kind.pickled) for part in parts))


def _check_no_batch_is_skipped(folder: Folder, names: list[str]) -> None:
    numbers = [int(found[1]) for found in map(BATCH_NAME.fullmatch, names) if found]
    for number in range(min(numbers, default=0), max(numbers, default=0)):
        if number not in numbers:
            raise folder.missing(f"data_batch_{number}.bin", f"data_batch_{number}")


def _read_binary(folder: Folder, name: str, labels: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    data, size = folder.read(name), len(labels) + PIXELS
    if not data or len(data) % size:
        found = f"{len(data)} bytes, which is {len(data) // size} rows and {len(data) % size} bytes over"
        raise damaged(folder.path(name), f"whole rows of {size} bytes", found)
    rows = np.frombuffer(data, np.uint8).reshape(-1, size)
    return _interleaved(rows[:, len(labels) :]), rows[:, : len(labels)].copy()


def _read_pickled(folder: Folder, name: str, labels: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray]:
    with parsing(folder.path(name), "a pickled batch of CIFAR's Python version"):
        batch = pickles.load_dict(folder.read(name))
        pixels = pickles.as_array(batch["data"])
        if pixels.dtype != np.uint8:
            raise ValueError("an array that is not of uint8")
        images = _interleaved(pixels)
        numbers = np.array([np.fromiter(batch[f"{label}s"], np.uint32) for label in labels]).T
        if len(numbers) != len(images):
            raise ValueError(f"{len(numbers)} labels for {len(images)} images")
    return images, numbers


def _interleaved(rows: np.ndarray) -> np.ndarray:
    """Turn three colour planes into RGB pixels. Stacking is several times as fast as copying a transposed view."""
    return np.stack(list(rows.reshape(len(rows), 3, 32, 32).swapaxes(0, 1)), axis=-1)


class _Cifar(Parts):
    _kind: Cifar

    def _open(self, folder: Folder, usage: str) -> Source:
        return Arrays(read_cifar(folder.who, folder.url, self._arguments["usage"], self._kind))


class Cifar10Dataset(_Cifar):
    """CIFAR-10, in its binary or its Python version: `image` (32, 32, 3) and `label`.

    `usage` is "train", "test" or "all":

        ds.Cifar10Dataset("s3://data/cifar-10-batches-bin", usage="train")
    """

    _kind = CIFAR10


class Cifar100Dataset(_Cifar):
    """`image` (32, 32, 3), `coarse_label` and `fine_label`, from the binary or the Python version."""

    _kind = CIFAR100
