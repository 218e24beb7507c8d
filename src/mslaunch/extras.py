"""Optional dependencies, loaded on first use."""

import functools
from importlib import import_module
from typing import Any

from mslaunch.errors import MissingExtra


def require(module: str, extra: str) -> Any:
    """Import `module`, or name the extra that installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the package {error.name!r}, which is not installed. "
            f"Install mslaunch with its {extra!r} extra: `pip install '.[{extra}]'` in its checkout, "
            "or the same with its wheel in place of the dot."
        ) from error


@functools.cache
def built_extension(module: str) -> Any:
    """One of our C extensions, or None where it could not be built."""
    try:
        return import_module(module)
    except ImportError:
        return None
