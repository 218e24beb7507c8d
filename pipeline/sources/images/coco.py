"""COCO. Of a large annotation file, only the fields of the task are ever built, and they are kept as arrays."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Generic, TypeVar

import numpy as np
from msgspec import Meta, Raw, Struct

from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.loader import Loader
from mslaunch.pipeline.sources.formats import damaged, load_json, parsing
from mslaunch.pipeline.sources.gathered import Files, Groups, gather, texts
from mslaunch.pipeline.sources.layout import Folder, choose
from mslaunch.pipeline.sources.signatures import decrypted

Count = Annotated[int, Meta(ge=0, lt=2**32)]
Flag = Count | bool
Kind = TypeVar("Kind")


class Image(Struct, gc=False):
    id: int
    file_name: str


class Category(Struct):
    id: int
    name: str
    isthing: Flag = 0


class Box(Struct, gc=False):
    image_id: int
    bbox: tuple[float, ...]
    category_id: Count
    iscrowd: Flag


class Outline(Struct, gc=False):
    image_id: int
    segmentation: Raw
    iscrowd: Flag


class RunLengths(Struct):
    counts: list[float] | str
    size: list[float]


class Pose(Struct, gc=False):
    image_id: int
    keypoints: Raw
    num_keypoints: Count


class Caption(Struct, gc=False):
    image_id: int
    caption: str


class Segment(Struct, gc=False):
    bbox: tuple[float, ...]
    category_id: Count
    iscrowd: Flag
    area: Annotated[float, Meta(ge=0, lt=2**32)]


class Scene(Struct):
    image_id: int
    segments_info: list[Segment]


class Annotations(Struct, Generic[Kind]):
    images: list[Image]
    annotations: list[Kind]
    categories: list[Category] = []


TASKS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Detection": (Annotations[Box], ("bbox", "category_id", "iscrowd")),
    "Stuff": (Annotations[Outline], ("segmentation", "iscrowd")),
    "Panoptic": (Annotations[Scene], ("bbox", "category_id", "iscrowd", "area")),
    "Keypoint": (Annotations[Pose], ("keypoints", "num_keypoints")),
    "Captioning": (Annotations[Caption], ("captions",)),
}


def _padded(rows: Sequence[Sequence[float]]) -> np.ndarray:
    padded = np.full((len(rows), max(map(len, rows), default=0)), -1, np.float32)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded


def _run_lengths(text: str) -> list[int]:
    """Each is written five bits a character, lowest first; from the fourth on, less the one two before."""
    counts: list[int] = []
    value = shift = 0
    for code in text.encode():
        bits = code - ord("0")
        value, shift = value | (bits & 0x1F) << shift, shift + 5
        if shift > 35:
            raise ValueError("a run of more than 35 bits")
        if not bits & 0x20:
            counts.append(value - (bits >> 4 << shift) + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def _outlines(url: str, outlines: Sequence[Outline]) -> np.ndarray:
    """A row for each polygon. A mask gives its run lengths and, unless it is a crowd, its size."""
    rows: list[Any] = []
    for outline in outlines:
        place = f"{url}, image_id {outline.image_id}"
        found = load_json(place, bytes(outline.segmentation), "polygons or a mask", list[list[float]] | RunLengths)
        if isinstance(found, RunLengths):
            with parsing(place, "a mask"):
                counts = _run_lengths(found.counts) if isinstance(found.counts, str) else found.counts
            found = [counts] if outline.iscrowd else [counts, found.size]
        rows += found
    return _padded(rows)


def _keypoints(url: str, poses: Sequence[Pose]) -> np.ndarray:
    data = b"[%s]" % b",".join(pose.keypoints for pose in poses)
    return _padded(load_json(f"{url}, image_id {poses[0].image_id}", data, "keypoints", list[list[float]]))


def _column(url: str, name: str, items: list[Any], counts: np.ndarray) -> Groups:
    if name in ("segmentation", "keypoints"):  # most of the file, so they stay text until their row is read
        return Groups(items, counts, partial(_outlines if name == "segmentation" else _keypoints, url))
    if name == "captions":
        return Groups([item.caption for item in items], counts, lambda captions: np.array(captions)[:, None])
    values = map(attrgetter(name), items)
    if name != "bbox":
        return Groups(np.fromiter(values, np.float64, len(items)).astype(np.uint32)[:, None], counts)
    if len(widths := {len(item.bbox) for item in items}) > 1 or min(widths) < 4:
        raise damaged(url, "four numbers in each bbox", f"{sorted(widths)}")
    return Groups(np.fromiter(chain.from_iterable(values), np.float32).reshape(len(items), -1), counts)


def _read(folder: Folder, home: Folder, file: str, task: str, extra_metadata: bool) -> Source:
    url, (shape, names) = home.path(file), TASKS[task]
    whole = load_json(url, home.read(file), f"COCO annotations for the task {task!r}", shape)
    items = whole.annotations
    places = {image.id: place for place, image in enumerate(whole.images)}
    with parsing(url, "each annotation's image_id among the images"):
        owners = np.array([places[item.image_id] for item in items], np.int64)
    if task == "Panoptic":
        owners = owners.repeat([len(scene.segments_info) for scene in items])
        items = [segment for scene in items for segment in scene.segments_info]
    if not items:
        raise damaged(url, "at least one annotation", "none")
    classes = {}
    if "category_id" in names:
        classes = {each.name: [each.id, each.isthing][: 1 + (task == "Panoptic")] for each in whole.categories}
        if unknown := {item.category_id for item in items} - {each.id for each in whole.categories}:
            raise damaged(url, "each annotation's category_id among the categories", f"no {min(unknown)}")
    items = [items[at] for at in np.argsort(owners, kind="stable").tolist()]
    annotated, counts = np.unique(owners, return_counts=True)
    files = [whole.images[place].file_name for place in annotated.tolist()]
    columns: dict[str, Any] = {"image": Files(folder, "", files)}
    columns |= {name: _column(url, name, items, counts) for name in names}
    if extra_metadata:
        columns["_meta-filename"] = texts(file.partition(".")[0] for file in files)
    return gather(columns, classes)


class CocoDataset(Loader):
    """`image` and the task's columns, with a row in each for every object. Images without any are left out."""

    def __init__(
        self,
        dataset_dir: str,
        annotation_file: str,
        task: str = "Detection",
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
        arguments, who = dict(locals()), "CocoDataset"
        task = choose(f"{who}: task", task, "Detection", TASKS)
        check_type(f"{who}: extra_metadata", extra_metadata, bool)
        source = _read(Folder(who, dataset_dir), *Folder.around(who, annotation_file), task, extra_metadata)
        super().__init__(decrypted(who, source, decrypt), arguments)
