"""Writes a small text recognition dataset: pictures of three digits, and lists of each picture's name and text."""

import random
import sys
from pathlib import Path

from PIL import Image, ImageDraw

root = Path(sys.argv[1])
(root / "images").mkdir(parents=True, exist_ok=True)
random.seed(0)
for split, count in (("train", 160), ("val", 4)):
    lines = []
    for number in range(count):
        name, text = f"{split}-{number}.png", str(random.randrange(100, 1000))
        picture = Image.new("RGB", (32, 16), "white")
        ImageDraw.Draw(picture).text((6, 2), text, fill="black")
        picture.resize((64, 32)).save(root / "images" / name)
        lines.append(f"{name}\t{text}\n")
    (root / f"{split}.txt").write_text("".join(lines))
