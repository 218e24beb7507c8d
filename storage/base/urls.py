"""Paths and URLs. What follows a bucket's name is a literal key: nothing in it is decoded, expanded or collapsed."""

from __future__ import annotations

import os
import re
from typing import Union

from mslaunch.storage.errors import BadSetting, Refused

Location = Union[str, os.PathLike[str]]

# pathlib turns "s3://bucket" into "s3:/bucket", which nobody means as a local folder.
_SCHEME = re.compile(r"(?!file:)([a-z][a-z0-9+.-]*)://|(s3|obs):/", re.IGNORECASE)


def is_local(url: Location) -> bool:
    return not _SCHEME.match(os.fspath(url))


def normalise(url: Location) -> str:
    """An absolute path, or a URL with a lower-case scheme; neither ends in a slash."""
    text = os.fspath(url)
    if not text:
        raise BadSetting("The path or URL is empty. Is a variable unset?")
    scheme = _SCHEME.match(text)
    if scheme:
        return f"{(scheme[1] or scheme[2]).lower()}://{text[scheme.end() :].rstrip('/')}"
    path = os.path.expanduser(text[7:] if text[:7].lower() == "file://" else text)
    # After a symbolic link, ".." is not the folder that the text suggests.
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)


def join(url: Location, *names: str) -> str:
    joined = normalise(url)
    for name in filter(None, (name.strip("/") for name in names)):
        joined = as_prefix(joined) + name
    return joined


def split(url: str) -> tuple[str, str, str]:
    """The scheme, bucket and key of a normalised URL."""
    scheme, _, rest = url.partition("://")
    bucket, _, key = rest.partition("/")
    return scheme, bucket, key


def as_prefix(folder: str) -> str:
    """What every key in `folder` starts with, so that "train" does not take in "train2"."""
    return folder if not folder or folder.endswith("/") else folder + "/"


def below(url: str, folder: str) -> str | None:
    """The key of `url` within `folder`: "" for the folder itself, and None if it lies elsewhere."""
    if url == folder:
        return ""
    prefix = as_prefix(folder)
    return url[len(prefix) :] if url.startswith(prefix) else None


def within(url: str, folder: str) -> bool:
    """Whether a path or URL is `folder` or lies in it, judged by the text alone. Nothing lies within an empty name."""
    return bool(folder) and below(url, folder) is not None


def overlap(first: str, second: str) -> bool:
    return within(first, second) or within(second, first)


def path_for(folder: str, key: str) -> str:
    """Where a listed key goes on disk, which is never outside `folder`."""
    if not {"", ".", ".."}.isdisjoint(key.removesuffix("/").split("/")):
        raise Refused(
            f"The key {key!r} has an empty, '.' or '..' part, so it cannot be a path inside {folder}. Rename it."
        )
    if "\0" in key:
        raise Refused(f"The key {key!r} has a NUL character, so it cannot be a path inside {folder}. Rename it.")
    return as_prefix(folder) + key
