"""Tells the agent how this Python process ends, in case the shell that started it drops the exit code.

A launch script loses the code of `python train.py &` at a plain `wait`, and that of `python train.py | tee log` always.
`sitecustomize` runs this file in whatever Python the job uses, so it imports little and keeps to old syntax.

PID.start holds fields that end in a NUL byte: how the process was started, its parent's pid, the script that its parent
runs if that is a shell, where its standard output and standard error go, and its command line. PID.end gets the exit
code as one byte, and stays empty after a signal.
"""

import _signal
import os

_SIGINT_BIT = 1 << (_signal.SIGINT - 1)
_MOST_SCRIPT_BYTES = 1 << 20


def _read(path):  # type: ignore[no-untyped-def]
    with open(path, "rb") as file:
        return file.read()


def _how_started(parent):  # type: ignore[no-untyped-def]
    """None if the exit code is that of the job's own command. A shell makes whatever follows `&` ignore SIGINT."""
    ignored_by_parent = int(_read(parent + "/status").split(b"SigIgn:")[1].split()[0], 16)
    if ignored_by_parent & _SIGINT_BIT:
        return b"in a background shell"
    if _signal.getsignal(_signal.SIGINT) == _signal.SIG_IGN:
        return b"in the background"
    if os.getsid(0) == os.getpid() or b"\0-c\0" in _read(parent + "/cmdline"):
        return None
    return b"in the foreground"


def _shell_script(parent):  # type: ignore[no-untyped-def]
    """The agent needs the script's text to judge an exit code, and a short script can end before the agent looks."""
    try:
        words = _read(parent + "/cmdline").split(b"\0")
        if not words[0].endswith(b"sh"):
            return b""
        # The shell may have changed folder since. Its environment, as seen from outside, is the one it began with.
        folder = (b"\0" + _read(parent + "/environ")).partition(b"\0PWD=")[2].partition(b"\0")[0]
        paths = [os.path.join(folder, word) for word in words[1:] if not word.startswith(b"-")]
        with open(next(filter(os.path.isfile, paths)), "rb") as file:
            return file.read(_MOST_SCRIPT_BYTES).replace(b"\0", b"")
    except (OSError, StopIteration):
        return b""


def _write_code_at_exit(path):  # type: ignore[no-untyped-def]
    """Python's `atexit` is not told the code, but the C library's `on_exit` is: it calls `fputc(code, file)`."""
    import ctypes

    libc = ctypes.CDLL(None)
    libc.fopen.restype = ctypes.c_void_p
    file = libc.fopen(os.fsencode(path), b"ae")
    if not file or libc.on_exit(libc.fputc, ctypes.c_void_p(file)):
        raise OSError(path)
    pid = os.getpid()

    def wrap(name):  # type: ignore[no-untyped-def]
        original = getattr(os, name)

        def leave(*arguments, **keywords):  # type: ignore[no-untyped-def]
            if os.getpid() == pid and os.path.exists(path):
                with open(path, "ab") as end:
                    end.write(bytes([arguments[0] & 255 if name == "_exit" and arguments else 0]))
            return original(*arguments, **keywords)

        setattr(os, name, leave)

    for name in ("_exit", "execv", "execve"):  # These end the process without the C library's exit handlers.
        wrap(name)


def write_note(folder):  # type: ignore[no-untyped-def]
    try:
        parent_pid = str(os.getppid())
        parent = "/proc/" + parent_pid
        started = _how_started(parent)
        if started is None:
            return
        note = os.path.join(folder, str(os.getpid()))
        _write_code_at_exit(note + ".end")
        streams = [os.readlink(b"/proc/self/fd/" + number) for number in (b"1", b"2")]
        with open(note + ".draft", "wb") as file:
            fields = [started, parent_pid.encode(), _shell_script(parent), *streams, _read("/proc/self/cmdline")]
            file.write(b"\0".join(fields))
        os.rename(note + ".draft", note + ".start")
    except (OSError, AttributeError, ImportError):  # This system has no /proc, no `on_exit` or no ctypes.
        pass
