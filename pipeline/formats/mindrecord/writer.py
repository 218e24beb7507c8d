"""`FileWriter`: rows in, a set of MindRecord files out."""

from __future__ import annotations

import logging
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

from google_crc32c import value as crc32c

from mslaunch.backports import strict_zip
from mslaunch.pipeline.formats.mindrecord import errors, small_layout
from mslaunch.pipeline.formats.mindrecord.codec import PREFIX, Codec
from mslaunch.pipeline.formats.mindrecord.errors import SUCCESS, MindRecordException, MSRStatus
from mslaunch.pipeline.formats.mindrecord.fields import parse_fields
from mslaunch.pipeline.formats.mindrecord.header import MOST_HEADER_SIZE, MOST_PAGE_SIZE, Header
from mslaunch.pipeline.formats.mindrecord.records import BLOB, RAW, Records
from mslaunch.pipeline.formats.mindrecord.shard_reader import find_shards, map_concurrently
from mslaunch.pipeline.formats.mindrecord.shard_writer import ShardWriter
from mslaunch.storage.base import urls
from mslaunch.storage.files import metadata

LEAST_HEADER_SIZE, LEAST_PAGE_SIZE, MOST_SHARDS = 16 << 10, 32 << 10, 1000
_COMMITTED = "it has been committed"

log = logging.getLogger("mslaunch.pipeline")


