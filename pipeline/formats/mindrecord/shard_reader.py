"""One MindRecord file, open for reading: its header, and the length of each record."""

import threading
from itertools import accumulate

import numpy as np
from google_crc32c import value as crc32c

from mslaunch.pipeline.formats.mindrecord import encryption, index
from mslaunch.pipeline.formats.mindrecord.byte_ranges import File, MemoryFile, open_file
from mslaunch.pipeline.formats.mindrecord.codec import PREFIX
from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException, damaged
from mslaunch.pipeline.formats.mindrecord.header import MOST_HEADER_SIZE, TABLE_ROW_BYTES, Header, parse_header

FIRST_READ = 4096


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
