"""What `mslaunch preview` is given, as a dataset. It adds to the formats that `inspect` tells apart."""

from __future__ import annotations

import json
import re
from typing import Any

import mslaunch.pipeline as ds
from mslaunch import storage
from mslaunch.errors import MslaunchError
from mslaunch.pipeline.convert import detect
from mslaunch.pipeline.datasets.dataset import Dataset
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.dataset_folder import PICTURES, Folder
from mslaunch.pipeline.json_tree.dump import LOST
from mslaunch.pipeline.loaders.column_source import Files, gather
from mslaunch.storage.base import urls
from mslaunch.storage.files import metadata, operations

HEAD_BYTES = 1 << 16
COCO_KEYS = re.compile(rb'"(images|annotations|categories|licenses|info)"\s*:')
COCO_TASKS = {"captions": "Captioning", "panoptic": "Panoptic"}
VOC_LISTS = ("trainval.txt", "train.txt", "val.txt", "test.txt")


def guess_format(source: str) -> str:
    url = urls.normalise(source)
    if metadata.is_folder(url):
        folder = Folder("preview", url)
        names = folder.names()
        if "JPEGImages/" in names and "ImageSets/" in names:
            return "voc"
        if _coco_files(folder):
            return "coco"
        if any(name.lower().endswith(PICTURES) for name in names) and not any(name[-1] == "/" for name in names):
            return "images"
    elif url.lower().endswith(".json"):
        with storage.open(url, "rb") as file:
            head = file.read(HEAD_BYTES)
        return "coco" if COCO_KEYS.search(head) and b'"op_type"' not in head else "pipeline"
    elif url.lower().endswith(PICTURES):
        raise DataError(f"{source} is one image. Give the dataset's folder.")
    return detect.guess_format(source)


def open_dataset(kind: str, source: str, images: str | None = None) -> tuple[Dataset, list[str]]:
    """The dataset, shuffled unless it is a saved pipeline, and what its reader should be told."""
    if images and kind != "coco":
        raise DataError(f"--images is for COCO annotations, and {source} is taken as {kind!r}.")
    if kind == "pipeline":
        return _saved_pipeline(source)
    if kind == "coco":
        return _coco(source, images), []
    if kind == "voc":
        return _voc(Folder("preview", source)), []
    if kind == "images":
        folder = Folder("preview", source)
        has_classes = any(name.endswith("/") for name in folder.names())
        return ds.ImageFolderDataset(source) if has_classes else ImageFiles(folder), []
    if kind == "csv":
        raise DataError(f"{source} is a table, with no images to draw. Try `mslaunch inspect`.")
    loaders = {"cifar10": "Cifar10", "cifar100": "Cifar100", "mnist": "Mnist", "tfrecord": "TFRecord"}
    return getattr(ds, f"{loaders.get(kind, 'Mind')}Dataset")(source), []


class ImageFiles(Loader):
    """A folder of images without classes."""

    def __init__(self, dataset_dir: Folder) -> None:
        images = Files(dataset_dir, "", dataset_dir.walk("", "*.jpg"))
        super().__init__(gather({"image": images}), {"dataset_dir": dataset_dir.url})


def _coco_files(folder: Folder) -> list[str]:
    """The annotation files, best first: those for detection, and validation before training since it is smaller."""
    names = [f"annotations/{name}" for name in folder.names("annotations") if name.endswith(".json")]
    names += [name for name in folder.names() if name.endswith(".coco.json")]
    return sorted(names, key=lambda name: ("instances" not in name, "val" not in name))


def _coco(source: str, images: str | None) -> Dataset:
    folder = Folder("preview", source)
    found = [folder.path(name) for name in _coco_files(folder)] if metadata.is_folder(folder.url) else [folder.url]
    for file in found:
        place = images or _coco_images(file)
        if place:
            task = COCO_TASKS.get(file.rpartition("/")[2].partition("_")[0], "Detection")
            return ds.CocoDataset(place, file, task)
    if not found:
        raise folder.missing("annotations/*.json")
    raise DataError(
        f"The images of {found[0]} are not beside it or beside its folder. Name their folder with --images."
    )


def _coco_images(annotations: str) -> str | None:
    own, name = Folder.around("preview", annotations)
    if any(each.lower().endswith(PICTURES) for each in own.names()):
        return own.url
    part = name.rpartition(".")[0].rpartition("_")[2]  # val2017, of instances_val2017.json
    homes = own, Folder.around("preview", own.url)[0]
    places = (home.path(below) for below in (part, f"images/{part}", "images") for home in homes if below)
    return next(filter(metadata.is_folder, places), None)


def _voc(folder: Folder) -> Dataset:
    for task, lists in (("Detection", "ImageSets/Main"), ("Segmentation", "ImageSets/Segmentation")):
        present = [name for name in VOC_LISTS if name in folder.names(lists)]
        if present:
            return ds.VOCDataset(folder.url, task, present[0].removesuffix(".txt"))
    raise folder.missing("ImageSets/Main/train.txt", "ImageSets/Segmentation/train.txt")


def _saved_pipeline(source: str) -> tuple[Dataset, list[str]]:
    try:
        saved = json.loads(operations.read_bytes(source))
        tree, lost = _restorable(saved.get("tree", saved))
        dataset = ds.deserialize(tree)
    except MslaunchError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise DataError(f"{source} is neither a pipeline from `ds.serialize` nor COCO annotations: {error!r}") from None
    if lost:
        return dataset, [f"The pipeline is shown up to {lost}, since JSON does not hold your own code."]
    return dataset, []


def _restorable(node: dict[str, Any]) -> tuple[dict[str, Any], str]:
    """The tree as far as it can be built again, and the step that cannot."""
    kind, children = node["op_type"], node.get("children")
    if not children:
        return node, ""
    below, lost = _restorable(children[0])
    if lost:
        return below, lost
    functions = [each["tensor_op_name"] for each in node.get("operations", ()) if "tensor_op_params" not in each]
    if functions:
        return below, f"the map with {functions[0]!r}"
    if LOST in node or "per_batch_map" in node or kind in ("Filter", "BucketBatchByLength", "SyncWait"):
        return below, f"its {kind} step"
    return node, ""
