"""Rows as people read them: a thumbnail or a few words for each column, and boxes with their classes."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.base.image_libraries import Image
from mslaunch.pipeline.datasets.describe import printable, without_password
from mslaunch.pipeline.engine.nodes.map import Map, Rename
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.nodes.zip_concat import Concat, Zip
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.formats import pickles
from mslaunch.pipeline.formats.dataset_folder import Folder
from mslaunch.pipeline.preview import pixels
from mslaunch.pipeline.preview.first_rows import PreviewRow

BOX_COLUMN = re.compile(r"(^|_)b?box(es)?$", re.IGNORECASE)
LABEL_COLUMN = re.compile(r"label|categor|class", re.IGNORECASE)
# After any other operation a label's number may mean something else, so it is shown without a name.
KEEPING_CLASSES = (transforms.TypeCast, transforms.OneHot, transforms.PadEnd, vision.MixUpBatch, vision.CutMixBatch)
MOST_VALUES = 8
MOST_BOXES = 300
MOST_CHARACTERS = 200
CLASS_COLUMNS = ("label", "category_id", "category")
FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


class Lineage(NamedTuple):
    """Where a column came from, and what was done to it on the way."""

    read: Read
    column: str  # its name there
    operations: tuple[Any, ...] = ()


class DrawnBox(NamedTuple):
    corners: tuple[float, ...]  # on the thumbnail
    number: int  # picks the colour
    name: str


@dataclass
class Cell:
    form: str  # the type and shape
    text: str
    thumbnail: Any = None
    scale: float = 1
    boxes: list[DrawnBox] = field(default_factory=list)
    is_label: bool = False


class RowView(NamedTuple):
    cells: dict[str, Cell]
    problem: str = ""


def before(sample: PreviewRow, side: int, names: Mapping[int, str] | None = None) -> RowView:
    values = {}
    lines: dict[str, Lineage | None] = {}
    for stored in sample.before:
        for column, value in stored.values.items():
            name = f"{column}'" if column in values else column  # two sides of a zip may have had one name
            values[name], lines[name] = value, Lineage(stored.read, column)
    return _view(sample, values, lines, side, names)


def after(part: Node, sample: PreviewRow, side: int, names: Mapping[int, str] | None = None) -> RowView:
    """`side` is the thumbnails' longer side, and `names` replace the dataset's own class names."""
    if sample.error:
        return RowView({}, explain(sample.error))
    reads = [stored.read for stored in sample.before]
    return _view(sample, sample.after, {name: lineage(part, name, reads) for name in sample.after}, side, names)


def explain(error: BaseException) -> str:
    return printable(without_password(" ".join([str(error) or repr(error), *getattr(error, "__notes__", ())])))


def _view(
    sample: PreviewRow,
    values: dict[str, Any],
    lines: dict[str, Lineage | None],
    side: int,
    names: Mapping[int, str] | None,
) -> RowView:
    cells, problem, pictures = dict[str, Cell](), "", list[Cell]()
    classes = {name: _classes(line, names) for name, line in lines.items()}
    for name, value in values.items():
        form = _form(value)
        try:
            picture = pixels.as_picture(name, value, _from_bytes(sample, lines[name]), may_be_mask=bool(pictures))
        except (ValueError, OSError, RuntimeError) as error:
            picture, problem = None, f"{name}: {explain(error)}"
        if picture is not None:
            cells[name] = _picture_cell(form, value, picture, side)
            pictures.append(cells[name])
        else:
            is_label = bool(classes[name] or LABEL_COLUMN.search(name))
            words = _shares(value, classes[name]) if _is_one_hot(value, lines[name]) else _words(value, classes[name])
            cells[name] = Cell(form, printable(_short(words)), is_label=is_label)
            if name == "image" and pixels.is_encoded(value) and not problem:
                problem = f"image: its {value.nbytes:,} bytes are not an image file."
    boxed = next((name for name, value in values.items() if _holds_boxes(name, value)), None)
    if boxed and pictures:
        problem = _add_boxes(pictures[0], boxed, cells, values, lines, classes) or problem
    return RowView(cells, problem)


def _add_boxes(
    picture: Cell,
    boxed: str,
    cells: dict[str, Cell],
    values: dict[str, Any],
    lines: dict[str, Lineage | None],
    classes: dict[str, Mapping[int, str]],
) -> str:
    """Returns what is wrong with the column `boxed`, if anything."""
    problem = ""
    labelled = next((name for name, cell in cells.items() if cell.is_label), "")
    line, labels = lines[boxed], np.asarray(values.get(labelled, ()))
    labels = np.ravel(labels.argmax(-1) if _is_one_hot(labels, lines.get(labelled)) else labels)
    boxes = values[boxed][:, :4].astype(np.float64)
    cells[boxed].text = "1 box" if len(boxes) == 1 else f"{len(boxes)} boxes"
    if not (line and line.read.name == "KITTIDataset"):  # the one loader that gives corners
        boxes[:, 2:] += boxes[:, :2]
    if len(labels) != len(boxes) and labelled and np.ndim(values[labelled]):
        problem = (
            f"{cells[boxed].text} for {len(labels)} labels: they no longer belong together. "
            "Check that each transform that drops a box drops its label too."
        )
    known = labels.astype(int).tolist() if len(labels) == len(boxes) and labels.dtype.kind in "iu" else None
    picture.boxes = _boxes(boxes * picture.scale, known, classes.get(labelled, {}))
    width, height = picture.thumbnail.size
    middles = [np.reshape(box.corners, (2, 2)).mean(axis=0) for box in picture.boxes]
    outside = sum(not (0 <= x <= width and 0 <= y <= height) for x, y in middles)
    if outside:
        problem = f"Boxes mostly outside the image, taken as (x, y, width, height): {outside} of {len(boxes)}."
    return problem


def _form(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return "dict"
    kind = {"U": "str", "S": "bytes"}.get(value.dtype.kind, value.dtype.name)
    return f"{kind} {list(value.shape)}" if value.ndim else kind


def _classes(line: Lineage | None, names: Mapping[int, str] | None) -> Mapping[int, str]:
    if line is None or not all(isinstance(operation, KEEPING_CLASSES) for operation in line.operations):
        return {}
    return names if names and line.column in ("label", "fine_label") else class_names(line.read, line.column)


def _from_bytes(sample: PreviewRow, line: Lineage | None) -> Sequence[Any] | None:
    """The operations that made a column, if its source holds bytes."""
    for stored in sample.before:
        value = stored.values.get(line.column) if line and stored.read is line.read else None
        if line and isinstance(value, np.ndarray):
            return line.operations if value.dtype == np.uint8 or value.dtype.kind == "S" else None
    return None


def _picture_cell(form: str, value: np.ndarray, picture: np.ndarray, side: int) -> Cell:
    height, width = picture.shape[:2]
    scale = side / max(height, width)
    size = max(1, round(width * scale)), max(1, round(height * scale))
    how = Image.Resampling.NEAREST if scale > 2 else Image.Resampling.BICUBIC
    thumbnail = Image.fromarray(picture).resize(size, how, reducing_gap=3)
    span = f", {value.min():.3g} to {value.max():.3g}" if value.dtype.kind == "f" else ""
    return Cell("image file" if pixels.is_encoded(value) else form, f"{width}×{height}{span}", thumbnail, scale)


def _holds_boxes(name: str, value: Any) -> bool:
    return bool(BOX_COLUMN.search(name)) and np.ndim(value) == 2 and value.shape[1] >= 4 and value.dtype.kind in "iuf"


def _boxes(corners: np.ndarray, labels: list[int] | None, names: Mapping[int, str]) -> list[DrawnBox]:
    """Boxes without an area are padding."""
    real = np.isfinite(corners).all(axis=1) & (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return [
        DrawnBox(
            tuple(corners[at].clip(-1e4, 1e4).tolist()),
            labels[at] if labels else 0,
            printable(names.get(labels[at], str(labels[at]))) if labels else "",
        )
        for at in np.flatnonzero(real)[:MOST_BOXES].tolist()
    ]


def _is_one_hot(value: Any, line: Lineage | None) -> bool:
    """Known from the pipeline and never guessed: [0, 1] might as well be two objects' classes."""
    return bool(line and np.ndim(value) and any(isinstance(each, transforms.OneHot) for each in line.operations))


