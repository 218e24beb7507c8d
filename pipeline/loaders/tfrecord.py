"""`TFRecordDataset`, without TensorFlow."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base import checks
from mslaunch.pipeline.datasets.loader import BlockLoader, FixedSampler, block_shards
from mslaunch.pipeline.datasets.samplers import Sampler, Shuffle, order_for
from mslaunch.pipeline.engine.row_order import Sampling
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.folders import find_files
from mslaunch.pipeline.formats.tfrecord import TFRecords, Values, features_of
from mslaunch.pipeline.loaders import record_orders
from mslaunch.pipeline.loaders.schema import as_schema
from mslaunch.storage.base.spans import Span
from mslaunch.storage.cache.read_through import BLOCK


def _as_declared(values: Values, kind: str, shape: list[int] | None) -> np.ndarray:
    if isinstance(values, list) and kind == "uint8":
        longest = max(map(len, values), default=0) if shape is None else 0  # MindSpore pads those with spaces
        array = np.frombuffer(b"".join([value.ljust(longest) for value in values]), np.uint8)
    elif isinstance(values, list) and kind in ("string", "bytes"):
        array = np.array([value.decode() for value in values], str) if kind == "string" else np.array(values, bytes)
    elif isinstance(values, list) or kind in ("string", "bytes"):
        raise ValueError(f"it holds {'bytes' if isinstance(values, list) else 'numbers'}, which cannot be {kind}")
    elif values.dtype == kind:
        array = values
    else:
        with np.errstate(invalid="ignore", over="ignore"):
            array = values.astype(kind)
        if array.dtype.kind in "iu" and not np.array_equal(array, values):
            raise ValueError(f"some of its values do not fit {kind}")
    return array if shape is None else array.reshape(shape)


class Examples(Source):
    def __init__(self, records: TFRecords, declared: list[dict[str, Any]] | None, names: Sequence[str] | None) -> None:
        self.records = records
        known = {column["name"]: column for column in declared or self._first_row_columns()}
        unknown = [name for name in names or () if name not in known]
        if unknown:
            raise DataError(f"TFRecordDataset: there is no column {unknown[0]!r}; the columns are {list(known)}")
        self._declared = {name: (known[name]["type"], known[name]["shape"]) for name in names or known}
        self.columns = tuple(self._declared)

    def _first_row_columns(self) -> list[dict[str, Any]]:
        if not len(self.records):
            raise DataError(f"TFRecordDataset: {self.records.urls[0]} has no records to take the columns from.")
        features = self._features(*next(self.records.each()), None)
        if not features:
            raise DataError(f"{self.describe(0)} has no features. Only tf.train.Example records can be read.")
        kinds = {name: "uint8" if isinstance(values, list) else values.dtype.name for name, values in features.items()}
        return [{"name": name, "type": kinds[name], "shape": None} for name in sorted(kinds)]

    def _features(self, row: int, payload: bytes, wanted: Any) -> dict[str, Values]:
        try:
            return features_of(payload, wanted)
        except ValueError as error:
            raise DataError(f"{self.describe(row)} cannot be read: {error}.") from None

    def __len__(self) -> int:
        return len(self.records)

    def locate_chunk(self, indices: np.ndarray) -> list[Span]:
        return self.records.spans(indices)

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        table: list[Any] = [[] for _ in self.columns]
        for row, payload in strict_zip(indices.tolist(), self.records.payloads(indices, blobs)):
            features = self._features(row, payload, self._declared)
            for column, (name, declared) in strict_zip(table, self._declared.items()):
                try:
                    column.append(_as_declared(features[name], *declared))
                except (KeyError, ValueError) as error:
                    problem = "it is missing" if isinstance(error, KeyError) else error
                    raise DataError(f"{self.describe(row)}: the feature {name!r} does not fit: {problem}.") from None
        return table

    def parts(self) -> Sequence[int]:
        return self.records.counts

    def fingerprint(self) -> str:
        return self.records.fingerprint()

    def describe(self, index: int) -> str:
        return self.records.describe(index)


class TFRecordDataset(BlockLoader):
    """The `tf.train.Example` records of TFRecord files. `compression_type` is "GZIP" or "ZLIB" for packed ones.

    Without a `schema`, the first record gives the columns: 1-D arrays of int64, float32 or (for bytes) uint8. Each rank
    reads its own files, unless `shard_equal_rows` gives each an equal block of rows.

    It needs the `tfrecord` extra. The format has no index, so opening reads the rank's files once, or all files with
    `shard_equal_rows`. Packed files are unpacked then, to `TMPDIR` past 32 MiB, and may grow to 1 GiB plus 200 times
    their size.
    """

    _source: Examples
    shard_equal_rows: bool

    def __init__(
        self,
        dataset_files: Any,
        schema: Any = None,
        columns_list: list[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        shard_equal_rows: bool = False,
        cache: Any = None,
        compression_type: str | None = None,
    ) -> None:
        who = "TFRecordDataset"
        checks.check_type(f"{who}: shard_equal_rows", shard_equal_rows, bool)
        checks.check_choice(f"{who}: compression_type", compression_type, (None, "", "GZIP", "ZLIB"))
        names = checks.column_names(f"{who}: columns_list", columns_list) if columns_list else None
        known = None if schema is None else as_schema(schema)
        self._most_rows = known.num_rows if known else 0
        urls = find_files(who, dataset_files)
        if not shard_equal_rows:
            urls = record_orders.own_files(who, urls, num_shards, shard_id)
        super().__init__(Examples(TFRecords(urls, compression_type or ""), known.columns if known else None, names))

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        records, most = self._source.records, num_samples or self._most_rows
        shards = block_shards(num_shards, shard_id, most)
        mixes = shuffle not in (Shuffle.FALSE, Shuffle.FILES, Shuffle.INFILE)
        if mixes and records.is_remote and not record_orders.fits_the_cache(records.size, shards):
            runs = np.unique(np.searchsorted(records.offsets, [*range(0, records.size, BLOCK), records.size]))
            sampling = Sampling(*record_orders.page_aware(runs, records.size), shards)
        elif self.shard_equal_rows:
            return super()._default_sampler(shuffle, most, num_shards, shard_id)
        else:
            sampling = Sampling(*order_for(shuffle), shards)
        return FixedSampler(sampling if self.shard_equal_rows else record_orders.over_own_files(sampling), shuffle)
