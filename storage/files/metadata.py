"""What is at a path or URL: a file, a folder or nothing."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator

from mslaunch.storage.base.urls import Location, as_prefix, normalise
from mslaunch.storage.errors import BadKeys, Denied, IsFolder, NotFound
from mslaunch.storage.objects.listing import has_keys
from mslaunch.storage.objects.retry import retried, run
from mslaunch.storage.stores.protocol import Entry
from mslaunch.storage.stores.registry import locate


def exists(url: Location, *, endpoint: str | None = None) -> bool:
    """Whether there is a file or folder at `url`. With a trailing slash, only a folder counts.

    If the store cannot say, that is an error and never False. `endpoint` names a server other than the default.
    """
    return named_file(url, endpoint=endpoint) is not None or is_folder(url, endpoint=endpoint)


def stat(url: Location, *, endpoint: str | None = None) -> Entry:
    """A file's name, size, ETag and time."""
    url = normalise(url)
    entry = file_entry(url, endpoint=endpoint)
    if entry:
        return entry
    if is_folder(url, endpoint=endpoint):
        raise IsFolder(f"{url} is a folder, not a file.")
    raise NotFound(f"{url} does not exist.")


def file_entry(url: str, *, endpoint: str | None = None) -> Entry | None:
    """None if there is no file at a normalised URL. An empty object with keys below it is a folder."""
    store, key = locate(url, endpoint)
    if not key:
        return None
    try:
        details = run(store, retried(store, store.stat, key))
    except NotFound:
        return None
    if not details.version.size:
        with unless_denied():
            if is_folder(url, endpoint=endpoint):
                return None
    return Entry(url.rpartition("/")[2], *details.version, details.modified)


def named_file(url: Location, *, endpoint: str | None = None) -> Entry | None:
    """As `file_entry`, but a trailing slash means the folder of that name."""
    return None if os.fspath(url).endswith("/") else file_entry(normalise(url), endpoint=endpoint)


def is_folder(url: Location, *, endpoint: str | None = None) -> bool:
    store, key = locate(normalise(url), endpoint)
    return run(store, has_keys(store, as_prefix(key))) or not key


@contextlib.contextmanager
def unless_denied() -> Iterator[None]:
    """Ignore a refusal: credentials may allow reading or writing an object, and not looking at what is around it."""
    try:
        yield
    except Denied as error:
        if isinstance(error, BadKeys):
            raise
