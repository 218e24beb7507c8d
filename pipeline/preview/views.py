"""Rows as people read them: a thumbnail or a few words for each column, and boxes with their classes."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.base.image_libraries import Image
from mslaunch.pipeline.datasets.describe import printable, without_password
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.preview import pixels
from mslaunch.pipeline.preview.first_rows import Sample
from mslaunch.pipeline.preview.lineage import Lineage, class_names, lineage

BOX_COLUMN = re.compile(r"(^|_)b?box(es)?$", re.IGNORECASE)
LABEL_COLUMN = re.compile(r"label|categor|class", re.IGNORECASE)
# After any other operation a label's number may mean something else, so it is shown without a name.
KEEPING_CLASSES = (transforms.TypeCast, transforms.OneHot, transforms.PadEnd, vision.MixUpBatch, vision.CutMixBatch)
MOST_VALUES = 8
MOST_BOXES = 300
MOST_CHARACTERS = 200


class Box(NamedTuple):
    corners: tuple[float, ...]  # on the thumbnail
    number: int  # picks the colour
    name: str


@dataclass
class Cell:
    form: str  # the type and shape
    text: str
    thumbnail: Any = None
    scale: float = 1
    boxes: list[Box] = field(default_factory=list)
    is_label: bool = False


class View(NamedTuple):
    cells: dict[str, Cell]
    problem: str = ""


def before(sample: Sample, side: int, names: Mapping[int, str] | None = None) -> View:
    values, lines = {}, dict[str, Lineage | None]()
    for stored in sample.before:
        for column, value in stored.values.items():
            name = column + "'" * (column in values)
            values[name], lines[name] = value, Lineage(stored.read, column)
    return _view(sample, values, lines, side, names)


def after(part: Node, sample: Sample, side: int, names: Mapping[int, str] | None = None) -> View:
    """`side` is the thumbnails' longer side, and `names` stand in for the classes' own."""
    if sample.error:
        return View({}, explain(sample.error))
    reads = [stored.read for stored in sample.before]
    return _view(sample, sample.after, {name: lineage(part, name, reads) for name in sample.after}, side, names)


def explain(error: BaseException) -> str:
    return printable(without_password(" ".join([str(error) or repr(error), *getattr(error, "__notes__", ())])))


def _view(
    sample: Sample, values: dict[str, Any], lines: dict[str, Lineage | None], side: int, names: Mapping[int, str] | None
) -> View:
    cells, problem, pictures = dict[str, Cell](), "", list[Cell]()
    classes = {name: _classes(line, names) for name, line in lines.items()}
    for name, value in values.items():
        form = f"{_type(value)} {list(value.shape)}".removesuffix(" []") if isinstance(value, np.ndarray) else "dict"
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
    return View(cells, problem)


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
    cells[boxed].text = f"{len(boxes)} box{'es' * (len(boxes) != 1)}"
    if not (line and line.read.name == "KITTIDataset"):  # the one loader that gives corners
        boxes[:, 2:] += boxes[:, :2]
    if len(labels) != len(boxes) and labelled and np.ndim(values[labelled]):
        problem = f"{cells[boxed].text} for {len(labels)} labels: they no longer belong together."
    known = labels.astype(int).tolist() if len(labels) == len(boxes) and labels.dtype.kind in "iu" else None
    picture.boxes = _boxes(boxes * picture.scale, known, classes.get(labelled, {}))
    width, height = picture.thumbnail.size
    middles = [np.reshape(box.corners, (2, 2)).mean(axis=0) for box in picture.boxes]
    if outside := sum(not (0 <= x <= width and 0 <= y <= height) for x, y in middles):
        problem = f"Boxes mostly outside the image, taken as (x, y, width, height): {outside} of {len(boxes)}."
    return problem


def _type(value: np.ndarray) -> str:
    return {"U": "str", "S": "bytes"}.get(value.dtype.kind, value.dtype.name)


def _classes(line: Lineage | None, names: Mapping[int, str] | None) -> Mapping[int, str]:
    if line is None or not all(isinstance(operation, KEEPING_CLASSES) for operation in line.operations):
        return {}
    return names if names and line.column in ("label", "fine_label") else class_names(line.read, line.column)


def _from_bytes(sample: Sample, line: Lineage | None) -> Sequence[Any] | None:
    for stored in sample.before:
        if line and stored.read is line.read and isinstance(value := stored.values.get(line.column), np.ndarray):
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


def _boxes(corners: np.ndarray, labels: list[int] | None, names: Mapping[int, str]) -> list[Box]:
    """Boxes without an area are padding."""
    real = np.isfinite(corners).all(axis=1) & (corners[:, 2:] > corners[:, :2]).all(axis=1)
    return [
        Box(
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
        parts = [f"{shares[at]:.0%} " * bool(shares[at] < 0.995) + _named(at, names) for at in top]
        labels.append(" + ".join(parts) or _words(shares, {}))
    return ", ".join(labels)


def _words(value: Any, names: Mapping[int, str]) -> str:
    if not isinstance(value, np.ndarray):
        return f"{{{', '.join(map(str, value))}}}"
    if pixels.is_encoded(value) and value.nbytes > 4 * MOST_VALUES:
        return f"{value.nbytes:,} bytes"
    parts = [_named(item, names) for item in value.ravel()[:MOST_VALUES].tolist()]
    return parts[0] if value.size == 1 else f"[{', '.join(parts + ['...'] * (value.size > MOST_VALUES))}]"


def _named(item: Any, names: Mapping[int, str]) -> str:
    if isinstance(item, (int, float)) and item in names:
        return f"{names[item]} ({int(item)})"  # type: ignore[index]
    return f"{item:.4g}" if isinstance(item, float) else str(item)


def _short(text: str) -> str:
    return text[:MOST_CHARACTERS] + "..." * (len(text) > MOST_CHARACTERS)
