"""obs:// for fsspec, and so for pandas, PyArrow and the rest. It has no listing cache, and takes keys literally."""

from __future__ import annotations

import contextlib
import os
import sys
import traceback
from datetime import datetime, timezone
from typing import Any

from fsspec import AbstractFileSystem
from fsspec.callbacks import NoOpCallback

from mslaunch.storage.base.spans import Span
from mslaunch.storage.base.urls import path_for
from mslaunch.storage.errors import BadSetting, IsFolder, NotFound
from mslaunch.storage.files import metadata, operations, span_reader, streams
from mslaunch.storage.mox.contents import File
from mslaunch.storage.status import journal
from mslaunch.storage.stores.protocol import Entry, MultipartStore
from mslaunch.storage.stores.registry import locate
from mslaunch.storage.transfer import api

_UNWATCHED = NoOpCallback()


def _describe(path: str, entry: Entry) -> dict[str, Any]:
    if entry.key.endswith("/"):
        return {"name": path.removesuffix("/"), "size": 0, "type": "directory"}
    return {"name": path, "size": entry.size, "type": "file", "ETag": entry.etag, "mtime": entry.modified}


class _Writer(streams.ObjectWriter):
    """The `with` blocks of `fsspec.open` and of pandas call `close` after an exception too. That stores nothing."""

    def __init__(self, url: str) -> None:
        store, key = locate(url)
        assert isinstance(store, MultipartStore)
        super().__init__(url, store, key)
        self._earlier_error = sys.exc_info()[1]  # a file may be written inside an `except` block

    def close(self) -> None:
        error = sys.exc_info()[1]
        if error is not None and error is not self._earlier_error and _is_leaving_a_library_block():
            self.abort()
        else:
            super().close()


def _is_leaving_a_library_block() -> bool:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "__exit__":
            return frame.f_globals.get("__name__", "").startswith(("fsspec.", "pandas."))
    return False


class OBSFileSystem(AbstractFileSystem):
    """The endpoint and the keys are the environment's, as everywhere in mslaunch."""

    protocol = "obs"

    def __init__(self, **options: Any) -> None:
        unknown = sorted(options.keys() - {"use_listings_cache", "skip_instance_cache"})
        if unknown:
            raise BadSetting(f"obs:// has no option {unknown[0]!r}. Set AWS_ENDPOINT_URL and the AWS key variables.")
        super().__init__(**options)

    def _url(self, path: str) -> str:
        return f"obs://{self._strip_protocol(path).lstrip('/')}"

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        path = self._strip_protocol(path)
        try:
            found = [_describe(f"{path}/{e.key}", e) for e in operations.ls(self._url(path) + "/") if e.key != "/"]
        except NotFound:
            found = [self.info(path)]
        return found if detail else [item["name"] for item in found]

    def info(self, path: str, **_: Any) -> dict[str, Any]:
        try:
            entry = metadata.stat(self._url(path))
        except IsFolder:
            entry = Entry("/")
        return _describe(self._strip_protocol(path), entry)

    # The base class would take an outage for a missing file, here and in `walk`.
    def exists(self, path: str, **_: Any) -> bool:
        return metadata.exists(self._url(path))

    def isfile(self, path: str) -> bool:
        return metadata.named_file(self._url(path)) is not None

    def isdir(self, path: str) -> bool:
        return metadata.is_folder(self._url(path))

    def walk(
        self, path: str, maxdepth: int | None = None, topdown: bool = True, on_error: Any = "omit", **more: Any
    ) -> Any:
        return super().walk(path, maxdepth, topdown, _raise_unless_missing if on_error == "omit" else on_error, **more)

    def expand_path(self, path: Any, recursive: bool = False, maxdepth: int | None = None, **options: Any) -> list[str]:
        """A name that exists means itself, even if it looks like a pattern."""
        found: set[str] = set()
        for name in map(self._strip_protocol, [path] if isinstance(path, (str, os.PathLike)) else path):
            if not set("*?[").isdisjoint(name) and self.exists(name):
                found |= {name, *(self.find(name, maxdepth, withdirs=True) if recursive else ())}
            else:
                with contextlib.suppress(FileNotFoundError):
                    found.update(super().expand_path([name], recursive, maxdepth, **options))
        if not found:
            raise NotFound(f"Nothing matches obs://{path}.")
        return sorted(found)

    def modified(self, path: str) -> datetime:
        return datetime.fromtimestamp(metadata.stat(self._url(path)).modified, timezone.utc)

    def mkdir(self, path: str, create_parents: bool = True, **_: Any) -> None:
        operations.make_folder(self._url(path))

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        if not exist_ok and self.exists(path):
            raise FileExistsError(f"{self._url(path)} exists.")
        self.mkdir(path)

    def rmdir(self, path: str) -> None:
        operations.remove(self._url(path) + "/")

    def rm_file(self, path: str) -> None:
        operations.remove(self._url(path))

    def rm(self, path: Any, recursive: bool = False, maxdepth: int | None = None) -> None:
        if isinstance(path, str) and maxdepth is None and self.exists(path):
            operations.remove(self._url(path), recursive)
            return
        for name in reversed(self.expand_path(path, recursive, maxdepth)):
            with contextlib.suppress(*((NotFound, IsFolder) if recursive else ())):  # gone with its files, or too deep
                self.rm_file(name)

    def cat_file(self, path: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        version = metadata.stat(self._url(path)).version
        part = range(version.size)[start:end]
        return span_reader.read([Span(self._url(path), part.start, len(part), version)])[0] if part else b""

    def cp_file(self, path1: str, path2: str, **_: Any) -> None:
        self._copy_one(self._url(path1), self._url(path2), _UNWATCHED)

    def get_file(self, rpath: str, lpath: Any, callback: Any = _UNWATCHED, outfile: Any = None, **more: Any) -> None:
        path_for("the destination", self._strip_protocol(rpath))
        if outfile or hasattr(lpath, "write"):
            super().get_file(rpath, lpath, callback=callback, outfile=outfile, **more)
        else:
            self._copy_one(self._url(rpath), os.fspath(lpath), callback)

    def put_file(self, lpath: str, rpath: str, callback: Any = _UNWATCHED, mode: str = "overwrite", **_: Any) -> None:
        if mode == "create" and self.exists(rpath):
            raise FileExistsError(f"{self._url(rpath)} exists.")
        self._copy_one(lpath, self._url(rpath), callback)

    def _copy_one(self, source: str, destination: str, callback: Any) -> None:
        with journal.watching(source, destination):
            entry = metadata.named_file(source)
            if entry:
                callback.set_size(entry.size)
                api.copy(source, destination, progress=False)
                callback.relative_update(entry.size)
            elif metadata.is_folder(source):
                operations.make_folder(destination)
            else:
                raise NotFound(f"{source} does not exist.")

    def open(self, path: str, mode: str = "rb", *others: Any, **options: Any) -> Any:
        if mode in ("w", "wt") and not others and not options.get("compression"):  # a plain wrapper would store half
            return operations.open(self._url(path), mode, *map(options.get, ("encoding", "errors", "newline")))
        return super().open(path, mode, *others, **options)

    def _open(self, path: str, mode: str = "rb", autocommit: bool = True, **_: Any) -> Any:
        if not autocommit and mode != "rb":
            raise NotImplementedError("obs:// has no transactions. Each file appears when it is closed.")
        if mode == "wb":
            return _Writer(operations.file_name(self._url(path)))
        return operations.open(self._url(path), mode) if mode == "rb" else File(self._url(path), mode)


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
