"""`TextFileDataset`: a row for each line that is not empty."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mslaunch.pipeline.datasets.loader import BlockLoader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.formats.folders import find_files
from mslaunch.pipeline.formats.lines import read_lines
from mslaunch.pipeline.formats.packed_values import Packed


class TextRows(Source):
    """Rows of text cells, read once from each file in turn. A column in `dtypes` is cast from its text."""

    def __init__(
        self,
        columns: Sequence[str],
        files: Iterable[tuple[str, Iterable[Sequence[str]]]],
        dtypes: Mapping[str, Any] | None = None,
    ) -> None:
        self.columns = tuple(columns)
        self._dtypes = [(dtypes or {}).get(name) for name in self.columns]
        self._urls: list[str] = []
        self._counts: list[int] = []
        self._cells = Packed(self._encoded(files))

    def _encoded(self, files: Iterable[tuple[str, Iterable[Sequence[str]]]]) -> Iterator[bytes]:
        for url, rows in files:
            count = 0
            for row in rows:
                count += 1
                yield from map(str.encode, row)
            self._urls.append(url)
            self._counts.append(count)

    def __len__(self) -> int:
        return len(self._cells) // len(self.columns)

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        first = indices * len(self.columns)
        return [
            self._cells.texts(first + at) if dtype is None else np.array(self._cells.pick(first + at)).astype(dtype)
            for at, dtype in enumerate(self._dtypes)
        ]

    def parts(self) -> Sequence[int]:
        return self._counts

    def fingerprint(self) -> str:
        return self._cells.fingerprint

    def describe(self, index: int) -> str:
        file = int(np.searchsorted(np.cumsum(self._counts), index, "right"))
        return f"row {index - sum(self._counts[:file])} of {self._urls[file]}"


class TextFileDataset(BlockLoader):
    """The lines of text files, in the column `text`. Empty lines are left out.

    The files are read and checked at once, and held in `TMPDIR` past 32 MiB.
    """

    def __init__(
        self,
        dataset_files: Any,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        urls = find_files("TextFileDataset", dataset_files)
        files = ((url, ((line,) for _, line in read_lines(url, encoding))) for url in urls)
        super().__init__(TextRows(("text",), files))
