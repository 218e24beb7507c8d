"""The local disk as a store. A key is an absolute path without its first slash, and files have no ETag."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Callable, Iterable, Sequence

from mslaunch.storage.base import disk
from mslaunch.storage.base.spans import Version
from mslaunch.storage.errors import NotFound
from mslaunch.storage.stores.protocol import Details, Entry, Page


class LocalStore:
    name = identity = ""  # so that f"{name}/{key}" is the path
    answered = tamper_proof = on_disk = True

    async def list_page(self, prefix: str, marker: str = "", shallow: bool = False, limit: int = 1000) -> Page:
        """All in one page. Every folder is listed as if it had a marker."""
        folder = prefix[: prefix.rfind("/") + 1]
        if not os.path.isdir(f"/{folder}"):
            return Page([], [], None)
        page = Page([Entry(folder)] if folder == prefix else [], [], None)
        if limit == 1 and page.entries:
            return page
        for name in disk.children(f"/{folder}") if shallow else disk.walk(f"/{folder}"):
            key = folder + name
            if not key.startswith(prefix):
                continue
            if not key.endswith("/"):
                with contextlib.suppress(FileNotFoundError):  # It was removed after the folder was read.
                    status = os.stat(f"/{key}", follow_symlinks=os.path.exists(f"/{key}"))  # Broken links count too.
                    page.entries.append(Entry(key, status.st_size, "", status.st_mtime))
            elif shallow:
                page.folders.append(key)
            else:
                page.entries.append(Entry(key))
        return page

    async def stat(self, key: str) -> Details:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            status = os.stat(f"/{key}")
            if not stat.S_ISDIR(status.st_mode):
                return Details(Version(status.st_size, ""), status.st_mtime)
        raise NotFound(f"/{key} does not exist.")

    async def get(self, key: str, etag: str = "", part: range | None = None) -> tuple[bytes, Details]:
        details = await self.stat(key)
        with open(f"/{key}", "rb", buffering=0) as file:
            return file.readall() if part is None else disk.read_exactly(file.fileno(), part, f"/{key}"), details

    async def stream(self, key: str, etag: str, part: range, write: Callable[[bytes], object]) -> None:
        write((await self.get(key, etag, part))[0])

    async def put(self, key: str, data: bytes, md5: bytes) -> None:
        if key.endswith("/"):
            os.makedirs(f"/{key[:-1]}", exist_ok=True)
        else:
            await self.put_pieces(key, lambda: [data])

    async def put_pieces(self, key: str, pieces: Callable[[], Iterable[bytes]]) -> None:
        with disk.Staged.alone(os.path.realpath(f"/{key}")) as staged:
            staged.file.writelines(pieces())
            staged.commit()

    async def delete(self, keys: Sequence[str]) -> None:
        """A folder goes after its files, and only if that leaves it empty. A link is removed, never followed."""
        for key in sorted(keys, reverse=True):
            with contextlib.suppress(FileNotFoundError):
                if not key.endswith("/"):
                    os.unlink(f"/{key}")
                elif not os.listdir(f"/{key}"):
                    os.rmdir(f"/{key}")
