"""Notices that a local file is no longer the one that a snapshot saw.

A local file's version is its size, with its modification time in place of an ETag. A file of a `copy` mount or of an
unpacked archive is a cache entry, whose time is its checksum. Its version has the ETag `IN_CACHE`.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mslaunch.backports import strict_zip
from mslaunch.extras import built_extension
from mslaunch.storage.base import disk
from mslaunch.storage.base.spans import IN_CACHE, Span, Version
from mslaunch.storage.cache import entry_checksums
from mslaunch.storage.errors import Changed, Corrupt
from mslaunch.storage.snapshots import mount_table
from mslaunch.storage.snapshots.snapshot import Snapshot

BATCH = 4096

SizeAndTime = tuple[int, int]


class Differences(NamedTuple):
    """The keys of the files that are not as a snapshot saw them."""

    changed: list[str]
    removed: list[str]
    added: list[str]


def version_from(status: os.stat_result) -> Version:
    return Version(status.st_size, str(status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else "")


def with_versions(listed: Snapshot) -> Snapshot:
    """The same local files, with the version that each has now."""

    def rows() -> Iterator[tuple[str, int, str]]:
        for key, _, found in _survey(listed):
            yield (key, found[0], str(found[1])) if found else (key, 0, "")
        for folder in listed.folders:
            yield f"{folder}/", 0, ""

    return listed.of(listed.url, rows())


def check_unchanged(spans: Sequence[Span], contents: Sequence[bytes] | None = None) -> None:
    """Raise if the local file of a span is not of the span's version or, lacking one, of its mount's.

    `contents` are the bytes that were read for the spans. Those of whole cache entries are checked too.
    """
    versions = {span.url: span.version for span in spans}
    if os.environ.get(mount_table.VARIABLE):
        versions = {
            path: known if known and known.etag else mount_table.version_of(path) for path, known in versions.items()
        }
    expected = {path: version for path, version in versions.items() if version and version.etag}
    if not expected:
        return
    found = dict(strict_zip(expected, _stat_all(list(expected))))
    for path, version in expected.items():
        if not _is_of(version, found[path]):
            raise Changed(
                f"{path} was {'changed' if found[path] else 'removed'} after it was listed or opened. "
                "Start again, or submit a new job, to use the data as it is now."
            )
    for span, data in zip(spans, contents or ()):
        if expected.get(span.url) == (len(data), IN_CACHE):
            _check_entry(span.url, data, found[span.url])


def _check_entry(path: str, data: bytes, found: SizeAndTime | None) -> None:
    if not (found and entry_checksums.matches(data, found[1])):
        raise Corrupt(
            f"{path} was damaged in the cache on this machine's disk. "
            "Mount it again, or resume the job, to download a new copy."
        )


def differences(listed: Snapshot, whole_folder: bool) -> Differences:
    """Compare a local folder with its snapshot. Added files are looked for only if that is of the `whole_folder`."""
    result = Differences([], [], [])
    for key, span, found in _survey(listed):
        if not found and (span.version or not os.path.lexists(span.url)):
            result.removed.append(key)
        elif span.version and not (_is_of(span.version, found) and _is_intact(span)):
            result.changed.append(key)
    if whole_folder and os.path.isdir(listed.url):
        known = set(listed.keys)
        result.added.extend(key for key in disk.walk(listed.url) if not key.endswith("/") and key not in known)
    return result


def _is_intact(span: Span) -> bool:
    """Only a cache entry has a checksum to be compared with."""
    if not span.version or span.version.etag != IN_CACHE:
        return True
    with open(span.url, "rb", buffering=0) as file:
        return entry_checksums.is_intact(file.fileno(), os.fstat(file.fileno()))


def _is_of(version: Version, found: SizeAndTime | None) -> bool:
    if not found or found[0] != version.size:
        return False
    return entry_checksums.is_checksum(found[1]) if version.etag == IN_CACHE else version.etag == str(found[1])


def _survey(listed: Snapshot) -> Iterator[tuple[str, Span, SizeAndTime | None]]:
    """Each file's key, its span in the snapshot, and what is on disk now."""
    for start in range(0, len(listed), BATCH):
        spans = listed.spans(range(len(listed))[start : start + BATCH])
        yield from strict_zip(listed.keys[start : start + BATCH], spans, _stat_all([span.url for span in spans]))


def _stat_all(paths: list[str]) -> list[SizeAndTime | None]:
    """None for what is missing, or is no plain file."""
    native = built_extension("mslaunch.storage.files._files")
    return native.stat_all(*paths) if native else list(map(_stat, paths))


def _stat(path: str) -> SizeAndTime | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None
