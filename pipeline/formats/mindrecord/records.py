"""The rows of some MindRecord files, numbered from first to last and read in any order.

A row is a raw record (its scalars) and a blob record (its bytes and arrays). A group is the rows whose blobs share a
page. A run is a few consecutive rows of a group, which one request can fetch from a bucket, and a block is
several runs.
"""

from __future__ import annotations

import functools
import hashlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.dtypes import object_array
from mslaunch.pipeline.formats.mindrecord.byte_ranges import LocalFile, RangeRequest, RemoteFile, cache_holds, fetch
from mslaunch.pipeline.formats.mindrecord.codec import PREFIX, Codec
from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException, ParamValueError, damaged
from mslaunch.pipeline.formats.mindrecord.shard_reader import Shard, map_concurrently

RAW, BLOB = 0, 1
RUN_BYTES = 256 << 10  # consecutive rows that are fetched in one request, where nearly all of them are wanted
NEARLY_ALL = 0.95
BLOCK_BYTES = 4 << 20
SMALL_ROW = 8 << 10  # Up to this size, a request for a row costs far more than its bytes.
BLOCKS_AT_ONCE, LONE_ROWS_AT_ONCE = 8, 24
SMALL_RAW = 128  # bytes a row, up to which a group's raw records are kept in memory
RAW_ALLOWANCE = 0.08  # the most that fetching them all may add to a rank's download
COSTLY_COPY = 16 << 10  # blobs from this size on are read straight into the arrays that the script gets
BATCH_BYTES, BATCH_ROWS = 4 << 20, 4096

log = logging.getLogger("mslaunch.storage")


