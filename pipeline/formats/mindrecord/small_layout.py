"""Smaller headers and pages for small sets. The default sizes pad each file to 48 MiB, all of which a bucket stores.

MindSpore reads a list of files only if their sizes agree, so there are as few layouts as possible, and a set
takes that of its neighbour if it can.
"""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Sequence

from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException
from mslaunch.pipeline.formats.mindrecord.header import Header
from mslaunch.pipeline.formats.mindrecord.shard_reader import Shard
from mslaunch.pipeline.formats.mindrecord.shard_writer import ShardWriter
from mslaunch.storage.files import operations

MOST_FILE_BYTES = 32 << 20
HEADER_SIZE = 192 << 10
PAGE_SIZES = (256 << 10, 4 << 20)
MOST_HEADER_BYTES_PER_GROUP = 400

log = logging.getLogger("mslaunch.pipeline")


def is_small(header: Header) -> bool:
    return header.header_size == HEADER_SIZE and header.page_size in PAGE_SIZES


def page_size_for(shards: Sequence[ShardWriter]) -> int | None:
    """The page size for all of a set's files, or None if they should keep the default sizes."""
    fitting = _fitting_page_sizes(shards)
    own = fitting[0] if fitting else None
    neighbour = _neighbour(shards)
    if neighbour is None:
        return own
    if not is_small(neighbour.header):
        is_default = neighbour.header.page_size == Header.page_size
        return None if is_default else own
    if neighbour.header.page_size in fitting:
        return neighbour.header.page_size
    log.warning(
        f"{shards[0].url} needs larger pages than {neighbour.name} has, so MindSpore's own engine will not read "
        "the two as one list; mslaunch's does. For equal pages, call set_page_size(32 << 20) on each writer."
    )
    return own


def _fitting_page_sizes(shards: Sequence[ShardWriter]) -> list[int]:
    size = max(sum(group.raw_size + group.blob_size for group in shard.header.groups) for shard in shards)
    if size > MOST_FILE_BYTES:
        return []
    longest = max(shard.longest_record() for shard in shards)

    def fits(page_size: int) -> bool:
        most_groups = 2 * size // page_size + 2  # Two groups in a row hold more than one page could.
        header_size = len(shards[0].header.dump()) + MOST_HEADER_BYTES_PER_GROUP * most_groups
        return longest <= page_size and header_size <= HEADER_SIZE

    return list(filter(fits, PAGE_SIZES))


def _neighbour(shards: Sequence[ShardWriter]) -> Shard | None:
    """The newest other file in the set's folder, if it has the same fields. A script may read the two as one list."""
    folder, own = shards[0].url.rpartition("/")[0], {f"{shard.url}.db" for shard in shards}
    # The folder may be new or closed to listing, and the file may be another writer's that is not finished.
    with contextlib.suppress(OSError, MindRecordException):
        entries = operations.ls(f"{folder}/")
        indexes = [entry for entry in entries if entry.key.endswith(".db") and f"{folder}/{entry.key}" not in own]
        if indexes:
            newest = max(indexes, key=lambda entry: entry.modified)
            found = Shard(f"{folder}/{newest.key.removesuffix('.db')}")
            return found if found.header.fields == shards[0].header.fields else None
    return None
