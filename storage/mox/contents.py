"""Reading and writing files. An object that is open for writing is a temporary file here, uploaded at each flush."""

from __future__ import annotations

import atexit
import contextlib
import io
import logging
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

from mslaunch.storage.base import event_loop
from mslaunch.storage.base.urls import Location, is_local, normalise
from mslaunch.storage.cache import read_through
from mslaunch.storage.errors import IsFolder, NotFound
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.mox.errors import as_moxing
from mslaunch.storage.objects import download, upload
from mslaunch.storage.status import journal
from mslaunch.storage.stores import registry
from mslaunch.storage.stores.protocol import Entry

log = logging.getLogger("mslaunch.storage")
_unclosed: weakref.WeakSet[File] = weakref.WeakSet()
_this_thread = threading.local()


class _Draft:
    """The next version of an object, kept in a temporary file until it is uploaded."""

    def __init__(self, url: str, kind: str) -> None:
        self._url, self._appends = url, kind == "a"
        self._store, self._key = registry.locate(url)
        self.bytes = tempfile.TemporaryFile()  # noqa: SIM115
        with self._turn_to_append():
            self._base = None if kind == "w" else metadata.file_entry(url)
            if kind == "r" and not self._base:
                metadata.stat(url)  # This raises the fitting error.
            if kind == "x" and self._base:
                raise FileExistsError(f"{url} exists.")
            if self._base:
                self._fetch(self._base, self.bytes)
        self.bytes.seek(0, os.SEEK_END if self._appends else os.SEEK_SET)
        self.changed = False
        if not self._base:
            self.mark_changed()

    def mark_changed(self) -> None:
        if not self.changed:
            self.changed = True
            journal.note_unclosed(self._url)  # a worker process ends without running `atexit`

    def drop_changes(self) -> None:
        self.changed = False
        journal.forget_unclosed(self._url)

    @contextlib.contextmanager
    def _turn_to_append(self) -> Iterator[None]:
        """An append reads the object and replaces it, so the threads and processes of a machine take turns."""
        cache = read_through.usable_cache() if self._appends else None
        if cache is None or getattr(_this_thread, "has_turn", False):  # a signal handler must not wait for its thread
            yield
            return
        _this_thread.has_turn = True
        try:
            with cache.locks.hold(f"append {self._store.identity}/{self._key}", f"the end of {self._url}"):
                yield
        finally:
            _this_thread.has_turn = False

    def _fetch(self, entry: Entry, into: Any) -> None:
        event_loop.run(download.fetch_into(self._store, self._key, entry.version, into))

    def send(self) -> None:
        with journal.watching("", self._url) as arrived, self._turn_to_append():
            journal.forget_unclosed(self._url)  # from here on, the upload's own note tells of a failure
            if self._appends:
                self._rebase(metadata.file_entry(self._url))
            self.bytes.flush()
            event_loop.run(upload.put_file(self._store, self._key, self.bytes.fileno(), self._url))
            self._base, self.changed = metadata.file_entry(self._url) if self._appends else None, False
            arrived.append(self._url)

    def _rebase(self, newest: Entry | None) -> None:
        """If somebody else has replaced the object meanwhile, put what was appended here after the new contents."""
        if newest == self._base:
            return
        with tempfile.TemporaryFile() as merged:
            if newest:
                self._fetch(newest, merged)
                merged.seek(0, os.SEEK_END)
            self.bytes.seek(self._base.size if self._base else 0)
            shutil.copyfileobj(self.bytes, merged)
            merged.seek(0)
            self.bytes.seek(0)
            self.bytes.truncate()
            shutil.copyfileobj(merged, self.bytes)
        self._base = newest