class FileWriter:
    """Writes rows to `shard_num` MindRecord files at `file_name`, a path or a URL.

    Nothing appears there before `commit`, which the end of a `with` block calls. Existing files need `overwrite`.

        with FileWriter("s3://data/train.mindrecord") as writer:
            writer.add_schema({"label": {"type": "int32"}, "image": {"type": "bytes"}})
            writer.write_raw_data([{"label": 3, "image": jpeg}])

    Rows go straight to disk, and take 16 bytes of memory each. For a URL, `TMPDIR` needs room for the whole set.

    A set whose files hold at most 32 MiB each gets a 192 KiB header and pages of 256 KiB, or of 4 MiB if a row needs
    that. But if the folder holds a set with the same fields, the writer takes the newest one's sizes where its rows
    fit.
    """

    def __init__(self, file_name: str, shard_num: int = 1, overwrite: bool = False) -> None:
        if not isinstance(file_name, (str, os.PathLike)) or not os.path.basename(file_name).strip():
            raise errors.ParamValueError(f"FileWriter: file_name must end in the name of a file, got {file_name!r}")
        if not _is_int(shard_num) or not 1 <= shard_num <= MOST_SHARDS:
            raise errors.ParamValueError(f"FileWriter: shard_num must be from 1 to {MOST_SHARDS}, got {shard_num!r}")
        if not isinstance(overwrite, bool):
            raise errors.ParamValueError(f"FileWriter: overwrite must be True or False, got {overwrite!r}")
        url, digits = urls.normalise(file_name), len(str(shard_num - 1))
        self._urls = [url] if shard_num == 1 else [f"{url}{number:0{digits}}" for number in range(shard_num)]
        self._overwrite, self._header = overwrite, Header(())
        self._shards: list[ShardWriter] = []
        self._rows = self._turn = 0
        self._separate: bool | None = None
        self._may_shrink = True  # until the script chooses a size itself
        self._ended = ""
        weakref.finalize(self, _abandon, self._shards, os.getpid())

    @classmethod
    def open_for_append(cls, file_name: str) -> FileWriter:
        """A writer that adds rows to existing files. It works on a copy, which replaces them at `commit`."""
        records = Records(find_shards("open_for_append", os.fspath(file_name)))
        writer = cls(file_name, overwrite=True)
        writer._urls, writer._header = [shard.url for shard in records.shards], records.shards[0].header
        writer._may_shrink = small_layout.is_small(writer._header)
        if writer._may_shrink:  # The set may now outgrow its small pages.
            writer._header = replace(writer._header, header_size=Header.header_size, page_size=Header.page_size)
        writer._open(separate=False)
        for target, shard in strict_zip(writer._shards, records.shards):
            for rows in records.batches(writer._rows, writer._rows + shard.header.rows):
                target.add(*([each[PREFIX:] for each in records.records(kind, rows)] for kind in (RAW, BLOB)))
            writer._rows += shard.header.rows
        return writer

    def _change(self, what: str, **changes: Any) -> MSRStatus:
        if self._shards or self._ended:
            raise MindRecordException(
                f"FileWriter: {what} must come before the first rows, and cannot follow open_for_append."
            )
        self._header = replace(self._header, **changes)
        return SUCCESS

    def add_schema(self, content: dict[str, Any], desc: str | None = None) -> int:
        """Declare the fields, once, as in `{"label": {"type": "int32"}}`. An array also has a `shape`."""
        if self._header.fields:
            raise errors.MRMInvalidSchemaError(
                "FileWriter: a file has one schema, and this one has it already. Call add_schema only once."
            )
        self._change("add_schema", fields=parse_fields(content), desc=str(desc or ""))
        return 0

    def add_index(self, index_fields: list[str]) -> MSRStatus:
        """Choose the scalar fields that `MindPage` can group rows by. By default all of them are indexed."""
        if not isinstance(index_fields, (list, tuple)) or not index_fields:
            raise errors.ParamTypeError(f"add_index: index_fields must be a list of names, got {index_fields!r}")
        scalars = [field.name for field in self._header.fields if not field.is_blob]
        names = (*self._header.index_fields, *index_fields)
        wrong = [name for name in names if name not in scalars]
        if wrong:
            raise errors.MRMDefineIndexError(f"add_index: {wrong[0]!r} is not among the schema's scalars, {scalars}.")
        if _indexable(names) != names:
            raise errors.MRMDefineIndexError(f"add_index: the names in {names} must differ in more than letter case.")
        return self._change("add_index", index_fields=names)

    def set_header_size(self, header_size: int) -> MSRStatus:
        """Set the bytes, from 16 KiB to 128 MiB, that each file reserves for its header."""
        size = _size("header_size", header_size, LEAST_HEADER_SIZE, MOST_HEADER_SIZE, errors.MRMInvalidHeaderSizeError)
        self._may_shrink = False
        return self._change("set_header_size", header_size=size)

    def set_page_size(self, page_size: int) -> MSRStatus:
        """Set the size of a page in bytes, from 32 KiB to 256 MiB. Every row has to fit into one page."""
        size = _size("page_size", page_size, LEAST_PAGE_SIZE, MOST_PAGE_SIZE, errors.MRMInvalidPageSizeError)
        self._may_shrink = False
        return self._change("set_page_size", page_size=size)

    def _open(self, separate: bool) -> None:
        if self._ended:
            raise MindRecordException(f"FileWriter: {self._ended}. Make a new writer, or use open_for_append.")
        if self._shards:
            return
        header = self._header
        if not header.fields:
            raise errors.MRMInvalidSchemaError("FileWriter: call add_schema before writing.")
        if not self._overwrite:
            there = map_concurrently(metadata.exists, self._urls, not urls.is_local(self._urls[0]))
            if any(there):
                url = self._urls[there.index(True)]
                raise errors.MRMOpenError(
                    f"{url} already exists. "
                    "Remove it, or overwrite it: FileWriter takes overwrite=True, and `mslaunch convert` --overwrite."
                )
        indexed = header.index_fields or _indexable([field.name for field in header.fields if not field.is_blob])
        names = tuple(url.rpartition("/")[2] for url in self._urls)
        self._codec = Codec(header.fields, packs_integers=header.version != "2.0")
        self._separate = separate
        try:
            for number, url in enumerate(self._urls):
                addresses, place = (names[number : number + 1], 0) if separate else (names, number)
                own = replace(header, index_fields=indexed, addresses=addresses, shard_id=place)
                self._shards.append(ShardWriter(url, own, self._codec))
        except BaseException:
            self._end("its files could not be made")
            raise

    def write_raw_data(self, raw_data: Sequence[Mapping[str, Any]], parallel_writer: bool = False) -> MSRStatus:
        """Add rows, shared evenly among the files. With `parallel_writer`, each call goes to one independent file."""
        if not isinstance(raw_data, (list, tuple)):
            raise errors.ParamTypeError(f"write_raw_data: raw_data must be a list of dicts, got {raw_data!r:.60}")
        self._open(bool(parallel_writer))
        raws, blobs = self._codec.encode(raw_data, self._rows)
        self._check_sizes(raws, blobs)
        count = len(self._shards)
        # Every file gets `each` rows. The next `turns` files in rotation get `extra` rows more.
        if self._separate:
            each, turns, extra = 0, 1, len(raws)
        else:
            each, turns, extra = len(raws) // count, len(raws) % count, 1
        try:
            at = 0
            for number, shard in enumerate(self._shards):
                has_turn = (number - self._turn) % count < turns
                stop = at + each + (extra if has_turn else 0)
                shard.add(raws[at:stop], blobs[at:stop])
                at = stop
        except BaseException:
            self._end("an earlier write failed")
            raise
        self._rows, self._turn = self._rows + len(raws), self._turn + turns
        return SUCCESS

    def _check_sizes(self, raws: list[bytes], blobs: list[bytes]) -> None:
        for is_blob, payloads in enumerate((raws, blobs)):
            sizes = list(map(len, payloads))
            needed = PREFIX + max(sizes, default=0)
            if needed > self._header.page_size:
                names = [field.name for field in self._header.fields if field.is_blob == is_blob]
                raise errors.MRMValidateDataError(
                    f"Row {self._rows + sizes.index(needed - PREFIX)}, fields {names}: {needed} bytes exceed a page of "
                    f"{self._header.page_size}. No row of this call was written. Call set_page_size with a larger size."
                )

    def open_and_set_header(self) -> MSRStatus:
        """Check that there is a schema. Scripts for MindSpore before 2.3 call this; the first write opens the files."""
        if not self._header.fields:
            raise errors.MRMInvalidSchemaError("FileWriter: call add_schema before open_and_set_header.")
        return SUCCESS

    def commit(self) -> MSRStatus:
        """Finish the files and put them in place. After a failure, such as a store that is down, call it again."""
        if self._ended == _COMMITTED:
            return SUCCESS
        self._open(separate=False)
        if self._may_shrink:
            self._shrink()
        pending = [shard for shard in self._shards if not shard.is_stored]
        commit_id = crc32c(repr([shard.page_checksums() for shard in self._shards]).encode())
        for shard in pending:
            shard.finish(commit_id)
            shard.store_index()
        for shard in reversed(pending):  # scripts look for the first file, to see whether a set has been written
            shard.store()
        self._end(_COMMITTED)
        return SUCCESS

    def _shrink(self) -> None:
        page_size = small_layout.page_size_for(self._shards)
        for number, shard in enumerate(self._shards):
            if page_size and not small_layout.is_small(shard.header):
                self._shards[number] = shard.with_sizes(small_layout.HEADER_SIZE, page_size)
                shard.close()
        self._may_shrink = False

    def _end(self, reason: str) -> None:
        self._ended = self._ended or reason
        while self._shards:
            self._shards.pop().close()

    def __enter__(self) -> FileWriter:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            if error is None:
                self.commit()
        finally:
            self._end("its `with` block has ended")


def _abandon(shards: list[ShardWriter], pid: int) -> None:
    if shards and os.getpid() == pid:
        log.warning(
            f"{shards[0].url} was not stored, since its FileWriter was never committed. "
            "Call commit() after the last row."
        )
        for shard in shards:
            shard.close()


def _is_int(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _size(name: str, value: Any, least: int, most: int, error: type[MindRecordException]) -> int:
    if not _is_int(value) or not least <= value <= most or value % 4:
        raise error(f"FileWriter: {name} must be a multiple of 4 from {least} to {most}, got {value!r}")
    return int(value)


def _indexable(names: Sequence[str]) -> tuple[str, ...]:
    """The names that SQLite can take as columns: it ignores letter case, and "inc" would clash with INC_0."""
    firsts: dict[str, str] = {}
    for name in names:
        firsts.setdefault(name.lower(), name)
    return tuple(name for lower, name in firsts.items() if lower != "inc")
