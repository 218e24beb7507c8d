"""COCO. Of a large annotation file, only the fields of the task are ever built, and they are kept as arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from operator import attrgetter
from typing import Annotated, Any, Generic, TypeVar, Union

import numpy as np
from msgspec import Meta, Raw, Struct

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.annotations import MALFORMED, JsonFile, damaged
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.loaders.column_source import Files, Groups, gather, texts
from mslaunch.pipeline.loaders.image_folder import decrypted

Count = Annotated[int, Meta(ge=0, lt=2**32)]
Flag = Union[Count, bool]
Kind = TypeVar("Kind")


class Image(Struct, gc=False):
    id: int
    file_name: str


class Category(Struct):
    id: int
    name: str
    isthing: Flag = 0


class CocoBox(Struct, gc=False):
    image_id: int
    bbox: tuple[float, ...]
    category_id: Count
    iscrowd: Flag


class Outline(Struct, gc=False):
    image_id: int
    segmentation: Raw
    iscrowd: Flag


class RunLengths(Struct):
    counts: Union[list[float], str]
    size: list[float]


class Pose(Struct, gc=False):
    image_id: int
    keypoints: Raw
    num_keypoints: Count


class Caption(Struct, gc=False):
    image_id: int
    caption: str


class PanopticSegment(Struct, gc=False):
    bbox: tuple[float, ...]
    category_id: Count
    iscrowd: Flag
    area: Annotated[float, Meta(ge=0, lt=2**32)]


class PanopticImage(Struct):
    image_id: int
    segments_info: list[PanopticSegment]


class Annotations(Struct, Generic[Kind]):
    images: list[Image]
    annotations: list[Kind]
    categories: list[Category] = []


_NUMBERS = list[float]
_SEGMENTATION = Union[list[_NUMBERS], RunLengths]
TASKS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "Detection": (Annotations[CocoBox], ("bbox", "category_id", "iscrowd")),
    "Stuff": (Annotations[Outline], ("segmentation", "iscrowd")),
    "Panoptic": (Annotations[PanopticImage], ("bbox", "category_id", "iscrowd", "area")),
    "Keypoint": (Annotations[Pose], ("keypoints", "num_keypoints")),
    "Captioning": (Annotations[Caption], ("captions",)),
}


def _padded(rows: Sequence[Sequence[float]]) -> np.ndarray:
    padded = np.full((len(rows), max(map(len, rows), default=0)), -1, np.float32)
    for target, row in strict_zip(padded, rows):
        target[: len(row)] = row
    return padded


def _run_lengths(text: str) -> list[int]:
    """Decode COCO's compressed run lengths.

    Each character holds five bits of a signed number, lowest first, and a sixth bit that says that more follow. From
    the fourth number on, each is the difference from the length two places before.
    """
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


def _outlines(file: JsonFile, outlines: Sequence[Outline]) -> np.ndarray:
    """A row for each polygon. A mask gives its run lengths and, unless it is a crowd, its size."""
    rows: list[Any] = []
    for outline in outlines:
        expected = f"polygons or a mask for image_id {outline.image_id}"
        found = file.load(expected, _SEGMENTATION, outline.segmentation)
        if isinstance(found, RunLengths):
            try:
                counts = _run_lengths(found.counts) if isinstance(found.counts, str) else found.counts
            except MALFORMED as error:
                raise damaged(file.place(".counts", outline.segmentation), expected, error) from None
            found = [counts] if outline.iscrowd else [counts, found.size]
        rows += found
    return _padded(rows)


def _keypoints(file: JsonFile, width: int, poses: Sequence[Pose]) -> np.ndarray:
    if not poses:
        return np.empty((0, width), np.float32)
    return _padded([file.load(f"keypoints for image_id {pose.image_id}", _NUMBERS, pose.keypoints) for pose in poses])


def _column(file: JsonFile, name: str, items: list[Any], counts: np.ndarray) -> Groups:
    # Outlines and keypoints are most of the file, so they stay text until their row is read.
    if name == "segmentation":
        return Groups(items, counts, partial(_outlines, file))
    if name == "keypoints":
        width = _keypoints(file, 0, items[:1]).shape[1]  # for images without people
        return Groups(items, counts, partial(_keypoints, file, width))
    if name == "captions":
        return Groups([item.caption for item in items], counts, lambda captions: np.array(captions, str)[:, None])
    values = map(attrgetter(name), items)
    if name != "bbox":
        return Groups(np.fromiter(values, np.float64, len(items)).astype(np.uint32)[:, None], counts)
    return Groups(np.fromiter(chain.from_iterable(values), np.float32).reshape(len(items), -1), counts)


def _refuse(file: JsonFile, annotations: list[Any], wrong: Any, field: str, expected: str, found: Any) -> DataError:
    """The error for a field of `wrong`, which is an annotation or a segment of one, with its line in the file."""
    for number, annotation in enumerate(annotations):
        segments = enumerate(getattr(annotation, "segments_info", ()))
        inner = [f".segments_info[{at}]" for at, segment in segments if segment is wrong]
        if annotation is wrong or inner:
            path = f".annotations[{number}]{''.join(inner)}.{field}"
            break
    return damaged(file.place(path), expected, f"{found} at `${path}`")


def _places(file: JsonFile, images: list[Image]) -> dict[int, int]:
    """Each id's place among the images. Merged files may list an image twice, but two images cannot share an id."""
    places: dict[int, int] = {}
    for place, image in enumerate(images):
        other = images[places.get(image.id, place)]
        if other.file_name != image.file_name:
            found = f"{image.id} for {other.file_name} and {image.file_name}"
            raise damaged(file.place(f".images[{place}].id"), "an id of its own for each image", found)
        places[image.id] = place
    return places


