"""CSV and TFRecord files as a schema and rows, with the types found in the data where none are given."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.convert.csv_layout import open_table
from mslaunch.pipeline.convert.images import Conversion
from mslaunch.pipeline.errors import DataError, warn
from mslaunch.pipeline.formats.lines import Record, bad_line
from mslaunch.pipeline.formats.mindrecord.save import Row, field_names, number_type
from mslaunch.pipeline.formats.tfrecord import TFRecords, features_of
from mslaunch.pipeline.loaders.csv_file import NUMBER, CsvFile

TOTALS = frozenset({"total", "totals", "grand total", "合计", "总计"})
# The usual spellings of a missing number, in lower case.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "nan"})
TRUTHS = {"true": 1, "false": 0}
PARSERS: dict[str, Callable[[str], Any]] = {
    "int32": lambda cell: TRUTHS[cell.strip().lower()],
    "int64": int,
    "float64": lambda cell: math.nan if cell.strip().lower() in MISSING else float(cell),
    "string": str,
}

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INFINITE = re.compile(r"-?inf(inity)?", re.IGNORECASE)
_DECIMAL = re.compile(r"-?(?P<whole>0|[1-9][0-9]*)?(\.(?P<fraction>[0-9]*))?(?P<exponent>[eE][+-]?[0-9]+)?")
_CODE = re.compile(r"[0-9]+[eE][0-9]+")  # such as 12E3; a real float would have a point or a sign
_WITH_COMMA = re.compile(r"-?[0-9]+(,[0-9]+([eE][+-]?[0-9]+)?)?")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2},[0-9]{3}")
_WITH_POINT = re.compile(r"-?[0-9]+|-?[1-9][0-9]{0,2}\.[0-9]{3}")
_FORMATTED = re.compile(r"[-+(\u2212]?[$€£¥￥]?[0-9][0-9,.' \xa0\u202f]*[%€)]?")  # as a spreadsheet shows a number
_EXACT_IN_A_FLOAT = 2**53

Cell = tuple[int, str]  # its line and its text


def _float_keeps_digits(cell: str, digits: str) -> bool:
    """Whether the float, printed with as many digits as the cell has, gives them back."""
    value, digits = float(cell), digits.lstrip("0")
    if not digits:
        return True
    shortest = repr(abs(value)).partition("e")[0].replace(".", "").strip("0")
    if shortest == digits.rstrip("0"):
        return True
    return f"{abs(value):.{len(digits) - 1}e}".partition("e")[0].replace(".", "") == digits


class CsvColumn:
    """Infers a column's type. It is a number only if no cell loses anything by that, such as a leading zero.

    Each cell is of one kind: "whole", "long" (too long for a float), "decimal", "padded" (a decimal with a last zero),
    "infinite", "truth", "text", or "code" (digits that a number would change, such as 007).
    """

    def __init__(self) -> None:
        self._firsts: dict[str, Cell] = {}  # the first cell of each kind
        self._missing: dict[str, Cell] = {}  # the first cell of each spelling of a missing number
        self._decimals: set[int] = set()  # the numbers of decimal places that occur
        self._texts = 0

    def add(self, line: int, cell: str) -> None:
        cell = cell.strip()
        if cell.lower() in MISSING:
            self._missing.setdefault(cell, (line, cell))
        else:
            kind = self._kind(cell)
            self._firsts.setdefault(kind, (line, cell))
            self._texts += kind == "text"

    def _kind(self, cell: str) -> str:
        if _WHOLE.fullmatch(cell):
            if abs(int(cell)) <= _EXACT_IN_A_FLOAT:
                return "whole"
            return "long" if -(2**63) <= int(cell) < 2**63 else "code"
        if not NUMBER.fullmatch(cell):
            return "truth" if cell.lower() in TRUTHS else "code" if _FORMATTED.fullmatch(cell) else "text"
        if _INFINITE.fullmatch(cell):
            return "infinite"
        parts = _DECIMAL.fullmatch(cell)
        if not parts or _CODE.fullmatch(cell) or (cell.lstrip("-").isdigit() and cell != "-0"):
            return "code"
        fraction = parts["fraction"] or ""
        if not _float_keeps_digits(cell, (parts["whole"] or "") + fraction):
            return "code"
        if parts["exponent"] or not fraction:
            return "decimal"
        self._decimals.add(len(fraction))
        return "padded" if len(fraction) > 1 and fraction.endswith("0") else "decimal"

    def has_numbers(self) -> bool:
        return not self._firsts.keys().isdisjoint({"whole", "long", "decimal", "padded", "code"})

    def has_text_only_on(self, line: int) -> bool:
        return self._texts == 1 and self._firsts["text"][0] == line

    def obstacle(self) -> str | None:
        """If a column with numbers has to be stored as text, the line and the reason."""
        if not self.has_numbers():
            return None
        causes = dict.fromkeys(("text", "truth"), "is not a number") | {"code": "would not be the same as a number"}
        if self._missing or self._firsts.keys() - {"whole", "long"}:
            causes["long"] = "has too many digits for a column of floats"
        if len(self._decimals) > 1:  # 1.10 beside 1.25 is a format, and beside 1.9 it may be a version
            causes["padded"] = "would lose its last zero"
        found = [(self._firsts[kind], cause) for kind, cause in causes.items() if kind in self._firsts]
        found += [(cell, "is a second spelling of a missing number") for cell in list(self._missing.values())[1:]]
        if not found:
            return None
        (line, cell), cause = min(found)
        return f"line {line}: {cell!r:.60} {cause}"

    def type(self) -> str:
        if self._firsts.keys() == {"truth"} and not self._missing:
            return "int32"
        if not self.has_numbers() or self.obstacle():
            return "string"
        return "float64" if self._missing or self._firsts.keys() - {"whole", "long"} else "int64"


def _check_for_stray_rows(url: str, columns: Mapping[str, CsvColumn], first_line: int, last: Record) -> None:
    """Refuse a table with no header, a row of units or a row of totals, since each would silently give wrong rows."""
    numeric = {name: column for name, column in columns.items() if column.has_numbers()}
    if not numeric:
        return
    is_numbered = list(columns) == list(map(str, range(len(columns))))  # as pandas names columns by default
    if all(map(NUMBER.fullmatch, numeric)) and not is_numbered and not _is_a_scale(list(numeric)):
        raise DataError(f"{url} starts with {list(columns)!r:.80}, which looks like a row. Add a header line of names.")
    if len(numeric) > 1 and all(column.has_text_only_on(first_line) for column in numeric.values()):
        raise bad_line(url, first_line, "it has text above each column of numbers, like a row of units. Remove it.")
    line, cells = last
    if line > first_line and cells[0].strip(" :").lower() in TOTALS:
        raise bad_line(url, line, f"{cells[0]!r} looks like a row of totals. Remove it, or move it up if it is data.")


def _is_a_scale(names: Sequence[str]) -> bool:
    """Whether the names are rising numbers, such as years. Those are a header and not a row."""
    numbers = list(map(float, names))
    return len(numbers) > 1 and numbers == sorted(set(numbers))


def _decimal_comma_places(file: CsvFile) -> list[int]:
    """The columns whose commas can only be decimal ones, which 1,234 alone would not show."""
    possible, shown = set(range(len(file.names))), set()
    for _, cells in file:
        for place in list(possible):
            cell = cells[place].strip()
            if not _WITH_COMMA.fullmatch(cell) and cell.lower() not in MISSING:
                possible.remove(place)
            elif "," in cell and not _THOUSANDS.fullmatch(cell):
                shown.add(place)
    return sorted(possible & shown)


def _refuse_points_of_thousands(file: CsvFile) -> None:
    """Where 1,5 is one and a half, 1.200 is twelve hundred. Refuse a column whose points may all be of that kind."""
    possible, firsts = set(range(len(file.names))), dict[int, Cell]()
    for number, cells in file:
        for place in list(possible):
            cell = cells[place].strip()
            if not _WITH_POINT.fullmatch(cell) and cell.lower() not in MISSING:
                possible.remove(place)
            elif "." in cell:
                firsts.setdefault(place, (number, cell))
    doubtful = [first for place, first in firsts.items() if place in possible]
    if doubtful:
        line, cell = doubtful[0]
        advice = (
            "If it does, save the numbers without it. If it is a decimal point, pass --delimiter ';' or field_delim."
        )
        raise bad_line(file.url, line, f"in a file with semicolons, the point in {cell} may mark thousands. {advice}")


def _with_points(file: CsvFile, places: Sequence[int]) -> Iterator[Record]:
    for number, cells in file:
        for place in places:
            cells[place] = cells[place].replace(",", ".")
        yield number, cells


def from_csv(url: str, columns: Sequence[str] | None, delimiter: str | None, encoding: str) -> Conversion:
    file = open_table(url, delimiter, encoding)
    # A spreadsheet separates with semicolons where the comma is the decimal mark.
    commas = []
    if delimiter is None and file.delimiter == ";":
        _refuse_points_of_thousands(file)
        commas = _decimal_comma_places(file)
    known = [name.strip() for name in file.names]
    unknown = [name for name in columns or () if name not in known]
    if unknown:
        raise DataError(f"{url} has no column {unknown[0]!r}; its columns are {known}.")
    names, places = field_names(url, columns or known), list(map(known.index, columns or known))
    found = [CsvColumn() for _ in places]
    count = size = largest = first_line = 0
    for number, cells in _with_points(file, commas):
        first_line = first_line or number
        for place, column in strict_zip(places, found):
            column.add(number, cells[place])
        length = len("".join(cells).encode())
        count, size, largest = count + 1, size + length, max(largest, length)
    if count and not columns:  # a user who names the columns has looked at the table
        by_name = dict(strict_zip(known, found))
        _check_for_stray_rows(url, by_name, first_line, (number, cells))
    for name, column in strict_zip(names, found):
        if column.obstacle():
            warn(f"{url}, {column.obstacle()}, so the whole column {name!r} is stored as text.")
    types = [column.type() for column in found]
    commas = [place for place, kind in strict_zip(places, types) if place in commas and kind != "string"]
    if commas:
        advice = "To keep them as text, name the separator with --delimiter or field_delim."
        warn(f"{url}: the commas in {[known[place] for place in commas]} are read as decimal marks. {advice}")
    fields = list(strict_zip(names, places, map(PARSERS.__getitem__, types)))
    rows = ({name: parse(cells[place]) for name, place, parse in fields} for _, cells in _with_points(file, commas))
    schema = {name: {"type": kind} for name, kind in strict_zip(names, types)}
    return Conversion("csv_schema", schema, rows, count, size, lambda: largest + 2 * len(repr(schema)), names[:500])


def declared_features(feature_dict: Mapping[str, Any], bytes_fields: Sequence[str]) -> dict[str, dict[str, Any]]:
    """From TensorFlow's `FixedLenFeature`s, or anything else that has a `shape` and a `dtype`."""
    declared: dict[str, dict[str, Any]] = {}
    for name, feature in feature_dict.items():
        if not (hasattr(feature, "shape") and hasattr(feature, "dtype")):
            raise DataError(f"TFRecordToMR: feature_dict[{name!r}] must be a FixedLenFeature, got {feature!r:.60}")
        dtype = getattr(feature.dtype, "name", feature.dtype)
        if dtype == "string" or np.dtype(dtype).kind in "SU":
            declared[name] = {"type": "bytes" if name in bytes_fields else "string"}
        else:
            declared[name] = {"type": number_type(np.dtype(dtype))}
        if len(feature.shape):
            declared[name]["shape"] = list(feature.shape)
    wrong = [name for name in bytes_fields if declared.get(name) != {"type": "bytes"}]
    if wrong:
        raise DataError(f"TFRecordToMR: bytes_fields names {wrong[0]!r}, which feature_dict lacks as a single string.")
    return declared


