"""Image transforms, with the names and signatures of `mindspore.dataset.vision`.

An image is an (H, W) or (H, W, C) array, which goes through OpenCV, or a PIL image, which goes through Pillow where
MindSpore's does. The two give different pixels. An array with more axes is a clip, whose frames share one random draw.
Boxes are rows of (x, y, width, height, ...), and come out as float32.

The random flips, `RandomCrop`, `RandomResizedCrop`, `RandomRotation`, `RandomAffine` and `RandomPerspective` take
several columns, such as an image and its mask, and treat them alike.

A transform never writes to its input, but may return it if there is nothing to do. Its arguments cannot be changed once
it is built. First use turns OpenCV's own thread pool off for the process, because rows already run in parallel. Video
needs the `video` extra.

MindSpore 1.x's `c_transforms` and `py_transforms` exist here and under `transforms`, with `RgbToBgr`, `Cutout`,
`OneHotOp` and the `SoftDvpp` transforms, which use the usual decoder. In `py_transforms`, `Decode` gives a PIL image,
and `Normalize`, `NormalizePad` and `Cutout` take (C, H, W). `help()` on each module shows what else differs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# Scripts for MindSpore 1.x reach these two without importing them, but `import *` does not bring them.
__all__ = [name for name in __all__ if name not in ("c_transforms", "py_transforms")]
