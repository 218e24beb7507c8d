"""MNIST and its relatives, in the IDX format."""

from __future__ import annotations

import gzip
import io
import math
import struct
import zlib
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.annotations import damaged, parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.loaders.arrays import Arrays
from mslaunch.pipeline.loaders.base_classes import NamedParts, Parts

MOST_UNPACKED_BYTES = 1 << 30  # EMNIST's largest file has 547 MB
IDX_TYPES: dict[int, np.dtype] = {0x08: np.dtype(np.uint8), 0x0C: np.dtype(">i4")}
IMAGE_FILE = "-images*idx3-ubyte"
MNIST_PARTS = {"all": "*", "train": "*train", "test": "*t10k"}
EMNIST_NAMES = ("byclass", "bymerge", "balanced", "letters", "digits", "mnist")
QMNIST_PARTS = {
    "all": ("*", slice(None)),
    "train": ("qmnist-train", slice(None)),
    "test": ("qmnist-test", slice(None)),
    "test10k": ("qmnist-test", slice(10_000)),
    "test50k": ("qmnist-test", slice(10_000, None)),
    "nist": ("xnist", slice(None)),
}


def read_idx(folder: Folder, name: str, rank: int, kind: int = 0x08) -> np.ndarray:
    data, url = folder.read(name), folder.path(name)
    packed = data.startswith(b"\x1f\x8b")
    file = gzip.GzipFile(fileobj=io.BytesIO(data)) if packed else io.BytesIO(data)
    try:
        header = file.read(4 + 4 * rank)
        if len(header) < 4 + 4 * rank or header[:4] != bytes([0, 0, kind, rank]):
            raise damaged(url, f"an IDX header with the number {kind << 8 | rank}", header or "an empty file")
        shape = struct.unpack(f">{rank}I", header[4:])
        size = math.prod(shape) * IDX_TYPES[kind].itemsize
        if packed and size > MOST_UNPACKED_BYTES:
            raise DataError(
                f"{url} would unpack to {size} bytes, and the limit is {MOST_UNPACKED_BYTES}. Unpack it first."
            )
        body = file.read(size + 1) if packed else memoryview(data)[len(header) :]
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise damaged(url, "a whole gzip file", error) from None
    if len(body) != size:
        found = "more" if packed and len(body) > size else f"{len(header) + len(body)} bytes"
        raise damaged(url, f"{len(header) + size} bytes for its {shape[0]} rows", found)
    with parsing(url, "rows of a possible size"):
        return np.frombuffer(body, IDX_TYPES[kind]).reshape(shape)


def _image_files(folder: Folder, prefix: str) -> list[str]:
    return [name for name in folder.names() if fnmatchcase(name.removesuffix(".gz"), prefix + IMAGE_FILE)]


def _check_parts(folder: Folder, *prefixes: str) -> None:
    folder.check_parts({prefix + IMAGE_FILE: bool(_image_files(folder, prefix)) for prefix in prefixes})


def _read_pairs(folder: Folder, prefix: str, wide: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Every image file that starts with `prefix`, and its labels. `wide` labels are QMNIST's rows of eight."""
    names = _image_files(folder, prefix)
    if not names:
        raise folder.missing(prefix + IMAGE_FILE, f"{prefix}{IMAGE_FILE}.gz")
    stems = sorted({name[: name.rindex("idx3-ubyte")] for name in names})
    if wide:
        stems.sort(key=lambda stem: "train" not in stem)
    images, labels = [], []
    for stem in stems:
        image_name = _unpacked_if_there(folder, f"{stem}idx3-ubyte")
        label_stem = "-labels".join(stem.rsplit("-images", 1))
        label_name = _unpacked_if_there(folder, label_stem + ("idx2-int" if wide else "idx1-ubyte"))
        images.append(read_idx(folder, image_name, 3)[..., None])
        labels.append(read_idx(folder, label_name, 2, 0x0C) if wide else read_idx(folder, label_name, 1))
        if len(labels[-1]) != len(images[-1]) or not len(images[-1]):
            wanted = f"a label for each of the {len(images[-1])} images in {image_name}, and at least one"
            raise damaged(folder.path(label_name), wanted, len(labels[-1]))
    with parsing(folder.url, "images of one size in every file"):
        return (images[0] if len(images) == 1 else np.concatenate(images)), np.concatenate(labels).astype(np.uint32)


def _unpacked_if_there(folder: Folder, name: str) -> str:
    return folder.file(name, f"{name}.gz").url.rpartition("/")[2]


def read_mnist(who: str, dataset_dir: Any, usage: str | None = None) -> dict[str, np.ndarray]:
    """The columns of MNIST. With no `usage` it reads the parts that are there, which may be only one."""
    prefix = MNIST_PARTS[choose(f"{who}: usage", usage, "all", MNIST_PARTS)]
    folder = Folder(who, dataset_dir)
    if usage == "all":
        _check_parts(folder, MNIST_PARTS["train"], MNIST_PARTS["test"])
    images, labels = _read_pairs(folder, prefix)
    return {"image": images, "label": labels}


class _Mnist(Parts):
    def _open(self, folder: Folder, usage: str) -> Source:
        return Arrays(read_mnist(folder.who, folder.url, self._arguments["usage"]))


class MnistDataset(_Mnist):
    """MNIST's handwritten digits: `image` (28, 28, 1) and `label`. The files may be gzipped.

    `usage` is "train", "test" or "all":

        ds.MnistDataset("s3://data/mnist", usage="train")
    """


class FashionMnistDataset(_Mnist):
    """Clothes, in MNIST's files and columns."""


class KMnistDataset(_Mnist):
    """Japanese characters, in MNIST's files and columns."""


class EMnistDataset(NamedParts):
    """Letters and digits: `image` and `label`, from the files of the split `name`."""

    def _open(self, folder: Folder, usage: str) -> Source:
        name = choose("EMnistDataset: name", self._arguments["name"], None, EMNIST_NAMES)
        if self._arguments["usage"] == "all":
            _check_parts(folder, f"emnist-{name}-train", f"emnist-{name}-test")
        images, labels = _read_pairs(folder, f"emnist-{name}-{usage.replace('all', '*')}")
        return Arrays({"image": images, "label": labels})


class QMnistDataset(Loader):
    """Digits: `image` and `label`, which is the class, or without `compat` QMNIST's eight numbers."""

    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        compat: bool = True,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        check_type("QMnistDataset: compat", compat, bool)
        prefix, rows = QMNIST_PARTS[choose("QMnistDataset: usage", usage, "all", QMNIST_PARTS)]
        folder = Folder("QMnistDataset", dataset_dir)
        if usage in (None, "all"):
            _check_parts(folder, *(QMNIST_PARTS[part][0] for part in ("train", "test", "nist")))
        images, labels = _read_pairs(folder, prefix, wide=True)
        if not len(labels[rows]):
            raise damaged(folder.path(f"{prefix}-images-idx3-ubyte"), "60000 rows", len(labels))
        super().__init__(Arrays({"image": images[rows], "label": labels[rows, 0] if compat else labels[rows]}))
