"""Files on disk and in buckets, behind one set of calls. Each name is imported on first use."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mslaunch.storage.barriers import barrier
    from mslaunch.storage.files import exists, ls, open, remove
    from mslaunch.storage.mounting import mount
    from mslaunch.storage.transfer import copy

__all__ = ["barrier", "copy", "exists", "ls", "mount", "open", "remove"]

_HOMES = {
    "barrier": "barriers",
    "copy": "transfer",
    "exists": "files",
    "ls": "files",
    "mount": "mounting",
    "open": "files",
    "remove": "files",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
