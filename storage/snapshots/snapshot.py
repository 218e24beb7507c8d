"""One listing of a dataset, which everything in a job then agrees on."""

from __future__ import annotations

import functools
import hashlib
import io
import mmap
import os
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import IO, Any, overload

from mslaunch.backports import strict_zip
from mslaunch.storage.base.spans import IN_CACHE, Span, Version
from mslaunch.storage.base.urls import Location, as_prefix, is_local, normalise
from mslaunch.storage.snapshots import file_format
from mslaunch.storage.snapshots.file_format import UNKNOWN_SIZE, Table, decode, encode

BATCH = 4096


class SnapshotKeys(Sequence[str]):
    """The keys of some rows of a table, less their common prefix, decoded as they are asked for."""

    def __init__(self, table: Table, rows: range, prefix: str) -> None:
        self._table, self._rows, self._skip = table, rows, len(prefix)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [decode(_raw_key(self._table, row))[self._skip :] for row in self._rows[index]]
        return decode(_raw_key(self._table, self._rows[index]))[self._skip :]

    def __iter__(self) -> Iterator[str]:
        data, offsets, skip = self._table.data, self._table.offsets, self._skip
        for row in self._rows[::BATCH]:
            keys = decode(data[offsets[row] : offsets[min(row + BATCH, self._rows.stop)]]).split("\0")[:-1:2]
            yield from [key[skip:] for key in keys] if skip else keys


def _raw_key(table: Table, row: int) -> bytes:
    start = table.offsets[row]
    return table.data[start : table.data.find(b"\0", start)]


class _RawKeys:
    """A table's keys by row, for `bisect`, which takes no key function before Python 3.10."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def __getitem__(self, row: int) -> bytes:
        return _raw_key(self._table, row)


class Snapshot:
    """The files below `url`, numbered in the byte order of their keys."""

    def __init__(self, table: Table, root: str | None = None, prefix: str = "", file: str | None = None) -> None:
        self._table, self._root, self._prefix, self._file = table, root or table.url, prefix, file
        self.url = (as_prefix(self._root) + prefix[:-1]) if prefix else self._root
        start, stop = 0, len(table.sizes)
        if prefix:
            start, stop = self._first_row_from(prefix), self._first_row_from(prefix[:-1] + "0")  # "0" follows "/"
        self._rows = range(start, stop)
        self.keys: Sequence[str] = SnapshotKeys(table, self._rows, prefix)

    def __len__(self) -> int:
        return len(self._rows)

    def __reduce__(self) -> tuple[Any, ...]:
        source = self._file if self._file and os.path.exists(self._file) else self._table.data[:]
        return _restore, (source, self._root, self._prefix)

    @functools.cached_property
    def folders(self) -> Sequence[str]:
        return [folder[len(self._prefix) :] for folder in self._table.folders if folder.startswith(self._prefix)]

    @functools.cached_property
    def total_size(self) -> int:
        sizes = self._table.sizes[self._rows.start : self._rows.stop]
        return sum(map(self.size, range(len(self))) if sizes and sizes[0] == UNKNOWN_SIZE else sizes)

    def spans(self, indices: Iterable[int]) -> list[Span]:
        data, _, offsets, sizes, _ = self._table
        root, rows, spans = as_prefix(self._root), self._rows, []
        new = tuple.__new__  # Faster than a NamedTuple's constructor, and this runs for every row.
        remote = not is_local(root)
        copied = not remote and not is_local(self._table.url)
        for index in indices:
            row = rows[index]
            key, etag, _ = data[offsets[row] : offsets[row + 1]].decode("utf-8", "surrogateescape").split("\0")
            version = new(Version, (sizes[row], IN_CACHE if copied else etag)) if remote or copied or etag else None
            spans.append(new(Span, (root + key, 0, None, version)))
        return spans

    def find(self, key: str) -> int | None:
        row = self._first_row_from(self._prefix + key)
        found = row in self._rows and _raw_key(self._table, row) == encode(self._prefix + key)
        return row - self._rows.start if found else None

    def size(self, index: int) -> int:
        size = self._table.sizes[self._rows[index]]
        return os.stat(self.spans([index])[0].url).st_size if size == UNKNOWN_SIZE else size

    def fingerprint(self) -> str:
        """The same for the same keys, wherever they live."""
        state, keys = hashlib.sha256(), iter(self.keys)
        while batch := list(islice(keys, BATCH)):
            state.update(encode("\0".join(batch) + "\0"))
        return state.hexdigest()

    def below(self, folder: str) -> Snapshot:
        """The part in one of `folders`, sharing this one's memory."""
        return Snapshot(self._table, self._root, self._prefix + as_prefix(folder), self._file)

    def moved_to(self, folder: str) -> Snapshot:
        """The same files, to be read from a local copy of the whole."""
        return Snapshot(self._table, folder, self._prefix, self._file)

    def write(self, file: IO[bytes]) -> None:
        if self._prefix:
            versions = (span.version or (UNKNOWN_SIZE, "") for span in self.spans(range(len(self))))
            listed = ((key, *version) for key, version in strict_zip(self.keys, versions))
            file_format.write(file, self.url, [*listed, *((f"{name}/", 0, "") for name in self.folders)])
        else:
            for start in range(0, len(self._table.data), 1 << 20):
                file.write(self._table.data[start : start + (1 << 20)])

    @classmethod
    def map_file(cls, path: Location) -> Snapshot:
        """Map a local file into memory, so that all processes that use it share one copy."""
        path = normalise(path)
        with open(path, "rb") as file:
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if os.path.getsize(path) else b""
        return cls(file_format.read(data, path), file=path)

    @classmethod
    def of(cls, url: str, entries: Iterable[Sequence[Any]]) -> Snapshot:
        """From (key, size, ETag) in byte order. A folder's key ends in a slash."""
        file = io.BytesIO()
        file_format.write(file, url, entries)
        return cls(file_format.read(file.getvalue(), url))

    def _first_row_from(self, key: str) -> int:
        return bisect_left(_RawKeys(self._table), encode(key), 0, len(self._table.sizes))  # type: ignore[call-overload]


def _restore(source: str | bytes, root: str, prefix: str) -> Snapshot:
    if isinstance(source, str):
        return Snapshot(Snapshot.map_file(source)._table, root, prefix, source)
    return Snapshot(file_format.read(source, root), root, prefix)
