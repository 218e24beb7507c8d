"""`moxing.file`. Its tuning arguments are accepted and have nothing to act on."""

import os
from collections.abc import Iterable

from mslaunch.storage import files, transfer
from mslaunch.storage.errors import IsFolder
from mslaunch.storage.urls import Location, normalise

__all__ = ["copy", "copy_parallel"]


def copy(src_url: Location, dst_url: Location, client_id: int = 0) -> None:
    """Copy one file."""
    if files.named_file(src_url) is None and files.is_folder(src_url):
        raise IsFolder(f"{os.fspath(src_url)} is a folder. Use mox.file.copy_parallel to copy its contents.")
    transfer.copy(src_url, dst_url)


def copy_parallel(
    src_url: Location,
    dst_url: Location,
    file_list: Iterable[str] | None = None,
    threads: int = 16,
    is_processing: bool = True,
    use_queue: bool = False,
) -> None:
    """Put a folder's contents under `dst_url`, skipping what is there already; or copy one file."""
    wanted = None if file_list is None else {name.removeprefix(f"{normalise(src_url)}/") for name in file_list}
    transfer.copy(src_url, dst_url, missing_ok=True, only=None if wanted is None else wanted.__contains__)
