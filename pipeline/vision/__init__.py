"""Image transforms, with the names and signatures of `mindspore.dataset.vision`."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
# Scripts for MindSpore 1.x reach these two without importing them, but `import *` does not bring them.
__all__ = [name for name in __all__ if name not in ("c_transforms", "py_transforms")]
