"""What a store is: six verbs, and optional abilities. Retries, verification and version pinning are built on them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

from mslaunch.storage.base.spans import Version


class Entry(NamedTuple):
    """A file or folder in a listing: its `key`, `size` in bytes, `etag`, and `modified` in seconds since 1970.

    A folder's key ends in a slash. A local file has no ETag.
    """

    key: str
    size: int = 0
    etag: str = ""
    modified: float = 0.0

    @property
    def version(self) -> Version:
        return Version(self.size, self.etag)


class Page(NamedTuple):
    entries: list[Entry]
    folders: list[str]
    next_marker: str | None


class Details(NamedTuple):
    """All that a store tells of one object. `checksum` and `part_size` are our own notes, stored with an upload."""

    version: Version
    modified: float = 0.0
    encrypted: bool = False
    checksum: str = ""
    part_size: int = 0


class Store(Protocol):
    """A bucket, an fsspec file system or the local disk. Each verb is one try at one request.

    A verb raises `Transient` where another try may succeed, and `NotFound` only if the store says so.
    """

    name: str  # how messages call it: "s3://bucket"
    identity: str  # the same for every spelling of the same place
    answered: bool  # whether its server has ever replied to this process
    tamper_proof: bool  # whether the connection itself detects damaged bytes, as TLS does
    on_disk: bool  # whether "/" + key is a local path; the verbs of such a store block, and need no event loop

    async def list_page(self, prefix: str, marker: str = "", shallow: bool = False, limit: int = 1000) -> Page: ...

    async def stat(self, key: str) -> Details: ...

    async def get(self, key: str, etag: str = "", part: range | None = None) -> tuple[bytes, Details]:
        """Exactly the bytes asked for, or `Changed` if the object's ETag is not `etag`."""

    async def stream(self, key: str, etag: str, part: range, write: Callable[[bytes], object]) -> None:
        """As `get`, but to `write` as they come, from the start of `part` on. The caller counts them."""

    async def put(self, key: str, data: bytes, md5: bytes) -> None:
        """Store all of `data` or nothing, and nothing unless it arrives with this MD5."""

    async def delete(self, keys: Sequence[str]) -> None:
        """Up to 1,000 keys, of which some may be gone already."""


@runtime_checkable
class StreamingStore(Store, Protocol):
    """Takes a large file in one call. A store needs either this ability or that of `MultipartStore`."""

    async def put_pieces(self, key: str, pieces: Callable[[], Iterable[bytes]]) -> None:
        """Store all that `pieces()` yields, or nothing."""


@runtime_checkable
class MultipartStore(Store, Protocol):
    """Takes a large file in parts, which are sent concurrently and survive an interruption."""

    async def part_size(self, key: str, number: int) -> int | None:
        """The size of one part of a multipart object, if the store tells."""

    async def begin_upload(self, key: str, checksum: str, part_size: int) -> str: ...

    async def put_part(self, key: str, upload: str, number: int, data: bytes, md5: bytes) -> str:
        """Returns the part's ETag."""

    async def list_parts(self, key: str, upload: str) -> dict[int, str]: ...

    async def list_uploads(self, key: str) -> list[str]: ...

    async def finish_upload(self, key: str, upload: str, etags: Sequence[str]) -> None: ...

    async def abort_upload(self, key: str, upload: str) -> None: ...


@runtime_checkable
class CopyingStore(MultipartStore, Protocol):
    """Copies inside the server, from a store for which `can_copy_from` is true. Both copies return the new ETag."""

    def can_copy_from(self, source: Store) -> bool: ...

    async def copy_from(self, source: Any, source_key: str, etag: str, key: str) -> str: ...

    async def copy_part_from(
        self, source: Any, source_key: str, etag: str, part: range, key: str, upload: str, number: int
    ) -> str: ...
