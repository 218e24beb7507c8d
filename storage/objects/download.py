"""Reads one version of an object, and proves that the bytes are right or says that it could not."""

from __future__ import annotations

import io
import logging
from collections.abc import Callable
from itertools import accumulate
from typing import BinaryIO, NamedTuple

from mslaunch.backports import strict_zip
from mslaunch.storage.base import checksums
from mslaunch.storage.base.checksums import MIB, Layout, cut
from mslaunch.storage.base.event_loop import for_each, in_order, in_thread, together
from mslaunch.storage.base.spans import Version
from mslaunch.storage.errors import Changed, Corrupt, Denied, NotFound
from mslaunch.storage.objects.parallel_download import ParallelDownload
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.objects.verdict import DownloadFacts, DownloadVerdict, judge
from mslaunch.storage.stores.protocol import Details, MultipartStore, Store

CHUNK = 4 * MIB
LARGEST_CHUNK = 16 * MIB  # Long requests cost both ends less, but lose more to a fault.
WINDOW_BYTES = 80 * MIB
MOST_READS = 8
USUAL_PART_SIZES = [size * MIB for size in (8, 5, 16, 50, 64, 9, 10, 15, 32, 100, 128, 256, 512, 1024)]

Progress = Callable[[int], object]
log = logging.getLogger("mslaunch.storage")
_warned: set[tuple[str, str]] = set()


class Fetched(NamedTuple):
    checksum: str
    verified: bool


def unwatched(size: int) -> None:
    """The progress of a transfer that nobody watches."""


async def fetch(store: Store, key: str, version: Version, progress: Progress = unwatched) -> tuple[bytes, Fetched]:
    """A whole object, in memory."""
    if version.size > CHUNK or checksums.part_count(version.etag):
        file = io.BytesIO()
        fetched = await fetch_into(store, key, version, file, progress)
        return file.getvalue(), fetched
    data, details = await retried(store, store.get, key, version.etag)
    checksum = (await checksums.md5_of(data)).hex()
    progress(version.size)
    if checksum == version.etag:
        return data, Fetched(checksum, True)
    if len(data) != version.size:
        data, checksum = b"", ""
    file = io.BytesIO(data)
    fetched = await _verify(store, key, details._replace(version=version), file, [None], checksum, in_one_go=bool(data))
    return file.getvalue(), fetched


async def fetch_into(
    store: Store, key: str, version: Version, file: BinaryIO, progress: Progress = unwatched, resumable: bool = False
) -> Fetched:
    """A whole object, into a file. One that is `resumable` keeps what an earlier try has left in it."""
    details = await pinned_details(store, key, version)
    layouts = await likely_layouts(store, key, details)
    if isinstance(file, io.BytesIO):
        checksum = await _fill_memory(store, key, version, file, layouts[0], progress)
        resumed = False
    else:
        parallel = ParallelDownload(store, key, version, layouts[0], file.fileno(), resumable)
        checksum = await parallel.run(progress)
        resumed = parallel.resumed_bytes > 0
        file.seek(version.size)
    return await _verify(store, key, details, file, layouts, checksum, in_one_go=not resumed)


