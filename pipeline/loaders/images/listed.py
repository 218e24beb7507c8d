"""Images that a text file lists with their labels: CelebA, Food-101, LFW and Places365."""

from __future__ import annotations

from array import array
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.annotations import damaged
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.loaders.base_classes import ImageParts
from mslaunch.pipeline.loaders.column_source import Files, gather, texts
from mslaunch.pipeline.loaders.image_folder import decrypted

CELEBA_ATTRIBUTES = "list_attr_celeba.txt"
CELEBA_PARTS = {"0": "train", "1": "valid", "2": "test"}
CELEBA_FLAGS = {"1": 1, "-1": 0, "0": 0}
LFW_FOLDERS = {"funneled": "lfw_funneled", "original": "lfw", "deepfunneled": "lfw-deepfunneled"}
LFW_LISTS = {"all": ("DevTrain", "DevTest"), "10fold": ("",), "train": ("DevTrain",), "test": ("DevTest",)}
MOST_FACES = 10_000  # of one person: the file names have four digits
PLACES_FOLDERS = {"train-standard": "data_{}_standard", "train-challenge": "data_{}_challenge", "val": "val_{}"}


def _celeba_rows(folder: Folder) -> list[tuple[str, bytes]]:
    head = folder.rows(CELEBA_ATTRIBUTES, "a header", str.split)
    stated, width = next(head, [""])[0], len(next(head, ()))
    if not stated.isdigit() or not width:
        place = f"{folder.path(CELEBA_ATTRIBUTES)}, line 1"
        raise damaged(place, "the number of images, then the attributes", repr(stated))

    def row(line: str) -> tuple[str, bytes]:
        name, *flags = line.split()
        if len(flags) != width:
            raise ValueError
        return name, bytes(map(CELEBA_FLAGS.__getitem__, flags))

    rows = list(folder.rows(CELEBA_ATTRIBUTES, f"a file name and {width} of 1 or -1", row, skip=2))
    if len(rows) != int(stated):
        raise damaged(folder.path(CELEBA_ATTRIBUTES), f"{stated} images, as its first line says", len(rows))
    return rows


def _celeba_part(line: str) -> tuple[str, str]:
    name, part = line.split()
    return name, CELEBA_PARTS[part]


