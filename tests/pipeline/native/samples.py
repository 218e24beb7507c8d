"""Image files of every kind, made from the sample photographs, and two ways to run transforms on them."""

import io
from unittest import mock

import cv2
import numpy as np
from PIL import Image

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import SeededOp, call
from mslaunch.pipeline.fusion import fuse

SAMPLINGS = ("444", "422", "420", "440", "411")


def saved(picture, format="JPEG", **options):
    stream = io.BytesIO()
    picture.save(stream, format, **options)
    return stream.getvalue()


def jpeg(pixels, sampling="420", *options):
    factor = getattr(cv2, f"IMWRITE_JPEG_SAMPLING_FACTOR_{sampling}")
    return cv2.imencode(".jpg", pixels[..., ::-1], [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor, *options])[1].tobytes()


def jpegs_of(pixels):
    """Those that the extension decodes."""
    picture = Image.fromarray(pixels)
    return {
        **{sampling: jpeg(pixels, sampling) for sampling in SAMPLINGS},
        "grey": saved(picture.convert("L")),
        "best quality": saved(picture, quality=100, subsampling=0, optimize=True),
        "progressive": saved(picture, progressive=True),
        "restarts": jpeg(pixels, "420", cv2.IMWRITE_JPEG_RST_INTERVAL, 3),
        "trailer": jpeg(pixels) + b"\xff\xda a camera's own data",
    }


def as_row(data):
    return np.frombuffer(data, np.uint8)


def seeded_ops(operations):
    return [SeededOp(operation, 1000 + place) for place, operation in enumerate(operations)]


def keys_for(rows):
    return np.random.default_rng(len(rows)).integers(0, 2**64, len(rows), np.uint64)


@mock.patch.object(settings, "fusing", False)  # or else a lone resize is the kernel's too
def plainly(operations, rows):
    results = []
    for row, key in strict_zip(rows, keys_for(rows).tolist()):
        values = (row,)
        for operation, op_seed in seeded_ops(operations):
            values = call(operation, values, Draws(key, op_seed))
        results.append(values[0])
    return np.stack(results)


def fused(operations, rows):
    """The output, and the rows left undone."""
    kernel = fuse(seeded_ops(operations))
    assert kernel.length == len(operations)
    out = np.zeros((len(rows), *kernel.shape), kernel.dtype)
    return out, list(kernel.run(rows, keys_for(rows), out))


def assert_fusing_changes_nothing(operations, rows):
    out, undone = fused(operations, rows)
    assert undone == []
    np.testing.assert_array_equal(out, plainly(operations, rows), strict=True)
