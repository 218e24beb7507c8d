"""`FileReader` and `MindPage`: rows as dicts of Python values, outside a pipeline."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.formats.mindrecord.errors import SUCCESS, MRMDefineCategoryError, MSRStatus, ParamValueError
from mslaunch.pipeline.formats.mindrecord.records import Records
from mslaunch.pipeline.formats.mindrecord.shard_reader import find_shards


def as_dicts(records: Records, names: Sequence[str], rows: np.ndarray) -> list[dict[str, Any]]:
    columns = []
    for name, values in records.values(names, rows).items():
        if records.fields[name].type == "bytes":
            values = list(map(bytes, values))
        columns.append(values if isinstance(values, list) else [values[row, ...] for row in range(len(values))])
    return [dict(strict_zip(names, row)) for row in strict_zip(*columns)]


def scalar_column(records: Records, name: str) -> list[Any]:
    return [value for rows in records.batches() for value in records.values([name], rows)[name]]


def _scalars_first(records: Records, names: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: (records.fields[name].is_blob, name))


class FileReader:
    """Reads MindRecord files in order, as dicts: `for row in FileReader("train.mindrecord").get_next()`.

    `columns` picks the fields. `num_consumer` and `operator` have no effect, since the caller's thread reads.
    """

    def __init__(self, file_name: Any, num_consumer: int = 4, columns: Any = None, operator: Any = None) -> None:
        check_int("FileReader: num_consumer", num_consumer, 1)
        check_type("FileReader: columns", columns or [], list, tuple)
        self._records = records = Records(find_shards("FileReader", file_name))
        names = _scalars_first(records, records.columns("FileReader", columns))
        self._rows = (row for rows in records.batches() for row in as_dicts(records, names, rows))

    def get_next(self) -> Iterator[dict[str, Any]]:
        """Iterate over the rows that have not been read yet."""
        while (row := next(self._rows, None)) is not None:
            yield row

    def close(self) -> None:
        """End the reading of rows."""
        self._rows.close()

    def schema(self) -> dict[str, Any]:
        """Each field's declaration, in the form that `FileWriter.add_schema` takes."""
        return {name: field.declaration for name, field in self._records.fields.items()}

    def len(self) -> int:
        """The rows in all the files together."""
        return len(self._records)


class MindPage:
    """Pages through the rows that share a value of one indexed field."""

    def __init__(self, file_name: Any, num_consumer: int = 4) -> None:
        check_int("MindPage: num_consumer", num_consumer, 1)
        self._records = Records(find_shards("MindPage", file_name))
        self._field: str | None = None
        self._categories: dict[str, list[int]] = {}

    @property
    def candidate_fields(self) -> list[str]:
        """The indexed fields, any of which can be the `category_field`."""
        return list(self._records.shards[0].header.index_fields)

    @property
    def category_field(self) -> str | None:
        """The field whose values group the rows. Assign to it before reading."""
        return self._field

    @category_field.setter
    def category_field(self, name: str) -> None:
        if name not in self.candidate_fields:
            indexed = self.candidate_fields
            raise MRMDefineCategoryError(f"MindPage: {name!r} is not among the indexed fields, {indexed}.")
        categories: dict[str, list[int]] = {}
        for row, value in enumerate(scalar_column(self._records, name)):
            categories.setdefault(str(value), []).append(row)
        self._field, self._categories = name, dict(sorted(categories.items()))

    def get_category_fields(self) -> list[str]:
        """`candidate_fields`, as MindSpore 2.0 also spells it."""
        return self.candidate_fields

    def set_category_field(self, category_field: str) -> MSRStatus:
        """Assign to `category_field`, as MindSpore 2.0 also spells it."""
        self.category_field = category_field
        return SUCCESS

    def _names(self) -> list[str]:
        if self._field is None:
            raise MRMDefineCategoryError(f"MindPage: first set category_field to one of {self.candidate_fields}.")
        return list(self._categories)

    def read_category_info(self) -> str:
        """JSON text with each category's `id`, `name` and `count` of rows."""
        counts = {name: len(self._categories[name]) for name in self._names()}
        listed = [{"count": count, "id": at, "name": name} for at, (name, count) in enumerate(counts.items())]
        return json.dumps({"categories": listed, "key": f"{self._field}_0"}, separators=(",", ":"), ensure_ascii=False)

    def read_at_page_by_id(self, category_id: int, page: int, num_row: int) -> list[dict[str, Any]]:
        """As `read_at_page_by_name`, with the id from `read_category_info`."""
        check_int("MindPage: category_id", category_id, 0, len(self._names()) - 1)
        return self.read_at_page_by_name(self._names()[category_id], page, num_row)

    def read_at_page_by_name(self, category_name: str, page: int, num_row: int) -> list[dict[str, Any]]:
        """Up to `num_row` rows of one category, as dicts. Pages count from 0."""
        check_int("MindPage: page", page, 0)
        check_int("MindPage: num_row", num_row, 1)
        if category_name not in self._categories:
            raise ParamValueError(f"MindPage: there is no category {category_name!r}; some are {self._names()[:5]}.")
        rows = self._categories[category_name]
        if page * num_row >= len(rows):
            raise ParamValueError(
                f"MindPage: {category_name!r} has {len(rows)} rows, so with {num_row} rows a page there is no page "
                f"{page}. Pages count from 0."
            )
        names = _scalars_first(self._records, list(self._records.fields))
        return as_dicts(self._records, names, np.array(rows[page * num_row : (page + 1) * num_row]))