def _found_features(records: TFRecords) -> dict[str, dict[str, Any]]:
    """Infer the schema from the records. A feature is a scalar if every record has exactly one value for it."""
    found: dict[str, dict[str, Any]] = {}
    for _, record in records.each():
        for name, values in sorted(features_of(record).items()):
            if len(values):
                kind = "bytes" if isinstance(values, list) else values.dtype.name
                found.setdefault(name, {})["type"] = kind
            if len(values) != 1:
                found.setdefault(name, {"type": "int64"})["shape"] = [-1]
    return found


def from_tfrecord(
    records: TFRecords, declared: dict[str, dict[str, Any]] | None = None, defaults: Mapping[str, Any] | None = None
) -> Conversion:
    features = declared or _found_features(records)
    names = field_names(records.urls[0], list(features))

    def value(found: Mapping[str, Any], name: str) -> Any:
        field, values = features[name], found.get(name)
        if values is None:
            default = (defaults or {}).get(name)
            if default is None:
                raise ValueError(f"it has no feature {name!r}")
            values = [default.encode()] if isinstance(default, str) else [default] if np.ndim(default) == 0 else default
        if "shape" in field:
            return values
        if len(values) != 1:
            raise ValueError(f"its feature {name!r} has {len(values)} values, and one was expected")
        return values[0].decode() if field["type"] == "string" and isinstance(values[0], bytes) else values[0]

    def rows() -> Iterator[Row]:
        for row, record in records.each():
            try:
                found = features_of(record, features)
                yield {name: value(found, feature) for name, feature in strict_zip(names, features)}
            except ValueError as error:
                advice = " Name binary features in bytes_fields." if isinstance(error, UnicodeError) else ""
                raise DataError(f"{records.describe(row)}: {error}.{advice}") from None

    schema = dict(strict_zip(names, features.values()))
    # Packing can make an integer array a little larger than its varints.
    size, largest = 2 * records.size, 2 * records.largest
    return Conversion("TFRecord to MindRecord", schema, rows(), len(records), size, lambda: largest)
