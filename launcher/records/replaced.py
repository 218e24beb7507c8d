"""Where a stored file goes when another job, or a later attempt, stores one of the same name.

It is kept beside its old place, under its checksum. So whoever holds a receipt can work out where the file is now,
and the job that replaced it need not know whose it was.
"""

from __future__ import annotations

import contextlib

from mslaunch.launcher.records.documents import StoredFile
from mslaunch.launcher.records.record import list_names
from mslaunch.storage.files import metadata
from mslaunch.storage.stores.protocol import Entry

FOLDER = ".replaced"


def replaced_url(file: StoredFile) -> str:
    return f"{file.folder}/{FOLDER}/{file.sha256[:16]}/{file.name}"


def version_at(url: str, endpoint: str | None = None) -> str | None:
    """Return text that changes when the file does. None if there is no file, or if the keys allow only writing."""
    try:
        entry = metadata.file_entry(url, endpoint=endpoint)
    except PermissionError:
        return None
    return version_of(entry) if entry else None


def version_of(entry: Entry) -> str:
    return f"{entry.size} {entry.etag or entry.modified}"


def relocated(stored: list[StoredFile], endpoint: str | None = None) -> list[StoredFile]:
    """The same files, each with the URL that holds its content now."""
    checksums: dict[str, set[str]] = {}
    for folder in {file.folder for file in stored}:
        with contextlib.suppress(PermissionError):
            checksums[folder] = set(list_names(f"{folder}/{FOLDER}", endpoint))

    def has_moved(file: StoredFile) -> bool:
        if file.sha256[:16] not in checksums.get(file.folder, ()) or not version_at(replaced_url(file), endpoint):
            return False
        return file.version is None or version_at(file.url, endpoint) != file.version

    return [file.model_copy(update={"url": replaced_url(file)}) if has_moved(file) else file for file in stored]
