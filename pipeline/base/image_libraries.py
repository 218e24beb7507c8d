"""OpenCV and Pillow, imported on first use so that importing `vision` stays quick."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from mslaunch.extras import require


class _LazyModule:
    """Imports a module when one of its attributes is first used.

    `lazy_loader.load` cannot do this job: its modules are unsafe to first use on several threads before Python 3.11.9,
    and it gives no way to set OpenCV up after the import.
    """

    def __init__(self, load: Callable[[], Any]) -> None:
        self._load = load
        self._module: Any = None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._module is None:
            self._module = self._load()
        value = vars(self)[name] = getattr(self._module, name)
        return value


def _load_opencv() -> Any:
    module = require("cv2", "opencv")
    # The engine runs rows in parallel already, and OpenCV's own pool does not survive a fork.
    module.setNumThreads(0)
    return module


cv2: Any = _LazyModule(_load_opencv)
Image: Any = _LazyModule(lambda: import_module("PIL.Image"))
ImageEnhance: Any = _LazyModule(lambda: import_module("PIL.ImageEnhance"))
ImageOps: Any = _LazyModule(lambda: import_module("PIL.ImageOps"))


def without_ipp(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call an OpenCV function with Intel's IPP library off, as MindSpore does, because IPP rounds differently.

    Each switch releases the GIL, which is slow among busy threads. So callers skip this where IPP gives equal results.
    """
    before = cv2.ipp.useIPP()  # a per-thread switch
    cv2.ipp.setUseIPP(False)
    try:
        return function(*args, **kwargs)
    finally:
        cv2.ipp.setUseIPP(before)
