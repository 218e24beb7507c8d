"""Made-up datasets in the published layouts, with their quirks.

A miniature is a function of `n`, roughly the rows in each part, that yields (file name, contents).
"""

import io
import zlib
from pathlib import Path

import numpy as np
from PIL import Image


def write(folder, files):
    for name, contents in files:
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
    return folder


def rng_for(name):
    return np.random.default_rng(zlib.crc32(name.encode()))


def noise(name, *shape, high=256):
    return rng_for(name).integers(high, size=shape, dtype=np.uint8)


def picture(name, mode="RGB", size=(10, 12)):
    """A file whose pixels depend on its name, so that no mix-up goes unseen."""
    image = Image.fromarray(noise(name, *size, 3)).convert(mode)
    file = io.BytesIO()
    image.save(file, Image.registered_extensions()[Path(name).suffix])
    return name, file.getvalue()


def mat(name, **variables):
    from scipy.io import savemat

    file = io.BytesIO()
    savemat(file, variables, do_compression=True)
    return name, file.getvalue()


def lines(name, rows, end="\n"):
    return name, "".join(f"{row}{end}" for row in rows)
