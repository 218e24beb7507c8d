"""Lays real photographs out as each model expects its dataset. Boxes, masks, tokens and sounds are made up."""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from mindspore.mindrecord import FileWriter
from PIL import Image, ImageOps
from scipy.io import wavfile

CLASSES = 10
BERT_ROWS, CLIPS = 20_000, 500
FACE_ATTRIBUTES = ["Black_Hair", "Blond_Hair", "Brown_Hair", "Male", "Young"]
# COCO numbers its 80 classes with gaps, and the YOLO models expect all of them.
COCO_CLASSES = sorted(set(range(1, 91)) - {12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


def prepare(photo_folder: Path, folder: Path) -> None:
    photos = sorted(path for path in photo_folder.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    for write in (_classes, _faces, _boxes, _masks, _tokens, _sounds):
        write(photos, folder, np.random.default_rng(0))


def _new(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _records(path: Path, schema: dict[str, Any], rows: list[dict[str, Any]]) -> None:
    writer = FileWriter(str(_new(path)), overwrite=True)
    writer.add_schema(schema)
    writer.write_raw_data(rows)
    writer.commit()


def _classes(photos: list[Path], folder: Path, rng: np.random.Generator) -> None:
    for number, photo in enumerate(photos):
        shutil.copy(photo, _new(folder / f"imagenet/train/{number % CLASSES}/{number}.jpg"))
        shutil.copy(photo, _new(folder / f"unpaired/train{'AB'[number % 2]}/{number}.jpg"))


def _faces(photos: list[Path], folder: Path, rng: np.random.Generator) -> None:
    """These two models read aligned faces of a fixed size: CelebA's as JPEG, and VGGFace2's as PNG."""
    for number, photo in enumerate(photos):
        image = Image.open(photo).convert("RGB")
        ImageOps.fit(image, (178, 218)).save(_new(folder / f"celeba/{number}.jpg"))
        ImageOps.fit(image, (182, 182)).save(_new(folder / f"faces/person/{number}.png"))
    count = len(photos)
    # StarGAN keeps 1,999 lines for testing.
    lines = [f"{number % count}.jpg 1 -1 -1 1 1" for number in range(1999 + 2 * count)]
    (folder / "celeba/attributes.txt").write_text("\n".join([str(len(lines)), " ".join(FACE_ATTRIBUTES), *lines]))
    triplets = [f"{a},{b},{c},0,1,person,person\n" for a, b, c in rng.integers(0, count, (count, 3))]
    (folder / "faces/triplets.csv").write_text("".join(triplets))


def _boxes(photos: list[Path], folder: Path, rng: np.random.Generator) -> None:
    """Seven boxes to an image, which is COCO's mean."""
    images, annotations, ssd_rows, rcnn_rows = [], [], [], []
    for number, photo in enumerate(photos):
        size = Image.open(photo).size
        corners, sides = rng.uniform(0, 0.5, (7, 2)), rng.uniform(0.1, 0.5, (7, 2))
        labels = rng.integers(0, 80, (7, 1))
        shutil.copy(photo, _new(folder / f"coco/images/{number}.jpg"))
        np.savetxt(_new(folder / f"coco/labels/{number}.txt"), np.hstack([labels, corners + sides / 2, sides]), "%g")
        images.append({"id": number, "file_name": f"{number}.jpg", "width": size[0], "height": size[1]})
        for box, label in zip(np.hstack([corners * size, sides * size]).tolist(), labels[:, 0]):
            ids = {"id": len(annotations), "image_id": number, "category_id": COCO_CLASSES[label]}
            annotations.append({**ids, "bbox": box, "iscrowd": 0})
        pixels = np.hstack([corners * size, (corners + sides) * size, labels + 1, 0 * labels]).astype(np.int32)
        image, image_id = photo.read_bytes(), np.array([number], np.int32)
        ssd_rows.append({"img_id": image_id, "image": image, "annotation": pixels[:, [1, 0, 3, 2, 4]]})
        rcnn_rows.append({"image": image, "annotation": pixels})
    categories = [{"id": number, "name": str(number)} for number in COCO_CLASSES]
    whole = {"images": images, "annotations": annotations, "categories": categories}
    (folder / "coco/boxes.json").write_text(json.dumps(whole))
    image_field, id_field = {"image": {"type": "bytes"}}, {"img_id": {"type": "int32", "shape": [1]}}
    boxes = [{"annotation": {"type": "int32", "shape": [-1, width]}} for width in (5, 6)]
    _records(folder / "records/ssd", image_field | id_field | boxes[0], ssd_rows)
    _records(folder / "records/rcnn", image_field | boxes[1], rcnn_rows)


def _masks(photos: list[Path], folder: Path, rng: np.random.Generator) -> None:
    rows = []
    for photo in photos:
        coarse = rng.integers(0, 21, (4, 4), np.uint8)
        mask = cv2.resize(coarse, Image.open(photo).size, interpolation=cv2.INTER_NEAREST)
        rows.append({"data": photo.read_bytes(), "label": cv2.imencode(".png", mask)[1].tobytes()})
    _records(folder / "records/masks", {"data": {"type": "bytes"}, "label": {"type": "bytes"}}, rows)


def _tokens(photos: list[Path], folder: Path, rng: np.random.Generator) -> None:
    def row() -> dict[str, np.ndarray]:
        return {
            "input_ids": rng.integers(0, 30522, 128),
            "input_mask": np.ones(128, np.int64),
            "segment_ids": np.arange(128) // 64,
            "next_sentence_labels": rng.integers(0, 2, 1),
            "masked_lm_positions": rng.integers(0, 128, 20),
            "masked_lm_ids": rng.integers(0, 30522, 20),
            "masked_lm_weights": np.ones(20, np.float32),
        }

    schema = {name: {"type": value.dtype.name, "shape": [-1]} for name, value in row().items()}
    _records(folder / "bert/wiki.mindrecord", schema, [row() for _ in range(BERT_ROWS)])


def _sounds(photos: list[Path], folder: Path, rng: np.random.Generator) -> None:
    """Clips as long as LJSpeech's, with their spectrograms."""
    for number in range(CLIPS):
        frames = int(rng.integers(300, 800))
        samples = rng.integers(-9000, 9000, frames * 256, np.int16)
        wavfile.write(_new(folder / f"speech/wav/{number}.wav"), 22050, samples)
        np.save(_new(folder / f"speech/mel/{number}.npy"), rng.random((80, frames), np.float32))
