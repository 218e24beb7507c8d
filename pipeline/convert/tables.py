"""CSV and TFRecord files as a schema and rows, with the types found in the data where none are given."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mslaunch.pipeline.convert.csv_columns import PARSERS, CsvColumn
from mslaunch.pipeline.convert.images import Conversion
from mslaunch.pipeline.errors import DataError, warn
from mslaunch.pipeline.formats.lines import Record, bad_line
from mslaunch.pipeline.formats.mindrecord.save import Row, field_names, number_type
from mslaunch.pipeline.formats.tf_example import features_of
from mslaunch.pipeline.formats.tfrecord import TFRecords
from mslaunch.pipeline.loaders.csv_file import NUMBER, CsvFile

TOTALS = frozenset({"total", "totals", "grand total", "合计", "总计"})


def _check_for_stray_rows(url: str, columns: Mapping[str, CsvColumn], first_line: int, last: Record) -> None:
    """A spreadsheet's units and totals would become rows, and without a header the first row would be lost."""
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
    """Columns may well be named by rising numbers, such as years."""
    numbers = list(map(float, names))
    return len(numbers) > 1 and numbers == sorted(set(numbers))


def from_csv(url: str, columns: Sequence[str] | None, delimiter: str, encoding: str) -> Conversion:
    file = CsvFile(url, delimiter, encoding)
    known = [name.strip() for name in file.names]
    if unknown := [name for name in columns or () if name not in known]:
        raise DataError(f"{url} has no column {unknown[0]!r}; its columns are {known}.")
    names, places = field_names(url, columns or known), list(map(known.index, columns or known))
    found = [CsvColumn() for _ in places]
    count = size = largest = first_line = 0
    for number, cells in file:
        first_line = first_line or number
        for place, column in zip(places, found, strict=True):
            column.add(number, cells[place])
        length = len("".join(cells).encode())
        count, size, largest = count + 1, size + length, max(largest, length)
    if count and not columns:  # whoever names the columns has seen the table
        by_name = dict(zip(known, found, strict=True))
        _check_for_stray_rows(url, by_name, first_line, (number, cells))
    for name, column in zip(names, found, strict=True):
        if column.obstacle():
            warn(f"{url}, {column.obstacle()}, so the whole column {name!r} is stored as text.")
    types = [column.type() for column in found]
    fields = list(zip(names, places, map(PARSERS.__getitem__, types), strict=True))
    rows = ({name: parse(cells[place]) for name, place, parse in fields} for _, cells in file)
    schema = {name: {"type": kind} for name, kind in zip(names, types, strict=True)}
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
    if wrong := [name for name in bytes_fields if declared.get(name) != {"type": "bytes"}]:
        raise DataError(f"TFRecordToMR: bytes_fields names {wrong[0]!r}, which feature_dict lacks as a single string.")
    return declared


def _found_features(records: TFRecords) -> dict[str, dict[str, Any]]:
    """Bytes stay bytes, and a number is a scalar if every row has just one."""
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
            if (default := (defaults or {}).get(name)) is None:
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
                yield {name: value(found, feature) for name, feature in zip(names, features, strict=True)}
            except ValueError as error:
                advice = " Name binary features in bytes_fields." * isinstance(error, UnicodeError)
                raise DataError(f"{records.describe(row)}: {error}.{advice}") from None

    schema = dict(zip(names, features.values(), strict=True))
    # Packing can make an integer array a little larger than its varints.
    return Conversion(
        "TFRecord to MindRecord", schema, rows(), len(records), 2 * records.size, lambda: 2 * records.largest
    )
