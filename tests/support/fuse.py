"""Whether this machine can mount, and a way to run a command where it cannot."""

import os
from pathlib import Path

import pytest

from mslaunch.storage.mounts.fuse import mount_points

needs_fuse = pytest.mark.skipif(
    not (os.access("/dev/fuse", os.R_OK | os.W_OK) and mount_points.helper()), reason="needs /dev/fuse and fuse3"
)

# A prefix for a command: in a namespace of its own, /dev/fuse is another device.
WITHOUT_FUSE = [
    *("unshare", "--map-root-user", "--mount", "sh", "-c"),
    '[ ! -e /dev/fuse ] || mount --bind /dev/null /dev/fuse; exec "$@"',
    "sh",
]


def is_mounted(folder):
    return (
        f" {folder} ".replace(str(folder), str(folder).replace(" ", r"\040")) in Path("/proc/self/mounts").read_text()
    )
