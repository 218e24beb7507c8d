"""The formats that `mslaunch convert` and `mslaunch inspect` take, and telling them apart by their names."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from mslaunch.pipeline.convert import images, tables
from mslaunch.pipeline.convert.images import Conversion
from mslaunch.pipeline.formats.folders import find_files, is_junk
from mslaunch.pipeline.formats.mindrecord.records import Records
from mslaunch.pipeline.formats.mindrecord.shard_reader import find_shards
from mslaunch.pipeline.formats.tfrecord import TFRecords
from mslaunch.pipeline.loaders.images import cifar
from mslaunch.storage.base import urls
from mslaunch.storage.files import metadata, operations

# The first pattern that a name fits decides.
_NAMES = {
    "mindrecord": ("*.mindrecord*", "*.db"),
    "tfrecord": ("*.tfrecord*", "*.tfrec", "*.record", "*-?????-of-?????"),
    "cifar10": ("data_batch_*",),
    "cifar100": ("meta", "train.bin"),
    "mnist": ("*idx3-ubyte*",),
    "csv": ("*.csv", "*.tsv"),
    "images": ("*/",),
}


def guess_format(source: str) -> str:
    url = urls.normalise(source)
    names = [url.rpartition("/")[2].lower()]
    is_folder = metadata.is_folder(url)
    if is_folder:
        names = [entry.key.lower() for entry in operations.ls(url) if not is_junk(entry.key.rstrip("/"))]
    for kind, patterns in _NAMES.items():
        if not (is_folder and kind == "csv") and any(fnmatchcase(name, each) for name in names for each in patterns):
            return kind
    return "mindrecord"


def open_format(
    who: str,
    kind: str,
    source: str,
    labels: str | None = None,
    delimiter: str | None = None,
    encoding: str = "utf-8",
    compression: str | None = None,
) -> Iterable[Conversion]:
    if kind in ("cifar10", "cifar100"):
        return images.from_cifar(who, source, cifar.CIFAR10 if kind == "cifar10" else cifar.CIFAR100)
    if kind == "mnist":
        return images.from_mnist(who, source)
    if kind == "images":
        numbers = images.read_label_map(labels, encoding) if labels else None
        return [images.from_images(who, source, numbers)]
    if kind == "csv":
        return [tables.from_csv(urls.normalise(source), None, delimiter, encoding)]
    if kind == "tfrecord":
        return [tables.from_tfrecord(TFRecords(find_files(who, source), compression or ""))]
    return [images.from_mindrecord(Records(find_shards(who, source)))]
