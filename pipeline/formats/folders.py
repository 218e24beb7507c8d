"""Finds a dataset's files from folders and globs, without the junk that file managers and archivers leave."""

import glob
import os
import re
from fnmatch import fnmatchcase
from typing import Any

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.storage.base import urls
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.snapshots.take import snapshot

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
_WILDCARD = re.compile(r"[*?\[]")


def is_junk(name: str) -> bool:
    name = name.lower()
    return name.startswith(JUNK_STARTS) or name.endswith(JUNK_ENDS) or name in JUNK


def has_junk(path: str) -> bool:
    """Whether a relative path, or a folder on the way to it, is junk."""
    return any(map(is_junk, path.split("/")))


class MissingFolder(DataError, FileNotFoundError):
    """A dataset's file or folder does not exist. It is also a ValueError, which MindSpore raises."""


def list_folder(who: str, folder: Any) -> Snapshot:
    check_type(f"{who}: dataset_dir", folder, str, os.PathLike)
    try:
        return snapshot(folder)
    except (FileNotFoundError, NotADirectoryError) as error:
        raise MissingFolder(f"{who}: {error}") from None


def as_list(who: str, dataset_files: Any) -> list[str]:
    check_type(f"{who}: dataset_files", dataset_files, str, os.PathLike, list, tuple)
    given = list(dataset_files) if isinstance(dataset_files, (list, tuple)) else [dataset_files]
    if not given:
        raise MissingFolder(f"{who}: dataset_files is an empty list.")
    for each in given:
        check_type(f"{who}: each of dataset_files", each, str, os.PathLike)
    return list(map(urls.normalise, given))


def find_files(who: str, dataset_files: Any) -> list[str]:
    """The files that a `dataset_files` argument means, sorted by name as MindSpore reads them."""
    from mslaunch.storage.files import metadata  # It loads asyncio and ssl, which listing a local folder does without.

    found = []
    for url in as_list(who, dataset_files):
        found += [url] if metadata.file_entry(url) else expand(who, url)
    return sorted(found, key=os.fsencode)


def expand(who: str, url: str) -> list[str]:
    """The files in a folder, or those that match a glob, without junk."""
    from mslaunch.storage.files import metadata, operations

    wildcard = _WILDCARD.search(url)
    if metadata.is_folder(url):
        found = [urls.join(url, entry.key) for entry in operations.ls(url) if not entry.key.endswith("/")]
    elif not wildcard:
        raise MissingFolder(f"{who}: {url} does not exist.")
    elif urls.is_local(url):  # glob enters only the folders that match, where a listing would walk the whole tree
        start = url.rindex("/", 0, wildcard.start()) + 1  # folders that the user spelt out may have any name
        found = list(filter(os.path.isfile, glob.glob(url, recursive=True)))
        found = [name for name in found if not has_junk(name[start:])]
    else:
        folder = url[: url.rindex("/", 0, wildcard.start())]
        parts = url[len(folder) + 1 :].split("/")
        recursive = len(parts) > 1 or parts == ["**"]
        listed = operations.ls(folder, recursive=recursive) if metadata.is_folder(folder) else []
        found = [f"{folder}/{entry.key}" for entry in listed if _matches(entry.key.split("/"), parts)]
    found = [name for name in found if not is_junk(name.rpartition("/")[2])]
    if not found:
        raise MissingFolder(f"{who}: there are no files in or matching {url}. Check it with `mslaunch ls`.")
    return sorted(found, key=os.fsencode)


def _matches(names: list[str], parts: list[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if not names[0] or is_junk(names[0]):
        return False
    if parts[0] == "**":
        return _matches(names, parts[1:] or ["*"]) or _matches(names[1:], parts)
    return fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])
