"""The jobs in a bucket, newest first, without reading every record.

A bucket lists its keys in order. So each job has an empty object whose key starts with its time, counted backwards.
"""

from __future__ import annotations

import base64
import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mslaunch.launcher.records.documents import Submission
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.files import operations
from mslaunch.storage.objects.retry import retried, run
from mslaunch.storage.stores.registry import locate

_LAST_MILLISECOND = 10**13 - 1
_LONGEST_NAME = 120  # In bytes. Some servers keep an object as a file, whose name has at most 255.
_KEY = re.compile(r"(\d{13})\.(.+)\.([\w=-]*)")


class IndexEntry(NamedTuple):
    time: float
    id: str
    name: str  # Empty if it is too long for a key.

    @classmethod
    def of(cls, job: Submission) -> IndexEntry:
        return cls(job.time, job.id, job.spec.name if len(job.spec.name.encode()) <= _LONGEST_NAME else "")


@dataclass(frozen=True)
class TimeIndex:
    records: str
    endpoint: str | None

    def add(self, entry: IndexEntry) -> None:
        operations.write_bytes(self._url(entry), b"", endpoint=self.endpoint)

    def remove(self, entry: IndexEntry) -> None:
        with contextlib.suppress(FileNotFoundError):
            operations.remove(self._url(entry), endpoint=self.endpoint)

    def entries(self) -> Iterator[IndexEntry]:
        """The newest first. A page is fetched only when it is reached."""
        store, folder = locate(f"{self.records}/by-time", self.endpoint)
        marker: str | None = ""
        while marker is not None:
            page = run(store, retried(store, store.list_page, as_prefix(folder), marker))
            for found in filter(None, (_KEY.fullmatch(entry.key.rpartition("/")[2]) for entry in sorted(page.entries))):
                name = base64.urlsafe_b64decode(found[3]).decode()
                yield IndexEntry((_LAST_MILLISECOND - int(found[1])) / 1000, found[2], name)
            marker = page.next_marker if page.next_marker != marker else None

    def _url(self, entry: IndexEntry) -> str:
        name = base64.urlsafe_b64encode(entry.name.encode()).decode()
        return f"{self.records}/by-time/{_LAST_MILLISECOND - int(entry.time * 1000):013d}.{entry.id}.{name}"
