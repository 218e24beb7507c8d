"""Images whose folder tells their class: Caltech, LSUN, Omniglot, Rendered SST2 and SUN397."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import column_names
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.dataset_folder import PICTURES, Folder, choose, folder_by_folder, number_classes
from mslaunch.pipeline.formats.folders import MissingFolder, has_junk, is_junk
from mslaunch.pipeline.formats.matlab import load_mat
from mslaunch.pipeline.loaders.base_classes import ImageParts, WholeImages
from mslaunch.pipeline.loaders.column_source import Files, gather

CALTECH101_BACKGROUND = "BACKGROUND_Google"
CALTECH101_CONTOURS = {
    "Faces": "Faces_2",
    "Faces_easy": "Faces_3",
    "Motorbikes": "Motorbikes_16",
    "airplanes": "Airplanes_Side_2",
}
LSUN_SUFFIXES = {"all": ("_train", "_val"), "train": ("_train",), "valid": ("_val",), "test": ()}
RENDERED_SST2_PARTS = {"all": ("test", "train", "valid"), "train": ("train",), "val": ("valid",), "test": ("test",)}


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _by_folder(folder: Folder, below: str, pattern: str, no_class: str = "") -> tuple[list[str], list[int], dict]:
    """The images, their labels, and the classes. An empty folder keeps its number."""
    names = [name for name in folder.walk(below, pattern) if _parent(name) != no_class]
    folders = [name for name in folder.listing(below).folders if name.count("/") == pattern.count("/") - 1]
    folders = [name for name in folders if name != no_class and not has_junk(name)]
    classes = {name: number for number, name in enumerate(sorted(folders, key=folder_by_folder))}
    return names, [classes[_parent(name)] for name in names], classes


def _numbered_folders(folder: Folder, below: str, pattern: str) -> Source:
    names, labels, classes = _by_folder(folder, below, pattern)
    return gather({"image": Files(folder, below, names), "label": np.array(labels, np.int32)}, class_count=len(classes))


def _labelled(folder: Folder, labels_of_folders: Sequence[tuple[str, int]], class_count: int) -> Source:
    rows = [(f"{below}/{name}", label) for below, label in labels_of_folders for name in folder.walk(below, "*.jpg")]
    names, labels = strict_zip(*rows)
    return gather({"image": Files(folder, "", names), "label": np.array(labels, np.uint32)}, class_count=class_count)


def _contour_name(image: str) -> str:
    kind, _, name = image.partition("/")
    return f"{CALTECH101_CONTOURS.get(kind, kind)}/{name.replace('image', 'annotation').rpartition('.')[0]}.mat"


def _contour(data: bytes) -> tuple[np.ndarray]:
    return (load_mat(data)["obj_contour"],)


class Caltech101Dataset(Loader):
    """Caltech 101: `image` and, as `target_type` says, its "category", its outline ("annotation") or "all"."""

    def __init__(
        self,
        dataset_dir: str,
        target_type: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        target = choose("Caltech101Dataset: target_type", target_type, "category", ("category", "annotation", "all"))
        folder = Folder("Caltech101Dataset", dataset_dir)
        names, labels, classes = _by_folder(folder, "101_ObjectCategories", "*/*.jpg", CALTECH101_BACKGROUND)
        columns: dict[str, Any] = {"image": Files(folder, "101_ObjectCategories", names)}
        if target != "annotation":
            columns["category"] = np.array(labels, np.int64)
        if target != "category":
            contours = map(_contour_name, names)
            columns["annotation"] = Files(folder, "Annotations", contours, _contour, "a MATLAB file with obj_contour")
        super().__init__(gather(columns, classes))


class Caltech256Dataset(WholeImages):
    """Caltech 256: `image` and `label`. The stray script and folders of the published archive are left out."""

    def _open(self, folder: Folder, usage: str) -> Source:
        return _numbered_folders(folder, "", "*/*.jpg")


class OmniglotDataset(Loader):
    """Handwritten characters: `image` and `label`. `background=False` reads the evaluation set."""

    def __init__(
        self,
        dataset_dir: str,
        background: bool | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        background = choose("OmniglotDataset: background", background, True, (True, False))
        below = "images_background" if background else "images_evaluation"
        super().__init__(_numbered_folders(Folder("OmniglotDataset", dataset_dir), below, "*/*/*.png"))


class LSUNDataset(Loader):
    """`image` and `label`, from LSUN exported to a folder for each class and part, such as `bedroom_train`.

    Unless `classes` is given, the training part's classes are numbered by name, and new ones of later parts follow.
    """

    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        classes: str | list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        suffixes = LSUN_SUFFIXES[choose("LSUNDataset: usage", usage, "all", LSUN_SUFFIXES)]
        folder = Folder("LSUNDataset", dataset_dir)
        if not suffixes:
            super().__init__(_labelled(folder, [("test", 0)], 0))
            return
        folders = [name[:-1] for name in folder.names() if name.endswith("/")]
        trained = {name.removesuffix("_train") for name in folders if name.endswith("_train")}
        found = {name.rpartition("_")[0] for name in folders if name.endswith(suffixes)}
        kinds = sorted(column_names("LSUNDataset: classes", classes)) if classes else [*number_classes(trained, found)]
        if not found:
            raise folder.missing(f"{kinds[0] if classes else '*'}{suffixes[0]}/*.jpg")
        absent = [kind for kind in kinds if kind not in found]
        if absent and not classes:
            error = folder.missing(f"{absent[0]}{suffixes[0]}/*.jpg")
            raise MissingFolder(f"{error} To read and number only the classes there, pass classes={sorted(found)}.")
        labelled = []
        for number, kind in enumerate(kinds):
            own = [kind + suffix for suffix in suffixes]
            there = [name for name in own if name in folders]
            # With no usage, it reads the parts of the class that were exported.
            labelled += [(name, number) for name in (there if usage is None and there else own)]
        if not classes and kinds != sorted(found):
            self._version_1_arguments = f"classes={sorted(found)}"
        super().__init__(_labelled(folder, labelled, len(kinds)))


class RenderedSST2Dataset(ImageParts):
    """`image` of a sentence and `label`: 0 for negative, 1 for positive."""

    _usages = RENDERED_SST2_PARTS

    def _open(self, folder: Folder, usage: str) -> Source:
        moods = list(enumerate(("negative", "positive")))
        return _labelled(folder, [(f"{part}/{mood}", n) for part in RENDERED_SST2_PARTS[usage] for n, mood in moods], 2)


class SUN397Dataset(WholeImages):
    """SUN397 scenes: `image` and `label`, which is the position of its folder in ClassName.txt."""

    def _open(self, folder: Folder, usage: str) -> Source:
        listed = folder.rows("ClassName.txt", "a folder", lambda line: line.strip().strip("/"))
        classes = {name: number for number, name in enumerate(listed)}
        pictures = (name for name in folder.listing("").keys if name.lower().endswith(PICTURES))
        names = [name for name in pictures if _parent(name) in classes]
        names = sorted((name for name in names if not is_junk(name.rpartition("/")[2])), key=folder_by_folder)
        filled = set(map(_parent, names))
        for name in classes or ["*"]:
            if name not in filled:
                raise folder.missing(f"{name}/*.jpg")
        labels = np.array([classes[_parent(name)] for name in names], np.uint32)
        return gather({"image": Files(folder, "", names), "label": labels})