class File(io.IOBase):
    """As the result of `open`, for a path or a URL. Text is UTF-8 unless `encoding` says otherwise.

    The modes are `r`, `w`, `a` and `x`, with `+` and `b`. An object is uploaded whole at each flush, at `close` and at
    exit. If an exception leaves the `with` block, writes since the last flush are dropped with a warning, except
    appended ones.
    """

    _file: Any = None
    _draft: _Draft | None = None

    @as_moxing()
    def __init__(
        self,
        name: Location,
        mode: str = "r",
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> None:
        kind = "".join(letter for letter in mode if letter not in "+bt")
        if kind not in ("r", "w", "a", "x") or len(set(mode)) < len(mode) or {"b", "t"} <= set(mode):
            raise ValueError(f"mox.file.File: the mode must be r, w, a or x, with or without + and b, not {mode!r}.")
        self.name, self.mode, self._pid, url = os.fspath(name), mode, os.getpid(), normalise(name)
        self._reads, self._writes = kind == "r" or "+" in mode, kind != "r" or "+" in mode
        if self._writes and (self.name.endswith("/") or not registry.locate(url)[1]):
            raise IsFolder(f"{self.name} is a folder. Add the name of the file to write.")
        binary: Any
        if is_local(url):
            if kind != "r":
                os.makedirs(os.path.dirname(url), exist_ok=True)
            binary = open(url, f"{kind}b+" if "+" in mode else f"{kind}b")  # noqa: SIM115
        elif self._writes:
            with _noting_failure("", url, kind in "rx"):
                self._draft = _Draft(url, kind)
            binary = self._draft.bytes
            _unclosed.add(self)
        else:
            binary = operations.open(url, "rb")
        self._file = binary if "b" in mode else io.TextIOWrapper(binary, encoding or "utf-8", errors, newline)

    def __getattr__(self, name: str) -> Any:
        if name in ("encoding", "errors", "newlines") or (name in ("readinto", "read1", "peek") and self._reads):
            return getattr(self._file, name)
        raise AttributeError(f"'File' object has no attribute {name!r}")

    @property
    def closed(self) -> bool:
        """True also if opening failed."""
        return self._file is None or self._file.closed

    def readable(self) -> bool:
        """True in mode `r`, and with `+`."""
        return self._reads

    def writable(self) -> bool:
        """True in every mode but a plain `r`."""
        return self._writes

    def seekable(self) -> bool:
        """Always true."""
        return True

    def _source(self) -> Any:
        if not self._reads:
            raise io.UnsupportedOperation(f"{self.name} is not open for reading. Open it with the mode r.")
        return self._file

    @as_moxing()
    def read(self, size: int | None = -1) -> Any:
        """Up to `size` characters, or bytes in a `b` mode. By default, all that is left."""
        return self._source().read(size)

    @as_moxing()
    def readline(self, size: int | None = -1) -> Any:
        """With its line ending, and empty at the end of the file."""
        return self._source().readline(-1 if size is None else size)

    def seek(self, offset: int = 0, whence: int = os.SEEK_SET) -> int:
        """Move to any place, also in an object in a bucket. Returns the new position."""
        return self._file.seek(offset, whence)

    def tell(self) -> int:
        """The position that `seek` takes."""
        return self._file.tell()

    def size(self) -> int:
        """In bytes, with what is not flushed yet."""
        self._file.flush()
        binary = getattr(self._file, "buffer", self._file)
        position, size = binary.tell(), binary.seek(0, os.SEEK_END)
        binary.seek(position)
        return size

    def _target(self) -> Any:
        if self._draft:
            if self._pid != os.getpid():
                raise io.UnsupportedOperation(f"{self.name} was opened by another process. Open it again here.")
            self._draft.mark_changed()
        return self._file

    def write(self, data: Any) -> int:
        """A bucket sees it at the next flush. In mode `a` it goes to the end, wherever the position is."""
        if "a" in self.mode:
            self._file.seek(0, os.SEEK_END)
        count = self._target().write(data)
        if self._draft:
            self._file.flush()  # a forked child would write its copy of the buffer too
        return count

    def writelines(self, lines: Iterable[Any]) -> None:
        """No line endings are added."""
        for line in lines:
            self.write(line)

    def truncate(self, size: int | None = None) -> int:
        """Cut at `size`, or at the position. A bucket sees it at the next flush."""
        return self._target().truncate(size)

    @as_moxing()
    def flush(self) -> None:
        """Upload the whole object, if it has changed since the last flush."""
        self._file.flush()
        if self._draft and self._draft.changed and self._pid == os.getpid():
            self._draft.send()

    def close(self) -> None:
        """Flush, and release the file even if that upload fails. A second call does nothing."""
        if not self.closed:
            try:
                self.flush()
            finally:
                self._file.close()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Half of a new version never replaces a whole one. What was appended is kept."""
        exiting_well = error is None or (isinstance(error, SystemExit) and not error.code)
        if not exiting_well and self._draft and self._draft.changed and "a" not in self.mode:
            self._draft.drop_changes()
            log.warning(f"What was written to {self.name} since its last flush is not stored, because of {error!r}.")
        self.close()

    def __del__(self) -> None:
        if self._draft and threading.current_thread().name == "mslaunch-storage":  # That thread runs the upload.
            threading.Thread(target=self.close).start()
        else:
            self.close()


@atexit.register
def _close_all() -> None:
    """Scripts leave files open, as they may on disk."""
    for file in list(_unclosed):
        try:
            file.close()
        except OSError as error:
            log.error(f"{file.name} was not stored: {error}")


@contextlib.contextmanager
def _noting_failure(source: Location, destination: Location, may_probe: bool) -> Iterator[None]:
    """Record a failure in the journal. With `may_probe`, a missing or existing file is none: scripts test for it so."""
    try:
        yield
    except OSError as error:
        if may_probe and isinstance(error, (NotFound, FileExistsError)):
            raise
        with journal.watching(source, destination):
            raise


@as_moxing()
def read(url: Location, client_id: int = 0, binary: bool = False) -> Any:
    """The whole file, as UTF-8 text or, with `binary`, as bytes."""
    with _noting_failure(url, "", may_probe=True):
        data = operations.read_bytes(url)
    return data if binary else data.decode()


@as_moxing()
def write(url: Location, data: str | bytes, binary: bool = False) -> None:
    """Replace a file. The type of `data` tells whether it is text."""
    operations.write_bytes(url, data.encode() if isinstance(data, str) else data)


def append(url: Location, data: str | bytes, binary: bool = False) -> None:
    """Creates the file if need be. In a bucket, the whole object is uploaded again.

    A machine's processes take turns. Two nodes that append at the same instant can lose one append, so give each node
    its own file.
    """
    with File(url, "ab") as file:
        file.write(data.encode() if isinstance(data, str) else data)


def append_remote(src_url: Location, dst_url: Location) -> None:
    """Add one file to the end of another, whole or not at all."""
    with File(src_url, "rb") as source, tempfile.TemporaryFile() as whole:
        shutil.copyfileobj(source, whole)
        whole.seek(0)
        with File(dst_url, "ab") as target:
            shutil.copyfileobj(whole, target)
