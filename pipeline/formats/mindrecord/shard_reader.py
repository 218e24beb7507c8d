"""Opens MindRecord files for reading: finds the set that a name means, and each file's header and record lengths."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from google_crc32c import value as crc32c

from mslaunch.backports import strict_zip
from mslaunch.pipeline.errors import PipelineWarning
from mslaunch.pipeline.formats import folders
from mslaunch.pipeline.formats.mindrecord import encryption, index
from mslaunch.pipeline.formats.mindrecord.byte_ranges import File, MemoryFile, open_file
from mslaunch.pipeline.formats.mindrecord.codec import PREFIX
from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException, damaged
from mslaunch.pipeline.formats.mindrecord.header import MOST_HEADER_SIZE, TABLE_ROW_BYTES, Header, parse_header
from mslaunch.storage.base import urls
from mslaunch.storage.errors import IsFolder
from mslaunch.storage.files import metadata

FIRST_READ = 4096
THREADS = 16
T = TypeVar("T")
R = TypeVar("R")


class NotMindRecord(MindRecordException):
    """The file does not even begin like one."""


class Shard:
    def __init__(self, url: str) -> None:
        self.url = url
        self.folder, _, self.name = url.rpartition("/")
        self.file: File = open_file(url)
        header = self._read_header()
        if header is None and encryption.is_encrypted(self.file):
            self.file = MemoryFile(url, encryption.decrypted(self.file))
            header = self._read_header()
        if header is None:
            raise NotMindRecord(
                f"{url} ({self.file.size} bytes) has no MindRecord header at offset 0. It is another kind of file, "
                "is damaged, or was written without a `commit()`."
            )
        self.header = header
        self.first_rows = list(accumulate((group.rows for group in header.groups), initial=0))
        self.walked = False  # whether whole pages were read to find their records
        self._lock = threading.Lock()
        self._indexed: list[np.ndarray | None] = []

    def _read_header(self) -> Header | None:
        start = self.file.read(range(min(FIRST_READ, self.file.size)))
        stop = PREFIX + int.from_bytes(start[:PREFIX], "little")
        if start[PREFIX:].lstrip()[:1] != b"{" or stop > MOST_HEADER_SIZE:
            return None
        if stop > self.file.size:
            raise damaged(self.url, self.file.size, f"it is truncated within its header of {stop} bytes")
        rest = self.file.read(range(len(start), stop)) if stop > len(start) else b""
        return parse_header(self.url, start[PREFIX:stop] + rest, self.file.size)

    def table(self, number: int) -> np.ndarray:
        """For each row of a group: its raw and blob record's length, then their checksums or zeros."""
        if self.header.checksums:
            return self._stored_table(number)
        table = np.zeros((self.header.groups[number].rows, 4), np.uint32)
        with self._lock:  # one page at a time is in memory
            table[:, :2] = self._lengths(number)
        return table

    def _stored_table(self, number: int) -> np.ndarray:
        assert self.header.checksums
        start, stop = (self.header.checksums.table + TABLE_ROW_BYTES * self.first_rows[number + at] for at in (0, 1))
        expected = self.header.checksums.pages[number]
        data = self.file.read(range(start, stop), lambda data: crc32c(data) == expected)
        table = np.frombuffer(data, "<u4").reshape(-1, 4)
        if crc32c(data) != expected or not self._lengths_fit(number, table[:, :2]):
            raise damaged(self.url, start, f"the checksums of page {self.header.groups[number].blob_page} are wrong")
        return table

    def _lengths(self, number: int) -> np.ndarray:
        """The lengths of a group's records: from the `.db` index if it fits, or else by reading through the pages."""
        if not self._indexed:
            is_plain = not isinstance(self.file, MemoryFile)
            self._indexed.append(index.record_lengths(self.url, self.first_rows[-1]) if is_plain else None)
        indexed = self._indexed[0]
        if indexed is not None:
            lengths = indexed[self.first_rows[number] : self.first_rows[number + 1]]
            if self._lengths_fit(number, lengths):
                return lengths
        self.walked = True
        group = self.header.groups[number]
        return np.stack([self._walk(extent, group.rows) for extent in self.header.extents(group)], axis=1)

    def _lengths_fit(self, number: int, lengths: np.ndarray) -> bool:
        group = self.header.groups[number]
        in_range = lengths.min() >= PREFIX and lengths.max() <= self.header.page_size
        return in_range and lengths.sum(axis=0, dtype=np.int64).tolist() == [group.raw_size, group.blob_size]

    def _walk(self, extent: range, rows: int) -> list[int]:
        data, lengths, at = self.file.read(extent), [], 0
        for left in range(rows - 1, -1, -1):
            length = PREFIX + int.from_bytes(data[at : at + PREFIX], "little")
            if at + length > len(data) or (not left and at + length < len(data)):
                raise damaged(self.url, extent.start + at, f"a record of {length} bytes does not fit its page")
            lengths.append(length)
            at += length
        return lengths


