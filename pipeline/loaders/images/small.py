"""Small images that share a file: STL-10, SVHN, Semeion, USPS and PhotoTour."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.formats.annotations import damaged, parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.formats.matlab import load_mat
from mslaunch.pipeline.formats.packed_values import spool
from mslaunch.pipeline.loaders.arrays import Arrays
from mslaunch.pipeline.loaders.base_classes import BlockParts, NamedParts, Parts, Whole
from mslaunch.pipeline.loaders.column_source import Files
from mslaunch.storage.base.spans import Span

STL10_BYTES = 3 * 96 * 96
STL10_PARTS = {
    "all": ("test", "train", "unlabeled"),
    "train": ("train",),
    "test": ("test",),
    "unlabeled": ("unlabeled",),
    "train+unlabeled": ("train", "unlabeled"),
}
MOST_SVHN_BYTES = 2 << 30  # the extra part has 1.6 GB
USPS_FILES = {"all": ("usps", "usps.t"), "train": ("usps",), "test": ("usps.t",)}
PHOTO_TOUR_NAMES = tuple(site + kind for site in ("notredame", "yosemite", "liberty") for kind in ("", "_harris"))
PATCH = 64
PATCHES_ACROSS = 16


class Stl10(Source):
    """STL-10 is too large for memory, so each image is read from its place in the file."""

    columns = ("image", "label")

    def __init__(self, folder: Folder, parts: Sequence[str]) -> None:
        names = folder.parts([f"{part}_X.bin" for part in parts])
        self._files = list(map(folder.file, names))
        labels = [self._read_labels(folder, name, span) for name, span in strict_zip(names, self._files)]
        self._starts = np.cumsum([0, *map(len, labels)])
        self._labels = np.concatenate(labels)

    @staticmethod
    def _read_labels(folder: Folder, name: str, images: Span) -> np.ndarray:
        assert images.version
        count, over = divmod(images.version.size, STL10_BYTES)
        if over or not count:
            raise damaged(folder.path(name), f"whole images of {STL10_BYTES} bytes", f"{images.version.size} bytes")
        if name.startswith("unlabeled"):
            return np.full(count, -1, np.int32)
        label_name = name.replace("_X", "_y")
        labels = np.frombuffer(folder.read(label_name), np.uint8)
        if len(labels) != count:
            raise damaged(folder.path(label_name), f"a label for each of the {count} images in {name}", len(labels))
        return labels.astype(np.int32) - 1

    def __len__(self) -> int:
        return len(self._labels)

    def locate_chunk(self, indices: np.ndarray) -> list[Span]:
        files = np.searchsorted(self._starts, indices, "right") - 1
        places = strict_zip(files.tolist(), ((indices - self._starts[files]) * STL10_BYTES).tolist())
        return [self._files[file]._replace(offset=offset, length=STL10_BYTES) for file, offset in places]

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        planes = np.frombuffer(b"".join(blobs), np.uint8).reshape(-1, 3, 96, 96)  # each stored column by column
        images = np.empty((len(planes), 96, 96, 3), np.uint8)
        for colour in range(3):
            images[..., colour] = planes[:, colour].swapaxes(1, 2)
        return [images, self._labels[indices]]

    def labels(self, column: str) -> np.ndarray | None:
        return self._labels if column == "label" else None

    def fingerprint(self) -> str:
        return hashlib.sha256(self._labels.data).hexdigest()


class STL10Dataset(Parts):
    """`image` (96, 96, 3) and `label`, which is -1 in the unlabeled part."""

    _usages = STL10_PARTS

    def _open(self, folder: Folder, usage: str) -> Source:
        return Stl10(folder, STL10_PARTS[usage])


def _read_svhn(folder: Folder, name: str) -> tuple[np.ndarray, np.ndarray]:
    with parsing(folder.path(name), "a MATLAB file with the images X and a label y for each"):
        variables = load_mat(folder.read(name), MOST_SVHN_BYTES)
        labels = variables["y"].ravel().astype(np.uint32) % 10  # the digit 0 is stored as 10
        return variables["X"].reshape(32, 32, 3, len(labels), order="F").transpose(3, 0, 1, 2), labels


class SVHNDataset(Loader):
    """House numbers: `image` (32, 32, 3) and `label`, the digit."""

    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        parts = ("train", "test", "extra")
        usage = choose("SVHNDataset: usage", usage, "all", ("all", *parts))
        folder = Folder("SVHNDataset", dataset_dir)
        names = folder.parts([f"{part}_32x32.mat" for part in parts if usage in (part, "all")])
        stacks, labels = strict_zip(*(_read_svhn(folder, name) for name in names))
        images = np.concatenate(stacks, out=np.empty((sum(map(len, stacks)), 32, 32, 3), stacks[0].dtype))
        super().__init__(Arrays({"image": images, "label": np.concatenate(labels)}))


def _stacked(folder: Folder, name: str, rows: Sequence[tuple[np.ndarray, int]]) -> dict[str, np.ndarray]:
    if not rows:
        raise damaged(folder.path(name), "a line for each image", "an empty file")
    images, labels = strict_zip(*rows)
    return {"image": np.array(images), "label": np.array(labels, np.uint32)}


def _semeion_row(line: str) -> tuple[np.ndarray, int]:
    numbers = np.loadtxt([line], np.float32, comments=None).reshape(256 + 10)
    ((digit,),) = numbers[256:].nonzero()
    return numbers[:256].astype(np.uint8).reshape(16, 16), digit


class SemeionDataset(Whole):
    """Digits: `image` (16, 16) of 0 and 1, and `label`."""

    def _open(self, folder: Folder, usage: str) -> Source:
        rows = list(folder.rows("semeion.data", "256 pixels and 10 flags, one of them set", _semeion_row))
        return Arrays(_stacked(folder, "semeion.data", rows))


def _usps_row(line: str) -> tuple[np.ndarray, int]:
    label, *pairs = line.replace(":", " ").split()
    # MindSpore reads float32 and scales in float64. Other precisions move some pixels by one.
    pixels = np.array(pairs[1::2], np.float32).astype(np.float64).reshape(16, 16, 1)
    return ((pixels + 1) / 2 * 255).astype(np.uint8), range(1, 11).index(int(label))


class _ArraysInParts(Arrays):
    def __init__(self, parts: Sequence[dict[str, np.ndarray]]) -> None:
        super().__init__({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})
        self._counts = [len(part["label"]) for part in parts]

    def parts(self) -> Sequence[int]:
        return self._counts


class USPSDataset(BlockParts):
    """Digits: `image` (16, 16, 1) and `label`."""

    def _open(self, folder: Folder, usage: str) -> Source:
        expected, names = "a label from 1 to 10 and 256 of index:value", folder.parts(USPS_FILES[usage])
        return _ArraysInParts([_stacked(folder, name, list(folder.rows(name, expected, _usps_row))) for name in names])


class Patches(Source):
    """Each row is one or two numbered patches. The sheets are cut up once, since a patch is 1/256 of its file."""

    def __init__(self, sheets: Files, patches: np.ndarray, matches: np.ndarray | None = None) -> None:
        self.columns = ("image",) if matches is None else ("image1", "image2", "matches")
        self._sheets, self._patches, self._matches = sheets, patches, matches
        cut = spool(_cut_sheet(url, data) for url, data in sheets.read_all(at_once=16))
        self._pixels = np.frombuffer(cut, np.uint8).reshape(-1, PATCH, PATCH, 1)

    def __len__(self) -> int:
        return len(self._patches)

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        images = [self._pixels[numbers] for numbers in self._patches[indices].T]
        return images if self._matches is None else [*images, self._matches[indices]]

    def labels(self, column: str) -> np.ndarray | None:
        return self._matches if column == "matches" else None

    def fingerprint(self) -> str:
        return hashlib.sha256(self._sheets.fingerprint.encode() + self._patches.tobytes()).hexdigest()


def _cut_sheet(url: str, data: bytes) -> bytes:
    from mslaunch.pipeline.base.image_libraries import cv2  # slow to load, and only PhotoTour needs it
    from mslaunch.pipeline.vision.decode import ImageFile

    with parsing(url, "a picture of 1024 by 1024"):
        header = ImageFile(data)
        if (header.height, header.width) != (PATCH * PATCHES_ACROSS,) * 2:
            raise ValueError(f"{header.width} by {header.height}")
        pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_GRAYSCALE)
        if pixels is None:
            raise ValueError(f"{len(data)} bytes that cannot be decoded")
    return pixels.reshape(PATCHES_ACROSS, PATCH, PATCHES_ACROSS, PATCH).swapaxes(1, 2).tobytes()


class PhotoTourDataset(NamedParts):
    """Patches of (64, 64, 1): `image`, or for the test `image1`, `image2` and whether the pair `matches`."""

    _usages = ("train", "test")

    def _open(self, folder: Folder, usage: str) -> Source:
        name = choose("PhotoTourDataset: name", self._arguments["name"], None, PHOTO_TOUR_NAMES)
        count = sum(1 for _ in folder.rows(f"{name}/info.txt", "a point's number", lambda line: int(line.split()[0])))
        names = (f"patches{number:04}.bmp" for number in range(-(-count // PATCHES_ACROSS**2)))
        sheets = Files(folder, name, names)
        if usage == "train":
            return Patches(sheets, np.arange(count)[:, None])

        def pair(line: str) -> tuple[int, int, bool]:
            first, point, _, second, other_point, *_ = map(int, line.split())
            return range(count).index(first), range(count).index(second), point == other_point

        expected = f"two patches below {count}, each with its point and a spare number"
        pairs = np.array(list(folder.rows(f"{name}/m50_100000_100000_0.txt", expected, pair)), np.int64).reshape(-1, 3)
        return Patches(sheets, pairs[:, :2], pairs[:, 2].astype(np.uint32))
