"""The SQLite file beside each data file. MindSpore needs it. Here it only speeds up finding records in their pages."""

from __future__ import annotations

import sqlite3
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from mslaunch.pipeline.formats.mindrecord.byte_ranges import LocalFile, open_file
from mslaunch.pipeline.formats.mindrecord.fields import Field
from mslaunch.storage.base.spans import Span
from mslaunch.storage.errors import Corrupt, Denied, IsFolder
from mslaunch.storage.files import span_reader

PLACES = (
    "ROW_ID",
    *("PAGE_ID_RAW", "PAGE_OFFSET_RAW", "PAGE_OFFSET_RAW_END"),
    "ROW_GROUP_ID",
    *("PAGE_ID_BLOB", "PAGE_OFFSET_BLOB", "PAGE_OFFSET_BLOB_END"),
)
_SQL_TYPES = {"i": "INTEGER", "f": "REAL", "s": "TEXT"}


def write_index(path: str, name: str, indexed: Sequence[Field], rows: Iterable[Sequence[Any]]) -> None:
    """Each row holds the values of `PLACES`, then those of the indexed fields."""
    columns = [f"{place} INT NOT NULL" for place in PLACES]
    columns += [f'INC_{at} INT, "{field.name}_0" {_SQL_TYPES[field.type[0]]}' for at, field in enumerate(indexed)]
    key = ",".join(["ROW_ID", *(f"INC_{at}" for at in range(len(indexed)))])
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")  # the file is not in place yet
        database.execute(f"CREATE TABLE INDEXES({', '.join(columns)}, PRIMARY KEY({key}))")
        database.execute("CREATE TABLE SHARD_NAME(NAME TEXT NOT NULL)")
        database.execute("INSERT INTO SHARD_NAME VALUES(?)", (name,))
        database.executemany(f"INSERT INTO INDEXES VALUES({','.join('?' * len(PLACES))}{',0,?' * len(indexed)})", rows)


def record_lengths(url: str, rows: int) -> np.ndarray | None:
    """Each row's raw and blob length, if the data file at `url` has an index of that many rows."""
    try:
        file = open_file(f"{url}.db")
        if isinstance(file, LocalFile):
            return _query(file.url, rows)
        with tempfile.NamedTemporaryFile() as copy:
            copy.write(span_reader.read([Span(file.url, version=file.version)])[0])
            copy.flush()
            return _query(copy.name, rows)
    except (FileNotFoundError, IsFolder, Denied, Corrupt, sqlite3.Error, ValueError, OverflowError):
        return None


def _query(path: str, rows: int) -> np.ndarray | None:
    values = ("ROW_ID", "PAGE_OFFSET_RAW_END - PAGE_OFFSET_RAW", "PAGE_OFFSET_BLOB_END - PAGE_OFFSET_BLOB")
    with closing(sqlite3.connect(f"{Path(path).as_uri()}?immutable=1", uri=True)) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'INDEXES' AND type = 'table'").fetchone():
            return None
        # As three texts, since a Python tuple for each row would take several times as long.
        selected = ", ".join(f"group_concat(CAST({value} AS INTEGER))" for value in values)
        texts = database.execute(f"SELECT {selected} FROM INDEXES").fetchone()
    numbers, *lengths = (np.fromstring(text or "", np.int64, sep=",") for text in texts)
    if {len(numbers), *map(len, lengths)} != {rows}:
        return None
    return np.stack(lengths, axis=1)[np.argsort(numbers, kind="stable")]
