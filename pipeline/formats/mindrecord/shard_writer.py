"""Writes one MindRecord file under a temporary name, and puts it in place when it is complete."""

from __future__ import annotations

import logging
import os
import shutil
import tempfile
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, repeat
from typing import IO, Any

from google_crc32c import extend
from google_crc32c import value as crc32c

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.formats.mindrecord import encryption, index
from mslaunch.pipeline.formats.mindrecord.codec import PREFIX, Codec
from mslaunch.pipeline.formats.mindrecord.errors import MRMInvalidHeaderSizeError
from mslaunch.pipeline.formats.mindrecord.header import Checksums, Group, Header
from mslaunch.storage.base import urls
from mslaunch.storage.base.disk import Staged
from mslaunch.storage.files import operations

WRITE_BYTES = 1 << 20
LEAST_HEADER_BYTES_PER_GROUP = 170

log = logging.getLogger("mslaunch.pipeline")


class ShardWriter:
    """Writes one file on disk first, even for a bucket: the header is at its start, but is known only at the end."""

    def __init__(self, url: str, header: Header, codec: Codec) -> None:
        self.url, self.header, self._codec = url, replace(header, groups=[], checksums=None), codec
        self._cipher = encryption.cipher_for_writing()
        self._staged = Staged.alone(os.path.realpath(url)) if urls.is_local(url) and not self._cipher else None
        self._file: IO[bytes] = self._staged.file if self._staged else tempfile.TemporaryFile()  # noqa: SIM115
        self._table = array("I")  # for each row: the length of its raw and blob record, then their checksums
        self._pages = 0
        self.is_stored = False

    def add(self, raws: Sequence[bytes], blobs: Sequence[bytes]) -> None:
        """Append rows, given as their raw and blob payloads. Each payload must fit a page."""
        groups, page_size, at = self.header.groups, self.header.page_size, 0
        while at < len(raws):
            last = groups[-1] if groups else None
            raw_room = page_size - last.raw_offset - last.raw_size if last else 0
            if last is None or PREFIX + len(raws[at]) > raw_room:
                self._begin_group(None)
            elif PREFIX + len(blobs[at]) > page_size - last.blob_size:
                self._begin_group(last)
            at = self._extend_group(raws, blobs, at)

    def _begin_group(self, after: Group | None) -> None:
        """Start a group in a new blob page. Its raw records follow those of the group `after`, or start a new page."""
        raw_page, raw_offset = (after.raw_page, after.raw_offset + after.raw_size) if after else (self._pages + 1, 0)
        self.header.groups.append(Group(0, raw_page, raw_offset, 0, self._pages, 0))
        self._pages += 1 if after else 2
        self._check_header_fits(LEAST_HEADER_BYTES_PER_GROUP * len(self.header.groups))

    def _extend_group(self, raws: Sequence[bytes], blobs: Sequence[bytes], first: int) -> int:
        """Write the next rows that fit the last group, and return the number of the row after them."""
        group, page_size = self.header.groups[-1], self.header.page_size
        raw_size, blob_size, at = group.raw_size, group.blob_size, first
        raw_parts: list[bytes] = []
        blob_parts: list[bytes] = []
        enough = raw_size + blob_size + WRITE_BYTES
        while at < len(raws) and raw_size + blob_size < enough:
            raw, blob = raws[at], blobs[at]
            raw_length, blob_length = PREFIX + len(raw), PREFIX + len(blob)
            if group.raw_offset + raw_size + raw_length > page_size or blob_size + blob_length > page_size:
                break
            raw, prefix = len(raw).to_bytes(PREFIX, "little") + raw, len(blob).to_bytes(PREFIX, "little")
            raw_parts.append(raw)
            blob_parts += prefix, blob
            self._table.extend((raw_length, blob_length, crc32c(raw), extend(crc32c(prefix), blob)))
            raw_size, blob_size, at = raw_size + raw_length, blob_size + blob_length, at + 1
        for extent, parts in strict_zip(self.header.extents(group), (raw_parts, blob_parts)):
            self._write(extent.stop, b"".join(parts))
        self.header.groups[-1] = group._replace(rows=group.rows + at - first, raw_size=raw_size, blob_size=blob_size)
        return at

    def _write(self, offset: int, data: Any) -> None:
        self._file.seek(offset)
        self._file.write(data)
        self._file.flush()  # a forked child would write its copy of the buffer too

    def _check_header_fits(self, size: int) -> None:
        if size > self.header.header_size:
            raise MRMInvalidHeaderSizeError(
                f"{self.url}: its schema and {self._pages} pages do not fit a header of {self.header.header_size} "
                "bytes. Call set_header_size or set_page_size with a larger size, or write more shards."
            )

    def longest_record(self) -> int:
        return max(max(self._table[0::4], default=0), max(self._table[1::4], default=0))

    def with_sizes(self, header_size: int, page_size: int) -> ShardWriter:
        """A writer of the same rows in other pages. They pass through memory, a page at a time."""
        other = ShardWriter(self.url, replace(self.header, header_size=header_size, page_size=page_size), self._codec)
        try:
            for group, table in strict_zip(self.header.groups, self._tables()):
                raws, blobs = self.header.extents(group)
                other.add(self._payloads(raws, table[0::4]), self._payloads(blobs, table[1::4]))
        except BaseException:
            other.close()
            raise
        return other

    def _payloads(self, extent: range, lengths: Sequence[int]) -> list[bytes]:
        self._file.seek(extent.start)
        return [self._file.read(length)[PREFIX:] for length in lengths]

    def _tables(self) -> Iterator[array]:
        bounds = accumulate((4 * group.rows for group in self.header.groups), initial=0)
        return (self._table[start:stop] for start, stop in pairwise(bounds))

    def page_checksums(self) -> list[int]:
        return [crc32c(table.tobytes()) for table in self._tables()]

    def finish(self, commit_id: int) -> None:
        """Complete the file. The header goes last, so that what a crash leaves is no MindRecord file."""
        end = max(self.header.end_of_pages(), self.header.header_size)
        self.header.checksums = Checksums(end, self.page_checksums(), commit_id)
        text = self.header.dump()
        if len(text) > self.header.header_size:  # a header size that is enough for MindSpore has to work here too
            text = replace(self.header, checksums=None).dump()
            self._check_header_fits(len(text))
            log.warning(
                f"{self.url} has no checksums, since its header has no room. Call set_header_size with a larger size."
            )
        self._file.truncate(end)
        self._write(end, self._table)
        self._write(0, text)

    def _index_rows(self) -> Iterator[Sequence[Any]]:
        first, names = 0, self.header.index_fields
        for number, (group, table) in enumerate(strict_zip(self.header.groups, self._tables())):
            raw_ends = list(accumulate(table[0::4], initial=group.raw_offset))
            blob_ends = list(accumulate(table[1::4], initial=0))
            self._file.seek(self.header.extents(group)[0].start)
            values = self._codec.scalars(names, list(map(self._file.read, table[0::4]))).values() if names else ()
            raw = repeat(group.raw_page), raw_ends, raw_ends[1:]
            blob = repeat(group.blob_page), blob_ends, blob_ends[1:]
            yield from zip(range(first, first + group.rows), *raw, repeat(number), *blob, *values)
            first += group.rows

    def store_index(self) -> None:
        indexed = [self._codec.fields[name] for name in self.header.index_fields]
        with tempfile.NamedTemporaryFile() as database:
            index.write_index(database.name, self.url.rpartition("/")[2], indexed, self._index_rows())
            self._store(database, f"{self.url}.db")

    def store(self) -> None:
        if self._staged:
            self._staged.commit()
        else:
            self._store(self._file, self.url)
        self.is_stored = True

    def _store(self, source: IO[bytes], url: str) -> None:
        source.seek(0)
        with operations.open(url, "wb") as target:
            if self._cipher:
                target.writelines(self._cipher.encrypted(source))
            else:
                shutil.copyfileobj(source, target, WRITE_BYTES)

    def close(self) -> None:
        """Release the file, and discard it unless it has been stored."""
        if self._staged:
            self._staged.discard()
        self._file.close()
