"""CSV and TFRecord files as a schema and rows, with the types found in the data where none are given."""

import math
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from mslaunch.pipeline.errors import DataError, PipelineWarning
from mslaunch.pipeline.mindrecord.conversions import Conversion
from mslaunch.pipeline.mindrecord.saving import Row, field_names, number_type
from mslaunch.pipeline.sources.csv_file import NUMBER, CsvFile
from mslaunch.pipeline.sources.tf_example import features_of
from mslaunch.pipeline.sources.tfrecord_file import TFRecords

# The spellings that pandas, which MindSpore's converter reads with, takes for a missing number and for a truth value.
MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None"})
TRUTHS = {"true": 1, "false": 0}
WHOLE = re.compile(r"[+-]?[0-9]{1,19}")
_PARSERS: dict[str, Callable[[str], Any]] = {
    "int32": lambda cell: TRUTHS[cell.strip().lower()],
    "int64": int,
    "float64": lambda cell: math.nan if cell.strip() in MISSING else float(cell),
    "string": str,
}


def _kind(cell: str) -> str:
    if WHOLE.fullmatch(cell) and -(2**63) <= int(cell) < 2**63:
        return "int64"
    if cell in MISSING:
        return "missing"
    if cell.lstrip("+-").isdigit():
        return "string"  # a long identifier, which a float would round
    return "float64" if NUMBER.fullmatch(cell) else "int32" if cell.lower() in TRUTHS else "string"


def _column_type(url: str, name: str, kinds: dict[str, tuple[int, str]]) -> str:
    if set(kinds) in ({"int64"}, {"int32"}):
        return next(iter(kinds))
    if set(kinds) <= {"int64", "float64", "missing"}:
        return "float64"
    if "string" in kinds and kinds.keys() & {"int64", "float64"}:
        number, cell = kinds["string"]
        message = f"{url}, line {number}: {cell!r:.60} is no number, so the whole column {name!r} is stored as text."
        warnings.warn(message, PipelineWarning, stacklevel=4)
    return "string"


def from_csv(url: str, columns: Sequence[str] | None, delimiter: str, encoding: str) -> Conversion:
    file = CsvFile(url, delimiter, encoding)
    known = [name.strip() for name in file.names]
    if unknown := [name for name in columns or () if name not in known]:
        raise DataError(f"{url} has no column {unknown[0]!r}; its columns are {known}.")
    names, places = field_names(url, columns or known), list(map(known.index, columns or known))
    kinds: list[dict[str, tuple[int, str]]] = [{} for _ in places]  # the first cell of each kind
    count = size = largest = 0
    for number, cells in file:
        for place, seen in zip(places, kinds, strict=True):
            seen.setdefault(_kind(cells[place].strip()), (number, cells[place]))
        length = len("".join(cells).encode())
        count, size, largest = count + 1, size + length, max(largest, length)
    types = [_column_type(url, name, seen) for name, seen in zip(names, kinds, strict=True)]
    fields = list(zip(names, places, map(_PARSERS.__getitem__, types), strict=True))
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
