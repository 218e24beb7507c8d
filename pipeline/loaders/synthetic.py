"""Made-up rows, for trying a model without data. A row depends only on the seed and its number."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mslaunch.pipeline import config
from mslaunch.pipeline.base.checks import check_int, check_type, column_names
from mslaunch.pipeline.base.dtypes import numpy_dtype
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.datasets.samplers import RandomSampler, Sampler, Shuffle
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.engine.tables import from_rows
from mslaunch.pipeline.loaders.schema import as_schema

JUMP = 0x9E3779B97F4A7C15F39CC0605CEDC835  # the golden ratio, in 128 bits
MOST_DRAWN_ROWS = 1024
MOST_DRAWN_LENGTH = 32
DRAWN_TYPES = ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64")


class NoiseColumn(NamedTuple):
    name: str
    dtype: np.dtype
    shape: tuple[int, ...]  # a length of -1 is drawn anew for each row

    def __repr__(self) -> str:  # part of the fingerprint in saved iterator states, so it must not change
        return f"Field(name={self.name!r}, dtype={self.dtype!r}, shape={self.shape!r})"


class Noise(Source):
    def __init__(self, rows: int, fields: Sequence[NoiseColumn], seed: int, first: int = 0) -> None:
        self._rows, self._fields, self._seed, self._first = rows, fields, seed, first
        self.columns = tuple(field.name for field in fields)

    def __len__(self) -> int:
        return self._rows

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        bits = np.random.PCG64(self._seed)
        if all(min(field.shape, default=0) >= 0 for field in self._fields):
            return self._fixed_shapes(bits, indices)
        rng, start, rows = np.random.Generator(bits), bits.state, []
        for index in indices.tolist():  # jumping is several times as fast as seeding
            bits.state = start
            bits.advance((self._first + index) * JUMP % 2**128)
            rows.append(tuple(_of_drawn_shape(rng, field) for field in self._fields))
        return from_rows(rows)

    def _fixed_shapes(self, bits: np.random.PCG64, indices: np.ndarray) -> Table:
        """One draw a row, for all its columns."""
        ends = np.cumsum([_words(field) for field in self._fields]).tolist()
        raw, at = np.empty((len(indices), ends[-1]), np.uint64), 0
        for row, index in enumerate(indices.tolist()):
            start = (self._first + index) * JUMP
            raw[row] = bits.advance((start - at) % 2**128).random_raw(ends[-1])
            at = start + ends[-1]
        return list(map(_values, np.hsplit(raw, ends[:-1]), self._fields))

    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self._rows, self._fields, self._seed, self._first)).encode()).hexdigest()


def _words(field: NoiseColumn) -> int:
    """How many 64-bit random words one value of the column needs. A float needs 32 bits."""
    return -(-math.prod(field.shape) * (4 if field.dtype.kind == "f" else field.dtype.itemsize) // 8)


def _values(raw: np.ndarray, field: NoiseColumn) -> np.ndarray:
    """A value for each row of words. Floats lie from 0 up to 1."""
    kind, raw = field.dtype.kind, np.ascontiguousarray(raw)
    values = raw.view({"f": np.uint32, "b": np.uint8}.get(kind, field.dtype))[:, : math.prod(field.shape)]
    if kind in "fb":
        values = (values >> 8).astype(np.float32) / np.float32(2**24) if kind == "f" else values & 1
    return np.ascontiguousarray(values, field.dtype).reshape(len(raw), *field.shape)


def _of_drawn_shape(rng: np.random.Generator, field: NoiseColumn) -> np.ndarray:
    shape = [int(rng.integers(1, MOST_DRAWN_LENGTH + 1)) if length < 0 else length for length in field.shape]
    field = field._replace(shape=tuple(shape))
    return _values(rng.bit_generator.random_raw((1, _words(field))), field)[0, ...]


def _drawn_fields(rng: np.random.Generator) -> list[NoiseColumn]:
    fields = []
    for number, rank in enumerate(rng.integers(1, 4, rng.integers(1, 5))):
        dtype = np.dtype(rng.choice(DRAWN_TYPES))
        fields.append(NoiseColumn(f"c{number}", dtype, tuple(rng.integers(1, MOST_DRAWN_LENGTH + 1, rank).tolist())))
    return fields


def _declared_field(column: dict[str, Any]) -> NoiseColumn:
    dtype = numpy_dtype("RandomDataset: a column's type", column["type"])
    if dtype.kind not in "biuf":
        raise ValueError(f"RandomDataset makes numbers, and the column {column['name']!r} is of {column['type']}")
    return NoiseColumn(column["name"], dtype, tuple(column.get("shape") or ()))


class RandomDataset(Loader):
    """Rows of noise that fit `schema`. The columns, or the number of rows, are drawn if they are not given."""

    def __init__(
        self,
        total_rows: int | None = None,
        schema: Any = None,
        columns_list: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        cache: Any = None,
        shuffle: bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        check_int("RandomDataset: total_rows", total_rows or 0)
        check_int("RandomDataset: num_samples", num_samples or 0)
        seed = config.get_seed()
        rng = np.random.default_rng(seed)
        if schema is None:
            fields = _drawn_fields(rng)
        else:
            schema = as_schema(schema)
            fields, total_rows = list(map(_declared_field, schema.columns)), total_rows or schema.num_rows
        by_name = {field.name: field for field in fields}
        names = column_names("RandomDataset: the columns", columns_list or list(by_name))
        unknown = [name for name in names if name not in by_name]
        if unknown:
            raise ValueError(f"RandomDataset: columns_list has {unknown}, and the columns are {list(by_name)}")
        rows = total_rows or (num_samples or 0) * (num_shards or 1) or int(rng.integers(1, MOST_DRAWN_ROWS + 1))
        super().__init__(Noise(rows, [by_name[name] for name in names], seed))

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        if num_shards is None and shuffle is not Shuffle.FALSE:
            return RandomSampler(False, num_samples)  # no row twice, and no more than total_rows
        return super()._default_sampler(shuffle, num_samples, num_shards, shard_id)


class FakeImages(Noise):
    def __init__(self, rows: int, shape: tuple[int, ...], classes: int, seed: int) -> None:
        super().__init__(rows, [NoiseColumn("image", np.dtype(np.uint8), shape)], 0, first=seed)
        self.columns = ("image", "label")
        self._labels = np.random.default_rng(seed).integers(classes, size=rows, dtype=np.uint32)

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        return [*super().parse_chunk(indices, blobs), self._labels[indices]]

    def labels(self, column: str) -> np.ndarray | None:
        return self._labels if column == "label" else None


class FakeImageDataset(Loader):
    """Made-up images for trying a model: `image`, noise seeded by `base_seed` plus the row's number, and `label`."""

    def __init__(
        self,
        num_images: int = 1000,
        image_size: tuple[int, int, int] = (224, 224, 3),
        num_classes: int = 10,
        base_seed: int = 0,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        check_type("FakeImageDataset: image_size", image_size, tuple, list)
        if len(image_size) != 3:
            raise ValueError(f"FakeImageDataset: image_size must be (height, width, channels), got {image_size}")
        for length in image_size:
            check_int("FakeImageDataset: each length in image_size", length, 1)
        for name, low in (("num_images", 1), ("num_classes", 1), ("base_seed", 0)):
            check_int(f"FakeImageDataset: {name}", self._arguments[name], low)
        super().__init__(FakeImages(num_images, tuple(image_size), num_classes, base_seed))
