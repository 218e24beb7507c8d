"""Rows that are in memory already."""

from __future__ import annotations

import hashlib
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.base.checks import column_names as checked_names
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.datasets.samplers import PKSampler, RandomSampler, SequentialSampler, WeightedRandomSampler
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.source import Column, Source, Table
from mslaunch.pipeline.errors import DataError, PipelineWarning

FINGERPRINT_ROWS = 1024


class Arrays(Source):
    """Each column is an array with a row per index of axis 0, or a list of arrays."""

    def __init__(self, columns: Mapping[str, Column]) -> None:
        self.columns = tuple(columns)
        self._table = [list(map(_read_only, c)) if isinstance(c, list) else c for c in columns.values()]

    def __len__(self) -> int:
        return len(self._table[0])

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        return [tables.pick(column, indices) for column in self._table]

    def labels(self, column: str) -> np.ndarray | None:
        labels = self._table[self.columns.index(column)] if column in self.columns else None
        return labels if isinstance(labels, np.ndarray) and labels.ndim == 1 else None

    def fingerprint(self) -> str:
        """Hash evenly spaced rows only, since hashing them all would make resuming slow."""
        digest = hashlib.sha256(repr((self.columns, len(self))).encode())
        for column in self._table:
            for value in tables.values(column[:: max(1, len(self) // FINGERPRINT_ROWS)]):
                digest.update(value.tobytes() if isinstance(value, np.ndarray) else repr(list(value)).encode())
        return digest.hexdigest()


def _read_only(value: Any) -> Any:
    """A read-only view, so that a later step copies the array before it changes it."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def _column(rows: Any) -> Column:
    rows = rows.asnumpy() if hasattr(rows, "asnumpy") else rows
    array = None if isinstance(rows, (list, tuple)) else np.asarray(rows)
    if array is not None and array.dtype.kind != "O":
        if array.ndim == 0:
            raise TypeError(f"NumpySlicesDataset: a column must be a sequence of rows, got {rows!r:.60}")
        return array
    values = list(map(tables.as_value, rows))
    # Rows that differ keep their own shapes and types, and text its own lengths.
    alike = all(isinstance(value, np.ndarray) and value.dtype.kind not in "SU" for value in values)
    return np.array(values) if alike and len(set(map(tables.form, values))) == 1 else values


class _InMemory(Loader):
    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(column[0] for column in self._source.parse_chunk(np.array([index]), ()))


class NumpySlicesDataset(_InMemory):
    """Rows from data in memory: an array or a list is one column, and a tuple, dict or DataFrame is several.

    A dict's keys name the columns:

        ds.NumpySlicesDataset({"x": images, "y": labels}, shuffle=False)
    """

    def __init__(
        self,
        data: Any,
        column_names: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
    ) -> None:
        who = "NumpySlicesDataset"
        named = hasattr(data, "keys") and not hasattr(data, "dtype")
        if not named and not hasattr(data, "shape"):
            check_type("NumpySlicesDataset: data", data, list, tuple, dict, np.ndarray)
        if named:
            columns = [_column(data[key]) for key in data]
        else:
            columns = list(map(_column, data if isinstance(data, tuple) else [data]))
        if column_names is None:
            column_names = list(map(str, data)) if named else [f"column_{n}" for n in range(len(columns))]
        self.column_names = column_names
        names = checked_names("NumpySlicesDataset: column_names", column_names)
        lengths = list(map(len, columns))
        if len(names) != len(columns):
            raise ValueError(f"{who}: the data has {len(columns)} columns, and the names are {list(names)}")
        if len(set(lengths)) > 1 or 0 in lengths:
            raise ValueError(f"{who}: the columns need the same number of rows, at least one; got {lengths}")
        super().__init__(Arrays(dict(strict_zip(names, columns))), sampler_first(self._arguments))


def _gives_all_ranks_the_same(sampler: Any) -> bool:
    """Whether the sampler surely does not shard. A user's own, a list or a range may be one rank's share."""
    is_whole = type(sampler) in (PKSampler, RandomSampler, SequentialSampler, WeightedRandomSampler)
    return is_whole and sampler.get_child() is None and not (type(sampler) is SequentialSampler and sampler.num_samples)


def sampler_first(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Drop `shuffle` and the shards if there is a sampler, as MindSpore's Python loaders do. Its others refuse them."""
    if arguments["sampler"] is None:
        return dict(arguments)
    if (arguments["num_shards"] or 1) > 1:
        if _gives_all_ranks_the_same(arguments["sampler"]):
            raise DataError(
                f"num_shards cannot be combined with a {type(arguments['sampler']).__name__}: every rank would "
                "draw from all rows. Leave it out, and shard with `sampler.add_child(DistributedSampler(...))`."
            )
        message = (
            "num_shards and shard_id are ignored when a sampler is given, as in MindSpore. "
            "Make sure that the sampler gives each rank its own rows."
        )
        warnings.warn(message, PipelineWarning, stacklevel=4)
    return {**arguments, "shuffle": None, "num_shards": None, "shard_id": None}


class PaddedDataset(_InMemory):
    """Rows given as dicts, to add to a dataset so that every rank gets as many."""

    def __init__(self, padded_samples: list[dict[str, Any]]) -> None:
        check_type("PaddedDataset: padded_samples", padded_samples, list)
        for sample in padded_samples:
            check_type("PaddedDataset: each sample", sample, dict)
        if not padded_samples or any(sample.keys() != padded_samples[0].keys() for sample in padded_samples):
            raise ValueError("PaddedDataset: padded_samples must be one or more dicts with the same keys")
        columns = {name: _column([sample[name] for sample in padded_samples]) for name in padded_samples[0]}
        super().__init__(Arrays(columns), {"shuffle": False})
