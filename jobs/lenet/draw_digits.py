"""Writes printed digits, shifted and turned at random, in MNIST's file format."""

import struct
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def draw(digit, rng):
    image = Image.new("L", (14, 14))
    ImageDraw.Draw(image).text((4 + rng.integers(-1, 2), 1 + rng.integers(-1, 2)), str(digit), 255)
    return np.asarray(image.resize((28, 28)).rotate(rng.uniform(-15, 15)))


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    for part, count in ("train", 1280), ("t10k", 256):
        labels = rng.integers(10, size=count, dtype=np.uint8)
        images = np.array([draw(label, rng) for label in labels])
        (folder / f"{part}-images-idx3-ubyte").write_bytes(struct.pack(">4i", 2051, *images.shape) + images.tobytes())
        (folder / f"{part}-labels-idx1-ubyte").write_bytes(struct.pack(">2i", 2049, count) + labels.tobytes())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
