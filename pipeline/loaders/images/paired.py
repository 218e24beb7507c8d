"""Images that each come with a second picture or a mask: Cityscapes, DIV2K and the Semantic Boundaries Dataset."""

from __future__ import annotations

import json
import math
from typing import Any

import numpy as np

from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.formats.matlab import MOST_MAT_BYTES, load_mat
from mslaunch.pipeline.loaders.column_source import Files, gather

CITYSCAPES_PARTS = {"fine": ("train", "test", "val"), "coarse": ("train", "train_extra", "val")}
CITYSCAPES_SUFFIXES = {
    "instance": "instanceIds.png",
    "semantic": "labelIds.png",
    "polygon": "polygons.json",
    "color": "color.png",
}
# By downgrade and scale: what follows DIV2K_train_LR_, with the place of an image's number.
DIV2K_NAMES = {
    "bicubic": {**{scale: f"bicubic/X{scale}/{{}}x{scale}.png" for scale in (2, 3, 4)}, 8: "x8/{}x8.png"},
    "unknown": {scale: f"unknown/X{scale}/{{}}x{scale}.png" for scale in (2, 3, 4)},
    "mild": {4: "mild/{}x4m.png"},
    "difficult": {4: "difficult/{}x4d.png"},
    "wild": {4: "wild/{}x4w.png"},
}
SB_LISTS = {"all": ("train", "val"), "train": ("train",), "val": ("val",), "train_noval": ("train_noval",)}


def _polygons(data: bytes) -> tuple[str]:
    return (json.dumps(json.loads(data), ensure_ascii=False, sort_keys=True, separators=(",", ":")),)


def _instance_ids(data: bytes) -> tuple[np.ndarray]:
    """An id such as 26001, the second car, needs all 16 bits."""
    from mslaunch.pipeline.vision.decode import decode_image  # loads OpenCV, which is slow

    return (decode_image(data, keep_depth=True).astype(np.uint16, copy=False),)


class CityscapesDataset(Loader):
    """Streets: `image` and `task`, which is a picture of labels, or for polygons JSON text."""

    def __init__(
        self,
        dataset_dir: str,
        usage: str = "train",
        quality_mode: str = "fine",
        task: str = "instance",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        who = "CityscapesDataset"
        quality = choose(f"{who}: quality_mode", quality_mode, "fine", CITYSCAPES_PARTS)
        usage = choose(f"{who}: usage", usage, "train", (*CITYSCAPES_PARTS[quality], "all"))
        suffix = CITYSCAPES_SUFFIXES[choose(f"{who}: task", task, "instance", CITYSCAPES_SUFFIXES)]
        folder, truth = Folder(who, dataset_dir), f"gt{quality.title()}"
        parts = CITYSCAPES_PARTS[quality] if usage == "all" else (usage,)
        pattern = "*/*_leftImg8bit.png"
        names = [f"{part}/{name}" for part in parts for name in folder.walk(f"leftImg8bit/{part}", pattern)]
        images = Files(folder, "leftImg8bit", names)
        targets = (f"{name.rpartition('leftImg8bit')[0]}{truth}_{suffix}" for name in names)
        if task == "polygon":
            truths = Files(folder, truth, targets, _polygons, "JSON")
        elif suffix == CITYSCAPES_SUFFIXES["instance"] and decode:
            truths = Files(folder, truth, targets, _instance_ids, "a PNG file of instance ids")
        else:
            truths = Files(folder, truth, targets)
        self._image_columns = ("image",) if truths.parse else ("image", "task")
        super().__init__(gather({"image": images, "task": truths}))


class DIV2KDataset(Loader):
    """DIV2K: `hr_image` and `lr_image`, a copy made `scale` times smaller by the method `downgrade`."""

    _image_columns = ("hr_image", "lr_image")

    def __init__(
        self,
        dataset_dir: str,
        usage: str = "train",
        downgrade: str = "bicubic",
        scale: int = 2,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        usage = choose("DIV2KDataset: usage", usage, "train", ("train", "valid", "all"))
        scales = DIV2K_NAMES[choose("DIV2KDataset: downgrade", downgrade, "bicubic", DIV2K_NAMES)]
        small = scales[choose(f"DIV2KDataset: the scale for {downgrade!r}", scale, 2, scales)]
        folder = Folder("DIV2KDataset", dataset_dir)
        parts = [f"DIV2K_{part}" for part in ("train", "valid") if usage in (part, "all")]
        rows = [(part, name) for part in parts for name in folder.walk(f"{part}_HR", "*.png")]
        high = Files(folder, "", (f"{part}_HR/{name}" for part, name in rows))
        low = Files(folder, "", (f"{part}_LR_{small.format(name.rpartition('.')[0])}" for part, name in rows))
        super().__init__(gather({"hr_image": high, "lr_image": low}))


def _segmentation(data: bytes) -> tuple[np.ndarray]:
    return (load_mat(data)["GTcls"]["Segmentation"][0, 0],)


def _boundaries(data: bytes) -> tuple[np.ndarray]:
    masks = load_mat(data)["GTcls"]["Boundaries"][0, 0].ravel()
    if not all(hasattr(mask, "toarray") for mask in masks) or sum(math.prod(m.shape) for m in masks) > MOST_MAT_BYTES:
        raise ValueError(f"masks that are not sparse, or of more than {MOST_MAT_BYTES} pixels")
    shapes = {mask.shape for mask in masks}
    if len(shapes) != 1:
        raise ValueError(f"masks of the shapes {sorted(shapes)}")
    return (_dense(masks),)


def _dense(masks: np.ndarray) -> np.ndarray:
    """Expand sparse masks. SciPy's `toarray` is avoided, since it trusts the file's indices and writes column-major."""
    values = np.concatenate([mask.data for mask in masks])
    dense = np.zeros((len(masks), *masks[0].shape), values.dtype)
    counts = np.diff(np.array([mask.indptr for mask in masks], np.int64)).ravel()
    layers, columns = np.divmod(np.arange(len(counts)).repeat(counts), dense.shape[2])
    rows = np.concatenate([mask.indices for mask in masks])
    dense.put(np.ravel_multi_index((layers, rows, columns), dense.shape), values)
    return dense


class SBDataset(Loader):
    """Semantic Boundaries: `image` and `task`, a boundary mask for each of 20 classes or one of each pixel's class."""

    def __init__(
        self,
        dataset_dir: str,
        task: str = "Boundaries",
        usage: str = "all",
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        tasks = {"Boundaries": _boundaries, "Segmentation": _segmentation}
        parse = tasks[choose("SBDataset: task", task, "Boundaries", tasks)]
        folder = Folder("SBDataset", dataset_dir)
        lists = folder.parts([f"{part}.txt" for part in SB_LISTS[choose("SBDataset: usage", usage, "all", SB_LISTS)]])
        stems = [stem for name in lists for stem in folder.rows(name, "an image's name", str.strip)]
        images = Files(folder, "img", (f"{stem}.jpg" for stem in stems))
        masks = Files(folder, "cls", (f"{stem}.mat" for stem in stems), parse, f"a MATLAB file with GTcls.{task}")
        super().__init__(gather({"image": images, "task": masks}))
