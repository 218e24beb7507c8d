"""Lets a job write to its datasets, while their sources and the shared cache stay as they are.

Whatever the job writes lands in its own folder at the dataset's path. In a private view, that folder is the upper layer
of a kernel overlay. Elsewhere it is filled with links to the dataset's files, and with copies of the small ones.
"""

from __future__ import annotations

import contextlib
import heapq
import json
import mimetypes
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from mslaunch.launcher.agent import write_hooks
from mslaunch.launcher.agent.collector import input_place
from mslaunch.launcher.agent.overlays import Overlay, Overlays, suits_overlay
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.base.settings import format_size
from mslaunch.storage.base.urls import as_prefix
from mslaunch.storage.mounts.mount import Mount
from mslaunch.storage.snapshots.writable import Layer, untouched_time
from mslaunch.storage.status import activity

MOST_COPIED = 10_000, 256 * 10**6  # files and bytes, for each dataset
MOST_FETCHED = 100, 16 * 10**6  # the same for a FUSE mount, where each copy is a download
_TEXT = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".list", ".lst", ".manifest", ".yaml", ".yml", ".log")


class WritableDatasets:
    def __init__(self, workspace: Workspace, note: Callable[[str], None]) -> None:
        self._workspace, self._note = workspace, note
        self._overlays = Overlays()
        self._folders: dict[str, Sequence[str]] = {}  # those of each dataset's snapshot, by the job's path
        self._filled = 0  # when all links and copies were there, by the file system's clock
        self.layers: dict[str, Layer] = {}  # by the path at which the script sees each

    def add(self, mounts: Mapping[str, Mount]) -> None:
        """Show each mount at the job's path that is its key. Call this once, when all are mounted."""
        workspace, wanted = self._workspace, {}
        for index, (path, mount) in enumerate(mounts.items()):
            upper, spool = workspace.clear(path), workspace.folder / f"spool/datasets/{index}"
            upper.mkdir()
            for name in mount.snapshot.folders:
                os.mkdir(f"{upper}/{name}")
            if workspace.view == "private" and suits_overlay(mount):
                wanted[path] = Overlay(str(mount.folder), str(upper), f"{spool}/work", f"{spool}/merged")
        mounted = self._overlays.mount(list(wanted.values()))
        workspace.namespaces = self._overlays.namespaces
        for index, (path, mount) in enumerate(mounts.items()):
            upper, linked_to = workspace.real(path), None
            if wanted.get(path) in mounted:
                workspace.add_writable(path, mount.folder, shown=Path(wanted[path].merged))
            else:
                linked_to = str(workspace.guarded(mount.folder, f"spool/datasets/{index}/source"))
                try:
                    with activity.waiting("datasets", f"linking {mount.url}"):
                        self._fill(upper, mount, linked_to)
                except OSError as error:
                    raise LaunchError(
                        f"{mount.url} could not be made writable, which here takes a link for each of its files: "
                        f"{error}. Move MSLAUNCH_WORK_DIR, or give the dataset `writable: false`."
                    ) from None
                workspace.add_writable(path, mount.folder, shown=upper)
            for name in ("", *mount.snapshot.folders):
                os.utime(f"{upper}/{name}", ns=(untouched_time(name),) * 2)
            self.layers[workspace.seen(path)] = Layer(workspace.seen(path), str(upper), linked_to)
            self._folders[path] = mount.snapshot.folders
            self._filled = upper.stat().st_ctime_ns

    def variables(self) -> dict[str, str]:
        if not self.layers:
            return {}
        sources = {path: layer.linked_to for path, layer in self.layers.items()}
        return {write_hooks.DATASETS: json.dumps(sources), write_hooks.VARIABLE: write_hooks.__file__}

    def close(self) -> None:
        self._overlays.close()
        for item in self._workspace.inputs:
            added = self._added(item.path) if item.path in self._folders else ()
            lost = [key for key in added if not input_place(item).is_result(os.path.basename(key))]
            if lost:
                more = f" and {len(lost) - 1:,} more files" if len(lost) > 1 else ""
                self._note(
                    f"The script added {min(lost)}{more} to {item.path}. Only model files are kept from there: "
                    "write other results to an output."
                )

    def _added(self, path: str) -> Iterator[str]:
        layer, known = self.layers[self._workspace.seen(path)], {"", *self._folders[path]}
        pending = [folder for folder in known if not layer.is_untouched(folder)]
        for folder in pending:
            with contextlib.suppress(OSError), os.scandir(f"{layer.upper}/{folder}") as entries:
                for entry in entries:
                    key = as_prefix(folder) + entry.name
                    if entry.is_dir(follow_symlinks=False) and key not in known:
                        pending.append(key)
                    elif entry.is_file(follow_symlinks=False) and entry.stat().st_mtime_ns > self._filled:
                        yield key

    def _fill(self, folder: Path, mount: Mount, linked_to: str) -> None:
        listed, view = mount.snapshot, self._workspace.view
        if view == "borrowed" and mount.mode == "local" and _can_be_changed(mount):
            self._note(f"Copying {mount.url}, so that the script cannot change it. A read-only one is not copied.")
            _check_room(mount, folder)
            copied = set(listed.keys)
        else:
            copied = _worth_copying(mount)
        # A hard link looks like a plain file to every program. In a private view, though, only a path can be guarded.
        links_hard = mount.mode in ("copy", "unpacked") and view != "private"
        for key in listed.keys:
            source, own = f"{mount.folder}/{key}", f"{folder}/{key}"
            if key in copied and os.path.isfile(source) and os.access(source, os.R_OK):
                write_hooks.copy_as_writable(source, own)
            elif not (links_hard and _link_hard(source, own)):
                os.symlink(f"{linked_to}/{key}", own)


def _link_hard(source: str, path: str) -> bool:
    with contextlib.suppress(OSError):  # The cache is on another disk.
        os.link(source, path)
        return True
    return False


def _worth_copying(mount: Mount) -> set[str]:
    """Any program can change a copy. Scripts mostly rewrite lists and labels, so images and sound come last."""
    listed, on_demand = mount.snapshot, mount.mode == "fuse"
    most_files, room = MOST_FETCHED if on_demand else MOST_COPIED
    media = tuple(
        suffix for suffix, kind in mimetypes.types_map.items() if kind.startswith(("image", "audio", "video"))
    )
    candidates = (
        (key.lower().endswith(media), listed.size(index), key)
        for index, key in enumerate(listed.keys)
        if not on_demand or key.lower().endswith(_TEXT)
    )
    chosen = set()
    for _, size, key in heapq.nsmallest(most_files, candidates):
        if size <= room:
            chosen.add(key)
            room -= size
    return chosen


def _can_be_changed(mount: Mount) -> bool:
    files = (f"{mount.folder}/{key}" for key in mount.snapshot.keys)
    return os.access(mount.folder, os.W_OK) or any(
        os.access(file, os.W_OK) or os.access(os.path.dirname(file), os.W_OK) for file in files
    )


def _check_room(mount: Mount, folder: Path) -> None:
    size, free = mount.snapshot.total_size, shutil.disk_usage(folder).free
    if size > free:
        raise LaunchError(
            f"{mount.url} has to be copied so that the script cannot change it, but it takes {format_size(size)} and "
            f"{folder} has {format_size(free)} free. Make the dataset read-only for this user."
        )