def _shares(value: np.ndarray, names: Mapping[int, str]) -> str:
    """The one or two classes of each one-hot, smoothed or mixed label."""
    labels = []
    for shares in value.reshape(-1, value.shape[-1])[:MOST_VALUES].astype(np.float64):
        top = [at for at in np.argsort(-shares, kind="stable")[:2].tolist() if shares[at] > shares.min() + 0.005]
        parts = [f"{shares[at]:.0%} {_named(at, names)}" if shares[at] < 0.995 else _named(at, names) for at in top]
        labels.append(" + ".join(parts) or _words(shares, {}))
    return ", ".join(labels)


def _words(value: Any, names: Mapping[int, str]) -> str:
    if not isinstance(value, np.ndarray):
        return f"{{{', '.join(map(str, value))}}}"
    if pixels.is_encoded(value) and value.nbytes > 4 * MOST_VALUES:
        return f"{value.nbytes:,} bytes"
    parts = [_named(item, names) for item in value.ravel()[:MOST_VALUES].tolist()]
    if value.size > MOST_VALUES:
        parts.append("...")
    return parts[0] if value.size == 1 else f"[{', '.join(parts)}]"


def _named(item: Any, names: Mapping[int, str]) -> str:
    if isinstance(item, (int, float)) and item in names:
        return f"{names[item]} ({int(item)})"  # type: ignore[index]
    return f"{item:.4g}" if isinstance(item, float) else str(item)


