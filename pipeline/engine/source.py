"""What the engine asks of a source of rows."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import islice
from typing import Any, Union

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.storage.base.spans import Span

# Rows side by side: one array with a row per index of axis 0, or a list of values where shapes differ.
Column = Union[np.ndarray, list[Any]]
Table = list[Column]


class Source:
    """Numbered rows. A source says which bytes a row needs and how to parse them, and never fetches.

    Write `locate` and `parse`. The engine calls their chunk-wise forms, from several threads at once; override
    those instead where a Python call per row is too slow.
    """

    columns: tuple[str, ...]
    takes_any_index = False  # a user's `__getitem__` decides what an index past its length means

    def __len__(self) -> int:
        raise NotImplementedError

    def locate(self, index: int) -> Sequence[Span]:
        return ()

    def parse(self, index: int, blobs: Sequence[bytes]) -> tuple[Any, ...]:
        """One value per column: arrays, or what NumPy makes an array of."""
        raise NotImplementedError

    def locate_chunk(self, indices: np.ndarray) -> list[Span]:
        return [span for index in indices.tolist() for span in self.locate(index)]

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        """`blobs` holds the bytes of `locate_chunk(indices)`, span by span."""
        unread = iter(blobs)
        rows = [self.parse(index, list(islice(unread, len(self.locate(index))))) for index in indices.tolist()]
        return [[np.asarray(value) for value in column] for column in strict_zip(*rows)]

    def fingerprint(self) -> str:
        """Differs for other data and not for another location, so that a saved state fits only its own rows."""
        raise NotImplementedError

    def describe(self, index: int) -> str:
        """Where a row comes from, for error messages."""
        spans = self.locate_chunk(np.array([index]))
        return f"row {index} ({spans[0].url})" if spans else f"row {index}"

    def labels(self, column: str) -> np.ndarray | None:
        """Every row's class in `column`, if that is known without reading the rows."""
        return None

    def class_indexing(self) -> dict[str, Any]:
        return {}

    def num_classes(self) -> int | None:
        return len(self.class_indexing()) or None

    def parts(self) -> Sequence[int]:
        """Rows per file, in order, for shuffling by file."""
        return (len(self),)


class FileSource(Source):
    """Rows whose first column is one whole file, unparsed. A fused kernel may then read local files itself."""

    def other_columns(self, indices: np.ndarray) -> Table:
        raise NotImplementedError

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        return [[np.frombuffer(blob, np.uint8) for blob in blobs], *self.other_columns(indices)]
