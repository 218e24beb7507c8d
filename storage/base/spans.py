"""A reference to bytes, which a reader can fetch without asking the store anything else."""

from __future__ import annotations

from typing import NamedTuple

from mslaunch.storage.errors import StorageError

IN_CACHE = "cached"  # the ETag of a local file that is a link to a cache entry


class Version(NamedTuple):
    """What a listing said of an object. Reading any other version of it is an error."""

    size: int
    etag: str


class Span(NamedTuple):
    """`length` bytes at `offset` of a local file or an object; with no length, up to its end."""

    url: str
    offset: int = 0
    length: int | None = None
    version: Version | None = None

    def range_in(self, size: int) -> range:
        """The positions of these bytes in a file of `size` bytes."""
        stop = size if self.length is None else self.offset + self.length
        if not 0 <= self.offset <= stop <= size:
            wanted = "the rest" if self.length is None else f"{self.length} bytes"
            raise StorageError(
                f"{self.url} has {size} bytes, so {wanted} at offset {self.offset} cannot be read. Is it truncated?"
            )
        return range(self.offset, stop)
