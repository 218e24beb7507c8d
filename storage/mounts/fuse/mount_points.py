"""Finding and detaching our mounts, also those whose server is dead."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import os
import re
import shutil
import subprocess

NAME = "mslaunch"
TEMPORARY = "mslaunch-mount-"
MNT_DETACH = 2


def helper() -> str | None:
    """The program through which users other than root mount and unmount."""
    return shutil.which("fusermount3") or shutil.which("fusermount")


def ours() -> list[str]:
    try:
        with open("/proc/self/mounts", "rb") as table:
            rows = [line.split(b" ") for line in table]
    except FileNotFoundError:
        return []
    paths = (row[1] for row in rows if row[2] == f"fuse.{NAME}".encode())
    return [os.fsdecode(re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), path)) for path in paths]


def detach(folder: str) -> None:
    """Unmount, even while programs have files open in the folder."""
    refused = folder in ours() and ctypes.CDLL(None).umount2(os.fsencode(folder), MNT_DETACH) != 0
    program = helper()
    if refused and program:
        subprocess.run([program, "-u", "-z", "-q", "--", folder], timeout=60, capture_output=True)
    if os.path.basename(folder).startswith(TEMPORARY):
        with contextlib.suppress(OSError):  # Left in place, it would look like a dataset with no files.
            os.rmdir(folder)


def detach_dead(chosen: str | None) -> None:
    """Unmount what killed processes left mounted, at `chosen` or in a temporary folder."""
    for folder in ours():
        owner = re.match(rf"{TEMPORARY}(\d+)-", os.path.basename(folder))
        # The mount of a suspended job would never answer, so one whose owner lives is not asked.
        if folder == chosen or (owner and not os.path.exists(f"/proc/{owner[1]}")):
            try:
                os.statvfs(folder)
            except OSError as error:
                # The kernel aborts a request that was already waiting when the server's last thread ended.
                if error.errno in (errno.ENOTCONN, errno.ECONNABORTED):
                    detach(folder)
