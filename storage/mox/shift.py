"""`shift`: makes the standard library's file calls accept s3:// and obs:// URLs. Other paths work as before."""

import builtins
import functools
import glob
import io
import os
import shutil
from collections.abc import Callable
from typing import Any

from mslaunch.storage.base.urls import join
from mslaunch.storage.errors import IsFolder
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.mox import folders
from mslaunch.storage.mox.contents import File
from mslaunch.storage.mox.transfer import copy, rename
from mslaunch.storage.transfer import api

_PATH_ARGUMENTS = ("file", "path", "name", "filename", "pathname", "top", "s", "src", "dst")


def _is_url(value: object) -> bool:
    path = os.fspath(value) if isinstance(value, os.PathLike) else value
    return isinstance(path, str) and path[:5].lower().startswith(("s3:/", "obs:/"))


class _Shifted:
    """Replaces one call. It is an object, because a function would become a method when stored in a class."""

    def __init__(self, original: Callable[..., Any], remote: Callable[..., Any], paths: int, home: str) -> None:
        functools.update_wrapper(self, original)
        self._original, self._remote, self._paths = original, remote, paths
        self.__module__, _, self._name = home.rpartition(".")

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        paths = (*arguments[: self._paths], *map(options.get, _PATH_ARGUMENTS if options else ()))
        return (self._remote if any(map(_is_url, paths)) else self._original)(*arguments, **options)

    def __reduce__(self) -> str:
        return self._name


def _open(
    file: str, mode: str = "r", buffering: int = -1, encoding: Any = None, errors: Any = None, newline: Any = None
) -> File:
    return File(file, mode, None if encoding == "locale" else encoding, errors, newline)


def _refuse_existing(path: str) -> None:
    if folders.exists(path):
        raise FileExistsError(f"{path} exists.")


def _makedirs(name: str, mode: int = 0o777, exist_ok: bool = False) -> None:
    if not exist_ok:
        _refuse_existing(name)
    folders.make_dirs(name)


def _mkdir(path: str, mode: int = 0o777) -> None:
    _refuse_existing(path)
    folders.mk_dir(path)


def _remove(path: str) -> None:
    if folders.stat(path).is_directory:
        raise IsFolder(f"{path} is a folder. Remove it with shutil.rmtree.")
    folders.remove(path)


def _rename(src: str, dst: str) -> None:
    rename(src, dst)


def _copyfile(src: str, dst: str, *, follow_symlinks: bool = True) -> str:
    into_folder = folders.is_directory(dst)
    copy(src, dst)
    return join(dst, os.path.basename(src)) if into_folder else dst


def _copytree(src: str, dst: str, *, dirs_exist_ok: bool = False) -> str:
    if not dirs_exist_ok:
        _refuse_existing(dst)
    api.copy(os.fspath(src) + "/", dst)
    return dst


def _rmtree(path: str, ignore_errors: bool = False) -> None:
    try:
        operations.remove(os.fspath(path) + "/", recursive=True)
    except OSError:
        if not ignore_errors:
            raise


_REMOTE: dict[Any, dict[str, Callable[..., Any]]] = {
    builtins: {"open": _open},
    io: {"open": _open},
    glob: {"glob": lambda pathname, *, recursive=False: folders.glob(pathname, recursive)},
    os: {
        "listdir": lambda path: folders.list_directory(path),
        "makedirs": _makedirs,
        "mkdir": _mkdir,
        "remove": _remove,
        "unlink": _remove,
        "rename": _rename,
        "replace": _rename,
        "scandir": lambda path: folders.scan_dir(path),
        "stat": lambda path, *, follow_symlinks=True: folders.stat(path).as_os(),
        "walk": lambda top, *others, **options: folders.walk(top, *others, **options),
    },
    # The originals would take an outage for a missing file.
    os.path: {
        "exists": lambda path: folders.exists(path),
        "getsize": lambda filename: folders.get_size(filename),
        "isdir": lambda s: folders.is_directory(s),
        "isfile": lambda path: metadata.named_file(path) is not None,
    },
    shutil: {"copy": _copyfile, "copy2": _copyfile, "copyfile": _copyfile, "copytree": _copytree, "rmtree": _rmtree},
}
_TWO_PATHS = (_rename, _copyfile, _copytree)


def shift(source: str = "os", target: str = "mox") -> None:
    """Make `open` and the file calls of `os`, `glob` and `shutil` accept URLs, for the rest of this process.

    Those are `listdir`, `makedirs`, `mkdir`, `remove`, `unlink`, `rename`, `replace`, `scandir`, `stat` and `walk` of
    `os`; `exists`, `getsize`, `isdir` and `isfile` of `os.path`; `glob.glob`; and `copy`, `copy2`, `copyfile`,
    `copytree` and `rmtree` of `shutil`. Native code, and names that were imported earlier, are not reached.
    """
    if (source, target) != ("os", "mox"):
        raise ValueError(f"mox.file.shift: only shift('os', 'mox') is known, not shift({source!r}, {target!r}).")
    if isinstance(os.stat, _Shifted):
        return
    for module, calls in _REMOTE.items():
        for name, remote in calls.items():
            original = getattr(module, name)
            shifted = _Shifted(original, remote, 2 if remote in _TWO_PATHS else 1, f"{module.__name__}.{name}")
            setattr(module, name, shifted)
            for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):  # shutil looks here
                if original in able:
                    able.add(shifted)
