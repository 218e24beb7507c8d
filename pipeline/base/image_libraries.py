"""OpenCV and Pillow, imported on first use so that importing `vision` stays quick."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


class _Lazy:
    """Stands for a module, and imports it when an attribute is first asked for."""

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
    module = import_module("cv2")
    # The engine runs rows in parallel already, and OpenCV's own pool does not survive a fork.
    module.setNumThreads(0)
    return module


cv2: Any = _Lazy(_load_opencv)
Image: Any = _Lazy(lambda: import_module("PIL.Image"))
ImageEnhance: Any = _Lazy(lambda: import_module("PIL.ImageEnhance"))
ImageOps: Any = _Lazy(lambda: import_module("PIL.ImageOps"))


def without_ipp(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call OpenCV's own routine, as MindSpore does: Intel's substitutes in the x86 wheels round differently.

    Each switch gives up the GIL, which costs a cheap transform dearly. So it is left out where the two agree.
    """
    before = cv2.ipp.useIPP()  # a per-thread switch
    cv2.ipp.setUseIPP(False)
    try:
        return function(*args, **kwargs)
    finally:
        cv2.ipp.setUseIPP(before)
