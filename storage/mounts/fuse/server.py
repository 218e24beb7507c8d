"""The process that serves one mount, until its owner asks it to end, or dies."""

import os
import select
import signal
import sys
import threading

from mslaunch.storage.mounts.fuse import mount_points
from mslaunch.storage.mounts.fuse.session import READY
from mslaunch.storage.mounts.fuse.view import MountView
from mslaunch.storage.snapshots.snapshot import Snapshot

CACHED_SECONDS = 86_400  # a snapshot never changes


class _Announcing(MountView):
    def init(self, path: str) -> None:
        print(READY, flush=True)


def _serve(snapshot_file: str, folder: str) -> None:
    try:
        import mfusepy

        mfusepy.FUSE(
            _Announcing(Snapshot.map_file(snapshot_file)),
            folder,
            foreground=True,
            ro=True,
            fsname=mount_points.NAME,
            subtype=mount_points.NAME,
            auto_unmount=bool(mount_points.helper()),  # for when this process is killed together with its owner
            kernel_cache=True,
            attr_timeout=CACHED_SECONDS,
            entry_timeout=CACHED_SECONDS,
        )
    except RuntimeError:  # libfuse has printed the reason
        os._exit(1)
    except Exception as error:
        print(error, flush=True)
        os._exit(1)
    os._exit(0)  # somebody unmounted it


def main(snapshot_file: str, folder: str, owner: str) -> None:
    # A scheduler signals every process of a job, and the script still reads during its grace period.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_serve, args=(snapshot_file, folder), daemon=True).start()
    # The owner's forked children may keep the pipe open after it has died.
    while os.getppid() == int(owner) and not select.select([sys.stdin], [], [], 1)[0]:
        pass
    mount_points.detach(folder)
    os._exit(0)
