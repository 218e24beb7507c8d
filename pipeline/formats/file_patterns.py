"""Turns a `dataset_files` argument (files, globs and folders, as paths or URLs) into files."""

import glob
import os
import re
from fnmatch import fnmatchcase
from typing import Any

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.formats.folders import MissingFolder, is_junk
from mslaunch.storage.base import urls
from mslaunch.storage.files import operations

_WILDCARD = re.compile(r"[*?\[]")


def as_list(who: str, dataset_files: Any) -> list[str]:
    check_type(f"{who}: dataset_files", dataset_files, str, os.PathLike, list, tuple)
    given = list(dataset_files) if isinstance(dataset_files, (list, tuple)) else [dataset_files]
    if not given:
        raise MissingFolder(f"{who}: dataset_files is an empty list.")
    for each in given:
        check_type(f"{who}: each of dataset_files", each, str, os.PathLike)
    return list(map(urls.normalise, given))


def find_files(who: str, dataset_files: Any) -> list[str]:
    """Sorted by name, as MindSpore reads them."""
    found = []
    for url in as_list(who, dataset_files):
        found += [url] if operations.file_entry(url) else expand(who, url)
    return sorted(found, key=os.fsencode)


def expand(who: str, url: str) -> list[str]:
    """The files in a folder, or those that match a glob, less junk."""
    if operations.is_folder(url):
        found = [urls.join(url, entry.key) for entry in operations.ls(url) if not entry.key.endswith("/")]
    elif not (wildcard := _WILDCARD.search(url)):
        raise MissingFolder(f"{who}: {url} does not exist.")
    elif urls.is_local(url):
        start = url.rindex("/", 0, wildcard.start()) + 1  # folders that the user spelt out may have any name
        found = list(filter(os.path.isfile, glob.glob(url, recursive=True)))
        found = [name for name in found if not any(map(is_junk, name[start:].split("/")))]
    else:
        folder = url[: url.rindex("/", 0, wildcard.start())]
        parts = url[len(folder) + 1 :].split("/")
        listed = (
            operations.ls(folder, recursive=len(parts) > 1 or parts == ["**"]) if operations.is_folder(folder) else []
        )
        found = [f"{folder}/{entry.key}" for entry in listed if _matches(entry.key.split("/"), parts)]
    if not (found := [name for name in found if not is_junk(name.rpartition("/")[2])]):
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
