"""The JSON at the start of a file: its schema, its sibling files, and where each group of rows lies."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google_crc32c import value as crc32c

from mslaunch.backports import pairwise, strict_zip
from mslaunch.pipeline.formats.mindrecord.codec import PREFIX
from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException, damaged
from mslaunch.pipeline.formats.mindrecord.fields import Field, parse_fields

VERSIONS = ("2.0", "3.0")
EXTENSION, EXTENSION_VERSION = "mslaunch", 1
MOST_HEADER_SIZE, MOST_PAGE_SIZE = 128 << 20, 256 << 20
TABLE_ROW_BYTES = 16
_NO_GROUPS = [{"id": 0, "offset": 0}]  # what MindSpore writes for a blob page


class Group(NamedTuple):
    """Consecutive rows. Their blobs fill one page, and their raw records lie together in another."""

    rows: int
    raw_page: int
    raw_offset: int
    raw_size: int
    blob_page: int
    blob_size: int


class Checksums(NamedTuple):
    """What mslaunch adds to the format: after the last page, a table with each record's length and CRC-32C."""

    table: int  # its offset
    pages: list[int]  # for each group, the CRC-32C of its part of the table
    stamp: int  # the same in the files of one commit


@dataclass
class Header:
    fields: tuple[Field, ...]
    desc: str = ""
    index_fields: tuple[str, ...] = ()
    header_size: int = 16 << 20
    page_size: int = 32 << 20
    version: str = "3.0"
    addresses: tuple[str, ...] = ()
    shard_id: int = 0
    groups: list[Group] = field(default_factory=list)
    checksums: Checksums | None = None

    @property
    def rows(self) -> int:
        return sum(group.rows for group in self.groups)

    def page_start(self, page: int) -> int:
        return self.header_size + page * self.page_size

    def extents(self, group: Group) -> tuple[range, range]:
        """Where a group's raw and blob records lie in the file."""
        raw, blob = self.page_start(group.raw_page) + group.raw_offset, self.page_start(group.blob_page)
        return range(raw, raw + group.raw_size), range(blob, blob + group.blob_size)

    def end_of_pages(self) -> int:
        return max((extent.stop for group in self.groups for extent in self.extents(group)), default=0)

    def dump(self) -> bytes:
        blobs = [each.name for each in self.fields if each.is_blob]
        declared = {each.name: each.declaration for each in self.fields}
        whole: dict[str, Any] = {
            "compression_size": 0,
            "header_size": self.header_size,
            "index_fields": [{"index_field": name, "schema_id": 0} for name in self.index_fields] or None,
            "page": self._pages() or None,
            "page_size": self.page_size,
            "schema": [{"blob_fields": blobs, "desc": self.desc, "schema": declared}],
            "shard_addresses": self.addresses,
            "shard_id": self.shard_id,
            "statistics": None,
            "version": self.version,
        }
        if self.checksums:
            whole[EXTENSION] = {"version": EXTENSION_VERSION, **self.checksums._asdict()}
            whole[EXTENSION]["header"] = crc32c(_compact(whole))
        text = _compact(whole)
        return len(text).to_bytes(PREFIX, "little") + text

    def _pages(self) -> list[dict[str, Any]]:
        def entry(page: int, kind: str, number: int, start: int, stop: int, size: int, groups: list) -> dict[str, Any]:
            rows = {"start_row_id": start, "end_row_id": stop, "row_group_ids": groups, "shard_id": self.shard_id}
            return {"page_id": page, "page_type": kind, "page_type_id": number, "page_size": size, **rows}

        blobs, row = [], 0
        raws: dict[int, dict[str, Any]] = {}
        for number, group in enumerate(self.groups):
            start, row = row, row + group.rows
            blobs.append(entry(group.blob_page, "BLOB_DATA", number, start, row, group.blob_size, _NO_GROUPS))
            raw = raws.setdefault(group.raw_page, entry(group.raw_page, "RAW_DATA", len(raws), 0, 0, 0, []))
            raw["row_group_ids"].append({"id": number, "offset": group.raw_offset})
            raw["page_size"] = group.raw_offset + group.raw_size
        return sorted([*blobs, *raws.values()], key=lambda page: page["page_id"])


