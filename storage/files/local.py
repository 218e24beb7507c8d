"""The local fast path of reading: no event loop, no cache and no copy, and a check that the file has not changed."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Iterator
from typing import Any

from mslaunch.backports import strict_zip
from mslaunch.extras import built_extension
from mslaunch.storage.base.disk import read_exactly
from mslaunch.storage.base.spans import Span
from mslaunch.storage.errors import IsFolder, NotFound
from mslaunch.storage.snapshots import local_versions, mount_table


def locate_file(path: str) -> Span:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        raise NotFound(f"{path} does not exist.") from None
    if stat.S_ISDIR(status.st_mode):
        raise IsFolder(f"{path} is a folder, not a file.")
    return Span(path, version=local_versions.version_from(status))


def open_reader(path: str) -> io.RawIOBase:
    pinned = mount_table.version_of(path)
    return _PinnedFile(Span(path, version=pinned)) if pinned else io.FileIO(path)


def read(spans: list[Span]) -> list[bytes]:
    whole = _read_whole([span.url for span in spans if not span.offset and span.length is None])
    try:
        blobs = [_read_part(span) if span.offset or span.length is not None else next(whole) for span in spans]
    except OSError:
        local_versions.check_unchanged(spans)  # a change explains the failure best
        raise
    local_versions.check_unchanged(spans, blobs)  # after the read, so that a change during it counts too
    return blobs


def _read_whole(paths: list[str]) -> Iterator[bytes]:
    """The extension reads many files in one call. Python reads any that it could not, and so raises the usual error."""
    native = built_extension("mslaunch.storage.files._files") if paths else None
    for path, blob in strict_zip(paths, native.read_whole(*paths) if native else [None] * len(paths)):
        if blob is None:
            with open(path, "rb", buffering=0) as file:
                blob = file.readall()
        yield blob


def _read_part(span: Span) -> bytes:
    with open(span.url, "rb", buffering=0) as file:
        return read_exactly(file.fileno(), span.range_in(os.fstat(file.fileno()).st_size), span.url)


class _PinnedFile(io.FileIO):
    """A local file that raises at the first read after it has changed."""

    def __init__(self, span: Span) -> None:
        local_versions.check_unchanged([span])
        super().__init__(span.url)
        self._span = span

    def readinto(self, buffer: Any) -> int | None:  # type: ignore[override]
        count = super().readinto(buffer)
        local_versions.check_unchanged([self._span])
        return count

    def readall(self) -> bytes:
        data = super().readall()
        local_versions.check_unchanged([self._span], [data])
        return data
