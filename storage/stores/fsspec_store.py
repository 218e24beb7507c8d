"""Any fsspec file system as a store. It has no checksums, so a file's ETag is made from its size and times."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import socket
import uuid
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, TypeVar

import fsspec

from mslaunch.storage.base.checksums import MIB, cut
from mslaunch.storage.base.disk import STAGING_SUFFIX
from mslaunch.storage.base.event_loop import in_thread
from mslaunch.storage.base.spans import Version
from mslaunch.storage.errors import BadSetting, Changed, Denied, NotFound, StorageError, Transient
from mslaunch.storage.stores.protocol import Details, Entry, Page

T = TypeVar("T")
_TIMES = ("mtime", "modify", "last_modified", "LastModified", "updated", "created")
_MARKS = ("size", "ino", "etag", "ETag", "generation", "blob_id")


def _details(url: str, info: dict[str, Any]) -> Details:
    """The URL is part of the ETag, so that two files are never taken for equal by their size and time."""
    time = next((info[name] for name in _TIMES if info.get(name)), 0.0)
    time = time.timestamp() if isinstance(time, datetime) else time
    marks = repr([url, time, *map(info.get, _MARKS)]).encode()
    version = Version(info["size"], f"v{hashlib.sha256(marks).hexdigest()[:24]}")
    return Details(version, time if isinstance(time, (int, float)) else 0.0)


class FsspecStore:
    tamper_proof = True  # The file system's library is responsible for the connection.
    on_disk = False

    def __init__(self, scheme: str, host: str) -> None:
        self.name = self.identity = f"{scheme}://{host.rpartition('@')[2]}"  # never a password
        self.answered, self._root = False, f"{scheme}://{host}/"
        try:
            fsspec.get_filesystem_class(scheme)
        except ImportError as error:
            raise BadSetting(f"{self.name}: {error}") from None
        except ValueError:
            raise BadSetting(
                f"{self.name}: {scheme}:// is not a kind of store. Use s3://, obs://, a local path or fsspec's schemes."
            ) from None

    async def _do(self, key: str, work: Callable[[Any, str], T]) -> T:
        def attempt() -> T:
            # fsspec keeps an instance for each process and thread, which is what connections need.
            system, path = fsspec.core.url_to_fs(self._root + key)
            system.invalidate_cache()
            return work(system, path)

        if ".." in key.split("/") or "::" in key:
            raise BadSetting(f"{self.name}/{key}: fsspec gives '..' and '::' in a name a special meaning. Rename it.")
        try:
            result = await in_thread(attempt)
        except StorageError:
            raise
        except (FileNotFoundError, NotADirectoryError):
            raise NotFound(f"{self.name}/{key} does not exist.") from None
        except PermissionError as error:
            raise Denied(f"{self.name}/{key}: {error}") from error
        except (ConnectionError, TimeoutError, socket.timeout) as error:
            raise Transient(str(error)) from error
        except Exception as error:  # Each library raises its own types.
            raise StorageError(f"{self.name}/{key}: {error!r}") from error
        self.answered = True
        return result

    async def list_page(self, prefix: str, marker: str = "", shallow: bool = False, limit: int = 1000) -> Page:
        """All in one page. Every folder is listed as if it had a marker."""
        folder = prefix[: prefix.rfind("/") + 1]

        def below(system: Any, path: str, key: str) -> Iterable[Entry]:
            for info in system.ls(path, detail=True):
                name = key + info["name"].rstrip("/").rpartition("/")[2]
                if info["name"].rstrip("/") == path.rstrip("/") or name.endswith(STAGING_SUFFIX):
                    continue
                if info["type"] == "directory":
                    yield Entry(name + "/")
                    if not shallow:
                        with contextlib.suppress(FileNotFoundError):  # removed meanwhile
                            yield from below(system, info["name"], name + "/")
                else:
                    details = _details(self._root + name, info)
                    yield Entry(name, *details.version, details.modified)

        def listing(system: Any, path: str) -> list[Entry]:
            if folder and system.info(path)["type"] != "directory":
                return []
            own = [Entry(folder)] if folder else []
            return own if own and limit == 1 and prefix == folder else [*own, *below(system, path, folder)]

        try:
            found = sorted(entry for entry in await self._do(folder, listing) if entry.key.startswith(prefix))
        except NotFound:
            found = []
        folders = {entry.key for entry in found if shallow and entry.key.endswith("/") and entry.key != prefix}
        return Page([entry for entry in found if entry.key not in folders], sorted(folders), None)

    async def stat(self, key: str) -> Details:
        return await self._do(key, functools.partial(_file_details, self._root + key))

    async def get(self, key: str, etag: str = "", part: range | None = None) -> tuple[bytes, Details]:
        def read(system: Any, path: str) -> tuple[bytes, Details]:
            before = _file_details(self._root + key, system, path)
            data = system.cat_file(path, *((part.start, part.stop) if part else ()))
            if etag not in ("", before.version.etag) or _file_details(self._root + key, system, path) != before:
                raise Changed(f"{self.name}/{key} was replaced while it was read. Start again to read the new one.")
            if len(data) != (len(part) if part else before.version.size):
                raise Transient(f"only {len(data)} bytes came")
            return data, before

        return await self._do(key, read)

    async def stream(self, key: str, etag: str, part: range, write: Callable[[bytes], object]) -> None:
        for piece in cut(part.stop, 4 * MIB, part.start):
            write((await self.get(key, etag, piece))[0])

    async def put(self, key: str, data: bytes, md5: bytes) -> None:
        if key.endswith("/"):
            await self._do(key, lambda system, path: system.makedirs(path, exist_ok=True))
        else:
            await self.put_pieces(key, lambda: [data])

    async def put_pieces(self, key: str, pieces: Callable[[], Iterable[bytes]]) -> None:
        await self._do(key, lambda system, path: _replace(system, path, pieces()))

    async def delete(self, keys: Sequence[str]) -> None:
        def remove(system: Any, path: str) -> None:
            if system.info(path)["type"] != "directory":
                system.rm_file(path)
            elif not system.ls(path, detail=False):
                system.rmdir(path)

        for key in sorted(keys, reverse=True):  # a folder after its files
            with contextlib.suppress(NotFound):
                await self._do(key, remove)


def _file_details(url: str, system: Any, path: str) -> Details:
    info = system.info(path)
    if info["type"] == "directory":
        raise FileNotFoundError(path)
    return _details(url, info)


def _replace(system: Any, path: str, pieces: Iterable[bytes]) -> None:
    folder = path[: path.rfind("/") + 1]
    draft = f"{folder}.{uuid.uuid4().hex}{STAGING_SUFFIX}"
    system.makedirs(folder or "/", exist_ok=True)
    try:
        with system.open(draft, "wb") as file:
            for piece in pieces:
                file.write(piece)
        if type(system).mv is fsspec.AbstractFileSystem.mv:  # The default `mv` would expand patterns in the names.
            system.cp_file(draft, path)
        else:
            system.mv(draft, path)
    finally:
        with contextlib.suppress(OSError, KeyError):
            system.rm_file(draft)
