"""The C extensions, where they were built, and the setting that limits them."""

from __future__ import annotations

import functools
import os
from typing import Any

from mslaunch.extras import built_extension
from mslaunch.pipeline.base.cpus import usable_cpus
from mslaunch.pipeline.errors import warn_once

SETTING = "MSLAUNCH_NATIVE"
CHECKPOINT_BYTES_PER_CPU = 128 << 20  # a rank's share of the CPUs is a fair guide to its share of the memory
MOST_CHECKPOINT_BYTES = 2 << 30
_CROP_AWARE, _VECTORISED = 1, 2  # as in jpeg/options.h
_OPTIONS = {"on": _CROP_AWARE | _VECTORISED, "stock": _VECTORISED, "portable": _CROP_AWARE, "off": None}


def _choice() -> str:
    return os.environ.get(SETTING, "").strip().lower() or "on"


def options() -> int | None:
    """What the image extension may use, or None where it is turned off or missing."""
    choice = _choice()
    if choice not in _OPTIONS:
        raise ValueError(f"{SETTING} must be one of {', '.join(_OPTIONS)}, got {choice!r}")
    return None if choice == "off" or load() is None else _OPTIONS[choice]


@functools.cache  # it is asked for each row
def loops() -> Any:
    """The extension in loops/, or None where it is turned off or missing. The setting is read once."""
    module = None if _choice() == "off" else built_extension("mslaunch.pipeline.native._loops")
    if module is not None:
        module.allow_vectors(_choice() != "portable")
    return module


@functools.cache
def load() -> Any:
    """The image extension. The first call without it says what to install."""
    try:
        import mslaunch.pipeline.native._images as module  # type: ignore[import-not-found,unused-ignore]
    except ImportError as error:
        warn_once(
            f"mslaunch's native image code is not available ({error}), so images load more slowly, through OpenCV. "
            "Install a wheel from `scripts/build-wheels`, or name it in MSLAUNCH_NODE_WHEEL when you submit. Or "
            "install a C compiler and the headers of libjpeg-turbo and Python (`apt install gcc libjpeg-dev "
            "python3-dev`, `dnf install gcc libjpeg-turbo-devel python3-devel` or `brew install jpeg-turbo`), then "
            "install mslaunch again with pip's `--force-reinstall --no-deps --no-cache-dir`. "
            f"{SETTING}=off hides this message."
        )
        return None
    module.limit_checkpoints(min(usable_cpus() * CHECKPOINT_BYTES_PER_CPU, MOST_CHECKPOINT_BYTES))
    return module
