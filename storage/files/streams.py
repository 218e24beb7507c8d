"""File objects: a seekable reader of one version, and writers that replace a file only when closed in good order."""

from __future__ import annotations

import io
import logging
import os
import tempfile
from collections import deque
from concurrent.futures import Future
from types import TracebackType
from typing import Any

from mslaunch.storage.base import checksums, event_loop
from mslaunch.storage.base.disk import Staged
from mslaunch.storage.base.spans import Span, Version
from mslaunch.storage.cache.read_through import BLOCK, FETCHED_WHOLE
from mslaunch.storage.errors import StorageError
from mslaunch.storage.files import local, metadata, span_reader
from mslaunch.storage.objects import upload
from mslaunch.storage.objects.retry import retried
from mslaunch.storage.status import journal
from mslaunch.storage.stores.protocol import MultipartStore, Store
from mslaunch.storage.stores.registry import locate

BLOCKS_AHEAD = 4
PARTS_IN_FLIGHT = 4
PARTS_PER_SIZE = 2000  # The part size doubles after this many parts, so that 10,000 parts hold 496 GiB

log = logging.getLogger("mslaunch.storage")


class Reader(io.RawIOBase):
    mode = "rb"

    def __init__(self, url: str, version: Version, endpoint: str | None = None) -> None:
        self.name, self._version, self._endpoint = url, version, endpoint
        self._step = BLOCK if version.size > FETCHED_WHOLE else FETCHED_WHOLE
        self._position, self._number, self._block = 0, -2, b""
        self._ahead: dict[int, Future[list[bytes]]] = {}
        self._pid = os.getpid()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self._position, self._version.size)[whence]
        if position < 0:
            raise StorageError(f"{self.name}: cannot seek to {position}, before its start.")
        self._position = position
        return position

    def readall(self) -> bytes:
        start, self._position = self._position, max(self._position, self._version.size)
        if start >= self._version.size:
            return b""
        return span_reader.read([Span(self.name, start, None, self._version)], self._endpoint)[0]

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._version.size:
            return 0
        number, offset = divmod(self._position, self._step)
        if number != self._number:
            self._load(number)
        target = memoryview(buffer).cast("B")
        piece = memoryview(self._block)[offset : offset + len(target)]
        target[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)

    def close(self) -> None:
        self._forget_all_but(range(0))
        self._block = b""
        super().close()

    def _load(self, number: int) -> None:
        count = 1 + BLOCKS_AHEAD if number == self._number + 1 else 1  # Only sequential reading is worth reading ahead.
        wanted = range(number, min(number + count, -(-self._version.size // self._step)))
        self._forget_all_but(wanted)
        for block in wanted:
            if block not in self._ahead:
                length = min(self._step, self._version.size - block * self._step)
                span = Span(self.name, block * self._step, length, self._version)
                self._ahead[block] = span_reader.start_reading([span], self._endpoint)
        self._block, self._number = self._ahead.pop(number).result()[0], number

    def _forget_all_but(self, wanted: range) -> None:
        if self._pid != os.getpid():  # these requests are the parent's
            self._pid, self._ahead = os.getpid(), {}
        for block in [block for block in self._ahead if block not in wanted]:
            self._ahead.pop(block).cancel()


def open_reader(url: str, endpoint: str | None) -> io.RawIOBase:
    """An object is pinned to the version that it has now, and a file of a mounted dataset to the snapshot's."""
    version = metadata.stat(url, endpoint=endpoint).version
    return local.open_reader(url) if locate(url, endpoint)[0].on_disk else Reader(url, version, endpoint)


def open_writer(url: str, endpoint: str | None) -> Writer:
    store, key = locate(url, endpoint)
    if isinstance(store, MultipartStore):
        return ObjectWriter(url, store, key)
    return LocalWriter(url) if store.on_disk else SpooledWriter(url, store, key)


class Writer(io.BufferedIOBase):
    """What is written appears at `close`, all at once. After an exception, or with no `close`, nothing changes."""

    mode = "wb"

    def __init__(self, url: str) -> None:
        self.name, self._size, self._pid = url, 0, os.getpid()
        journal.note_unclosed(url)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._size

    def write(self, data: Any) -> int:
        if self.closed:
            raise ValueError(f"{self.name} is closed.")
        if self._pid != os.getpid():
            raise StorageError(f"{self.name} was opened by another process. Open it again after the fork.")
        view = memoryview(data)
        view = view.cast("B") if view.c_contiguous and view.nbytes else memoryview(view.tobytes())
        try:
            self._write(view)
        except BaseException:
            self.abort()
            raise
        self._size += len(view)
        return len(view)

    def close(self) -> None:
        if not self.closed and self._pid == os.getpid():
            try:
                self._commit()
            except BaseException:
                self.abort()
                raise
            journal.forget_unclosed(self.name)
        super().close()

    def abort(self) -> None:
        if not self.closed:
            super().close()
            if self._pid == os.getpid():
                journal.forget_unclosed(self.name)
                self._discard(wait=True)

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self.abort()

    def __del__(self) -> None:
        if not self.closed and self._pid == os.getpid():
            log.warning(f"{self.name} was not stored, since it was never closed. Write it in a `with` block.")
            super().close()
            self._discard(wait=False)  # the collector may run on the storage thread itself

    def _write(self, data: memoryview) -> None:
        raise NotImplementedError

    def _commit(self) -> None:
        raise NotImplementedError

    def _discard(self, wait: bool) -> None:
        raise NotImplementedError


class LocalWriter(Writer):
    def __init__(self, path: str) -> None:
        self._pid = 0  # nothing to clean up if the next line fails
        self._staged = Staged.alone(os.path.realpath(path))
        super().__init__(path)

    def _write(self, data: memoryview) -> None:
        self._staged.file.write(data)
        self._staged.file.flush()  # a forked child would write its copy of the buffer too

    def _commit(self) -> None:
        self._staged.commit()

    def _discard(self, wait: bool) -> None:
        self._staged.discard()


class SpooledWriter(Writer):
    """For a store without multipart uploads: the bytes wait in a temporary file."""

    def __init__(self, url: str, store: Store, key: str) -> None:
        self._pid = 0  # There is nothing to clean up if the next line fails.
        self._store, self._key, self._spool = store, key, tempfile.TemporaryFile()  # noqa: SIM115
        super().__init__(url)

    def _write(self, data: memoryview) -> None:
        self._spool.write(data)
        self._spool.flush()

    def _commit(self) -> None:
        with self._spool, journal.watching("", self.name) as arrived:
            event_loop.run(upload.put_file(self._store, self._key, self._spool.fileno(), self.name))
            arrived.append(self.name)

    def _discard(self, wait: bool) -> None:
        self._spool.close()


class ObjectWriter(Writer):
    """Sends each part as soon as it is full."""

    def __init__(self, url: str, store: MultipartStore, key: str) -> None:
        super().__init__(url)
        self._upload = upload.Upload(store, key)
        self._buffer = io.BytesIO()
        self._digests: list[bytes] = []
        self._sending: deque[Future[None]] = deque()

    def _write(self, data: memoryview) -> None:
        while data:
            room = (checksums.PART_SIZE << len(self._digests) // PARTS_PER_SIZE) - self._buffer.tell()
            if room:
                data = data[self._buffer.write(data[:room]) :]
            else:
                with journal.watching("", self.name):
                    self._send_part()

    def _send_part(self) -> None:
        if len(self._digests) == checksums.MOST_PARTS:
            raise StorageError(
                f"{self.name} is too large to upload while it is written. Write a local file, and copy that."
            )
        if not self._digests:
            event_loop.run(self._upload.begin("", checksums.PART_SIZE))
        while len(self._sending) >= max(1, PARTS_IN_FLIGHT >> len(self._digests) // PARTS_PER_SIZE):
            self._wait_for_a_part()
        self._digests.append(b"")
        self._sending.append(event_loop.start(self._send(len(self._digests), self._buffer.getvalue())))
        self._buffer = io.BytesIO()

    def _wait_for_a_part(self) -> None:
        self._sending[0].result()
        self._sending.popleft()

    async def _send(self, number: int, data: bytes) -> None:
        target = self._upload
        md5 = self._digests[number - 1] = await checksums.md5_of(data)
        target.parts[number] = await retried(
            target.store, target.store.put_part, target.key, target.id, number, data, md5
        )

    def _commit(self) -> None:
        with journal.watching("", self.name) as arrived:
            self._finish()
            arrived.append(self.name)

    def _finish(self) -> None:
        if not self._digests:
            event_loop.run(upload.put(self._upload.store, self._upload.key, self._buffer.getvalue()))
            return
        self._send_part()
        while self._sending:
            self._wait_for_a_part()
        event_loop.run(self._upload.finish(self._size, checksums.combine(self._digests, multipart=True)))

    def _discard(self, wait: bool) -> None:
        for part in self._sending:
            part.cancel()
        (event_loop.run if wait else event_loop.start)(self._upload.abort())


class TextWriter(io.TextIOWrapper):
    """A plain wrapper would close, and so commit, after an exception or when collected."""

    def __init__(self, writer: Writer, encoding: str, errors: str | None, newline: str | None) -> None:
        self._writer = writer
        super().__init__(writer, encoding, errors, newline)  # type: ignore[type-var]

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self._writer.abort()

    def __del__(self) -> None:
        """Do not close, which would commit. The writer's own `__del__` discards the data."""
