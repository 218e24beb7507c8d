"""Lines of text and records of CSV, as editors and spreadsheets save them, each with its line number."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO

from mslaunch.pipeline.errors import DataError
from mslaunch.storage.files import operations

MOST_CELL_CHARACTERS = 16 << 20
OTHER_SEPARATORS = ",;\t|"

Record = tuple[int, list[str]]


def bad_line(url: str, number: int, problem: str) -> DataError:
    return DataError(f"{url}, line {number}: {problem}")


@contextmanager
def _opened(url: str, encoding: str, newline: str, binary: IO[bytes] | None) -> Iterator[Iterator[tuple[int, str]]]:
    def numbered(text: IO[str]) -> Iterator[tuple[int, str]]:
        number = 0
        try:
            for number, line in enumerate(text, 1):
                if number == 1 and "\0" in line[:2]:  # UTF-16 without a byte order mark would pass for UTF-8.
                    number = 0
                    raise UnicodeError
                yield number, line if number > 1 else line.removeprefix("\ufeff")
        except UnicodeError as error:
            # Text is decoded in blocks, so add the lines of the failed block that come before the bad byte.
            number += error.object[: error.start].count(b"\n") if isinstance(error, UnicodeDecodeError) else 0
            advice = (
                "Save it as UTF-8 or, where the call takes one, name its encoding, such as encoding='gbk' or 'utf-16'."
            )
            raise bad_line(url, number + 1, f"this is not {encoding} text. {advice}") from None

    with binary or operations.open(url, "rb") as file, io.TextIOWrapper(file, encoding, newline=newline) as text:
        yield numbered(text)


def read_lines(
    url: str, encoding: str = "utf-8", keep_empty: bool = False, binary: IO[bytes] | None = None
) -> Iterator[tuple[int, str]]:
    """Lines without their ends. `binary` is read in place of `url`, which then only names it."""
    with _opened(url, encoding, "\n", binary) as lines:
        for number, line in lines:
            # CR ends a line only in a file with no LF. Otherwise a stray one would misalign parallel files.
            if number == 1 and "\r" in line and not line.endswith("\n"):
                parts = line.removesuffix("\r").split("\r")
                yield from ((at, part) for at, part in enumerate(parts, 1) if part or keep_empty)
                continue
            line = line.rstrip("\r\n")
            if line or keep_empty:
                yield number, line


def read_csv(url: str, delimiter: str = ",", encoding: str = "utf-8", one_column: bool = False) -> Iterator[Record]:
    """Each record's first line and its cells. Records with nothing in any cell are left out.

    In a table of `one_column`, an empty cell is written as `""` to tell it from a blank line, and is kept.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))
    with _opened(url, encoding, "", None) as lines:
        reader, number = csv.reader((line for _, line in lines), delimiter=delimiter, strict=True), 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)) or (one_column and cells == [""]):
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            advice = f"Check its quotes (one within a quoted cell is written twice) and the separator, {delimiter!r}."
            raise bad_line(url, number, f"this record is not CSV: {error}. {advice}") from None


def fit_cells(url: str, record: Record, width: int, delimiter: str = ",") -> list[str]:
    """Exactly `width` cells. Spreadsheets leave empty ones at the end of a row."""
    number, cells = record
    if len(cells) == width:
        return cells
    if len(cells) > width and not any(map(str.strip, cells[width:])):
        return cells[:width]
    advice = separator_advice(cells, delimiter) if len(cells) < width else None
    advice = advice or "Remove any title or note around the table, and quote cells that hold the separator."
    raise bad_line(url, number, f"expected {width} cells and found {len(cells)}: {cells!r:.80}. {advice}")


def separator_advice(cells: Sequence[str], delimiter: str) -> str | None:
    others = [other for other in OTHER_SEPARATORS if other != delimiter and other in cells[0]]
    if len(cells) > 1 or not others:
        return None
    other = max(others, key=cells[0].count)
    remedy = f"pass field_delim={other!r}, or --delimiter to a command"
    return f"If the separator is {other!r} and not {delimiter!r}, {remedy}."
