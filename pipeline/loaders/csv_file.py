"""`CSVDataset`: columns of text, int32 or float32."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice
from typing import Any

import numpy as np

from mslaunch.pipeline.base import checks
from mslaunch.pipeline.datasets.loader import BlockLoader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.folders import find_files
from mslaunch.pipeline.formats.lines import Record, bad_line, fit_cells, read_csv, separator_advice
from mslaunch.pipeline.loaders.text_file import TextRows

# "7.0" is how pandas writes an integer beside an empty cell; "7.000" may be seven thousand.
INTEGER = re.compile(r"\s*([+-]?[0-9]{1,19})(?:\.00?)?\s*")
NUMBER = re.compile(r"\s*([+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf(?:inity)?))\s*", re.I)
MOST_TITLE_LINES = 20
FLOAT32_MAX = 3.4028235e38


def check_delimiter(delimiter: str) -> None:
    checks.check_type("field_delim", delimiter, str)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(f"field_delim must be one character, and no quote or line end, got {delimiter!r}")


class CsvFile:
    """A table in a file. Without `names`, its first record from `header_line` on names the columns."""

    def __init__(
        self, url: str, delimiter: str, encoding: str, names: Sequence[str] | None = None, header_line: int = 1
    ) -> None:
        check_delimiter(delimiter)
        self.url, self.delimiter, self._encoding, self._has_header = url, delimiter, encoding, not names
        self._header_line = header_line
        self.names = tuple(names) if names else self._header()

    def _records(self, one_column: bool = False) -> Iterator[Record]:
        records = read_csv(self.url, self.delimiter, self._encoding, one_column)
        return dropwhile(lambda record: record[0] < self._header_line, records)

    def _header(self) -> tuple[str, ...]:
        records = self._records()
        number, names = next(records, (0, []))
        if not names:
            raise DataError(f"{self.url} is empty. Expected a header line, and then rows.")
        while not names[-1].strip():
            names.pop()
        advice = separator_advice(names, self.delimiter)
        if advice:
            raise bad_line(self.url, number, f"the header is one cell, {names[0]!r:.80}. {advice} Remove any title.")
        if len(names) == 1 and any("".join(cells[1:]).strip() for _, cells in islice(records, MOST_TITLE_LINES)):
            raise bad_line(
                self.url,
                number,
                f"{names[0]!r:.80} looks like a title: rows below it have more cells. "
                "Remove it, so that the header comes first.",
            )
        names[0] = names[0] or "Unnamed: 0"  # pandas writes its index without a name, and reads it back with this one
        if "" in names or len(set(names)) < len(names):
            raise bad_line(self.url, number, f"each column needs a name of its own, and the header is {names!r:.200}.")
        return tuple(names)

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.names)
        records = self._records(one_column=width == 1)
        header = next(cells for _, cells in records if any(cells)) if self._has_header else None
        for number, cells in records:
            if cells == header and width > 1:
                raise bad_line(self.url, number, "the header is repeated, as in files that were joined. Remove it.")
            yield number, fit_cells(self.url, (number, cells), width, self.delimiter)


def _rows(file: CsvFile, names: tuple[str, ...], defaults: Sequence[Any]) -> Iterator[list[str]]:
    if set(file.names) != set(names):
        raise DataError(f"{file.url} has the columns {list(file.names)}, and the first file has {list(names)}.")
    places = None if file.names == names else [file.names.index(name) for name in names]
    for number, cells in file:
        if places:
            cells = [cells[place] for place in places]
        for at, default in enumerate(defaults):
            if isinstance(default, str):
                cells[at] = cells[at] or default
            elif not cells[at].strip():
                cells[at] = repr(default)
            else:
                text = _number(cells[at], default)
                if text is None:
                    kind = "an int32" if isinstance(default, int) else "a float32"
                    problem = f"{cells[at]!r:.60} in the column {names[at]!r} is not {kind}, as column_defaults asks."
                    raise bad_line(file.url, number, f"{problem} Correct the cell, or give a default of another type.")
                cells[at] = text
        yield cells


def _number(cell: str, default: float) -> str | None:
    """The cell's number as plain text, or None if it is no number of the default's type."""
    if isinstance(default, int):
        found = INTEGER.fullmatch(cell)
        return found[1] if found and -(2**31) <= int(found[1]) < 2**31 else None
    found = NUMBER.fullmatch(cell)
    return found[1] if found and not FLOAT32_MAX < abs(float(cell)) < np.inf else None


class CSVDataset(BlockLoader):
    """The rows of CSV files. The first line names the columns, unless `column_names` does.

    `column_defaults` gives each column's type (int, float or str) and the value of its empty cells. Other columns are
    text.

    Nothing is guessed, so a title line or another separator is an error. Several files are joined by column name. They
    are read and checked at once, and held in `TMPDIR` past 32 MiB. A cell may hold 16 Mi characters.
    """

    def __init__(
        self,
        dataset_files: Any,
        field_delim: str = ",",
        column_defaults: list[Any] | None = None,
        column_names: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        given = checks.column_names("CSVDataset: column_names", column_names) if column_names else None
        defaults = column_defaults or []
        checks.check_type("CSVDataset: column_defaults", defaults, list, tuple)
        for default in defaults:
            checks.check_type("CSVDataset: each of column_defaults", default, str, int, float)
        defaults = [float(default) if isinstance(default, float) else default for default in defaults]
        delimiter = "," if field_delim is None else field_delim
        files = [CsvFile(url, delimiter, encoding, given) for url in find_files("CSVDataset", dataset_files)]
        names = files[0].names
        if len(defaults) > len(names):
            given_count = f"there are {len(defaults)} column_defaults"
            raise DataError(
                f"{files[0].url} has the columns {list(names)}, and {given_count}. "
                "Give one for each column, and check field_delim."
            )
        dtypes = {
            name: np.int32 if isinstance(default, int) else np.float32
            for name, default in zip(names, defaults)
            if not isinstance(default, str)
        }
        super().__init__(TextRows(names, ((f.url, _rows(f, names, defaults)) for f in files), dtypes))
