"""COCO. Of a large annotation file, only the fields of the task are ever built, and they are kept as arrays."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain, compress
from operator import attrgetter
from typing import Annotated, Any, Generic, Optional, TypeVar, Union

import numpy as np
from msgspec import Meta, Raw, Struct

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.errors import DataError, warn
from mslaunch.pipeline.formats.annotations import MALFORMED, JsonFile, damaged, parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.loaders.column_source import Files, Groups, gather, texts
from mslaunch.pipeline.loaders.image_folder import decrypted

Count = Annotated[int, Meta(ge=0, lt=2**32)]
Flag = Union[Count, bool, None]
Id = Union[int, str]  # Converters from VOC keep a file's stem as its id.
Kind = TypeVar("Kind")


class Image(Struct, gc=False):
    id: Id
    file_name: Optional[str] = None
    coco_url: Optional[str] = None  # LVIS gives only this.


class Category(Struct):
    id: int
    name: Union[str, int, None] = None
    isthing: Flag = 0

    @property
    def title(self) -> str:
        return str(self.id if self.name is None else self.name)


class CocoBox(Struct, gc=False):
    image_id: Id
    category_id: Count
    bbox: Optional[tuple[float, ...]] = None
    iscrowd: Flag = 0


class Outline(Struct, gc=False):
    image_id: Id
    segmentation: Raw = Raw(b"null")
    iscrowd: Flag = 0


class RunLengths(Struct):
    counts: Union[list[float], str]
    size: list[float]


class Pose(Struct, gc=False):
    image_id: Id
    keypoints: Raw = Raw(b"null")
    num_keypoints: Optional[Count] = None


class Caption(Struct, gc=False):
    image_id: Id
    caption: str


class PanopticSegment(Struct, gc=False):
    bbox: tuple[float, ...]
    category_id: Count
    area: Annotated[float, Meta(ge=0, lt=2**32)]
    iscrowd: Flag = 0


class PanopticImage(Struct):
    image_id: Id
    segments_info: list[PanopticSegment]


class Annotations(Struct, Generic[Kind]):
    images: list[Image]
    annotations: Optional[list[Kind]] = None  # A test set has none.
    categories: Optional[list[Category]] = None


_NUMBERS = list[float]
_SEGMENTATION = Union[list[_NUMBERS], RunLengths, None]
_BARE_POLYGON = re.compile(rb"\[\s*-?[0-9]")  # Some tools leave out the list around a single polygon.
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


def _segmentation(file: JsonFile, outline: Outline) -> Any:
    """A list of polygons, or `RunLengths` whose counts are numbers."""
    expected = f"polygons or a mask for image_id {outline.image_id}"
    if _BARE_POLYGON.match(outline.segmentation):  # type: ignore[call-overload]
        return [file.load(expected, _NUMBERS, outline.segmentation)]
    found = file.load(expected, _SEGMENTATION, outline.segmentation)
    if isinstance(found, RunLengths) and isinstance(found.counts, str):
        try:
            return RunLengths(list(_run_lengths(found.counts)), found.size)
        except MALFORMED as error:
            raise damaged(file.place(".counts", outline.segmentation), expected, error) from None
    return found or []


def _outlines(file: JsonFile, outlines: Sequence[Outline]) -> np.ndarray:
    """A row for each polygon. A mask gives its run lengths and, unless it is a crowd, its size."""
    rows: list[Any] = []
    for outline in outlines:
        found = _segmentation(file, outline)
        if isinstance(found, RunLengths):
            found = [found.counts] if outline.iscrowd else [found.counts, found.size]
        rows += found
    return _padded(rows)


def _box_around(segmentation: Any) -> tuple[float, ...]:
    """The smallest box that holds polygons or a mask. It is empty if they are."""
    if isinstance(segmentation, RunLengths):
        # The runs go down the columns, and every second one is inside the mask.
        ends, height = np.cumsum(segmentation.counts), segmentation.size[0]
        runs = [(divmod(a, height), divmod(b - 1, height)) for a, b in zip(ends[::2], ends[1::2]) if b > a]
        xs = [x for (first, _), (last, _) in runs for x in (first, last + 1)]
        ys = [y for first, last in runs for y in ((first[1], last[1] + 1) if first[0] == last[0] else (0, height))]
    else:
        xs, ys = ([value for polygon in segmentation for value in polygon[start::2]] for start in (0, 1))
    return (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)) if ys else ()


def _fill_in_boxes(file: JsonFile, boxes: list[CocoBox]) -> None:
    """Tools that draw outlines may write no `bbox`."""
    if not all(box.bbox for box in boxes):
        outlines = file.load("COCO annotations", Annotations[Outline]).annotations
        for box, outline in strict_zip(boxes, outlines):
            with parsing(file.url, f"a mask with a size for image_id {box.image_id}"):
                box.bbox = box.bbox or _box_around(_segmentation(file, outline))


def _points(file: JsonFile, pose: Pose) -> list[float]:
    return file.load(f"keypoints for image_id {pose.image_id}", Optional[_NUMBERS], pose.keypoints) or []


def _keypoints(file: JsonFile, width: int, poses: Sequence[Pose]) -> np.ndarray:
    """An object without keypoints gets zeros, which is how COCO writes those that are not labelled."""
    if not poses:
        return np.empty((0, width), np.float32)
    return _padded([_points(file, pose) or [0] * width for pose in poses])


def _labelled_points(file: JsonFile, pose: Pose) -> int:
    if pose.num_keypoints is not None:
        return pose.num_keypoints
    return sum(visibility > 0 for visibility in _points(file, pose)[2::3])


def _column(file: JsonFile, name: str, items: list[Any], counts: np.ndarray) -> Groups:
    # Outlines and keypoints are most of the file, so they stay text until their row is read.
    if name == "segmentation":
        return Groups(items, counts, partial(_outlines, file))
    if name == "keypoints":
        width = next(filter(None, (len(_points(file, pose)) for pose in items)), 0)
        if items and not width:
            raise DataError(f"No annotation in {file.url} has keypoints. Choose another task, or another file.")
        return Groups(items, counts, partial(_keypoints, file, width))
    if name == "captions":
        return Groups([item.caption for item in items], counts, lambda captions: np.array(captions, str)[:, None])
    values: Any = map(partial(_labelled_points, file) if name == "num_keypoints" else attrgetter(name), items)
    if name != "bbox":
        numbers = np.fromiter((value or 0 for value in values), np.float64, len(items))
        return Groups(numbers.astype(np.uint32)[:, None], counts)
    width = len(items[0].bbox) if items else 4
    return Groups(np.fromiter(chain.from_iterable(values), np.float32).reshape(len(items), width), counts)


def _refuse(file: JsonFile, annotations: list[Any], wrong: Any, field: str, expected: str, found: Any) -> DataError:
    """The error for a field of `wrong`, which is an annotation or a segment of one, with its line in the file."""
    for number, annotation in enumerate(annotations):
        segments = enumerate(getattr(annotation, "segments_info", ()))
        inner = [f".segments_info[{at}]" for at, segment in segments if segment is wrong]
        if annotation is wrong or inner:
            path = f".annotations[{number}]{''.join(inner)}.{field}"
            break
    return damaged(file.place(path), expected, f"{found} at `${path}`")


def _places(file: JsonFile, images: list[Image]) -> dict[str, int]:
    """Each id's place among the images. Merged files may list an image twice, but two images cannot share an id."""
    places: dict[str, int] = {}
    for place, image in enumerate(images):
        if not (image.file_name or image.coco_url):
            raise damaged(file.place(f".images[{place}]"), "a file_name for each image", f"none for {image.id}")
        other = images[places.get(str(image.id), place)]
        names = [each.file_name or each.coco_url for each in (other, image)]
        if names[0] != names[1]:
            found = f"{image.id} for {names[0]} and {names[1]}"
            raise damaged(file.place(f".images[{place}].id"), "an id of its own for each image", found)
        places[str(image.id)] = place
    return places