def _short(text: str) -> str:
    return f"{text[:MOST_CHARACTERS]}..." if len(text) > MOST_CHARACTERS else text


def lineage(node: Node, column: str, reads: Sequence[Read]) -> Lineage | None:
    """Follow a column back to its source, for a row that came from `reads`. None for a column that a map added."""
    if isinstance(node, Read):
        return Lineage(node, column)
    if isinstance(node, Zip):
        return lineage(next(side for side in node.children if column in side.columns), column, reads)
    if isinstance(node, Concat):
        return lineage(next(each for each in node.children if set(each.walk()) & set(reads)), column, reads)
    if isinstance(node, Map) and column in node.outputs:
        source = dict(zip(node.outputs, node.inputs)).get(column)
        earlier = None if source is None else lineage(node.child, source, reads)
        return earlier._replace(operations=earlier.operations + node.operations) if earlier else None
    if isinstance(node, Rename):
        column = dict(strict_zip(node.new, node.old)).get(column, column)
    return lineage(node.child, column, reads)


def class_names(read: Read, column: str) -> dict[int, str]:
    if read.name in ("Cifar10Dataset", "Cifar100Dataset") and column.endswith("label"):
        return dict(enumerate(_cifar_names(read.loader.arguments["dataset_dir"], column)))
    if column not in CLASS_COLUMNS:
        return {}
    if read.name == "FashionMnistDataset":
        return dict(enumerate(FASHION))
    names: dict[int, str] = {}
    for name, number in read.source.class_indexing().items():
        number = number[0] if isinstance(number, list) else number
        names[number] = f"{names[number]} or {name}" if number in names else name
    return names


@functools.lru_cache(8)
def _cifar_names(dataset_dir: Any, column: str) -> list[str]:
    """CIFAR's class names. The loaders do not need the files that hold them, so these may be absent or damaged."""
    folder = Folder("preview", dataset_dir)
    text, pickled = ("batches.meta.txt", "batches.meta") if column == "label" else (f"{column}_names.txt", "meta")
    try:
        if folder.find(text):
            return folder.read(text).decode("utf-8-sig").split()
        if folder.find(pickled):
            names = pickles.load_dict(folder.read(pickled))[f"{column}_names"]
            return [name.decode() if isinstance(name, bytes) else name for name in names]
    except (ValueError, KeyError):
        pass
    return []
