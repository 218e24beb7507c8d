"""Smaller headers and pages for small sets. The default sizes pad each file to 48 MiB, all of which a bucket stores.

MindSpore reads a list of files only if their sizes agree, so there are as few layouts as possible.
"""

from __future__ import annotations

from collections.abc import Sequence

from mslaunch.pipeline.formats.mindrecord.header import Header
from mslaunch.pipeline.formats.mindrecord.shard_writer import ShardWriter

MOST_FILE_BYTES = 32 << 20
HEADER_SIZE = 192 << 10
PAGE_SIZES = (256 << 10, 4 << 20)
MOST_HEADER_BYTES_PER_GROUP = 400


def is_small(header: Header) -> bool:
    return header.header_size == HEADER_SIZE and header.page_size in PAGE_SIZES


def page_size_for(shards: Sequence[ShardWriter]) -> int | None:
    """The smallest page that suits all of a set's files, or None if they should stay as they are."""
    size = max(sum(group.raw_size + group.blob_size for group in shard.header.groups) for shard in shards)
    if size > MOST_FILE_BYTES:
        return None
    longest = max(shard.longest_record() for shard in shards)
    for page_size in PAGE_SIZES:
        most_groups = 2 * size // page_size + 2  # Two groups in a row hold more than one page could.
        header_size = len(shards[0].header.dump()) + MOST_HEADER_BYTES_PER_GROUP * most_groups
        if longest <= page_size and header_size <= HEADER_SIZE:
            return page_size
    return None
