"""Where a column came from, what was done to it on the way, and what its numbers are called."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from mslaunch.pipeline.engine.nodes import map as mapping
from mslaunch.pipeline.engine.nodes import zip_concat
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.formats import pickles
from mslaunch.pipeline.formats.dataset_folder import Folder

CLASS_COLUMNS = ("label", "category_id", "category")
FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")


class Lineage(NamedTuple):
    read: Read
    column: str  # its name there
    operations: tuple[Any, ...] = ()


def lineage(node: Node, column: str, reads: Sequence[Read]) -> Lineage | None:
    """For a row that came from `reads`. None for a column that a map added."""
    match node:
        case Read():
            return Lineage(node, column)
        case mapping.Rename():
            column = dict(zip(node.new, node.old, strict=True)).get(column, column)
        case zip_concat.Zip():
            return lineage(next(side for side in node.children if column in side.columns), column, reads)
        case zip_concat.Concat():
            return lineage(next(each for each in node.children if set(each.walk()) & set(reads)), column, reads)
        case mapping.Map() if column in node.outputs:
            if (source := dict(zip(node.outputs, node.inputs, strict=False)).get(column)) is None:
                return None
            earlier = lineage(node.child, source, reads)
            return earlier and earlier._replace(operations=earlier.operations + node.operations)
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
    """The loaders need neither of the files that hold them, so these may be absent or damaged."""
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
