"""Which paths lie in which."""

import os
from pathlib import Path


def within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def overlap(first: str, second: str) -> bool:
    return within(first, second) or within(second, first)


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))
