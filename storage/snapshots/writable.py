"""A dataset that a job may write to, as the pipeline reads it: the snapshot, with the job's changes laid over it.

Nothing reports a change, so the disk is asked. Each folder of the dataset has a twin in the job's own `upper` folder.
A twin gets a time that is made from its name, and loses that time once a name in it is added or removed.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from mslaunch.backports import strict_zip
from mslaunch.storage.base import disk
from mslaunch.storage.base.spans import Span
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.cache import entry_checksums
from mslaunch.storage.errors import NotFound
from mslaunch.storage.snapshots.file_format import UNKNOWN_SIZE, encode
from mslaunch.storage.snapshots.snapshot import Snapshot


def untouched_time(folder: str) -> int:
    return entry_checksums.time_for(zlib.crc32(encode(folder)))


class Layer(NamedTuple):
    """The job's own part of a dataset that the script sees at `path`.

    Under an overlay, `upper` holds only what the job changed. Otherwise it holds every file, as a copy or as a link to
    the file in `linked_to`.
    """

    path: str
    upper: str
    linked_to: str | None = None

    def is_untouched(self, folder: str) -> bool:
        """Whether the folder still has the snapshot's names."""
        try:
            return os.lstat(f"{self.upper}/{folder}").st_mtime_ns == untouched_time(folder)
        except OSError:
            return False

    def replaced(self, keys: list[str]) -> list[bool]:
        """For each key, whether the script would find anything but the source's file there."""
        if self.linked_to:
            return [not self._is_link(key) for key in keys]
        folders = [key.rpartition("/")[0] for key in keys]
        touched = {folder for folder in set(folders) if not self.is_untouched(folder)}
        return [
            # A removed file has a marker in `upper`, unless its whole folder was removed.
            os.access(f"{self.upper}/{key}", os.F_OK, follow_symlinks=False)
            or (folder in touched and not os.path.lexists(f"{self.path}/{key}"))
            for key, folder in strict_zip(keys, folders)
        ]

    def _is_link(self, key: str) -> bool:
        own, source = f"{self.upper}/{key}", f"{self.linked_to}/{key}"
        try:
            status = os.lstat(own)
            if status.st_nlink > 1:
                return os.path.samestat(status, os.lstat(source))
            return os.readlink(own) == source or os.path.samefile(own, source)
        except OSError:
            return False


class LayeredSnapshot(Snapshot):
    """Has the names of `listed`. A file that the job has replaced, even after this was made, is read from disk."""

    def __init__(self, listed: Snapshot, layer: Layer) -> None:
        super().__init__(listed._table, listed._root, listed._prefix, listed._file)
        self._listed, self._layer = listed, layer

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._listed, self._layer)

    def spans(self, indices: Iterable[int]) -> list[Span]:
        spans, start = self._listed.spans(indices), len(as_prefix(self._root))
        keys = [span.url[start:] for span in spans]
        return [
            Span(f"{self._layer.path}/{key}") if is_replaced else span
            for span, key, is_replaced in strict_zip(spans, keys, self._layer.replaced(keys))
        ]

    def size(self, index: int) -> int:
        span = self.spans([index])[0]
        return span.version.size if span.version else os.stat(span.url).st_size

    def below(self, folder: str) -> Snapshot:
        return LayeredSnapshot(self._listed.below(folder), self._layer)


class WritableMount(LayeredSnapshot):
    """A whole mount. `below` lists one of its folders as it is at that moment."""

    def below(self, folder: str) -> Snapshot:
        part, prefix = self._listed.below(folder), as_prefix(folder)
        folders = [folder, *(prefix + name for name in part.folders)]
        touched = {name for name in folders if not self._layer.is_untouched(name)}
        if touched:
            if not os.path.isdir(f"{self._layer.path}/{folder}"):
                raise NotFound(f"{self._layer.path}/{folder} does not exist: the job has removed it.")
            rows = sorted(self._rows_now(folder, set(folders), touched), key=lambda row: encode(row[0]))
            part = Snapshot.of(self._table.url, rows).moved_to(self._root).below(folder)
        return LayeredSnapshot(part, self._layer)

    def _rows_now(self, top: str, folders: set[str], touched: set[str]) -> Iterator[tuple[str, int, str]]:
        source, prefix = Snapshot(self._table).below(top), as_prefix(top)
        on_disk = {key for folder in touched for key in self._keys_in(folder, folders)}
        for index, name in enumerate(source.keys):
            key = prefix + name
            if key in on_disk or key.rpartition("/")[0] not in touched:
                on_disk.discard(key)
                yield (key, *(source.spans([index])[0].version or (UNKNOWN_SIZE, "")))
        yield from ((f"{folder}/", 0, "") for folder in folders - touched if folder)
        for key in on_disk:
            is_file = os.path.isfile(f"{self._layer.path}/{key}")
            yield key, os.path.getsize(f"{self._layer.path}/{key}") if is_file else 0, ""

    def _keys_in(self, folder: str, known: set[str]) -> Iterator[str]:
        """The folder itself, its files, and all that is in its new folders."""
        path, prefix = self._layer.path, as_prefix(folder)
        if not os.path.isdir(f"{path}/{folder}"):
            return
        yield prefix
        for key in (prefix + name for name in disk.children(f"{path}/{folder}")):
            if not key.endswith("/"):
                yield key
            elif key[:-1] not in known:
                yield key
                yield from (key + inner for inner in disk.walk(f"{path}/{key[:-1]}"))
