"""Local folders: walking them, and replacing a file in one step."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import random
import stat
from collections.abc import Iterator
from typing import BinaryIO

from mslaunch.storage.errors import Changed, IsFolder, NotFound, Refused

STAGING_SUFFIX = ".mslaunch-part"
BUFFER = 8192

_tags = random.Random()  # Using the global generator would disturb the user's seeded numbers.
_staging: dict[str, object] = {}  # File locks do not keep a process's own threads apart, so this does.


def walk(folder: str, leftovers: list[str] | None = None, follow_links: bool = True) -> Iterator[str]:
    """The relative path of every file and folder, in byte order, a folder's ending in a slash. No file is stat-ed.

    A link to a folder is followed unless it leads back to one of its own parents. Half-written files of ours are left
    out, and added to `leftovers`.
    """

    def descend(prefix: str, parents: frozenset[tuple[int, int]]) -> Iterator[str]:
        status = os.stat(f"{folder}/{prefix}")
        identity = (status.st_dev, status.st_ino)
        if identity in parents:
            return
        names = _names(f"{folder}/{prefix}", follow_links)
        if prefix:
            yield prefix
        for name in names:
            if name == "lost+found/" and not os.access(f"{folder}/{prefix}{name}", os.R_OK):
                continue  # the file system's own, at the top of a disk
            if name[-1] == "/":
                with contextlib.suppress(FileNotFoundError):  # removed since its parent was read
                    yield from descend(prefix + name, parents | {identity})
            elif not name.endswith(STAGING_SUFFIX):
                yield prefix + name
            elif leftovers is not None:
                leftovers.append(f"{folder}/{prefix}{name}")

    if not os.path.exists(folder):
        raise NotFound(f"{folder} does not exist.")
    return descend("", frozenset())


def children(folder: str) -> list[str]:
    return [name for name in _names(folder, True) if not name.endswith(STAGING_SUFFIX)]


def _names(folder: str, follow_links: bool) -> list[str]:
    with os.scandir(folder) as entries:
        names = [entry.name + "/" if _is_folder(entry, follow_links) else entry.name for entry in entries]
    return sorted(names, key=None if "".join(names).isascii() else os.fsencode)


def _is_folder(entry: os.DirEntry[str], follow_links: bool) -> bool:
    try:
        return entry.is_dir(follow_symlinks=follow_links)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        return False


def read_range(descriptor: int, part: range) -> bytes:
    """The bytes of `part`, or fewer if the file ends first."""
    data = os.pread(descriptor, len(part), part.start)
    while len(data) < len(part):  # One call reads 2 GB at most.
        more = os.pread(descriptor, len(part) - len(data), part.start + len(data))
        if not more:
            break
        data += more
    return data


def read_exactly(descriptor: int, part: range, name: str) -> bytes:
    data = read_range(descriptor, part)
    if len(data) < len(part):
        raise shrank(name)
    return data


def shrank(name: str) -> Changed:
    return Changed(f"{name} shrank while it was read. Try again once it is written.")


def write_new(path: str, data: bytes) -> bool:
    """Create a small file in fewer system calls than `Staged` needs. On False, use `Staged`, which reports errors.

    The temporary name is random, so it needs no lock. After a crash, the next copy of the folder removes it.
    """
    hidden = f"{path[: path.rfind('/')]}/.{_tags.getrandbits(80):x}{STAGING_SUFFIX}"
    try:
        descriptor = os.open(hidden, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666)
    except OSError:
        return False
    try:
        try:
            written = os.write(descriptor, data)
        finally:
            os.close(descriptor)
        if written == len(data) and not os.access(path, os.F_OK):
            os.rename(hidden, path)
            return True
    except OSError:
        pass
    with contextlib.suppress(FileNotFoundError):
        os.unlink(hidden)
    return False


class Staged:
    """A hidden file beside `path` that takes its place on `commit`.

    Its name is fixed and it is locked, so a rerun after a crash finds it, and two writers never share it.
    """

    def __init__(self, path: str, hidden: str, file: BinaryIO, size: int) -> None:
        self.path, self._hidden, self.file, self.size_found = path, hidden, file, size

    def __enter__(self) -> Staged:
        return self

    def __exit__(self, *_: object) -> None:
        """Whatever was neither committed nor kept with `close` is thrown away."""
        self.discard()

    @classmethod
    def take(cls, path: str, attempt: int = 0) -> Staged | None:
        """Lock the hidden file for `path`; None if another writer has it. Each `attempt` uses another name."""
        folder, _, name = path.rpartition("/")
        tag = hashlib.sha256(os.fsencode(name + "/" * attempt)).hexdigest()[:20]
        try:
            return cls._lock(path, f"{folder}/.{tag}{STAGING_SUFFIX}")
        except OSError as error:
            if str(error.filename).endswith(STAGING_SUFFIX):  # the hidden name means nothing to the user
                error.filename = path
            raise

    @classmethod
    def alone(cls, path: str) -> Staged:
        """An empty hidden file for `path`, without waiting for other writers. The last to commit wins."""
        attempt = 0
        while not (staged := cls.take(path, attempt)):
            attempt += 1
        staged.cut_to(0)
        return staged

    @classmethod
    def remove_if_abandoned(cls, hidden: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # Never create it: `write_new` could then rename an empty file.
            staged = cls._lock("", hidden, create=False)
            if staged:
                staged.discard()

    @classmethod
    def _lock(cls, path: str, hidden: str, create: bool = True) -> Staged | None:
        from mslaunch.storage.base.locks import try_lock  # It imports asyncio, which local reads do without.

        mine = object()
        if _staging.setdefault(hidden, mine) is not mine:
            return None
        with contextlib.ExitStack() as undo:
            undo.callback(_staging.pop, hidden)
            descriptor = _create(hidden) if create else os.open(hidden, os.O_RDWR | os.O_NOFOLLOW)
            file = undo.enter_context(open(descriptor, "r+b", BUFFER))
            if try_lock(descriptor):
                status = os.fstat(descriptor)
                with contextlib.suppress(FileNotFoundError):  # Its last holder may have just renamed it.
                    if os.path.samestat(status, os.stat(hidden)):
                        undo.pop_all()
                        return cls(path, hidden, file, status.st_size)
        return None

    def cut_to(self, size: int) -> None:
        if size != self.size_found:  # ext4 writes a truncated file out when it is closed, which is slow
            self.file.truncate(size)

    def commit(self, mode: int | None = None) -> None:
        try:
            self.file.flush()
            with contextlib.suppress(FileNotFoundError):
                old = os.stat(self.path)
                if stat.S_ISDIR(old.st_mode):
                    raise IsFolder(f"{self.path} is a folder, so a file cannot be written in its place.")
                if not stat.S_ISREG(old.st_mode):
                    raise Refused(f"{self.path} is a pipe, a socket or a device, and is not replaced. Name a file.")
                mode = old.st_mode if mode is None else mode
                os.fsync(self.file.fileno())  # a power cut must not leave an empty file where a good one was
            if mode is not None:
                os.fchmod(self.file.fileno(), mode & 0o777)
            os.replace(self._hidden, self.path)
        except BaseException:
            self.discard()
            raise
        self.close()

    def discard(self) -> None:
        if not self.file.closed:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._hidden)
            self.close()

    def close(self) -> None:
        """Unlock the hidden file and keep it, so that the next try can resume."""
        if not self.file.closed:
            with contextlib.suppress(OSError):  # The disk is full, and the caller has already seen that error.
                self.file.close()
            del _staging[self._hidden]


def _create(path: str) -> int:
    flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        os.makedirs(path.rpartition("/")[0], exist_ok=True)
        return os.open(path, flags, 0o666)


os.register_at_fork(after_in_child=_staging.clear)
os.register_at_fork(after_in_child=_tags.seed)
