"""MindSpore's `dataset` API on our engine. Each name is imported when it is first used."""

from importlib import import_module
from typing import Any

from mslaunch.pipeline.catalogue import HOMES, MODULES

__all__ = [*HOMES, *MODULES]


def __getattr__(name: str) -> Any:
    if name in HOMES:
        module, _, original = HOMES[name].partition(":")
        value = getattr(import_module(f"{__name__}.{module}"), original or name)
    elif name in MODULES:
        value = import_module(f"{__name__}.{name}")
    else:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return __all__
