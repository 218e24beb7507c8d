"""Kernel overlays of a node's datasets. They are mounted once, so that all ranks see each other's files."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mslaunch.launcher.agent import private_view
from mslaunch.storage.mounts.mount import Mount

_UNMAPPED_USER = 65534  # Root of a user namespace sees other users' files as this one's.


class Overlay(NamedTuple):
    lower: str
    upper: str
    work: str
    merged: str


def suits_overlay(mount: Mount) -> bool:
    """An overlay hides mounts inside a folder, lets writes follow its links, and cannot change other users' files."""
    if mount.mode != "local":
        return True
    device, user = os.stat(mount.folder).st_dev, os.geteuid()
    for name in ("", *mount.snapshot.folders):
        with os.scandir(mount.folder / name) as found:
            entries = list(found)
        if any(entry.is_symlink() for entry in entries):
            return False
        for status in (os.stat(mount.folder / name), *(entry.stat() for entry in entries[:1])):
            is_own = (status.st_uid, status.st_gid) == (user, os.getegid()) if user else status.st_uid != _UNMAPPED_USER
            if status.st_dev != device or not is_own:
                return False
    return True


class Overlays:
    """The mounts are in namespaces of their own, which last while this process or a rank holds them."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self._mounted: list[Overlay] = []

    @property
    def namespaces(self) -> list[str]:
        """What a rank joins, in this order, to find the overlays."""
        return [f"/proc/{os.getpid()}/fd/{descriptor}" for descriptor in self._descriptors]

    def mount(self, wanted: Sequence[Overlay]) -> list[Overlay]:
        """Returns those that the kernel took."""
        if not wanted:
            return []
        for overlay in wanted:
            os.makedirs(overlay.work)
            os.makedirs(overlay.merged)
        command = [sys.executable, "-I", "-S", private_view.__file__, "--overlays", json.dumps(wanted)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as helper:
            assert helper.stdout
            taken = json.loads(helper.stdout.readline() or "[]")
            with contextlib.suppress(OSError):  # Where /proc is closed to us, no rank could join either.
                for kind in ("user", "mnt") if taken else ():
                    theirs = f"/proc/{helper.pid}/ns/{kind}"
                    if not os.path.samefile(theirs, f"/proc/self/ns/{kind}"):
                        self._descriptors.append(os.open(theirs, os.O_RDONLY))
                self._mounted = [wanted[index] for index in taken]
        return self._mounted

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())
        for overlay in self._mounted:
            for folder in ("work", "work/incompat", "work/incompat/volatile"):
                with contextlib.suppress(OSError):  # The kernel makes these with no permissions, so rmtree would fail.
                    Path(overlay.work, folder).chmod(0o700)
