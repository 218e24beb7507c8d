"""A source put together from columns: files by name, arrays, text, and groups of values of any length."""

from __future__ import annotations

import hashlib
import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, Union

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.engine.source import FileSource, Source, Table
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.annotations import parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, within
from mslaunch.pipeline.formats.lines import read_lines
from mslaunch.pipeline.formats.packed_values import Packed
from mslaunch.storage.base.spans import Span
from mslaunch.storage.base.urls import as_prefix, is_local
from mslaunch.storage.files import span_reader
from mslaunch.storage.snapshots import mount_table


def texts(values: Iterable[str]) -> Packed:
    return Packed(value.encode(errors="surrogateescape") for value in values)


class Files:
    """A column with one file for each row, named from `below`. It holds bytes, or the values that `parse` makes."""

    def __init__(
        self,
        folder: Folder,
        below: str,
        names: Iterable[str],
        parse: Callable[[bytes], tuple[Any, ...]] | None = None,
        expected: str = "",
    ) -> None:
        self.parse, self._expected = parse, expected
        self._root = as_prefix(folder.path(below))
        self._names = texts(map(self._inside, names))
        self.fingerprint = self._names.fingerprint
        if not len(self):
            raise DataError(f"{folder.who}: the annotations of {folder.url} list no files for these arguments.")
        first = self.names(np.array([0]))[0]
        folder.file(within(below, first))
        # A listing holds each object's version, which saves a request for each row. Plain files need none.
        listed = not is_local(self._root) or mount_table.find(folder.path(below))
        listing = folder.listing(below) if listed else None
        self._listing = None if listing is None or is_local(listing.url) else listing

    def _inside(self, name: str) -> str:
        if ".." in name and ".." in name.split("/"):
            raise DataError(f"The annotations name {name!r}, which is outside {self._root}. Give names within it.")
        return name.lstrip("/").removeprefix("./")

    def __len__(self) -> int:
        return len(self._names)

    def names(self, indices: np.ndarray) -> list[str]:
        return [name.decode(errors="surrogateescape") for name in self._names.pick(indices)]

    def spans(self, indices: np.ndarray) -> list[Span]:
        listing = self._listing
        if listing is None:
            return [Span(self._root + name) for name in self.names(indices)]
        found = ((name, listing.find(name)) for name in self.names(indices))
        return [Span(self._root + name) if row is None else listing.spans([row])[0] for name, row in found]

    def read_all(self, at_once: int = 512) -> Iterator[tuple[str, bytes]]:
        """Each file's URL and bytes, for annotations that come as many small files."""
        for start in range(0, len(self), at_once):
            spans = self.spans(np.arange(start, min(start + at_once, len(self))))
            yield from strict_zip((span.url for span in spans), span_reader.read(spans))

    def read_lines(self) -> Iterator[tuple[str, Iterator[tuple[int, str]]]]:
        """Each file's URL and its numbered lines."""
        return ((url, read_lines(url, binary=io.BytesIO(data))) for url, data in self.read_all())

    def table(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        if self.parse is None:
            return [[np.frombuffer(blob, np.uint8) for blob in blobs]]
        rows = []
        for name, blob in strict_zip(self.names(indices), blobs):
            with parsing(self._root + name, self._expected):
                rows.append(self.parse(blob))
        return [list(map(np.asarray, column)) for column in strict_zip(*rows)]


class Groups:
    """A column of varying length: row i holds the next `counts[i]` of `values`, passed through `combine`."""

    def __init__(self, values: Any, counts: Sequence[int] | np.ndarray, combine: Callable[[Any], Any] = np.array):
        self._values, self._combine = values, combine
        self._bounds = np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])
        digest = hashlib.sha256(self._bounds.data)
        digest.update(values.tobytes() if isinstance(values, np.ndarray) else b"")
        self.fingerprint = digest.hexdigest()

    def pick(self, indices: np.ndarray) -> list[np.ndarray]:
        bounds = strict_zip(self._bounds[indices].tolist(), self._bounds[indices + 1].tolist())
        return [self._combine(self._values[start:stop]) for start, stop in bounds]


Part = Union[Files, Groups, Packed, np.ndarray]
Columns = Mapping[Any, Part]  # by the column's name, or by a tuple of names for files that are parsed into several


class ColumnSource(Source):
    def __init__(self, columns: Columns, classes: Mapping[str, Any], class_count: int | None) -> None:
        self.columns = tuple(chain.from_iterable((key,) if isinstance(key, str) else key for key in columns))
        self._parts, self._classes, self._class_count = dict(columns), dict(classes), class_count
        self._files = [part for part in columns.values() if isinstance(part, Files)]

    def __len__(self) -> int:
        return len(self._files[0])

    def locate_chunk(self, indices: np.ndarray) -> list[Span]:
        return [span for files in self._files for span in files.spans(indices)]

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        table, start = [], 0
        for part in self._parts.values():
            if isinstance(part, Files):
                table += part.table(indices, blobs[start : start + len(indices)])
                start += len(indices)
            else:
                table.append(_pick(part, indices))
        return table

    def labels(self, column: str) -> np.ndarray | None:
        labels = self._parts.get(column)
        return labels if isinstance(labels, np.ndarray) and labels.ndim == 1 else None

    def class_indexing(self) -> dict[str, Any]:
        return self._classes

    def num_classes(self) -> int | None:
        return self._class_count

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr(self.columns).encode())
        for part in self._parts.values():
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else part.fingerprint.encode())
        return digest.hexdigest()


class _FileColumnSource(ColumnSource, FileSource):
    def other_columns(self, indices: np.ndarray) -> Table:
        return [_pick(part, indices) for part in self._parts.values() if not isinstance(part, Files)]


def _pick(part: Groups | Packed | np.ndarray, indices: np.ndarray) -> np.ndarray | list[Any]:
    if isinstance(part, np.ndarray):
        return part[indices]
    return part.texts(indices) if isinstance(part, Packed) else part.pick(indices)


def gather(columns: Columns, classes: Mapping[str, Any] | None = None, class_count: int | None = None) -> Source:
    """Make a source of columns, the first of which is `Files`. A fused decoder can read that if it is the only one."""
    first, *others = columns.values()
    assert isinstance(first, Files)
    fusable = first.parse is None and not any(isinstance(part, Files) for part in others)
    return (_FileColumnSource if fusable else ColumnSource)(columns, classes or {}, class_count)
