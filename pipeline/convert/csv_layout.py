"""Finds a CSV file's separator and header line from its first records."""

from __future__ import annotations

from itertools import islice
from typing import NamedTuple

from mslaunch.pipeline.errors import DataError, warn
from mslaunch.pipeline.formats.lines import OTHER_SEPARATORS, Record, read_csv
from mslaunch.pipeline.loaders.csv_file import MOST_TITLE_LINES, NUMBER, CsvFile, check_delimiter

_RECORDS_READ = 200


class _Layout(NamedTuple):
    """A reading of the file as titles, and a table of several columns."""

    delimiter: str
    titles: list[Record]
    header: Record
    rows: list[Record]


def open_table(url: str, delimiter: str | None, encoding: str) -> CsvFile:
    """Without `delimiter`, take the one that makes a table. If none does, the usual one's error says what is wrong."""
    if delimiter is not None:
        check_delimiter(delimiter)
    usual = delimiter or ("\t" if url.lower().endswith(".tsv") else ",")
    records = {each: _first_records(url, each, encoding) for each in delimiter or OTHER_SEPARATORS}
    found = list(filter(None, (_layout(each, own) for each, own in records.items())))
    if not found:
        return CsvFile(url, usual, encoding)
    # A wrong separator can make a table too, such as of decimal commas, but only by taking the header for a title.
    first_line = min(layout.header[0] for layout in found)
    found = [layout for layout in found if layout.header[0] == first_line]
    layout = next((layout for layout in found if layout.delimiter == usual), found[0])
    if layout.delimiter != usual:
        is_one_column = records[usual] and all(len(cells) == 1 for _, cells in records[usual])
        rival = found[1].delimiter if len(found) > 1 else None
        if rival or (is_one_column and layout.titles and not _has_clear_header(layout)):
            other = f"one with {rival!r}" if rival else f"a single column with {usual!r}"
            raise DataError(
                f"{url} may be a table with the separator {layout.delimiter!r}, or {other}. "
                "Name the separator with --delimiter, or field_delim in CsvToMR."
            )
    elif layout.titles and not _has_clear_header(layout):
        raise DataError(
            f"{url}: line {layout.titles[-1][0]} may be a title, or the header of one column whose cells hold "
            f"{usual!r}. Remove the title, or put such cells in quotes."
        )
    if layout.titles:
        title, (line, names) = layout.titles[0][1][0], layout.header
        warn(f"{url}: line {line}, {names!r:.80}, is taken as the header, and {title!r:.60} above it as a title.")
    return CsvFile(url, layout.delimiter, encoding, header_line=layout.header[0])


def _first_records(url: str, delimiter: str, encoding: str) -> list[Record]:
    """With a wrong separator, quotes may not pair up. Real faults are reported when the whole file is read."""
    records: list[Record] = []
    try:
        for record in islice(read_csv(url, delimiter, encoding), _RECORDS_READ):
            records.append(record)
    except DataError:
        pass
    return records


def _width(cells: list[str]) -> int:
    """Without the empty cells that a spreadsheet leaves at the end."""
    return max(at for at, cell in enumerate(cells, 1) if cell.strip())


def _layout(delimiter: str, records: list[Record]) -> _Layout | None:
    start = next((at for at, (_, cells) in enumerate(records[: MOST_TITLE_LINES + 1]) if _width(cells) > 1), None)
    if start is None:
        return None
    header, rows = records[start], records[start + 1 :]
    fitting = sum(_width(cells) <= _width(header[1]) <= len(cells) for _, cells in rows)
    # A few rows that do not fit are faults in the table, and get their own message.
    is_table = fitting > len(rows) / 2 if rows else not start
    return _Layout(delimiter, records[:start], header, rows) if is_table else None


def _has_clear_header(layout: _Layout) -> bool:
    """Whether the title is set apart as spreadsheets and people do it, or a name stands above a number."""
    (title_line, title), (line, names) = layout.titles[-1], layout.header
    if len(title) > 1 or line > title_line + 1 or title[0].startswith("#"):
        return True
    return any(NUMBER.fullmatch(cell) and not NUMBER.fullmatch(name) for name, cell in zip(names, layout.rows[0][1]))