class CelebADataset(Loader):
    """CelebA faces: `image` and `attr`, the attributes as 0 or 1. The images and the lists are in one folder."""

    def __init__(
        self,
        dataset_dir: str,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        usage: str = "all",
        sampler: Any = None,
        decode: bool = False,
        extensions: list[str] | None = None,
        num_samples: int | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        usage = choose("CelebADataset: usage", usage, "all", ("all", *CELEBA_PARTS.values()))
        check_type("CelebADataset: extensions", extensions or [], list, tuple)
        folder = Folder("CelebADataset", dataset_dir)
        rows = [row for row in _celeba_rows(folder) if not extensions or row[0].endswith(tuple(extensions))]
        if usage != "all":
            parts = dict(folder.rows("list_eval_partition.txt", "a file name and 0, 1 or 2", _celeba_part))
            unlisted = next((name for name, _ in rows if name not in parts), None)
            if unlisted:
                raise damaged(folder.path("list_eval_partition.txt"), "a line for each image", f"none for {unlisted}")
            rows = [row for row in rows if parts[row[0]] == usage]
        images = Files(folder, "", (name for name, _ in rows))
        flags = np.frombuffer(b"".join(flags for _, flags in rows), np.uint8).reshape(len(rows), -1)
        source = gather({"image": images, "attr": flags.astype(np.uint32)})
        super().__init__(decrypted("CelebADataset", source, decrypt))


def _dish(line: str) -> tuple[str, str]:
    kind, number = line.strip().split("/")
    return kind, f"{kind}/{number}.jpg"


class Food101Dataset(ImageParts):
    """Food-101: `image` and `label`, which is the name of the dish."""

    def _open(self, folder: Folder, usage: str) -> Source:
        lists = folder.parts([f"meta/{part}.txt" for part in ("train", "test") if usage in (part, "all")])
        rows = [row for name in lists for row in folder.rows(name, "class/number", _dish)]
        images = Files(folder, "images", (name for _, name in rows))
        return gather({"image": images, "label": texts(dish for dish, _ in rows)})


def _face(person: str, number: str | int) -> str:
    return f"{person}/{person}_{int(number):04}.jpg"


def _lfw_rows(folder: Folder, task: str, usage: str, expected: str, parse: Callable[..., Any]) -> Iterator[Any]:
    """Parse the lines of LFW's lists. A line of only numbers is a count, and is skipped."""

    def row(line: str) -> Any:
        cells = line.split()
        return None if "".join(cells).isdigit() else parse(*cells)

    names = folder.parts([f"{task}{part}.txt" for part in LFW_LISTS[usage]])
    return filter(None, chain.from_iterable(folder.rows(name, expected, row) for name in names))


def _lfw_name(line: str) -> str:
    """The name on a line of lfw-names.txt. A stray line is refused, since it would shift every later label."""
    name, count = line.split()
    if not count.isdigit():
        raise ValueError
    return name


def _lfw_people(folder: Folder, below: str, usage: str) -> Source:
    known = folder.rows("lfw-names.txt", "a name and its number of images", _lfw_name)
    numbers = {name: number for number, name in enumerate(known)}

    def person(name: str, count: str) -> list[tuple[str, int]]:
        return [(_face(name, k + 1), numbers[name]) for k in range(range(MOST_FACES).index(int(count)))]

    expected = f"a name from lfw-names.txt and its number of images, below {MOST_FACES}"
    rows = list(chain.from_iterable(_lfw_rows(folder, "people", usage, expected, person)))
    labels = np.array([label for _, label in rows], np.uint32)
    return gather({"image": Files(folder, below, (name for name, _ in rows)), "label": labels})


def _lfw_pairs(folder: Folder, below: str, usage: str) -> Source:
    def pair(name: str, number: str, *rest: str) -> tuple[str, str, bool]:
        same = len(rest) == 1
        return _face(name, number), _face(name, *rest) if same else _face(*rest), same

    rows = list(_lfw_rows(folder, "pairs", usage, "a name and two numbers, or two names with a number each", pair))
    first, second = (Files(folder, below, [row[at] for row in rows]) for at in (0, 1))
    return gather({"image1": first, "image2": second, "label": np.array([row[2] for row in rows], np.uint32)})


class LFWDataset(Loader):
    """Faces: `image` and the person's `label`, or for pairs `image1`, `image2` and a `label` of 1 for one person."""

    def __init__(
        self,
        dataset_dir: str,
        task: str | None = None,
        usage: str | None = None,
        image_set: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        pairs = choose("LFWDataset: task", task, "people", ("people", "pairs")) == "pairs"
        usage = choose("LFWDataset: usage", usage, "all", LFW_LISTS)
        below = LFW_FOLDERS[choose("LFWDataset: image_set", image_set, "funneled", LFW_FOLDERS)]
        self._image_columns = ("image1", "image2") if pairs else ("image",)
        read = _lfw_pairs if pairs else _lfw_people
        super().__init__(read(Folder("LFWDataset", dataset_dir), below, usage))


class Places365Dataset(Loader):
    """Scenes: `image` and `label`. `small` takes the version of 256 by 256."""

    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        small: bool = True,
        decode: bool = False,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        usage = choose("Places365Dataset: usage", usage, "train-standard", PLACES_FOLDERS)
        check_type("Places365Dataset: small", small, bool)
        folder, labels = Folder("Places365Dataset", dataset_dir), array("I")

        def name_of(line: str) -> str:  # eight million rows are never all Python objects at once
            name, label = line.split()
            labels.append(int(label))
            return name

        names = folder.rows(f"places365_{usage.replace('-', '_')}.txt", "a file name and a label", name_of)
        images = Files(folder, PLACES_FOLDERS[usage].format("256" if small else "large"), names)
        super().__init__(gather({"image": images, "label": np.array(labels, np.uint32)}))
