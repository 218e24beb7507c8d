"""Writes a small detection dataset in YOLO's layout: one red or green box on each picture."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

COUNT, SIDE = 24, 64

root = Path(sys.argv[1])
for kind in ("images", "labels"):
    (root / kind).mkdir(parents=True, exist_ok=True)
random = np.random.default_rng(0)
for number in range(COUNT):
    left, top, width, height = random.integers(10, SIDE // 2, 4)
    label = number % 2
    pixels = random.integers(0, 60, (SIDE, SIDE, 3), dtype=np.uint8)
    pixels[top : top + height, left : left + width, label] = 255
    Image.fromarray(pixels).save(root / f"images/{number}.jpg")
    box = np.array([left + width / 2, top + height / 2, width, height]) / SIDE
    (root / f"labels/{number}.txt").write_text(f"{label} {' '.join(map(str, box))}\n")
(root / "train.txt").write_text("".join(f"./images/{number}.jpg\n" for number in range(COUNT)))