def map_concurrently(work: Callable[[T], R], items: Sequence[T], remote: bool) -> list[R]:
    """Map `work` over `items`, on threads if they are `remote`, so that their requests overlap."""
    if len(items) < 2 or not remote:
        return list(map(work, items))
    with ThreadPoolExecutor(THREADS, "mslaunch-records") as pool:
        return list(pool.map(work, items))


def find_shards(who: str, dataset_files: Any) -> list[Shard]:
    """Open the files. As in MindSpore, one name means the whole set of that file, and a list means only its files."""
    given, alone = folders.as_list(who, dataset_files), not isinstance(dataset_files, (list, tuple))
    shards = []
    for url, shard in strict_zip(given, _open_all(given, _if_a_file)):
        if shard is None:
            shards += _matching(who, url)
        else:
            shards += _with_siblings(shard) if alone else [shard]
    _check_they_belong_together(shards)
    return shards


def _open_all(names: Sequence[str], opener: Callable[[str], R]) -> list[R]:
    return map_concurrently(opener, names, not all(map(urls.is_local, names)))


def _if_a_file(url: str) -> Shard | None:
    try:
        return Shard(url)
    except (FileNotFoundError, IsFolder):
        return None


def _set_of(shard: Shard) -> tuple[str, tuple[str, ...]]:
    return shard.folder, shard.header.addresses


def _with_siblings(first: Shard) -> list[Shard]:
    header = first.header
    if len(header.addresses) < 2:
        return [first]
    names = [f"{first.folder}/{name}" for name in header.addresses]
    if first.url in names:
        found = _open_all(names, lambda url: first if url == first.url else _if_a_file(url))
        if all(found):
            return [shard for shard in found if shard]
    # Renamed files still say which set they belong to, and their place in it.
    neighbours = [url for url in folders.expand("MindRecord", first.folder or "/") if not url.endswith(".db")]
    members = [each for each in _open_all(neighbours, _if_mindrecord) if each and _set_of(each) == _set_of(first)]
    places = sorted(member.header.shard_id for member in members)
    if places != list(range(len(names))):
        raise _incomplete(first, places)
    return sorted(members, key=lambda member: member.header.shard_id)


def _incomplete(shard: Shard, places: Sequence[int]) -> MindRecordException:
    addresses = shard.header.addresses
    missing = [name for place, name in enumerate(addresses) if place not in places]
    problem = f"{len(missing)} are missing, such as {missing[0]!r}" if missing else "some are there twice, renamed"
    return MindRecordException(
        f"{shard.url} is one of a set of {len(addresses)} files, of which {problem}. "
        "Put the whole set in one folder, or give a list of files to read only those."
    )


def _if_mindrecord(url: str) -> Shard | None:
    try:
        return Shard(url)
    except NotMindRecord:
        if "mindrecord" in url.rpartition("/")[2].lower() or metadata.file_entry(f"{url}.db"):
            raise
        return None


def _matching(who: str, pattern: str) -> list[Shard]:
    names = [url for url in folders.expand(who, pattern) if not url.endswith(".db")]
    opened = _open_all(names, _if_mindrecord)
    shards = [shard for shard in opened if shard]
    if not shards:
        raise NotMindRecord(f"{who}: there is no MindRecord file in or matching {pattern}; found {names[:3]}.")
    others = [url for url, shard in strict_zip(names, opened) if not shard]
    if others:
        message = f"{who}: skipped {len(others)} files that are not MindRecord, such as {others[0]}."
        warnings.warn(message, PipelineWarning, stacklevel=4)
    sets: dict[Any, list[Shard]] = {}
    for shard in shards:
        sets.setdefault(_set_of(shard), []).append(shard)
    for members in sets.values():
        if len({member.header.shard_id for member in members}) < len(members[0].header.addresses):
            _with_siblings(members[0])  # a glob may pick part of a set, but not of one that was never finished
    return shards


def _check_they_belong_together(shards: Sequence[Shard]) -> None:
    stamps: dict[Any, tuple[int, str]] = {}
    for shard in shards:
        if shard.header.fields != shards[0].header.fields:
            differing = sorted({field.name for field in set(shard.header.fields) ^ set(shards[0].header.fields)})
            raise MindRecordException(
                f"{shard.url} and {shards[0].url} differ in the fields {differing}. Read them as two datasets."
            )
        if shard.header.checksums and shard.name in shard.header.addresses:
            stamp, url = stamps.setdefault(_set_of(shard), (shard.header.checksums.stamp, shard.url))
            if stamp != shard.header.checksums.stamp:
                raise MindRecordException(
                    f"{shard.url} and {url} were not written together: one is left from an earlier version of the set. "
                    "Write or copy the whole set again."
                )
