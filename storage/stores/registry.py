"""Finds the store of a path or URL. Remote kinds are imported on first use, because libcurl and fsspec load slowly."""

from __future__ import annotations

import functools

from mslaunch.storage.base import settings, urls
from mslaunch.storage.stores.local import LocalStore
from mslaunch.storage.stores.protocol import Store
from mslaunch.storage.stores.signing import Keys

DISK = LocalStore()

_own_servers: dict[str, tuple[settings.Endpoint, Keys]] = {}


def locate(url: str, endpoint: str | None = None) -> tuple[Store, str]:
    """The store and the key of a normalised path or URL. Without an `endpoint`, a bucket is on the default server."""
    if urls.is_local(url):
        return DISK, (url if url.startswith("/") else urls.normalise(url))[1:]
    scheme, bucket, key = urls.split(url)
    if scheme not in ("s3", "obs"):
        return _fsspec(scheme, bucket), key
    if bucket in _own_servers and not endpoint:
        return _s3(scheme, bucket, *_own_servers[bucket]), key
    return _s3(scheme, bucket, settings.endpoint(endpoint, scheme), None), key


def use_for_bucket(bucket: str, server: str, access: str, secret: str) -> None:
    """Give one bucket a server and keys of its own, in this process and those forked from it."""
    _own_servers[bucket] = settings.endpoint(server), Keys(access, secret, None)


@functools.lru_cache(maxsize=256)
def _fsspec(scheme: str, host: str) -> Store:
    from mslaunch.storage.stores.fsspec_store import FsspecStore

    return FsspecStore(scheme, host)


@functools.lru_cache(maxsize=256)
def _s3(scheme: str, bucket: str, endpoint: settings.Endpoint, keys: Keys | None) -> Store:
    from mslaunch.storage.stores.s3 import S3Store

    return S3Store(scheme, bucket, endpoint, keys)
