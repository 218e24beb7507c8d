"""Calls each model's own dataset function as its training script does, with the model's own default settings."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

BATCH = 16


class Model(NamedTuple):
    folder: str  # below the folder that holds the checkouts
    create: Callable[[Path], Any]  # from the folder of prepared data
    rows: int  # how many are read, which is enough for the first batches not to decide the result
    arguments: tuple[str, ...] = ()


def res2net(data: Path) -> Any:
    return import_module("src.dataset").create_dataset2(f"{data}/imagenet/train", True, batch_size=BATCH)


def vit(data: Path) -> Any:
    create = import_module("src.dataset").create_dataset
    return create(f"{data}/imagenet/train", True, batch_size=BATCH, num_workers=14, autoaugment=True, mixup=0.2)


def stargan(data: Path) -> Any:
    attributes = data / "celeba/attributes.txt"
    names = attributes.read_text().splitlines()[1].split()
    return import_module("src.dataset").dataloader(f"{data}/celeba", attributes, names, "CelebA", "train", BATCH, 1)[0]


def cyclegan(data: Path) -> Any:
    sizes = {"batch_size": 1, "image_size": 256, "max_dataset_size": float("inf"), "device_num": 1, "rank": 0}
    settings = SimpleNamespace(dataroot=f"{data}/unpaired", phase="train", use_random=True, **sizes)
    return import_module("src.dataset.cyclegan_dataset").create_dataset(settings)


def ssd(data: Path) -> Any:
    return import_module("src.dataset").create_ssd_dataset(f"{data}/records/ssd", BATCH)


def faster_rcnn(data: Path) -> Any:
    config = import_module("src.model_utils.config").config
    workers = {name: getattr(config, name) for name in ("num_parallel_workers", "python_multiprocessing")}
    return import_module("src.dataset").create_fasterrcnn_dataset(config, f"{data}/records/rcnn", **workers)


def deeplab(data: Path) -> Any:
    mean, deviation = [103.53, 116.28, 123.675], [57.375, 57.120, 58.395]
    create = import_module("src.data.dataset").SegDataset
    # One shard is read to its end. Stopping early would waste the 160 rows in its shuffle buffer.
    return create(mean, deviation, f"{data}/records/masks", BATCH, 513, shard_id=0, shard_num=2).get_dataset()


def facenet(data: Path) -> Any:
    create, triplets = import_module("src.data_loader").get_dataloader, f"{data}/faces/triplets.csv"
    return create(f"{data}/faces", None, triplets, None, BATCH, 8, 1, 0, True)[0]["train"]


def yolo(data: Path) -> Any:
    config = import_module("model_utils.config").config
    create = import_module("src.yolo_dataset").create_yolo_dataset
    return create(f"{data}/coco/images", f"{data}/coco/boxes.json", BATCH, 1, 0, config)


def mindcv(data: Path) -> Any:
    """The augmentation of its ConvNeXt recipe."""
    module = import_module("mindcv.data")
    rows = module.create_dataset("imagenet", f"{data}/imagenet", shuffle=True, num_parallel_workers=16)
    recipe = {"interpolation": "bicubic", "auto_augment": "randaug-m9-mstd0.5-inc1", "re_prob": 0.25}
    transforms = module.create_transforms("imagenet", is_training=True, re_value="random", **recipe)
    mixing = {"mixup": 0.8, "cutmix": 1.0, "cutmix_prob": 1.0}
    return module.create_loader(rows, BATCH, True, True, transform=transforms, num_parallel_workers=16, **mixing)


def mindyolo(data: Path) -> Any:
    """The augmentation of its YOLOv5 recipe."""
    module = import_module("mindyolo.data")
    recipe = import_module("yaml").safe_load(Path("configs/yolov5/hyp.scratch-low.yaml").read_text())
    rows = module.COCODataset(
        f"{data}/coco/images", 640, recipe["data"]["train_transforms"], is_training=True, augment=True, batch_size=BATCH
    )
    columns = rows.column_names_getitem, rows.column_names_collate
    return module.create_loader(rows, rows.train_collate_fn, *columns, BATCH, python_multiprocessing=True)


def bert(data: Path) -> Any:
    return import_module("src.dataset").create_bert_dataset(data_dir=f"{data}/bert", batch_size=BATCH)


def melgan(data: Path) -> Any:
    """Its training script builds the dataset itself, in this way."""
    clips = import_module("src.dataset").Generator1D(f"{data}/speech", 64, 256)
    sampler = import_module("src.sampler").DistributedSampler(len(clips), 1, 0, shuffle=True)
    rows = import_module("mindspore.dataset").GeneratorDataset(clips, ["data", "wav", "datad", "wavd"], sampler=sampler)
    return rows.batch(4, drop_remainder=True)


def built_in_policy(data: Path) -> Any:
    """RandAugment with erasing and mixup, from built-in transforms alone."""
    ds = import_module("mindspore.dataset")
    vision = ds.vision
    steps = [vision.RandomCropDecodeResize(224), vision.RandomHorizontalFlip(), vision.RandAugment()]
    steps += [vision.Normalize([124, 116, 104], [58, 57, 57]), vision.HWC2CHW(), vision.RandomErasing(0.25)]
    rows = ds.ImageFolderDataset(f"{data}/imagenet/train", num_parallel_workers=8)
    rows = rows.map(steps, "image", num_parallel_workers=8).map(ds.transforms.OneHot(1000), "label")
    return rows.batch(BATCH, True).map(vision.MixUpBatch(0.2), ["image", "label"], num_parallel_workers=8)


MODELS = {
    "res2net": Model("models/research/cv/res2net", res2net, 992),
    "VIT": Model("models/official/cv/VIT", vit, 992),
    "StarGAN": Model("models/research/cv/StarGAN", stargan, 1984),
    "CycleGAN": Model("models/official/cv/CycleGAN", cyclegan, 496),
    "SSD": Model("models/official/cv/SSD", ssd, 496, ("--config_path", "config/ssd300_config.yaml")),
    "FasterRCNN": Model("models/official/cv/FasterRCNN", faster_rcnn, 496),
    "DeepLabv3": Model("models/official/cv/DeepLabv3", deeplab, 496),
    "FaceNet": Model("models/research/cv/FaceNet", facenet, 496),
    "YOLOv3": Model("models/official/cv/YOLOv3", yolo, 496),
    "YOLOv5": Model("models/official/cv/YOLOv5", yolo, 496),
    "MindCV": Model("mindcv", mindcv, 496),
    "MindYOLO": Model("mindyolo", mindyolo, 496),
    "BERT": Model("models/official/nlp/Bert", bert, 20_000),
    "MelGAN": Model("models/official/audio/MELGAN", melgan, 496),
}
# These are no model's own, and do not count towards the mean.
EXTRAS = {"RandAugment": Model(".", built_in_policy, 992)}
