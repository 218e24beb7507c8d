"""Finds the folder in which a new path would be made."""

import os
from pathlib import Path


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))
