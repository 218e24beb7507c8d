"""Reads spans, each of one version: local files directly, and objects concurrently through the cache, verified."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING

from mslaunch.backports import strict_zip
from mslaunch.storage.base.spans import Span, Version
from mslaunch.storage.base.urls import Location, is_local, normalise
from mslaunch.storage.files import local
from mslaunch.storage.snapshots import local_versions, mount_table
from mslaunch.storage.status import activity
from mslaunch.storage.stores import protocol, registry

if TYPE_CHECKING:
    from mslaunch.storage.cache.read_through import Wanted

CONCURRENCY = 64


def read(spans: Sequence[Span], endpoint: str | None = None) -> list[bytes]:
    blobs, missing = _read_from_disk(spans, endpoint)
    if missing:
        from mslaunch.storage.base import event_loop

        event_loop.run(_fetch(blobs, missing))
    return blobs


def start_reading(spans: Sequence[Span], endpoint: str | None = None) -> Future[list[bytes]]:
    """Returns at once. Cancelling the future stops its requests."""
    from mslaunch.storage.base import event_loop

    async def work() -> list[bytes]:
        blobs, missing = await event_loop.in_thread(_read_from_disk, spans, endpoint)
        if missing:
            await _fetch(blobs, missing)
        return blobs

    return event_loop.start(work())


def locate_file(url: Location, endpoint: str | None = None) -> Span:
    """A whole file, with its version. A file of a mounted dataset is found in the job's snapshot."""
    url = normalise(url)
    mounted = mount_table.find(url, endpoint)
    if mounted:
        listed, key = mounted
        index = listed.find(key)
        if index is not None:
            span = listed.spans([index])[0]
            if is_local(span.url):
                local_versions.check_unchanged([span])
            return span if span.version else span._replace(version=Version(listed.size(index), ""))
    if is_local(url):
        return local.locate_file(url)
    from mslaunch.storage.files import metadata  # It imports asyncio, which local reads do without.

    return Span(url, version=metadata.stat(url, endpoint=endpoint).version)


def _read_from_disk(spans: Sequence[Span], endpoint: str | None) -> tuple[list[bytes], list[tuple[int, Wanted]]]:
    """What is local or cached, and which spans remain."""
    blobs = [b""] * len(spans)
    on_disk: list[int] = []
    remote: list[int] = []
    for index, span in enumerate(spans):
        (on_disk if span.url.startswith("/") or is_local(span.url) else remote).append(index)
    if on_disk:
        for index, data in strict_zip(on_disk, local.read([spans[index] for index in on_disk])):
            blobs[index] = data
    if not remote:
        return blobs, []
    from mslaunch.storage.cache import read_through

    cache, missing = read_through.usable_cache(), []
    located: dict[str, tuple[protocol.Store, str, Version]] = {}
    for index in remote:
        span = spans[index]
        if span.url not in located:
            whole = span if span.version else locate_file(span.url, endpoint)
            assert whole.version
            url = span.url if span.version else normalise(span.url)
            located[span.url] = (*registry.locate(url, endpoint), whole.version)
        store, key, version = located[span.url]
        version = span.version or version
        wanted = read_through.Wanted(store, key, version, span.range_in(version.size))
        blob = read_through.look_up(cache, wanted)
        if blob is None:
            missing.append((index, wanted))
        else:
            blobs[index] = blob
    return blobs, missing


async def _fetch(blobs: list[bytes], missing: list[tuple[int, Wanted]]) -> None:
    from mslaunch.storage.base import event_loop
    from mslaunch.storage.cache import read_through

    cache = read_through.usable_cache()

    async def fetch(item: tuple[int, Wanted]) -> None:
        blobs[item[0]] = await read_through.fetch(cache, item[1])

    with activity.waiting("download", missing[0][1].key):
        await event_loop.for_each(missing, fetch, min(CONCURRENCY, len(missing)))
