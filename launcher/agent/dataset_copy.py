"""Protects a local dataset where it cannot be mounted read-only: the script gets a copy."""

from __future__ import annotations

import dataclasses
import os
import shutil
from pathlib import Path

from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.base.settings import format_size
from mslaunch.storage.mounts.mount import Mount


def can_be_changed(mount: Mount) -> bool:
    files = (f"{mount.folder}/{key}" for key in mount.snapshot.keys)
    return os.access(mount.folder, os.W_OK) or any(
        os.access(file, os.W_OK) or os.access(os.path.dirname(file), os.W_OK) for file in files
    )


def copy_of(mount: Mount, folder: Path) -> Mount:
    """The files keep their times, so the job's snapshot describes the copy too."""
    folder.mkdir(parents=True)
    size, free = mount.snapshot.total_size, shutil.disk_usage(folder).free
    if size > free:
        raise LaunchError(
            f"{mount.url} has to be copied so that the script cannot change it, but it takes {format_size(size)} and "
            f"{folder} has {format_size(free)} free. Make the dataset read-only, or move MSLAUNCH_WORK_DIR."
        )
    for key in mount.snapshot.keys:
        os.makedirs(os.path.dirname(f"{folder}/{key}"), exist_ok=True)
        if not key.endswith("/"):
            shutil.copy2(mount.folder / key, folder / key)
    return dataclasses.replace(mount, folder=folder)
