"""`Schema`: the names, types and shapes of the columns of a TFRecord or random dataset."""

from __future__ import annotations

import json
import os
from typing import Any

from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.base.dtypes import numpy_dtype
from mslaunch.pipeline.errors import DataError
from mslaunch.storage.files import operations

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ("bool", *_INTEGERS, "float16", "float32", "float64", "string", "bytes")


class Schema:
    """The names, types and shapes of a TFRecord or random dataset's columns, from `schema_file` or `add_column`."""

    def __init__(self, schema_file: str | None = None) -> None:
        self.schema_file = schema_file or ""
        self.columns: list[dict[str, Any]] = []
        self.dataset_type = ""
        self.num_rows = 0
        self._ranked: set[str] = set()
        if schema_file is not None:
            check_type("Schema: schema_file", schema_file, str, os.PathLike)
            try:
                self.from_json(json.loads(operations.read_bytes(schema_file)))
            except (FileNotFoundError, ValueError, TypeError, RecursionError) as error:
                raise DataError(f"Schema: cannot use {os.fspath(schema_file)}: {error}") from None

    def add_column(self, name: str, de_type: Any, shape: list[int] | None = None) -> None:
        """Add a column. `de_type` is a data type or its name. In `shape` -1 is a size that varies, and None is [-1]."""
        check_type("Schema: a column's name", name, str)
        if not name:
            raise ValueError("Schema: a column's name must not be empty")
        if not isinstance(de_type, str):
            dtype = numpy_dtype("Schema: de_type", de_type)
            de_type = {"U": "string", "S": "bytes"}.get(dtype.kind, dtype.name)
        if de_type not in TYPES:
            raise TypeError(f"Schema: the type of {name!r} must be one of {', '.join(TYPES)}, got {de_type!r}")
        if shape is not None:
            check_type(f"Schema: the shape of {name!r}", shape, list, tuple)
            for size in shape:
                check_int(f"Schema: each size of {name!r}", size, -1)
            shape = list(map(int, shape))
        self.columns.append({"name": name, "type": de_type, "shape": shape})

    def parse_columns(self, columns: dict[str, Any] | list[dict[str, Any]]) -> None:
        """Replace the columns. As in MindSpore, a dict's come in name order, and one without a shape is a scalar."""
        check_type("Schema: columns", columns, dict, list)
        named = sorted(columns.items()) if isinstance(columns, dict) else [(None, column) for column in columns]
        self.columns = []
        for name, column in named:
            if not isinstance(column, dict) or "type" not in column or not (name or "name" in column):
                raise DataError(f"Schema: each column needs a name and a type, got {name or ''} {column!r}")
            self.add_column(name or column["name"], column["type"], column.get("shape", []))
            if column.get("rank") and "shape" not in column:
                self._ranked.add(self.columns[-1]["name"])

    def from_json(self, json_obj: dict[str, Any]) -> None:
        """Take the columns and `numRows` from a parsed schema file, in place of the present ones."""
        if not isinstance(json_obj, dict) or not json_obj.get("columns"):
            raise DataError('Schema: expected an object with "columns", such as {"columns": {"a": {"type": "int64"}}}')
        self.parse_columns(json_obj["columns"])
        self.dataset_type = json_obj.get("datasetType", self.dataset_type)
        self.num_rows = json_obj.get("numRows", self.num_rows)
        check_int("Schema: numRows", self.num_rows, 0, 2**63 - 1)

    def to_json(self) -> str:
        """The text of a schema file."""
        columns = [{key: value for key, value in column.items() if value is not None} for column in self.columns]
        for column in columns:
            column["rank"] = len(column["shape"]) if "shape" in column else 1
        whole = {"columns": columns, "datasetType": self.dataset_type, "numRows": self.num_rows}
        return json.dumps({key: value for key, value in whole.items() if value}, indent=2, sort_keys=True)

    @staticmethod
    def get_num_rows(schema: Schema | str) -> int:
        """The `numRows` of a schema or of a schema file, which is 0 if it sets none."""
        return as_schema(schema).num_rows


def as_schema(schema: Schema | str) -> Schema:
    """A `Schema` as it is, or from a file. As in MindSpore, a file's column with a rank and no shape is 1-D."""
    if isinstance(schema, Schema):
        return schema
    loaded = Schema(schema)
    for column in loaded.columns:
        if column["name"] in loaded._ranked:
            column["shape"] = None
    return loaded