class Records:
    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards = shards
        self.fields = {field.name: field for field in shards[0].header.fields}
        versions = {shard.header.version for shard in shards}
        if len(versions) > 1:
            raise MindRecordException(
                f"{shards[0].url}: files of formats 2.0 and 3.0 cannot be read as one dataset. "
                "Read each format with its own MindDataset and `concat` them, or write the older files again."
            )
        self.codec = Codec(shards[0].header.fields, packs_integers=versions != {"2.0"})
        self.is_remote = any(isinstance(shard.file, RemoteFile) for shard in shards)
        self._groups = [(shard, number) for shard in shards for number in range(len(shard.header.groups))]
        self._extents = [shard.header.extents(shard.header.groups[number]) for shard, number in self._groups]
        self._rows = np.array([shard.header.groups[number].rows for shard, number in self._groups], np.int64)
        self._sizes = np.array([list(map(len, pair)) for pair in self._extents], np.int64).reshape(-1, 2)
        self._firsts = np.concatenate([[0], np.cumsum(self._rows)])
        self._shard_firsts = np.cumsum([0, *(shard.header.rows for shard in shards)])
        self.size = int(self._sizes.sum())
        # Filled a group at a time, when one of its rows is first read. Threads may repeat that, to the same effect.
        self._located = np.zeros(len(self._groups), bool)
        self._starts = np.zeros((2, len(self)), np.int64)
        self._lengths, self._checksums = np.zeros((2, 2, len(self)), np.uint32)
        self._kept_raws: dict[int, bytes] = {}

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def columns(self, who: str, names: Sequence[str] | None) -> tuple[str, ...]:
        unknown = [name for name in names or () if name not in self.fields]
        if unknown:
            raise ParamValueError(f"{who}: there is no column {unknown[0]!r}; the columns are {list(self.fields)}")
        return tuple(names or self.fields)

    @functools.cached_property
    def runs(self) -> np.ndarray:
        """The first row of each run, followed by the number of rows. It depends only on the headers."""
        return self._cut(RUN_BYTES)

    @functools.cached_property
    def _blocks(self) -> np.ndarray:
        return self._cut(BLOCK_BYTES)

    def _cut(self, size: int) -> np.ndarray:
        steps = np.maximum(1, self._rows * size // self._sizes.sum(axis=1))
        return np.concatenate([*map(np.arange, self._firsts[:-1], self._firsts[1:], steps), [len(self)]])

    def wanted_runs(self, rows: np.ndarray) -> np.ndarray:
        """For each run, the share of its rows that are among `rows`."""
        wanted = np.zeros(len(self), bool)
        wanted[rows] = True
        return np.add.reduceat(wanted, self.runs[:-1], dtype=np.int64) / np.diff(self.runs)

    def largest(self) -> int:
        """The length of the longest record."""
        map_concurrently(self._locate, np.flatnonzero(~self._located).tolist(), self.is_remote)
        return int(self._lengths.max(initial=0))

    def fingerprint(self) -> str:
        parts = [(shard.header.groups, shard.header.checksums) for shard in self.shards]
        numbers = [([list(group) for group in groups], sums.pages if sums else None) for groups, sums in parts]
        return hashlib.sha256(repr((list(self.fields), numbers)).encode()).hexdigest()

    def place(self, row: int) -> tuple[Shard, int]:
        """A row's file, and its number there."""
        at = int(np.searchsorted(self._shard_firsts, row, "right")) - 1
        return self.shards[at], row - int(self._shard_firsts[at])

    def batches(self, start: int = 0, stop: int | None = None) -> Iterator[np.ndarray]:
        """Row numbers in order, a few megabytes at a time."""
        stop = len(self) if stop is None else stop
        step = min(max(1, BATCH_BYTES * len(self) // max(self.size, 1)), BATCH_ROWS)
        return (np.arange(at, min(at + step, stop)) for at in range(start, stop, step))

    def values(self, names: Sequence[str], rows: np.ndarray) -> dict[str, Any]:
        return self.decode(names, rows, self.read(names, rows))

    def read(self, names: Sequence[str], rows: np.ndarray, shares: np.ndarray | None = None) -> list[list[bytes]]:
        """The raw and the blob records that hold these fields, verified. `shares` is from `wanted_runs`."""
        kinds = {self.fields[name].is_blob for name in names}
        return [self.records(kind, rows, shares) if kind in kinds else [] for kind in (RAW, BLOB)]

    def decode(self, names: Sequence[str], rows: np.ndarray, records: list[list[bytes]]) -> dict[str, Any]:
        columns: dict[str, Any] = {}
        for kind, decode in ((RAW, self.codec.scalars), (BLOB, self.codec.blobs)):
            own = [name for name in names if self.fields[name].is_blob == kind]
            if own:
                try:
                    columns |= decode(own, records[kind])
                except ValueError:  # decode the rows one by one, to name the one that is damaged
                    for row, record in strict_zip(rows.tolist(), records[kind]):
                        try:
                            decode(own, [record])
                        except ValueError as error:
                            raise self._damaged(kind, row, str(error)) from None
                    raise
        return {name: columns[name] for name in names}

    def records(self, kind: int, rows: np.ndarray, shares: np.ndarray | None = None) -> list[bytes]:
        groups = np.searchsorted(self._firsts, rows, "right") - 1
        map_concurrently(self._locate, np.unique(groups[~self._located[groups]]).tolist(), self.is_remote)
        if kind == RAW and self._keep_raws(groups, shares):
            starts, lengths = self._starts[kind, rows].tolist(), self._lengths[kind, rows].tolist()
            found = []
            for group, start, size in strict_zip(groups.tolist(), starts, lengths):
                at = start - self._extents[group][RAW].start
                found.append(self._kept_raws[group][at : at + size])
        else:
            found = self._read_records(kind, rows, groups, shares)
        bad = _first_bad(found, self._checksums[kind, rows].tolist())
        if bad is not None:
            raise self._damaged(kind, int(rows[bad]), "its bytes are not those that were written")
        return found

    def _damaged(self, kind: int, row: int, problem: str) -> MindRecordException:
        shard, number = self.place(row)
        return damaged(shard.url, int(self._starts[kind, row]), f"in row {number}, {problem}")

    def _locate(self, group: int) -> None:
        shard, number = self._groups[group]
        table, rows = shard.table(number).T, slice(*self._firsts[group : group + 2])
        self._lengths[:, rows], self._checksums[:, rows] = table[:2], table[2:]
        for kind, extent in enumerate(self._extents[group]):
            self._starts[kind, rows] = extent.start + np.cumsum(table[kind], dtype=np.int64) - table[kind]
        self._located[group] = True

    def _keep_raws(self, groups: np.ndarray, shares: np.ndarray | None) -> bool:
        """Keep these groups' raw records in memory if they are small, to halve the reads. Returns whether it did."""
        raw_size = self._sizes[:, RAW].sum()
        if raw_size > SMALL_RAW * len(self):
            return False
        if self.is_remote and shares is not None and not self._wants_blocks(shares):
            share = shares.mean()
            reads = 1 if self.shards[0].header.checksums else 2
            if share < NEARLY_ALL and reads * raw_size > RAW_ALLOWANCE * share * self.size:
                return False

        def keep(group: int) -> None:
            shard, extent = self._groups[group][0], self._extents[group][RAW]
            check = functools.partial(self._is_intact, RAW, *self._firsts[group : group + 2])
            self._kept_raws[group] = shard.file.read(extent, check if shard.header.checksums else None)

        map_concurrently(keep, [each for each in set(groups.tolist()) if each not in self._kept_raws], self.is_remote)
        return True

    def _read_records(self, kind: int, rows: np.ndarray, groups: np.ndarray, shares: np.ndarray | None) -> list[bytes]:
        found = np.empty(len(rows), object)
        owners = np.searchsorted(self._shard_firsts, rows, "right") - 1
        remote, order = [], np.argsort(owners, kind="stable")
        for places in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1):
            file, own = self.shards[owners[places[0]]].file, rows[places]
            if isinstance(file, LocalFile):
                lengths = self._lengths[kind, own]
                writable = kind == BLOB and bool(lengths.mean() >= COSTLY_COPY)
                parts = file.read_many(self._starts[kind, own].tolist(), lengths.tolist(), writable)
                found[places] = object_array(parts, len(parts))
            else:
                remote.append(places)
        if remote:
            places = np.sort(np.concatenate(remote))
            if shares is not None and self._wants_blocks(shares):
                found[places] = self._read_through_blocks(kind, rows[places], groups[places])
            else:
                parts = fetch(self._run_requests(kind, rows[places], groups[places], shares))
                found[places] = object_array(parts, len(parts))
        return found.tolist()

    def _wants_blocks(self, shares: np.ndarray) -> bool:
        """Whether fetching the whole set beats asking for this rank's rows: they are small, and in nearly every run."""
        return self.size <= SMALL_ROW * len(self) and (shares > 0).mean() >= NEARLY_ALL and cache_holds(self.size)

    def _read_through_blocks(self, kind: int, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Take rows from the cached blocks, and fetch the blocks that hold most of the rest.

        Each round of blocks takes some lone rows along, so that the first batch need not wait for a block for each row.
        """
        found = np.empty(len(rows), object)
        blocks = np.searchsorted(self._blocks, rows, "right") - 1
        order = np.argsort(blocks, kind="stable")
        waiting = sorted(np.split(order, np.flatnonzero(np.diff(blocks[order])) + 1), key=len)
        starts, lengths = self._starts[kind], self._lengths[kind]
        ranges = list(map(range, starts[rows].tolist(), (starts[rows] + lengths[rows]).tolist()))

        def is_missing(places: np.ndarray) -> bool:
            file = self._groups[groups[places[0]]][0].file
            assert isinstance(file, RemoteFile)
            first, stop = self._blocks[blocks[places[0]] :][:2].tolist()
            base = int(starts[first])
            extent = range(base, int(starts[stop - 1] + lengths[stop - 1]))
            wanted = [range(ranges[at].start - base, ranges[at].stop - base) for at in places.tolist()]
            parts = file.cached_parts(extent, wanted)
            if parts:
                found[places] = object_array(parts, len(parts))
            return not parts

        waiting = list(filter(is_missing, waiting))
        while waiting:
            whole, waiting = waiting[-BLOCKS_AT_ONCE:], waiting[:-BLOCKS_AT_ONCE]
            lone_count = np.searchsorted(np.cumsum(list(map(len, waiting))), LONE_ROWS_AT_ONCE, "right")
            lone, waiting = waiting[:lone_count], waiting[lone_count:]
            # Another thread or rank may have fetched some of these meanwhile.
            whole, lone = list(filter(is_missing, whole)), list(filter(is_missing, lone))
            if whole or lone:
                places = np.concatenate(whole + lone)
                is_whole = np.arange(len(places)) < sum(map(len, whole))
                parts = fetch(self._requests(kind, rows[places], groups[places], self._blocks, is_whole))
                found[places] = object_array(parts, len(parts))
        return found

    def _run_requests(
        self, kind: int, rows: np.ndarray, groups: np.ndarray, shares: np.ndarray | None
    ) -> list[RangeRequest]:
        """Request a row's whole run if this rank wants nearly all of that run, and otherwise only the row."""
        is_whole = True if shares is None else shares[np.searchsorted(self.runs, rows, "right") - 1] >= NEARLY_ALL
        return self._requests(kind, rows, groups, self.runs, is_whole)

    def _requests(
        self, kind: int, rows: np.ndarray, groups: np.ndarray, cuts: np.ndarray, is_whole: np.ndarray | bool
    ) -> list[RangeRequest]:
        """`cuts` are the runs or the blocks. A row that `is_whole` is fetched with all of its own."""
        at = np.searchsorted(cuts, rows, "right") - 1
        firsts, stops = np.where(is_whole, cuts[at], rows), np.where(is_whole, cuts[at + 1], rows + 1)
        starts, lengths = self._starts[kind], self._lengths[kind]
        bounds = starts[rows], starts[rows] + lengths[rows], starts[firsts], starts[stops - 1] + lengths[stops - 1]
        requests = []
        for group, first, stop, start, end, low, high in np.stack([groups, firsts, stops, *bounds], axis=1).tolist():
            shard = self._groups[group][0]
            assert isinstance(shard.file, RemoteFile)
            if not (shard.header.checksums or shard.file.store.tamper_proof):
                _warn_unverified(shard.file.store.name)
            check = functools.partial(self._is_intact, kind, first, stop)
            page = self._extents[group][kind] if shard.walked else None
            requests.append(RangeRequest(shard.file, range(start, end), range(low, high), check, page))
        return requests

    def _is_intact(self, kind: int, first: int, stop: int, data: bytes) -> bool:
        starts = (self._starts[kind, first:stop] - self._starts[kind, first]).tolist()
        records = [data[start:end] for start, end in strict_zip(starts, [*starts[1:], len(data)])]
        return _first_bad(records, self._checksums[kind, first:stop].tolist()) is None


def _first_bad(records: Sequence[bytes], checksums: Sequence[int]) -> int | None:
    """The index of the first damaged record. One without a checksum is checked against its own stated length."""
    for at, (record, checksum) in enumerate(strict_zip(records, checksums)):
        found = crc32c(record) if checksum else int.from_bytes(record[:PREFIX], "little") + PREFIX
        if found != (checksum or len(record)):
            return at
    return None


@functools.cache
def _warn_unverified(bucket: str) -> None:
    log.warning(
        f"MindRecord files in {bucket} have no checksums and the endpoint has no TLS, so bytes that are damaged on the "
        "way may go unnoticed. Use https, mount them with `mode: copy`, or add checksums with `mslaunch convert`."
    )
