"""The named inputs of the transform cases. The arrays are read-only, so a transform that writes to one fails."""

import numpy as np
from PIL import Image

from support import ROOT


def _samples():
    file = next((ROOT / "jobs/imagenet").rglob("astronaut.jpg"))
    rgb = np.array(Image.open(file))[60:240:3, 130:343:3] // 4 * 3 + 20  # 60 by 71, with room to stretch
    rgb += np.random.default_rng(0).integers(0, 9, rgb.shape, np.uint8)
    unit = (rgb / 255).astype(np.float32)
    rows, columns = np.mgrid[:24, :32]
    ramp = np.dstack([columns * 7 + 20, rows * 9 + 25, (rows + columns) * 3 + 60]).astype(np.uint8)
    samples = {
        "rgb": rgb,
        "tall": rgb.transpose(1, 0, 2),
        "grey": rgb[..., 0],
        "grey1": rgb[..., :1],
        "rgba": np.dstack([rgb, rgb[..., 0]]),
        "clip": np.stack([rgb, rgb[::-1]]),
        "float": unit,
        "chw": unit.transpose(2, 0, 1),
        "tiny_chw": unit[:2, :2].transpose(2, 0, 1),
        "ramp": ramp,  # each pixel tells where it came from
        "ramp_chw": ramp.transpose(2, 0, 1).astype(np.float32),
        "jpeg": np.fromfile(file, np.uint8),
        "boxes": np.array([[5.5, 6.5, 20, 10, 7], [0.5, 2.25, 8.75, 3, 8], [22.5, 15.5, 9.5, 8.5, 1]], np.float32),
        "batch": np.stack([ramp // step for step in (1, 2, 4, 8)]),
        "batch_chw": np.stack([ramp.transpose(2, 0, 1) / np.float32(step) for step in (1, 2, 4, 8)]),
        "onehot": np.eye(4, dtype=np.float32),
        "label": np.array(2, np.int32),
        "label1": np.array([2], np.uint32),
        "ints": np.array([3, 1, 3, 2]),
        "table": np.array([[3, 1, 4], [1, 5, 3]], np.int32),
        "reals": np.array([1.7, -1.7, 0, 2], np.float32),
        "words": np.array(["a", "bb", "字"]),
    }
    samples = {name: value.copy() for name, value in samples.items()}
    for value in samples.values():
        value.flags.writeable = False
    return samples | {f"pil{suffix}": Image.fromarray(samples[name]) for suffix, name in _PIL.items()}


_PIL = {"": "rgb", "_grey": "grey", "_ramp": "ramp"}
SAMPLES = _samples()