def _read(folder: Folder, home: Folder, name: str, task: str, extra_metadata: bool, keep_empty: bool) -> Source:
    file, (shape, names) = JsonFile(home.path(name), home.read(name)), TASKS[task]
    whole = file.load(f"COCO annotations for the task {task!r}", shape)
    items, refuse = whole.annotations, partial(_refuse, file, whole.annotations)
    places = _places(file, whole.images)
    owners = np.array([places.get(item.image_id, -1) for item in items], np.int64)
    if owners.min(initial=0) < 0:
        wrong = items[owners.argmin()]
        raise refuse(wrong, "image_id", "each annotation's image_id among the images", f"no {wrong.image_id}")
    if task == "Panoptic":
        owners = owners.repeat([len(scene.segments_info) for scene in items])
        items = [segment for scene in items for segment in scene.segments_info]
    if not items:
        raise damaged(home.path(name), "at least one annotation", "none")
    classes = {}
    if "category_id" in names:
        classes = {each.name: [each.id, each.isthing] if task == "Panoptic" else [each.id] for each in whole.categories}
        known = {each.id for each in whole.categories}
        wrong = next((item for item in items if item.category_id not in known), None)
        if wrong:
            expected = "each annotation's category_id among the categories"
            raise refuse(wrong, "category_id", expected, f"no {wrong.category_id}")
        widths = {len(item.bbox) for item in items}
        if len(widths) > 1 or min(widths) < 4:  # more than four numbers are allowed if every box has them
            wrong = next(item for item in items if len(item.bbox) != 4)
            raise refuse(wrong, "bbox", "four numbers in each bbox", len(wrong.bbox))
    items = [items[at] for at in np.argsort(owners, kind="stable").tolist()]
    counts = np.bincount(owners, minlength=len(whole.images))
    kept = sorted(place for place in places.values() if keep_empty or counts[place])
    counts = counts[kept]
    files = [whole.images[place].file_name for place in kept]
    columns: dict[str, Any] = {"image": Files(folder, "", files)}
    columns |= {column: _column(file, column, items, counts) for column in names}
    if extra_metadata:
        columns["_meta-filename"] = texts(image.partition(".")[0] for image in files)
    return gather(columns, classes)


class CocoDataset(Loader):
    """COCO: `image` and the columns of `task`, each with a row for every object in `annotation_file`.

    `task` is "Detection", "Stuff", "Panoptic", "Keypoint" or "Captioning". `extra_metadata` adds `_meta-filename`. An
    image without objects is a row with none; `keep_empty=False` leaves it out, as MindSpore does.
    """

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
        *,
        keep_empty: bool = True,
    ) -> None:
        who = "CocoDataset"
        task = choose(f"{who}: task", task, "Detection", TASKS)
        check_type(f"{who}: extra_metadata", extra_metadata, bool)
        check_type(f"{who}: keep_empty", keep_empty, bool)
        if keep_empty:
            self._version_1_arguments = "keep_empty=False"
        source = _read(Folder(who, dataset_dir), *Folder.around(who, annotation_file), task, extra_metadata, keep_empty)
        super().__init__(decrypted(who, source, decrypt))