def _compact(whole: dict[str, Any]) -> bytes:
    return json.dumps(whole, sort_keys=True, separators=(",", ":")).encode()


def parse_header(url: str, text: bytes, file_size: int) -> Header:
    """Parse a header, and check all its numbers against the size of the file, so that readers can trust them."""
    try:
        whole = json.loads(text)
        if whole["version"] not in VERSIONS:
            raise MindRecordException(f"{url} is in format {whole['version']!r:.20}; only 2.0 and 3.0 can be read.")
        header = _header(whole)
        _require(header.header_size >= PREFIX + len(text), "it overlaps the first page")
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        if type(error) is MindRecordException:
            raise
        raise damaged(url, PREFIX, f"its header cannot be used ({type(error).__name__}: {error!s:.200})") from None
    table_end = header.checksums.table + TABLE_ROW_BYTES * header.rows if header.checksums else 0
    needed = max(header.end_of_pages(), table_end)
    if needed > file_size:
        raise MindRecordException(
            f"{url} is truncated at offset {file_size}: its header describes {needed} bytes. Copy or convert it again."
        )
    return header


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise ValueError(problem)


def _count(value: Any, most: int = 2**62) -> int:
    _require(type(value) is int and 0 <= value <= most, f"{value!r:.40} is no number from 0 to {most}")
    return value


def _header(whole: dict[str, Any]) -> Header:
    schema = whole["schema"][0]
    header = Header(
        parse_fields(schema["schema"]),
        str(schema.get("desc") or ""),
        tuple(each["index_field"] for each in whole.get("index_fields") or ()),
        _count(whole["header_size"]),
        _count(whole["page_size"], 2**32 - 1),
        whole["version"],
        tuple(address.replace("\\", "/").rpartition("/")[2] for address in whole["shard_addresses"]),
        _count(whole.get("shard_id", 0)),
    )
    scalars = {each.name for each in header.fields if not each.is_blob}
    blobs = [each.name for each in header.fields if each.is_blob]
    _require((schema.get("blob_fields") or []) == blobs, "blob_fields disagrees with the schema")
    _require(scalars.issuperset(header.index_fields), "index_fields disagrees with the schema")
    _require(all(name and "\0" not in name for name in header.addresses), "shard_addresses holds no file names")
    header.groups = _groups(whole.get("page") or [], header.page_size)
    ours = whole.get(EXTENSION)
    if ours and ours["version"] == EXTENSION_VERSION:
        _require(ours.pop("header") == crc32c(_compact(whole)), "it fails its checksum")
        header.checksums = Checksums(_count(ours["table"]), list(map(_count, ours["pages"])), _count(ours["stamp"]))
        _require(len(ours["pages"]) == len(header.groups), "it lacks checksums")
    return header


def _groups(pages: list[dict[str, Any]], page_size: int) -> list[Group]:
    _require(len({_count(page["page_id"]) for page in pages}) == len(pages), "two pages have one number")
    raws, blobs = {}, []
    for page in pages:
        size = _count(page["page_size"], page_size)
        if page["page_type"] == "BLOB_DATA":
            blobs.append(page)
            continue
        _require(page["page_type"] == "RAW_DATA", "a page is of no known type")
        starts = [_count(each["offset"], size) for each in page["row_group_ids"]]
        for each, (start, stop) in strict_zip(page["row_group_ids"], pairwise([*starts, size])):
            raws[each["id"]] = page["page_id"], start, _count(stop - start)
    groups, row = [], 0
    for page in sorted(blobs, key=lambda page: page["page_type_id"]):
        _require(page["start_row_id"] == row, "its pages skip or repeat rows")
        rows = _count(page["end_row_id"] - row)
        if rows:
            raw_page, raw_offset, raw_size = raws.pop(page["page_type_id"])
            _require(rows * PREFIX <= min(raw_size, page["page_size"]), "a page is too small for its rows")
            groups.append(Group(rows, raw_page, raw_offset, raw_size, page["page_id"], page["page_size"]))
        row += rows
    _require(not any(size for _, _, size in raws.values()), "some raw records belong to no rows")
    return groups
