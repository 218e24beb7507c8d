"""`moxing` for a script whose Python is too old for mslaunch. This file keeps to the syntax of Python 3.7.

Each call of `moxing.file` runs this file as a script in the agent's interpreter, which does the work with the real
`mslaunch.storage.mox`. A process for each call is slow, but it is safe across threads and forks.
"""

from __future__ import annotations

import builtins
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType, SimpleNamespace
from typing import Any

_PROTOCOL = 4  # the newest that Python 3.7 reads
_CALLS = (
    *("append", "append_remote", "copy", "copy_parallel", "exists", "get_size", "glob", "is_directory"),
    *("list_directory", "make_dirs", "mk_dir", "read", "remove", "rename", "stat", "walk", "write"),
)
_REFUSED = ("File", "scan_dir", "shift")  # These hold state in the calling process.
_ERRORS = {
    "MoxFileNotExistsException": type("MoxFileNotExistsException", (FileNotFoundError,), {}),
    "MoxFileNameDuplicateException": type("MoxFileNameDuplicateException", (OSError,), {}),
    "MoxFileReadException": type("MoxFileReadException", (OSError,), {}),
    "MoxFileRespException": type("MoxFileRespException", (OSError,), {}),
}
_set_auth_calls: list[tuple[str, list[Any], dict[str, Any]]] = []


def moxing_spec() -> ModuleSpec | None:
    """None if this Python has the platform's own moxing, or if no agent is there to do the work."""
    own = PathFinder.find_spec("moxing")
    folders = (own.submodule_search_locations or []) if own else []
    if any(os.path.isdir(os.path.join(folder, "framework")) for folder in folders):
        return None
    if "_MSLAUNCH_AGENT_PYTHON" not in os.environ:
        return None
    return ModuleSpec("moxing", _Loader(), is_package=True)  # type: ignore[arg-type]


class _Loader:
    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, moxing: ModuleType) -> None:
        file = ModuleType("moxing.file")
        vars(file).update(_ERRORS, set_auth=_set_auth, file_io=file, __path__=[])
        vars(file).update({name: partial(_call, name) for name in _CALLS})
        vars(file).update({name: partial(_refuse, name) for name in _REFUSED})
        vars(moxing).update(file=file, framework=moxing)
        sys.modules["moxing.framework"] = moxing
        for name in ("moxing.file", "moxing.framework.file", "moxing.framework.file.file_io"):
            sys.modules[name] = file


def _refuse(name: str, *args: Any, **options: Any) -> None:
    raise NotImplementedError(
        f"mox.file.{name} needs Python 3.9 or later, and {sys.executable} is older. "
        "Use mox.file.copy, read, write or list_directory, or an image with a newer Python."
    )


def _set_auth(*args: Any, **options: Any) -> None:
    """Checked now, and repeated before each later call."""
    _call("set_auth", *args, **options)
    _set_auth_calls.append(("set_auth", list(args), options))


def _plain(value: Any) -> Any:
    """Paths become text and iterators become lists, so that another interpreter can unpickle them."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (list, tuple, set, Iterator)):
        return [_plain(each) for each in value]
    return value


def _call(name: str, *args: Any, **options: Any) -> Any:
    calls = [*_set_auth_calls, (name, _plain(args), {key: _plain(value) for key, value in options.items()})]
    # The script's own PYTHONPATH and PYTHONHOME are for its version of Python.
    env = dict(os.environ, PYTHONPATH=os.path.dirname(__file__))
    env.pop("PYTHONHOME", None)
    command = [env["_MSLAUNCH_AGENT_PYTHON"], __file__]
    done = subprocess.run(command, input=pickle.dumps(calls, _PROTOCOL), stdout=subprocess.PIPE, env=env)
    if done.returncode:
        raise OSError(f"mox.file.{name} failed: {command[0]}, which does its work, ended with {done.returncode}.")
    error_name, result = pickle.loads(done.stdout)
    if error_name:
        error = (_ERRORS.get(error_name) or getattr(builtins, error_name))(result.text)
        vars(error).update(resp=result.resp)
        raise error
    return iter(result) if name == "walk" else result


def _answer() -> tuple[str | None, Any]:
    """The agent's side of `_call`."""
    from mslaunch.storage.mox import file

    try:
        for name, args, options in pickle.load(sys.stdin.buffer):
            result = getattr(file, name)(*args, **options)
        if name == "stat":
            return None, SimpleNamespace(**result._asdict())
        return None, list(result) if name == "walk" else result
    except Exception as error:
        kinds = [kind.__name__ for kind in type(error).__mro__]
        # The constructors of the Unicode errors take more than a text, so those travel as ValueError.
        known = [kind for kind in kinds if kind in _ERRORS or (hasattr(builtins, kind) and "Unicode" not in kind)]
        return known[0], SimpleNamespace(text=str(error), resp=getattr(error, "resp", None))


if __name__ == "__main__":
    pickle.dump(_answer(), sys.stdout.buffer, _PROTOCOL)
