"""`Dataset.save`, and writing any stream of rows in batches of bounded size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import chain
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_choice
from mslaunch.pipeline.formats.mindrecord.errors import MRMInvalidSchemaError
from mslaunch.pipeline.formats.mindrecord.fields import safe_name
from mslaunch.pipeline.formats.mindrecord.records import BATCH_BYTES, BATCH_ROWS
from mslaunch.pipeline.formats.mindrecord.writer import FileWriter

Row = Mapping[str, Any]


def batched(rows: Iterable[Row]) -> Iterator[list[Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += sum(len(v) if isinstance(v, (bytes, str)) else getattr(v, "nbytes", 8) for v in row.values())
        if size >= BATCH_BYTES or len(batch) == BATCH_ROWS:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def field_names(who: str, columns: Sequence[str]) -> list[str]:
    names = list(map(safe_name, columns))
    clashing = [column for column, name in strict_zip(columns, names) if names.count(name) > 1]
    if clashing:
        raise MRMInvalidSchemaError(
            f"{who}: field names keep only ASCII letters, digits and '_', so {clashing} would get the same name. "
            "Rename them."
        )
    return names


def number_type(dtype: np.dtype) -> str:
    """The narrowest of MindRecord's types that holds it."""
    if dtype.kind == "f":
        return "float64" if dtype.itemsize > 4 else "float32"
    return "int32" if np.can_cast(dtype, np.int32) else "int64"


def _declaration(column: str, value: Any) -> dict[str, Any]:
    kind = value.dtype.kind if isinstance(value, np.ndarray) else "O"
    if kind in "biuf":
        return {"type": number_type(value.dtype)} | ({"shape": [-1, *value.shape[1:]]} if value.ndim else {})
    if (kind == "U" and not value.ndim) or (kind == "S" and value.shape in ((), (1,))):
        return {"type": "string" if kind == "U" else "bytes"}
    raise MRMInvalidSchemaError(
        f"save: a field holds numbers, one text or one value of bytes, and the column {column!r} holds {value!r:.60}. "
        "Convert it with `map`, or leave it out with `project`."
    )


def save(dataset: Any, file_name: str, num_files: int = 1, file_type: str = "mindrecord") -> None:
    """Write a dataset as MindRecord. The first row decides the types, and an array's first dimension may vary."""
    check_choice("save: file_type", file_type, ("mindrecord",))
    iterator = dataset.create_dict_iterator(num_epochs=1, output_numpy=True)
    with closing(iterator), FileWriter(file_name, num_files) as writer:
        first = next(iterator, None)
        if first is None:
            raise MRMInvalidSchemaError("save: the dataset has no rows to take a schema from.")
        names = field_names("save", list(first))
        writer.add_schema(dict(strict_zip(names, map(_declaration, first, first.values()))), "mindrecord")
        rows = (dict(strict_zip(names, row.values())) for row in chain([first], iterator))
        for batch in batched(rows):
            writer.write_raw_data(batch)
