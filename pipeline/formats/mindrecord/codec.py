"""Encodes and decodes rows. A row is two records: a raw one for scalars and text, and a blob for bytes and arrays."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import Any

import msgpack
import numpy as np

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.engine.source import Column
from mslaunch.pipeline.formats.mindrecord import integers
from mslaunch.pipeline.formats.mindrecord.errors import MRMValidateDataError
from mslaunch.pipeline.formats.mindrecord.fields import Field

PREFIX = 8
NO_SCALARS, NO_BLOBS = msgpack.packb({"id": 0}), bytes(4)
PACKED_AT_ONCE = 64  # arrays; more would leave the CPU's cache
CHEAP_COPY = 4096  # Up to this size, a slice of `bytes` costs less than a memoryview.
_length_at = struct.Struct(">Q").unpack_from
_STORED_AS: dict[str, set[type]] = {
    "string": {str},
    "int32": {int},
    "int64": {int},
    "float32": {int, float},
    "float64": {int, float},
}


class Codec:
    def __init__(self, fields: Sequence[Field], packs_integers: bool = True) -> None:
        self.fields = {field.name: field for field in fields}
        self._scalars = [field for field in fields if not field.is_blob]
        self._blobs = [field for field in fields if field.is_blob]
        self._packs_integers = packs_integers

    def _is_packed(self, field: Field) -> bool:
        return self._packs_integers and field.type.startswith("int")

    def encode(self, rows: Sequence[Mapping[str, Any]], first: int) -> tuple[list[bytes], list[bytes]]:
        """The raw and blob payloads. `first` is the number of the first row, for errors."""
        raws, blobs = [NO_SCALARS] * len(rows), [NO_BLOBS] * len(rows)
        if self._scalars:
            names, pack = [field.name for field in self._scalars], msgpack.Packer().pack
            columns = [fitted(field, rows, first) for field in self._scalars]
            raws = [pack(dict(strict_zip(names, values))) for values in strict_zip(*columns)]
        columns = [self._as_bytes(field, fitted(field, rows, first)) for field in self._blobs]
        if len(columns) == 1:
            blobs = columns[0]
        elif columns:
            blobs = [
                b"".join([piece for value in values for piece in (len(value).to_bytes(8, "big"), value)])
                for values in strict_zip(*columns)
            ]
        return raws, blobs

    def _as_bytes(self, field: Field, values: list[Any]) -> list[bytes]:
        if self._is_packed(field):
            starts = range(0, len(values), PACKED_AT_ONCE)
            return [each for at in starts for each in integers.pack(values[at : at + PACKED_AT_ONCE])]
        return values if field.shape is None else [value.tobytes() for value in values]

    def scalars(self, names: Sequence[str], raws: Sequence[bytes]) -> dict[str, list[Any]]:
        """Python values from raw records. Like `blobs`, it raises ValueError for a record that makes no sense."""
        try:
            maps = [msgpack.unpackb(raw[PREFIX:]) for raw in raws]
            columns = {name: [each[name] for each in maps] for name in names}
        except (KeyError, TypeError, ValueError, msgpack.UnpackException) as error:
            raise ValueError(f"its scalar fields cannot be read ({error!r:.80})") from None
        for name, values in columns.items():
            kind = self.fields[name].type
            if not set(map(type, values)) <= _STORED_AS[kind] or (kind[0] == "i" and not _in_range(values, kind)):
                raise ValueError(f"the value of {name!r} is no {kind}")
        return columns

    def blobs(self, names: Sequence[str], records: Sequence[bytes]) -> dict[str, Any]:
        """From blob records: buffers for a `bytes` field, and a column for an array field."""
        views = [(bytes(each) if len(each) < CHEAP_COPY else memoryview(each))[PREFIX:] for each in records]
        parts = [views] if len(self._blobs) == 1 else list(strict_zip(*map(self._split, views)))
        return {
            field.name: values if field.shape is None else self._arrays(field, values)
            for field, values in strict_zip(self._blobs, parts)
            if field.name in names
        }

    def _split(self, blob: bytes | memoryview) -> list[bytes | memoryview]:
        parts, at = [], 0
        with suppress(struct.error, OverflowError):  # A length points past the end.
            for _ in self._blobs:
                start = at + 8
                at = start + _length_at(blob, at)[0]
                parts.append(blob[start:at])
            if at == len(blob):
                return parts
        raise ValueError("the lengths of its fields do not add up to its own")

    def _arrays(self, field: Field, parts: Sequence[bytes | memoryview]) -> Column:
        assert field.shape is not None
        if self._is_packed(field):
            pieces = [integers.unpack(parts[at : at + PACKED_AT_ONCE]) for at in range(0, len(parts), PACKED_AT_ONCE)]
            wide, counts = np.concatenate([piece[0] for piece in pieces]), [n for piece in pieces for n in piece[1]]
            values = wide.astype(field.type, copy=False)
            if values is not wide and not np.array_equal(values, wide):
                raise ValueError(f"some values of {field.name!r} are no {field.type}")
        else:
            width = np.dtype(field.type).itemsize
            if any(len(part) % width for part in parts):
                raise ValueError(f"{field.name!r} ends in the middle of an element")
            values, counts = np.frombuffer(bytearray().join(parts), field.type), [len(part) // width for part in parts]
        if len(set(counts)) == 1:
            return values.reshape(len(counts), *values[: counts[0]].reshape(field.shape).shape)
        return [values[start:stop].reshape(field.shape) for start, stop in pairwise(accumulate(counts, initial=0))]


def _in_range(values: list[int], kind: str) -> bool:
    limit = 2**31 if kind == "int32" else 2**63
    return -limit <= min(values) and max(values) < limit


def fitted(field: Field, rows: Sequence[Mapping[str, Any]], first: int) -> list[Any]:
    values: list[Any] = []
    name, fit = field.name, field.fit
    try:
        for row in rows:
            values.append(fit(row[name]))
    except (KeyError, TypeError, ValueError, IndexError, OverflowError) as error:
        problem = "the row lacks it" if isinstance(error, KeyError) else str(error)
        if not isinstance(row, Mapping):
            problem = f"a row must be a dict, got {row!r:.60}"
        raise MRMValidateDataError(
            f"Row {first + len(values)} (item {len(values)} of this call), field {name!r}: {problem}. "
            "No row of this call was written. Correct the row or the schema."
        ) from None
    return values


def as_column(field: Field, values: Any) -> Column:
    """What `Codec` read, in the types that `MindDataset` gives."""
    if field.shape is not None:
        return values
    if field.type == "string":
        return list(map(np.array, values))
    if field.type != "bytes":
        return np.array(values, field.type)
    # NumPy has no bytes of length 0, and pads them with a NUL that `.item()` drops again.
    return [np.ndarray((1,), f"S{len(value)}", value) if value else np.array([b""]) for value in values]