def _file_names(folder: Folder, images: list[Image]) -> list[str]:
    """Each image's name inside `folder`."""
    names = [image.file_name or "/".join(str(image.coco_url).split("/")[-2:]) for image in images]
    if images and not images[0].file_name and not folder.find(names[0]):  # `folder` is one such as val2017 itself.
        names = [name.rpartition("/")[2] for name in names]
    from_windows = next((name for name in names if "\\" in name), None)
    if from_windows and not folder.find(from_windows):
        names = [name.replace("\\", "/") for name in names]
    return [name.removeprefix(f"{folder.url}/") for name in names]


def _of_listed_images(file: JsonFile, items: list[Any], places: dict[str, int]) -> tuple[list[Any], np.ndarray]:
    """The annotations of the images that the file lists, and each one's image. Subsets often keep all annotations."""
    owners = np.array([places.get(str(item.image_id), -1) for item in items], np.int64)
    is_listed = owners >= 0
    if is_listed.all():
        return items, owners
    first = int(owners.argmin())
    if not is_listed.any():
        expected = "each annotation's image_id among the images"
        raise _refuse(file, items, items[first], "image_id", expected, f"no {items[first].image_id}")
    warn(
        f"{file.place(f'.annotations[{first}].image_id')}: no image has the id {items[first].image_id!r}. "
        f"Annotations without an image are left out: {(~is_listed).sum():,} of {len(items):,}."
    )
    return list(compress(items, is_listed)), owners[is_listed]


