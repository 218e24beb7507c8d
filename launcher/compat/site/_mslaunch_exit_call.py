"""Tells the agent that this Python process ended by calling `sys.exit`, which its log does not show.

`sitecustomize` runs this file in whatever Python the job uses, so it imports little and keeps to old syntax.
The note is JSON, with the fields of `launcher.records.failures.ExitCall`.
"""

import atexit
import builtins
import functools
import os
import sys
import time

_last_call = {}  # type: dict[str, object]


class _Remembering:
    """Stands for `sys.exit`. A function would become a method wherever a script puts it in a class."""

    def __init__(self, leave):  # type: ignore[no-untyped-def]
        functools.update_wrapper(self, leave)
        self._leave = leave

    def __call__(self, *arguments, **keywords):  # type: ignore[no-untyped-def]
        try:
            self._leave(*arguments, **keywords)
        except SystemExit as stop:
            threading = sys.modules.get("threading")
            if not threading or threading.current_thread() is threading.main_thread():  # Others end only themselves.
                _remember(stop, sys._getframe().f_back)
            raise

    def __reduce__(self):  # type: ignore[no-untyped-def]
        return "exit"


def _remember(stop, caller):  # type: ignore[no-untyped-def]
    """Keeps only plain values, since a frame would keep the script's files from being closed."""
    _last_call.clear()
    if caller and stop.code is not None and not (isinstance(stop.code, int) and stop.code == 0):
        _last_call.update(
            text=None if isinstance(stop.code, int) else str(stop.code),
            file=caller.f_code.co_filename,
            line=caller.f_lineno,
            is_handling=stop.__context__ is not None,
            time=time.time(),
        )


def _write(path, pid):  # type: ignore[no-untyped-def]
    # With `last_value`, the script caught the call and was then ended by an exception.
    if not _last_call or os.getpid() != pid or hasattr(sys, "last_value"):
        return
    import json

    # An ordinary lookup would make lazy modules import themselves.
    modules = [module for module in list(sys.modules.values()) if type(module) is type(sys)]
    files = [str(vars(module).get("__file__")) for module in modules]
    try:
        with open(path, "w") as file:
            json.dump(dict(_last_call, files=[_last_call["file"], *files]), file)
    except OSError:
        pass


def note_at_exit(path):  # type: ignore[no-untyped-def]
    try:
        os.remove(path)  # It is that of an earlier step of the command, which the shell got past.
    except OSError:
        pass
    sys.exit = _Remembering(sys.exit)
    for name in ("exit", "quit"):
        if hasattr(builtins, name):
            setattr(builtins, name, _Remembering(getattr(builtins, name)))
    atexit.register(_write, path, os.getpid())
