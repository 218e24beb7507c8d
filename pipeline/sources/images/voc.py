"""PASCAL VOC."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from mslaunch.pipeline.checks import check_class_indexing, check_type
from mslaunch.pipeline.loader import Loader
from mslaunch.pipeline.sources.formats import MALFORMED, damaged, load_xml
from mslaunch.pipeline.sources.gathered import Files, Groups, gather, texts
from mslaunch.pipeline.sources.layout import Folder, choose
from mslaunch.pipeline.sources.signatures import decrypted

LISTS = {"Segmentation": "ImageSets/Segmentation", "Detection": "ImageSets/Main"}
CORNERS = ("xmin", "ymin", "xmax", "ymax")
FLAGS = {"": 0, "0": 0, "1": 1, "false": 0, "true": 1, "unspecified": 0}


def _flag(element: Element, name: str) -> int:
    text = element.findtext(name, "").strip().lower()
    return FLAGS[text] if text in FLAGS else int(text)


def _objects(url: str, data: bytes) -> Iterator[tuple[str, tuple[float, ...]]]:
    """Each object's class, and its corners and flags."""
    root = load_xml(url, data)
    if root.tag != "annotation":
        raise damaged(f"{url}, line 1", "<annotation>", f"<{root.tag}>")
    for number, element in enumerate(root.findall("object"), 1):
        try:
            if (box := element.find("bndbox")) is None:
                raise KeyError("bndbox")
            left, top, right, bottom = corners = [float(box.findtext(corner) or "nan") for corner in CORNERS]
            if not (left < right and top < bottom):
                raise ValueError(dict(zip(CORNERS, corners, strict=True)))
            if name := element.findtext("name", "").strip():
                yield name, (*corners, _flag(element, "difficult"), _flag(element, "truncated"))
        except MALFORMED as error:
            line = b"".join(data.split(b"<object")[:number]).count(b"\n") + 1
            raise damaged(f"{url}, line {line}", "an object with xmin < xmax and ymin < ymax", error) from None


def _detections(folder: Folder, stems: list[str], classes: Mapping[str, int] | None) -> tuple[list[str], dict, Any]:
    """The images that have an object of `classes`, their columns, and the classes."""
    kept, counts, objects = [], [], []
    files = Files(folder, "Annotations", (f"{stem}.xml" for stem in stems))
    for stem, (url, data) in zip(stems, files.read_all(), strict=True):
        if found := [each for each in _objects(url, data) if not classes or each[0] in classes]:
            kept.append(stem)
            counts.append(len(found))
            objects += found
    classes = classes or {name: number for number, name in enumerate(sorted({name for name, _ in objects}))}
    numbers = np.array([values for _, values in objects], np.float32).reshape(-1, 6)
    numbers[:, 2:4] -= numbers[:, :2]
    values = {
        "bbox": numbers[:, :4],
        "label": np.array([classes[name] for name, _ in objects], np.int64).astype(np.uint32)[:, None],
        "difficult": numbers[:, 4:5].astype(np.uint32),
        "truncate": numbers[:, 5:].astype(np.uint32),
    }
    return kept, {name: Groups(column, counts) for name, column in values.items()}, classes


class VOCDataset(Loader):
    """`image` and the picture `target`; or for detection `bbox` (x, y, w, h), `label`, `difficult` and `truncate`."""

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
    ) -> None:
        arguments = dict(locals())
        task, usage = choose("VOCDataset: task", task, "Segmentation", LISTS), "train" if usage is None else usage
        check_type("VOCDataset: usage", usage, str)
        check_type("VOCDataset: extra_metadata", extra_metadata, bool)
        check_class_indexing("VOCDataset", class_indexing)
        if class_indexing is not None and task == "Segmentation":
            raise ValueError("VOCDataset: class_indexing is only for the task 'Detection'")
        folder = Folder("VOCDataset", dataset_dir)
        stems = list(folder.rows(f"{LISTS[task]}/{usage}.txt", "an image's name", str.strip))
        if task == "Detection":
            stems, columns, class_indexing = _detections(folder, stems, class_indexing)
        else:
            columns = {"target": Files(folder, "SegmentationClass", (f"{stem}.png" for stem in stems))}
            self._image_columns = ("image", "target")
        if extra_metadata:
            columns["_meta-filename"] = texts(stems)
        images = Files(folder, "JPEGImages", (f"{stem}.jpg" for stem in stems))
        super().__init__(
            decrypted("VOCDataset", gather({"image": images, **columns}, class_indexing), decrypt), arguments
        )
