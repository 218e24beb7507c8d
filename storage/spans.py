"""A reference to bytes, which a reader can fetch without asking the store anything else."""

from typing import NamedTuple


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
