"""A store is a few verbs, each one try at one request. Retries, verification and pinning live above them."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from mslaunch.storage.base import settings, urls
from mslaunch.storage.base.spans import Version
from mslaunch.storage.stores.signing import Keys

_own_servers: dict[str, tuple[settings.Endpoint, Keys]] = {}


class Entry(NamedTuple):
    """A line of a listing. A folder's key ends in a slash; a local file has no ETag."""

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
    """One bucket. A verb raises `Transient` where another try may succeed, and `NotFound` only if the store says so."""

    name: str  # how messages call it: "s3://bucket"
    identity: str  # the same for every spelling of the same place
    answered: bool  # whether its server has ever replied to this process
    tamper_proof: bool  # whether the connection itself detects damaged bytes, as TLS does

    async def list_page(self, prefix: str, marker: str = "", shallow: bool = False, limit: int = 1000) -> Page: ...

    async def stat(self, key: str) -> Details: ...

    async def get(self, key: str, etag: str = "", part: range | None = None) -> tuple[bytes, Details]:
        """Exactly the bytes asked for, or `Changed` if the object's ETag is not `etag`."""

    async def stream(self, key: str, etag: str, part: range, write: Callable[[bytes], object]) -> None:
        """As `get`, but to `write` as they come, from the start of `part` on. The caller counts them."""

    async def part_size(self, key: str, number: int) -> int | None:
        """The size of one part of a multipart object, if the store tells."""

    async def put(self, key: str, data: bytes, md5: bytes) -> None:
        """Store all of `data` or nothing, and nothing unless it arrives with this MD5."""

    async def delete(self, keys: Sequence[str]) -> None:
        """Up to 1,000 keys, of which some may be gone already."""

    async def begin_upload(self, key: str, checksum: str, part_size: int) -> str: ...

    async def put_part(self, key: str, upload: str, number: int, data: bytes, md5: bytes) -> str:
        """Returns the part's ETag."""

    async def list_parts(self, key: str, upload: str) -> dict[int, str]: ...

    async def list_uploads(self, key: str) -> list[str]: ...

    async def finish_upload(self, key: str, upload: str, etags: Sequence[str]) -> None: ...

    async def abort_upload(self, key: str, upload: str) -> None: ...


@functools.lru_cache(maxsize=256)
def _other_scheme(scheme: str, bucket: str) -> Store:
    from mslaunch.storage.stores.fsspec_store import ForeignStore

    return ForeignStore(scheme, bucket)


@functools.lru_cache(maxsize=256)
def _s3(scheme: str, bucket: str, endpoint: settings.Endpoint, keys: Keys | None = None) -> Store:
    from mslaunch.storage.stores.s3 import S3Store

    return S3Store(scheme, bucket, endpoint, keys)


def use_for_bucket(bucket: str, server: str, access: str, secret: str) -> None:
    """Give one bucket a server and keys of its own, in this process and those forked from it."""
    _own_servers[bucket] = settings.endpoint(server), Keys(access, secret, None)


def locate(url: str, endpoint: str | None = None) -> tuple[Store, str]:
    """The store and the key of a normalised URL. Without an `endpoint`, a bucket is on this process's own server."""
    scheme, bucket, key = urls.split(url)
    if scheme in ("s3", "obs"):
        if bucket in _own_servers and not endpoint:
            return _s3(scheme, bucket, *_own_servers[bucket]), key
        return _s3(scheme, bucket, settings.endpoint(endpoint), None), key
    return _other_scheme(scheme, bucket), key
