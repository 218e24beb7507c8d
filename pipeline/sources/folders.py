"""Listing a dataset's folder, and telling its data from what file managers, archivers and notebooks leave there."""

import os
from typing import Any

from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.storage.snapshot import Snapshot, snapshot

JUNK = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "lost+found"})


def is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in JUNK


class MissingFolder(DataError, FileNotFoundError):
    """MindSpore raises ValueError for this."""


def list_folder(who: str, folder: Any) -> Snapshot:
    check_type(f"{who}: dataset_dir", folder, str, os.PathLike)
    try:
        return snapshot(folder)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingFolder(f"{who}: {error}") from None