async def _fill_memory(
    store: Store, key: str, version: Version, file: BinaryIO, layout: Layout, progress: Progress
) -> str:
    running = checksums.Running(layout)

    async def keep(reply: tuple[bytes, Details]) -> None:
        await together([in_thread(file.write, reply[0]), in_thread(running.update, reply[0])])
        progress(len(reply[0]))

    step = min(max(CHUNK, version.size // (32 * MIB) * MIB), LARGEST_CHUNK)
    requests = (retried(store, store.get, key, version.etag, part) for part in cut(version.size, step))
    await in_order(requests, keep, WINDOW_BYTES // step)
    return running.result()


async def fetch_range(store: Store, key: str, version: Version, part: range) -> bytes:
    """Part of an object. No store keeps a checksum of that, so without TLS it is read until two reads agree."""
    data, _ = await retried(store, store.get, key, version.etag, part)
    return data if store.tamper_proof else await _read_until_two_agree(store, key, version, part, data)


async def pinned_details(store: Store, key: str, version: Version) -> Details:
    details = await retried(store, store.stat, key)
    if details.version != version:
        raise Changed(
            f"{store.name}/{key} was replaced after it was listed or opened. Start again to read the new one."
        )
    return details


def expected_checksum(details: Details) -> str:
    """What the bytes should hash to; "" if nothing says."""
    etag = details.version.etag.lower()
    if details.encrypted or checksums.part_count(etag) is None:
        return details.checksum or (etag if checksums.part_count(etag) is not None else "")
    return etag


async def likely_layouts(store: Store, key: str, details: Details) -> list[Layout]:
    """How an object may have been cut for hashing, supposing equal parts: at least one way, the likeliest first."""
    size, count = details.version.size, checksums.part_count(expected_checksum(details))
    if not count or count == 1:
        return [[range(size)] if count else None]
    if details.part_size and -(-size // details.part_size) == count:
        return [cut(size, details.part_size)]
    first = await _part_size(store, key, 1)
    steps = [first] if first else dict.fromkeys([*USUAL_PART_SIZES, -(-size // (count * MIB)) * MIB])
    return [cut(size, step) for step in steps if step and -(-size // step) == count] or [None]


async def _part_size(store: Store, key: str, number: int) -> int | None:
    return await retried(store, store.part_size, key, number) if isinstance(store, MultipartStore) else None


async def _reported_layout(store: Store, key: str, details: Details) -> Layout:
    """How the store says that a multipart object was cut. This costs a request for each part."""
    sizes = [0] * (checksums.part_count(details.version.etag) or 0)

    async def ask(index: int) -> None:
        sizes[index] = await _part_size(store, key, index + 1) or 0

    if not sizes or not await _part_size(store, key, 1):
        return None
    await for_each(range(len(sizes)), ask, 16)
    if sum(sizes) != details.version.size:
        return None
    return [range(end - size, end) for size, end in strict_zip(sizes, accumulate(sizes))]


async def _verify(
    store: Store, key: str, details: Details, file: BinaryIO, layouts: list[Layout], checksum: str, in_one_go: bool
) -> Fetched:
    """Gather the evidence that `judge` asks for, and act on its verdict. `checksum` is the file's, by `layouts[0]`."""
    version, expected = details.version, expected_checksum(details)
    accepted = {expected, details.checksum, version.etag} - {""}

    async def hash_until_accepted(candidates: list[Layout]) -> None:
        nonlocal checksum
        for layout in candidates:
            checksum = await in_thread(_hash_file, file, version.size, layout)
            if checksum in accepted:
                return

    why_incomparable = ""
    if not expected or (details.encrypted and not details.checksum):
        why_incomparable = "its ETag is not a checksum"
    elif checksum not in accepted and checksums.part_count(expected):
        # The bytes may be right, and only our guess at the parts' sizes wrong.
        guessed, reported = layouts[0], await _reported_layout(store, key, details)
        if reported:
            layouts = [reported]
        elif not (guessed and len(guessed[0]) in (details.part_size, version.size)):
            why_incomparable = "the store does not tell the sizes of its parts"
        await hash_until_accepted([layout for layout in layouts if layout != guessed])

    protected, read_twice = store.tamper_proof and in_one_go, False
    etags_are_md5s = True if details.checksum else None
    while True:
        verdict = judge(
            DownloadFacts(checksum in accepted, not why_incomparable, protected, read_twice, etags_are_md5s)
        )
        if verdict is DownloadVerdict.READ_AGAIN:
            await _repair(store, key, version, file)
            await hash_until_accepted(layouts)
            read_twice = True
        elif verdict is DownloadVerdict.CHECK_OTHER_OBJECTS:
            etags_are_md5s = await _etags_are_checksums(store, key)
        else:
            break
    if verdict is DownloadVerdict.CORRUPT:
        raise Corrupt(
            f"{store.name}/{key} is damaged in the store: its checksum is {checksum} at every read, "
            f"and should be {expected}. Upload it again."
        )
    if verdict is DownloadVerdict.UNVERIFIED:
        reason = why_incomparable or "its ETag is not its MD5, and this store may not use MD5s as ETags at all"
        _warn_unverified(store, key, reason)
    return Fetched(checksum, verdict is DownloadVerdict.VERIFIED)


async def _repair(store: Store, key: str, version: Version, file: BinaryIO) -> None:
    """Read the object again, until each chunk has arrived the same twice, and put those chunks in the file."""

    async def repair(part: range) -> None:
        file.seek(part.start)
        data = await _read_until_two_agree(store, key, version, part, file.read(len(part)))
        file.seek(part.start)
        file.write(data)

    parts = cut(version.size, CHUNK)
    await for_each(parts, repair, min(len(parts), 4))


async def _read_until_two_agree(store: Store, key: str, version: Version, part: range, first: bytes) -> bytes:
    seen = [first]
    while len(seen) < MOST_READS:
        data, _ = await retried(store, store.get, key, version.etag, part)
        if data in seen:
            return data
        seen.append(data)
    raise Corrupt(
        f"{store.name}/{key}: {MOST_READS} reads at offset {part.start} all gave different bytes. "
        "Something between here and the store damages them. Use https, or check the proxy."
    )


async def _etags_are_checksums(store: Store, key: str) -> bool:
    """Check a few neighbouring objects. If the ETag of one is its MD5, then this object's ETag should be too."""
    if (store.identity, "opaque") in _warned:
        return False
    try:
        page = await retried(store, store.list_page, key[: key.rfind("/") + 1], "", False, 100)
        others = [e for e in page.entries if e.key != key and 0 < e.size <= CHUNK and checksums.part_count(e.etag) == 0]
        for other in others[:3]:
            data, _ = await retried(store, store.get, other.key, other.etag)
            if checksums.md5(data).hexdigest() == other.etag:
                return True
    except (Changed, Denied, NotFound):
        return False
    if len(others) >= 3:
        _warned.add((store.identity, "opaque"))
    return False


def _hash_file(file: BinaryIO, size: int, layout: Layout) -> str:
    running = checksums.Running(layout)
    file.seek(0)
    for part in cut(size, MIB):
        running.update(file.read(len(part)))
    return running.result()


def _warn_unverified(store: Store, key: str, reason: str) -> None:
    if (store.identity, reason) not in _warned:
        _warned.add((store.identity, reason))
        log.warning(
            f"Could not verify {store.name}/{key} against a checksum: {reason}. Such objects are only checked for "
            "damage on the way, by TLS or by reading them twice. You need not act. This is said once for each bucket."
        )
