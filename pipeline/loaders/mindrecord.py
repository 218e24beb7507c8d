"""`MindDataset`: MindRecord files on disk or in a bucket."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base import checks
from mslaunch.pipeline.datasets.loader import FixedSampler, Loader, block_shards
from mslaunch.pipeline.datasets.samplers import Sampler, Shuffle, order_for
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.chunks import Load, Origin, PendingTable
from mslaunch.pipeline.engine.nodes.read import Read
from mslaunch.pipeline.engine.row_order import Sampling, Shards
from mslaunch.pipeline.engine.run import PassSeeds, RunState
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.engine.tickets import Recipe, Stream, Tickets
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.mindrecord.codec import as_column
from mslaunch.pipeline.formats.mindrecord.reader import scalar_column
from mslaunch.pipeline.formats.mindrecord.records import Records
from mslaunch.pipeline.formats.mindrecord.shard_reader import find_shards
from mslaunch.pipeline.loaders import record_orders

FETCHING_THREADS = 4


class MindRows(Source):
    """The files' rows, then any padding rows. It does its own reading, since a row's offset must be read first."""

    def __init__(self, who: str, records: Records, columns_list: Any) -> None:
        names = checks.column_names(f"{who}: columns_list", columns_list) if columns_list else None
        self.records, self.columns = records, records.columns(who, names)
        self._padding: list[np.ndarray] = []
        self._padded = 0
        self._labels: dict[str, np.ndarray] = {}

    def pad(self, sample: Mapping[str, Any], count: int) -> None:
        for field in map(self.records.fields.__getitem__, self.columns):
            try:
                value = field.fit(_as_integers(sample[field.name]) if field.type[0] == "i" else sample[field.name])
            except (KeyError, ValueError) as error:
                problem = "it is missing" if isinstance(error, KeyError) else error
                raise DataError(f"MindDataset: padded_sample[{field.name!r}] does not fit: {problem}") from None
            array = np.array(as_column(field, [value])[0]) if field.shape is None else value.reshape(field.shape).copy()
            array.flags.writeable = False
            self._padding.append(array)
        self._padded = count

    def __len__(self) -> int:
        return len(self.records) + self._padded

    def read(self, indices: np.ndarray, shares: np.ndarray | None = None) -> list[list[bytes]]:
        rows = indices[indices < len(self.records)]
        return self.records.read(self.columns, rows, shares) if len(rows) else []

    def decode(self, indices: np.ndarray, records: list[list[bytes]]) -> Table:
        is_real = indices < len(self.records)
        table: Table = [[] for _ in self.columns]
        if records:
            values = self.records.decode(self.columns, indices[is_real], records)
            table = [as_column(self.records.fields[name], column) for name, column in values.items()]
        if is_real.all():
            return table
        pairs = strict_zip((iter(tables.values(column)) for column in table), self._padding)
        return [[next(real) if flag else padding for flag in is_real] for real, padding in pairs]

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        return self.decode(indices, self.read(indices))

    def labels(self, column: str) -> np.ndarray | None:
        field = self.records.fields.get(column)
        if field and not field.is_blob and column not in self._labels:
            self._labels[column] = np.array(scalar_column(self.records, column))
        return self._labels.get(column)

    def parts(self) -> Sequence[int]:
        return [*(shard.header.rows for shard in self.records.shards), self._padded]

    def fingerprint(self) -> str:
        return f"{self.records.fingerprint()}+{self._padded}"

    def describe(self, index: int) -> str:
        if index >= len(self.records):
            return "padded_sample"
        shard, number = self.records.place(index)
        return f"row {number} of {shard.url}"


def _as_integers(value: Any) -> Any:
    """Convert an array of whole floats to integers, because scripts pad integer fields with `np.zeros`."""
    is_whole = isinstance(value, np.ndarray) and value.dtype.kind == "f" and (abs(value) < 2**53).all()
    return value.astype(np.int64) if is_whole and not (value % 1).any() else value


class _RemoteRows:
    """Gives the engine the rows of files in a bucket, and downloads them ahead of time on a few threads."""

    is_cut_into_chunks = True

    def __init__(self, run: RunState, source: MindRows, name: str) -> None:
        self.name, self._source = name, source
        self.shares = np.zeros(len(source.records.runs) - 1)
        self._pool = ThreadPoolExecutor(FETCHING_THREADS, "mslaunch-records")
        run.adopt_pool(self._pool)

    def prepare(self, load: Load, recipe: Recipe, tickets: Tickets) -> PendingTable:
        source, indices, shares = self._source, tickets.indices, self.shares
        download = self._pool.submit(source.read, indices, shares)
        load.downloads.append(download)
        load.download_count += len(indices)
        load.download_bytes += len(indices) * source.records.size // len(source)

        def one_row(position: int, *_: object) -> Table:
            index = indices[position : position + 1]
            return source.decode(index, source.read(index, shares))

        return PendingTable(partial(source.decode, indices), lambda: [download], one_row)


@dataclass(frozen=True, eq=False)
class _RemoteRead(Read):
    source: MindRows

    def _remote_rows(self, run: RunState) -> _RemoteRows:
        return run.keep((self.id, _RemoteRows), lambda: _RemoteRows(run, self.source, f"read {self.name}"))

    def origin(self, run: RunState) -> Origin:
        return self._remote_rows(run)

    def stream(self, run: RunState, seeds: PassSeeds, start: int = 0) -> Stream:
        """First note which rows this rank will read in this pass, so that only runs that it needs are fetched whole."""
        records = self.source.records
        order = np.empty(0, int) if self.sampling.opaque or not len(records) else self.order(run, seeds)
        if len(order):
            rows = order[self._positions(run, seeds, len(order))[start:] % len(order)]
            self._remote_rows(run).shares = records.wanted_runs(rows[rows < len(records)])
        yield from super().stream(run, seeds, start)


class MindLoader(Loader):
    _source: MindRows

    def _read_class(self) -> type[Read]:
        return _RemoteRead if self._source.records.is_remote else Read

    def _page_aware(self, shuffle: Shuffle, shards: Shards) -> Sampling | None:
        """An order that keeps nearby rows together, if PARTIAL asks for it or the files do not fit the cache."""
        records = self._source.records
        if not records.is_remote or not len(records) or shuffle in (Shuffle.FALSE, Shuffle.FILES, Shuffle.INFILE):
            return None
        if shuffle is not Shuffle.PARTIAL and record_orders.fits_the_cache(records.size, shards):
            return None
        return Sampling(*record_orders.page_aware(records.runs, records.size), shards)

    def __getitem__(self, index: int) -> list[np.ndarray]:
        """A row by its place in the files, whatever the sampler."""
        checks.check_type(f"{type(self).__name__}: index", index, int, np.integer)
        if not 0 <= index < len(self._source):
            raise IndexError(f"{type(self).__name__} has {len(self._source)} rows, so there is no row {index}")
        return list(map(tables.owned, tables.rows(self._source.parse_chunk(np.array([index]), ()))[0]))


class MindDataset(MindLoader):
    """The rows of MindRecord files. One file's name means its whole set, and a list means only its files.

    A folder, prefix or glob means the MindRecord files there. The files may have been renamed, and the `.db` is
    optional. For files that MindSpore wrote, put it in the bucket too, or each page is fetched whole.

        ds.MindDataset("s3://data/train.mindrecord0", columns_list=["image", "label"])

    A `bytes` field has dtype `S<n>` and shape (1,). Read it with `.tobytes()`, because `.item()` drops trailing NULs.
    `num_padded` copies of `padded_sample` are added, so that the rows divide evenly among the ranks.

    From a bucket, a rank fetches the byte ranges that it needs. For shuffled rows of up to 8 KB, the node fetches the
    whole set if that fits half of the cache. Data that does not fit the cache, or has `Shuffle.PARTIAL`, is shuffled in
    windows, so that each node fetches only its own ranks' rows. A window holds at most 256 MB, an eighth of the data
    and a sixteenth of `MSLAUNCH_CACHE_SIZE`. Give every node the same value of that, so that the ranks agree on the
    order. Where it is unset, sharded data counts as fitting. On disk, all rows are shuffled together.
    """

    _renamed_arguments = {"dataset_file": "dataset_files"}  # its name before MindSpore 1.6  # noqa: RUF012

    def __init__(
        self,
        dataset_files: Any,
        columns_list: list[str] | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        sampler: Any = None,
        padded_sample: dict[str, Any] | None = None,
        num_padded: int | None = None,
        num_samples: int | None = None,
        cache: Any = None,
    ) -> None:
        who = "MindDataset"
        source = MindRows(who, Records(find_shards(who, dataset_files)), columns_list)
        if padded_sample is not None or num_padded:
            checks.check_type(f"{who}: padded_sample", padded_sample, dict)
            checks.check_int(f"{who}: num_padded", num_padded)
            source.pad(padded_sample or {}, num_padded or 0)
        super().__init__(source)
        if num_padded and len(source) % (num_shards or 1):
            fitting = -len(source.records) % (num_shards or 1)
            problem = f"{len(source)} rows do not divide among {num_shards} ranks"
            raise DataError(f"{who}: {problem}. Set num_padded={fitting}.")

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        shards = block_shards(num_shards, shard_id, num_samples)
        sampling = self._page_aware(shuffle, shards)
        if sampling:
            return FixedSampler(sampling, shuffle)
        if shards.count > 1 and os.environ.get("MS_DEV_MINDRECORD_SHARD_BY_BLOCK", "").lower() == "true":
            return FixedSampler(Sampling(*order_for(shuffle), shards), shuffle)
        return super()._default_sampler(shuffle, num_samples, num_shards, shard_id)
