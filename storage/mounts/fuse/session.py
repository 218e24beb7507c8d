"""Starts a mount's server and watches it. Each of the two unmounts when the other dies.

The server is a process of its own, since one that forks, or holds the GIL, while reading its own mount would deadlock.
"""

from __future__ import annotations

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from mslaunch.storage.base import settings
from mslaunch.storage.errors import StorageError
from mslaunch.storage.mounts.fuse import mount_points

READY = "mounted"
DEVICE = "/dev/fuse"
START_SECONDS, STOP_SECONDS = 60, 10
_MAIN = (
    "import sys; sys.path[:] = sys.argv[4:]; import mslaunch.storage.mounts.fuse.server as s; s.main(*sys.argv[1:4])"
)

log = logging.getLogger("mslaunch.storage")


class NoFuse(StorageError):
    """This machine, or this user, cannot mount. The text is the reason alone."""


class Session:
    """A snapshot mounted on `folder`, or on a temporary folder, until `close`."""

    def __init__(self, snapshot_file: Path, folder: str | None) -> None:
        if not os.access(DEVICE, os.R_OK | os.W_OK):
            raise NoFuse(f"this user may not open {DEVICE}" if os.path.exists(DEVICE) else f"there is no {DEVICE}")
        # Not in the cache's folder, where `du` or a backup would fetch the whole dataset.
        self.folder = folder or os.path.realpath(tempfile.mkdtemp(prefix=f"{mount_points.TEMPORARY}{os.getpid()}-"))
        self._owner, self._ready, self._closing = os.getpid(), False, False
        self._settled, self._said = threading.Event(), list[str]()
        self._server = subprocess.Popen(
            [sys.executable, "-c", _MAIN, snapshot_file, self.folder, str(self._owner), *map(str, sys.path)],
            env=settings.child_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,  # out of reach of Ctrl-C, and of a kill of the owner's group
        )
        self._watcher = threading.Thread(target=self._watch, name="mslaunch-mount", daemon=True)
        self._watcher.start()
        try:
            self._settled.wait(START_SECONDS)
            if not self._ready:
                raise NoFuse("; ".join(self._said[-2:]) or "its server did not start")
        except BaseException:
            self.close()
            raise

    def wait(self) -> None:
        """Until somebody else ends the mount."""
        while self._watcher.is_alive():
            self._watcher.join(1)
        if self._server.returncode:
            raise StorageError(f"The server of {self.folder} died, so the folder was unmounted. Mount it again.")

    def close(self) -> None:
        if os.getpid() != self._owner:
            return
        self._closing = True
        with contextlib.suppress(subprocess.TimeoutExpired):
            assert self._server.stdin
            with contextlib.suppress(OSError), self._server.stdin as pipe:
                pipe.write(b"\n")
            self._server.wait(STOP_SECONDS)
        self._server.kill()
        self._watcher.join(STOP_SECONDS)

    def _watch(self) -> None:
        assert self._server.stdout
        with self._server.stdout as lines:
            for line in (os.fsdecode(line).strip() for line in lines):
                if self._ready:
                    log.warning(line)
                elif line == READY:
                    self._ready = True
                    self._settled.set()
                else:
                    self._said.append(line)
        if self._server.wait() and self._ready and not self._closing:
            log.error(
                f"The server of the mount at {self.folder} died. Its files can no longer be read. "
                "Mount it again, or resume the job."
            )
        mount_points.detach(self.folder)
        self._settled.set()