def _read(folder: Folder, home: Folder, name: str, task: str, extra_metadata: bool, keep_empty: bool) -> Source:
    file, (shape, names) = JsonFile(home.path(name), home.read(name)), TASKS[task]
    whole = file.load(f"COCO annotations for the task {task!r}", shape)
    annotations, categories = whole.annotations or [], whole.categories or []
    refuse = partial(_refuse, file, annotations)
    if task == "Detection":
        _fill_in_boxes(file, annotations)
    places = _places(file, whole.images)
    items, owners = _of_listed_images(file, annotations, places)
    if task == "Panoptic":
        owners = owners.repeat([len(scene.segments_info) for scene in items])
        items = [segment for scene in items for segment in scene.segments_info]
    if not items:
        warn(f"{file.url} has no annotations, so its images are rows without objects.")
    classes = {}
    if "category_id" in names:
        classes = {each.title: [each.id] for each in categories}
        if task == "Panoptic":
            classes = {each.title: [each.id, int(each.isthing or 0)] for each in categories}
        known = {each.id for each in categories}
        wrong = next((item for item in items if known and item.category_id not in known), None)
        if wrong:
            expected = "each annotation's category_id among the categories"
            raise refuse(wrong, "category_id", expected, f"no {wrong.category_id}")
        widths = {len(item.bbox) for item in items}
        if len(widths) > 1 or min(widths, default=4) < 4:  # more than four numbers are allowed if every box has them
            wrong = next(item for item in items if len(item.bbox) != 4)
            raise refuse(wrong, "bbox", "four numbers in each bbox", len(wrong.bbox))
    items = [items[at] for at in np.argsort(owners, kind="stable").tolist()]
    counts = np.bincount(owners, minlength=len(whole.images))
    kept = sorted(place for place in places.values() if keep_empty or counts[place])
    counts = counts[kept]
    files = _file_names(folder, [whole.images[place] for place in kept])
    columns: dict[str, Any] = {"image": Files(folder, "", files)}
    columns |= {column: _column(file, column, items, counts) for column in names}
    if extra_metadata:
        columns["_meta-filename"] = texts(image.partition(".")[0] for image in files)
    return gather(columns, classes)


class CocoDataset(Loader):
    """COCO: `image` and the columns of `task`, each with a row for every object in `annotation_file`.

    `task` is "Detection", "Stuff", "Panoptic", "Keypoint" or "Captioning". `extra_metadata` adds `_meta-filename`,
    which iterators hide until you `rename` it. An image without objects is a row with none; `keep_empty=False` leaves
    it out, as MindSpore does.

    The file is UTF-8, and may come from another tool:

    - A missing `iscrowd` is 0, a missing `bbox` is the box around `segmentation`, and missing `keypoints` are zeros. A
      missing `num_keypoints` is counted, and a category without a `name` is named by its id.
    - `annotations`, `categories` and `segmentation` may be missing too. Image ids and numbers may be text.
    - Annotations of images that are not listed are left out, with a warning. Fields such as `ignore` have no effect.
    - `file_name` may have backslashes or be a whole path inside `dataset_dir`. Without it, `coco_url` names the image.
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
