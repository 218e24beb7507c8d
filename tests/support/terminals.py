"""A command on a real pseudo-terminal, and someone who types at it."""

import contextlib
import fcntl
import os
import re
import select
import struct
import subprocess
import sys
import termios
import time

_TAKE_TERMINAL = (
    "import fcntl, os, signal, sys, termios; os.setsid(); fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "signal.signal(signal.SIGINT, signal.SIG_DFL); signal.signal(signal.SIGHUP, signal.SIG_DFL); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


class Terminal:
    """Runs `python ARGUMENTS`. `wrap` turns that command line into the one for another machine."""

    def __init__(self, *arguments, wrap=lambda *words: words, env=None):
        self._master, slave = os.openpty()
        self.resize(24, 200)
        self.first_settings = self.settings()
        command = wrap(sys.executable, "-c", _TAKE_TERMINAL, *map(str, arguments))
        env = {**(env or os.environ), "TERM": "dumb", "NO_COLOR": "1"}
        self.process = subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=env)
        os.close(slave)
        self._shown, self._seen = b"", 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()

    @property
    def shown(self):
        return self._shown.decode(errors="replace")

    def settings(self):
        return termios.tcgetattr(self._master)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, pattern):
        """Wait for output that fits `pattern`, after that of the last call."""
        deadline = time.monotonic() + 120
        while True:
            found = re.compile(pattern).search(self.shown, self._seen)
            if found:
                self._seen = found.end()
                return found
            assert self._read(deadline), f"No {pattern!r} in:\n{self.shown}"

    def exit_code(self):
        deadline = time.monotonic() + 120
        while self._read(deadline):
            pass
        return self.process.wait(30)

    def close(self):
        """As when its window is closed."""
        if self._master is not None:
            os.close(self._master)
        self._master = None

    def _read(self, deadline):
        block = b""
        with contextlib.suppress(OSError):  # This is how Linux says that the other side has closed.
            if select.select([self._master], [], [], max(0, deadline - time.monotonic()))[0]:
                block = os.read(self._master, 1 << 16)
        self._shown += block
        return bool(block)
