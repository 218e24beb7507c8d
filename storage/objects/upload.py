"""Stores objects whole or not at all. The store checks each body against its MD5 before it accepts it."""

from __future__ import annotations

import asyncio
import contextlib
import json
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path

from mslaunch.storage.base import checksums, settings
from mslaunch.storage.base.disk import read_exactly
from mslaunch.storage.base.event_loop import for_each, in_thread
from mslaunch.storage.base.locks import Locks, digest, locks_in
from mslaunch.storage.errors import Changed, Denied, NotFound, StorageError
from mslaunch.storage.objects.download import Progress, unwatched
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.stores.protocol import MultipartStore, Store, StreamingStore

WINDOW_BYTES = 64 << 20
ABORT_SECONDS = 3


async def put(store: Store, key: str, data: bytes) -> str:
    """Returns the checksum."""
    md5 = await checksums.md5_of(data)
    await retried(store, store.put, key, data, md5)
    return md5.hex()


async def put_file(
    store: Store, key: str, descriptor: int, name: str, progress: Progress = unwatched
) -> tuple[int, str]:
    """Store a file's present bytes, resuming an interrupted upload of the same. Returns the size and checksum."""
    size = os.fstat(descriptor).st_size
    layout = checksums.upload_layout(size)
    if not layout:
        read = (descriptor, range(size), name)
        data = read_exactly(*read) if size <= checksums.SMALL else await in_thread(read_exactly, *read)
        checksum = await put(store, key, data)
        progress(size)
        return size, checksum
    before = os.fstat(descriptor).st_ctime_ns
    digests = await checksums.file_digests(descriptor, size, layout, name)
    checksum = checksums.combine(digests, multipart=True)

    def read_part(index: int) -> bytes:
        data = read_exactly(descriptor, layout[index], name)
        if os.fstat(descriptor).st_ctime_ns != before and checksums.md5(data).digest() != digests[index]:
            raise Changed(f"{name} was rewritten while it was uploaded. Copy it again once it is written.")
        return data

    async def send(upload: Upload, number: int) -> str:
        data = await in_thread(read_part, number - 1)
        return await retried(store, upload.store.put_part, key, upload.id, number, data, digests[number - 1])

    if isinstance(store, MultipartStore):
        await put_parts(store, key, checksum, layout, send, progress)
    else:
        assert isinstance(store, StreamingStore)
        await retried(store, store.put_pieces, key, lambda: map(read_part, range(len(layout))))
        progress(size)
    return size, checksum


async def put_parts(
    store: MultipartStore,
    key: str,
    checksum: str,
    layout: Sequence[range],
    send: Callable[[Upload, int], Awaitable[str]],
    progress: Progress,
) -> None:
    """`send` stores the part of a number, and returns its ETag."""
    upload = Upload(store, key)

    async def part(number: int) -> None:
        if number not in upload.parts:
            upload.parts[number] = await send(upload, number)
        progress(len(layout[number - 1]))

    try:
        await upload.begin(checksum, len(layout[0]))
        await for_each(range(1, len(layout) + 1), part, max(2, WINDOW_BYTES // len(layout[0])))
        await upload.finish(layout[-1].stop, checksum)
    except BaseException:
        await upload.abort()
        raise


class Upload:
    """A multipart upload. A note of it is kept on this machine, so that the next run resumes or aborts a killed one."""

    def __init__(self, store: MultipartStore, key: str) -> None:
        self.store, self.key, self.id = store, key, ""
        self.parts: dict[int, str] = {}
        self._note: tuple[Locks, Path] | None = None

    async def begin(self, checksum: str, part_size: int) -> None:
        """`checksum` is that of the whole, if it is known yet."""
        store, key = self.store, self.key
        killed = self._take_note()
        if killed:
            with contextlib.suppress(NotFound, Denied):
                if checksum and killed["checksum"] == checksum:
                    self.parts = await retried(store, store.list_parts, key, killed["id"])
                    self.id = killed["id"]
                    return
                await retried(store, store.abort_upload, key, killed["id"])
        tries = 0

        async def begin(key: str) -> str:
            nonlocal tries
            tries += 1
            return await store.begin_upload(key, checksum, part_size)

        self.id = await retried(store, begin, key)
        if self._note:
            with contextlib.suppress(OSError):
                self._note[1].write_text(json.dumps({"id": self.id, "checksum": checksum}))
        if tries > 1:
            await self._abort_duplicates()

    async def finish(self, size: int, checksum: str) -> None:
        store, key = self.store, self.key
        etags = [self.parts[number] for number in range(1, len(self.parts) + 1)]
        try:
            await retried(store, store.finish_upload, key, self.id, etags)
        except NotFound:
            # The store no longer knows the upload, perhaps because our first request completed it.
            if not await self._is_stored(size, checksum, etags):
                raise StorageError(f"{store.name}/{key}: its upload was aborted by somebody else. Try again.") from None
        self._drop_note(keep=False)

    async def abort(self) -> None:
        """Try once and briefly, since the store may be down. If that fails, the note stays for the next run."""
        gone = False
        try:
            if self.id:
                await asyncio.wait_for(self.store.abort_upload(self.key, self.id), ABORT_SECONDS)
                gone = True
        except (StorageError, asyncio.TimeoutError) as error:
            gone = isinstance(error, NotFound)
        finally:
            self._drop_note(keep=not gone)

    async def _is_stored(self, size: int, checksum: str, etags: list[str]) -> bool:
        try:
            details = await retried(self.store, self.store.stat, self.key)
        except NotFound:
            return False
        proofs = {checksum} - {""}
        if all(checksums.part_count(etag) == 0 for etag in etags):
            proofs.add(checksums.combine([bytes.fromhex(etag) for etag in etags], multipart=True))
        return details.version.size == size and not proofs.isdisjoint((details.version.etag, details.checksum))

    async def _abort_duplicates(self) -> None:
        """A request whose reply was lost also began an upload. Abort such uploads, which have no parts."""
        store, key = self.store, self.key
        with contextlib.suppress(NotFound, Denied):
            for other in await retried(store, store.list_uploads, key):
                if other != self.id and not await retried(store, store.list_parts, key, other):
                    await retried(store, store.abort_upload, key, other)

    def _take_note(self) -> dict[str, str] | None:
        """Lock the first note for this key that no live upload holds, and return what a killed one wrote in it."""
        with contextlib.suppress(OSError, ValueError):  # without a writable cache, uploads only cannot resume
            folder = settings.cache_folder()
            folder.mkdir(0o700, parents=True, exist_ok=True)
            (folder / "uploads-v1").mkdir(exist_ok=True)
            locks, name = locks_in(str(folder)), digest(f"{self.store.identity}/{self.key}")
            while not locks.take(name):
                name = digest(name)
            self._note = locks, folder / "uploads-v1" / name
            return json.loads(self._note[1].read_text())
        return None

    def _drop_note(self, keep: bool) -> None:
        if self._note:
            (locks, path), self._note = self._note, None
            if not keep:
                with contextlib.suppress(OSError):
                    path.unlink()
            locks.release(path.name)
