"""Writes a small classification dataset in ImageNet's layout: noisy pictures that are mostly red, green or blue."""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

random = np.random.default_rng(0)
for split, count in (("train", 8), ("val", 4)):
    for channel, colour in enumerate(("red", "green", "blue")):
        folder = Path(sys.argv[1], split, colour)
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.integers(0, 100, (48, 48, 3), dtype=np.uint8)
            pixels[..., channel] += 150
            Image.fromarray(pixels).save(folder / f"{number}.jpg")
