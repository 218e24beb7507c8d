"""PASCAL VOC."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, takewhile
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_class_indexing, check_type
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.annotations import MALFORMED, damaged, load_xml
from mslaunch.pipeline.formats.dataset_folder import Folder, choose, number_classes
from mslaunch.pipeline.loaders.column_source import Files, Groups, gather, texts
from mslaunch.pipeline.loaders.image_folder import decrypted

LISTS = {"Segmentation": "ImageSets/Segmentation", "Detection": "ImageSets/Main"}
PARTS = ("train", "val", "trainval", "test")  # in the order in which they number the classes
CORNERS = ("xmin", "ymin", "xmax", "ymax")
FLAGS = {"": 0, "0": 0, "1": 1, "false": 0, "true": 1, "unspecified": 0}

Object = tuple[str, tuple[float, ...]]


def _flag(element: Element, name: str) -> int:
    text = element.findtext(name, "").strip().lower()
    return FLAGS[text] if text in FLAGS else int(text)


def _objects(url: str, data: bytes) -> Iterator[Object]:
    """Each object's class, and its corners and flags."""
    root = load_xml(url, data, "name")
    if root.tag != "annotation":
        raise damaged(f"{url}, line 1", "<annotation>", f"<{root.tag}>")
    for number, element in enumerate(root.findall("object"), 1):
        try:
            box = element.find("bndbox")
            if box is None:
                raise KeyError("bndbox")
            left, top, right, bottom = corners = [float(box.findtext(corner) or "nan") for corner in CORNERS]
            if not (left < right and top < bottom):
                raise ValueError(dict(strict_zip(CORNERS, corners)))
            name = element.findtext("name", "").strip()
            if not name:
                raise KeyError("name")
            yield name, (*corners, _flag(element, "difficult"), _flag(element, "truncated"))
        except MALFORMED as error:
            line = b"".join(data.split(b"<object")[:number]).count(b"\n") + 1
            raise damaged(f"{url}, line {line}", "a named object with xmin < xmax and ymin < ymax", error) from None


def _stems(folder: Folder, task: str, usage: str) -> list[str]:
    return list(folder.rows(f"{LISTS[task]}/{usage}.txt", "an image's name", str.strip))


def _annotations(folder: Folder, stems: Iterable[str]) -> Iterator[list[Object]]:
    files = Files(folder, "Annotations", (f"{stem}.xml" for stem in stems))
    return (list(_objects(url, data)) for url, data in files.read_all())


def _earlier_classes(folder: Folder, usage: str) -> Iterator[set[str]]:
    """The classes that each part before `usage` adds. Lists and annotations that were not downloaded add none."""
    seen: set[str] = set()
    for part in takewhile(lambda part: part != usage, PARTS):
        span = folder.find(f"{LISTS['Detection']}/{part}.txt")
        if span is None or (span.version and not span.version.size):
            continue
        listing = folder.listing("Annotations", "*.xml")
        stems = set(_stems(folder, "Detection", part)) - seen
        seen |= stems
        annotated = [stem for stem in sorted(stems) if listing.find(f"{stem}.xml") is not None]
        if annotated:
            yield {name for objects in _annotations(folder, annotated) for name, _ in objects}


def _detections(
    folder: Folder, usage: str, classes: Mapping[str, int] | None, keep_empty: bool
) -> tuple[list[str], dict, Any, str]:
    """The images, their columns, the classes, and the arguments that give the rows of a version 1 state."""
    stems = _stems(folder, "Detection", usage)
    rows = dict(enumerate(_annotations(folder, stems)))
    found = {name for objects in rows.values() for name, _ in objects}
    earlier = []
    if not classes:
        classes = number_classes(*_earlier_classes(folder, usage), found)
        if not number_classes(found).items() <= classes.items():
            earlier.append(f"class_indexing={number_classes(found)}")
    elif found and found.isdisjoint(classes):
        problem = f"{usage!r} has the classes {sorted(found)}, and class_indexing names none of them"
        raise DataError(f"VOCDataset: {problem}.")
    rows = {at: [each for each in objects if each[0] in classes] for at, objects in rows.items()}
    rows = {at: objects for at, objects in rows.items() if objects or keep_empty}
    if not all(rows.values()):
        earlier.append("keep_empty=False")
    objects = list(chain.from_iterable(rows.values()))
    numbers = np.array([values for _, values in objects], np.float32).reshape(-1, 6)
    numbers[:, 2:4] -= numbers[:, :2]
    values = {
        "bbox": numbers[:, :4],
        "label": np.array([classes[name] for name, _ in objects], np.int64).astype(np.uint32)[:, None],
        "difficult": numbers[:, 4:5].astype(np.uint32),
        "truncate": numbers[:, 5:].astype(np.uint32),
    }
    counts = list(map(len, rows.values()))
    columns = {name: Groups(column, counts) for name, column in values.items()}
    return [stems[at] for at in rows], columns, classes, ", ".join(earlier)


class VOCDataset(Loader):
    """PASCAL VOC: `image` and `target`, or with `task="Detection"` `bbox`, `label`, `difficult` and `truncate`.

    A box is (x, y, width, height). An image without objects is a row with no boxes; `keep_empty=False` leaves it out.

    Unless `class_indexing` is given, the classes of "train" are numbered by name. New ones in "val", "trainval" and
    "test" follow, in that order, so that a label means the same in every part. Annotations are read in the encoding
    that they declare, such as GBK.
    """

    def __init__(
        self,
        dataset_dir: str,
        task: str = "Segmentation",
        usage: str = "train",
        class_indexing: dict[str, int] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
        *,
        keep_empty: bool = True,
    ) -> None:
        task, usage = choose("VOCDataset: task", task, "Segmentation", LISTS), "train" if usage is None else usage
        check_type("VOCDataset: usage", usage, str)
        check_type("VOCDataset: extra_metadata", extra_metadata, bool)
        check_type("VOCDataset: keep_empty", keep_empty, bool)
        check_class_indexing("VOCDataset", class_indexing)
        if class_indexing is not None and task == "Segmentation":
            raise ValueError("VOCDataset: class_indexing is only for the task 'Detection'")
        folder = Folder("VOCDataset", dataset_dir)
        if task == "Detection":
            detections = _detections(folder, usage, class_indexing, keep_empty)
            stems, columns, class_indexing, self._version_1_arguments = detections
        else:
            stems = _stems(folder, task, usage)
            columns = {"target": Files(folder, "SegmentationClass", (f"{stem}.png" for stem in stems))}
            self._image_columns = ("image", "target")
        if extra_metadata:
            columns["_meta-filename"] = texts(stems)
        images = Files(folder, "JPEGImages", (f"{stem}.jpg" for stem in stems))
        super().__init__(decrypted("VOCDataset", gather({"image": images, **columns}, class_indexing), decrypt))
