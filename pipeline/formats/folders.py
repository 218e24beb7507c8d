"""Listing a dataset's folder, and telling its data from what file managers, archivers and notebooks leave there."""

import os
from typing import Any

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.storage.snapshots.snapshot import Snapshot, snapshot

JUNK = frozenset(
    {
        *("thumbs.db", "ehthumbs.db", "ehthumbs_vista.db", "desktop.ini", "$recycle.bin", "system volume information"),
        *("__macosx", "icon\r", "__pycache__", "@eadir", "#recycle", "lost+found"),
    }
)
# Hidden files, and the lock files of Microsoft Office.
JUNK_STARTS = (".", "~$")
# Windows' side streams become files of their own on other systems, as "a.jpg:Zone.Identifier". Some tools drop or
# replace the colon. The last two are editors' backups and Hadoop's marker for a folder in a bucket.
JUNK_ENDS = (
    *("zone.identifier", "com.dropbox.attrs", "com.dropbox.attributes", "afp_afpinfo", "afp_resource"),
    *(colon + stream for colon in ":\uf03a" for stream in ("$data", "encryptable", "smartscreen", "mshield")),
    *("~", "_$folder$"),
)


def is_junk(name: str) -> bool:
    name = name.lower()
    return name.startswith(JUNK_STARTS) or name.endswith(JUNK_ENDS) or name in JUNK


class MissingFolder(DataError, FileNotFoundError):
    """MindSpore raises ValueError for this."""


def list_folder(who: str, folder: Any) -> Snapshot:
    check_type(f"{who}: dataset_dir", folder, str, os.PathLike)
    try:
        return snapshot(folder)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingFolder(f"{who}: {error}") from None
