"""Reads one version of an object, and proves that the bytes are right or says that it could not."""

import io
import logging
import os
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from mslaunch.storage.base import checksums
from mslaunch.storage.base.checksums import MIB, Layout, cut
from mslaunch.storage.base.event_loop import for_each, in_order, in_thread, together
from mslaunch.storage.base.spans import Version
from mslaunch.storage.errors import Changed, Corrupt, Denied, NotFound
from mslaunch.storage.objects.parallel_download import Filling
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import Details, Store

CHUNK = 4 * MIB
LARGEST_CHUNK = 16 * MIB  # long requests cost both ends less, and short ones lose less to a fault
WINDOW_BYTES = 80 * MIB
MOST_READS = 8
CROWD = 128  # with so many small reads under way, each connection has its next, and a wait for hashing idles none
USUAL_PART_SIZES = [size * MIB for size in (8, 5, 16, 50, 64, 9, 10, 15, 32, 100, 128, 256, 512, 1024)]

Progress = Callable[[int], object]
log = logging.getLogger("mslaunch.storage")
_warned: set[tuple[str, str]] = set()
_under_way: set[object] = set()
os.register_at_fork(after_in_child=_under_way.clear)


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
    _under_way.add(ticket := object())
    try:
        data, details = await retried(store, store.get, key, version.etag)
    finally:
        _under_way.discard(ticket)
    checksum = (await checksums.md5_of(data, patient=len(_under_way) >= CROWD)).hex()
    progress(version.size)
    if checksum == version.etag:
        return data, Fetched(checksum, True)
    if len(data) != version.size:
        data, checksum = b"", ""
    file = io.BytesIO(data)
    fetched = await _settle(store, key, details._replace(version=version), file, [None], checksum, in_one_go=bool(data))
    return file.getvalue(), fetched


async def fetch_into(
    store: Store, key: str, version: Version, file: BinaryIO, progress: Progress = unwatched, resumable: bool = False
) -> Fetched:
    """A whole object, into a file. One that is `resumable` goes on from what an earlier try has left in it."""
    details = await pinned_details(store, key, version)
    layouts = await likely_layouts(store, key, details)
    if isinstance(file, io.BytesIO):
        checksum, found = await _fill_memory(store, key, version, file, layouts[0], progress), 0
    else:
        filling = Filling(store, key, version, layouts[0], file.fileno(), resumable)
        checksum, found = await filling.run(progress), filling.found
        file.seek(version.size)
    return await _settle(store, key, details, file, layouts, checksum, in_one_go=not found)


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
    """Part of an object, for which no store keeps a checksum."""
    data, _ = await retried(store, store.get, key, version.etag, part)
    return data if store.tamper_proof else await _agreed(store, key, version, part, data)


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
    first: int | None = await retried(store, store.part_size, key, 1)
    steps = [first] if first else dict.fromkeys([*USUAL_PART_SIZES, -(-size // (count * MIB)) * MIB])
    return [cut(size, step) for step in steps if step and -(-size // step) == count] or [None]


async def told_layout(store: Store, key: str, details: Details) -> Layout:
    """How the store says that a multipart object was cut, at a request for each part."""
    sizes = [0] * (checksums.part_count(details.version.etag) or 0)

    async def ask(index: int) -> None:
        size: int | None = await retried(store, store.part_size, key, index + 1)
        sizes[index] = size or 0

    if not sizes or not await retried(store, store.part_size, key, 1):
        return None
    await for_each(range(len(sizes)), ask, 16)
    parts, start = [], 0
    for size in sizes:
        parts.append(range(start, start := start + size))
    return parts if start == details.version.size else None


async def _settle(
    store: Store, key: str, details: Details, file: BinaryIO, layouts: list[Layout], checksum: str, in_one_go: bool
) -> Fetched:
    """`checksum` is the file's, by the first layout. If it is wrong, find out whether the bytes or the ETag are."""
    version, expected = details.version, expected_checksum(details)
    proofs = {expected, details.checksum, version.etag} - {""}

    async def first_proof(layouts: list[Layout]) -> str:
        found = ""
        for layout in layouts:
            if (found := await _checksum(file, version.size, layout)) in proofs:
                break
        return found

    if checksum in proofs:
        return Fetched(checksum, True)
    doubt = "its ETag is not a checksum" if not expected or (details.encrypted and not details.checksum) else ""
    if not doubt and checksums.part_count(expected):
        tried = layouts[0]
        if told := await told_layout(store, key, details):
            layouts = [told]
        elif not (tried and len(tried[0]) in (details.part_size, version.size)):
            doubt = "the store does not tell the sizes of its parts"
        if (found := await first_proof([layout for layout in layouts if layout != tried])) in proofs:
            return Fetched(found, True)
    if not (doubt and store.tamper_proof and in_one_go):
        await _mend(store, key, version, file)
        if (checksum := await first_proof(layouts)) in proofs:
            return Fetched(checksum, True)
    if not doubt and (details.checksum or await _etags_are_checksums(store, key)):
        raise Corrupt(
            f"{store.name}/{key} is damaged in the store: its checksum is {checksum} at every read, "
            f"and should be {expected}. Upload it again."
        )
    _warn_unverified(store, key, doubt or "its ETag is not its MD5, and nothing shows that this store's ETags are")
    return Fetched(checksum, False)


async def _mend(store: Store, key: str, version: Version, file: BinaryIO) -> None:
    """Read everything again, until each chunk has come the same twice."""

    async def mend(part: range) -> None:
        file.seek(part.start)
        data = await _agreed(store, key, version, part, file.read(len(part)))
        file.seek(part.start)
        file.write(data)

    parts = cut(version.size, CHUNK)
    await for_each(parts, mend, min(len(parts), 4))


async def _agreed(store: Store, key: str, version: Version, part: range, first: bytes) -> bytes:
    seen = [first]
    while len(seen) < MOST_READS:
        data, _ = await retried(store, store.get, key, version.etag, part)
        if data in seen:
            return data
        seen.append(data)
    raise Corrupt(
        f"{store.name}/{key}: {MOST_READS} reads at offset {part.start} all gave different bytes. "
        "Something between here and the store damages them."
    )


async def _etags_are_checksums(store: Store, key: str) -> bool:
    """Ask a few other objects: a store that hashes theirs has hashed this one too."""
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


def _hash_file(file: BinaryIO, size: int, running: checksums.Running) -> None:
    file.seek(0)
    for part in cut(size, MIB):
        running.update(file.read(len(part)))


async def _checksum(file: BinaryIO, size: int, layout: Layout) -> str:
    running = checksums.Running(layout)
    await in_thread(_hash_file, file, size, running)
    return running.result()


def _warn_unverified(store: Store, key: str, reason: str) -> None:
    if (store.identity, reason) not in _warned:
        _warned.add((store.identity, reason))
        log.warning(
            f"Could not verify {store.name}/{key} against a checksum: {reason}. Such objects are only checked for "
            "damage on the way, by TLS or by reading them twice. This is said once for each bucket."
        )
