"""Lets a job write to its datasets, while their sources and the shared cache stay as they are.

Whatever the job writes lands in its own folder at the dataset's path. In a private view, that folder is the upper layer
of a kernel overlay. Elsewhere it is filled with links to the dataset's files, and with copies of the small ones
and of all that a program could change through a link.
"""

from __future__ import annotations

import contextlib
import functools
import heapq
import itertools
import json
import mimetypes
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mslaunch.launcher.agent import write_hooks
from mslaunch.launcher.agent.collector import input_place
from mslaunch.launcher.agent.overlays import Overlay, Overlays, suits_overlay
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.base.settings import cache_folder, format_size
from mslaunch.storage.base.urls import as_prefix, is_local
from mslaunch.storage.cache.directory import on_disk
from mslaunch.storage.mounts.mount import Mount
from mslaunch.storage.snapshots.writable import Layer, untouched_time
from mslaunch.storage.status import activity

MOST_COPIED = 10_000, 256 * 10**6  # files and bytes, for each dataset
MOST_FETCHED = 100, 16 * 10**6  # the same for a FUSE mount, where each copy is a download
_SHARE_FOR_SOURCE, _SHARE_FOR_CACHE = 0.9, 0.5  # of the free disk, for a copy that protects the one or the other
_COPIERS = 8
_MOST_GUARDS = 128  # All of a job's guards have to fit in one argument of a command line.
_CONTAINERS_OWN = "/cache/.mslaunch"  # A container's cache is here, unless it was given a shared one.
_TEXT = (".txt", ".csv", ".tsv", ".json", ".jsonl", ".list", ".lst", ".manifest", ".yaml", ".yml", ".log")


class WritableDatasets:
    def __init__(self, workspace: Workspace, note: Callable[[str], None]) -> None:
        self._workspace, self._note = workspace, note
        self._overlays = Overlays()
        self._folders: dict[str, Sequence[str]] = {}  # those of each dataset's snapshot, by the job's path
        self._guards = itertools.count()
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
                        self._fill(upper, mount, linked_to, f"spool/datasets/{index}")
                except OSError as error:
                    raise LaunchError(
                        f"{mount.url} could not be made writable, which here takes a link or a copy of each file: "
                        f"{error}. Set MSLAUNCH_WORK_DIR to another disk, or give the dataset `writable: false`."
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

    def _fill(self, folder: Path, mount: Mount, linked_to: str, spool: str) -> None:
        is_private = self._workspace.view == "private"
        guarded = self._guard_folders(mount, linked_to, spool) if is_private else {}
        copied = _worth_copying(mount)
        copied |= self._fitting(mount, self._exposed(mount, guarded) - copied, folder)
        # A hard link looks like a plain file to every program. In a private view, though, only a path can be guarded.
        links_hard = mount.mode in ("copy", "unpacked") and not is_private

        def copy_share(start: int) -> None:
            for key in itertools.islice(copied, start, None, _COPIERS):
                write_hooks.copy_as_writable(f"{mount.folder}/{key}", f"{folder}/{key}")

        with ThreadPoolExecutor(_COPIERS) as copiers:
            list(copiers.map(copy_share, range(_COPIERS)))
        for key in itertools.filterfalse(copied.__contains__, mount.snapshot.keys):
            parent, _, name = key.rpartition("/")
            if not (links_hard and _link_hard(f"{mount.folder}/{key}", f"{folder}/{key}")):
                os.symlink(
                    f"{guarded[parent]}/{name}" if parent in guarded else f"{linked_to}/{key}", f"{folder}/{key}"
                )

    def _guard_folders(self, mount: Mount, linked_to: str, spool: str) -> dict[str, str]:
        """Where the script reaches each folder read-only. A link or a mount in a source needs a guard of its own."""
        guarded = {"": linked_to}
        for key in sorted(mount.snapshot.folders):
            path, (parent, _, name) = mount.folder / key, key.rpartition("/")
            if mount.mode == "local" and (path.is_symlink() or os.path.ismount(path)):
                number = next(self._guards)
                if number < _MOST_GUARDS:
                    self._workspace.guarded(path, f"{spool}/{number}")
                    guarded[key] = f"{linked_to}/../{number}"  # The write hooks know a link by its beginning.
            elif parent in guarded:
                guarded[key] = f"{guarded[parent]}/{name}"
        return guarded

    def _exposed(self, mount: Mount, guarded: Mapping[str, str]) -> set[str]:
        """The files that a program could change in the source or the shared cache, if they were only links."""
        is_source = mount.mode == "local"
        is_cached = mount.mode == "unpacked" or (mount.mode == "copy" and not is_local(mount.url))
        owns_cache = self._workspace.view == "container" and cache_folder().is_relative_to(_CONTAINERS_OWN)
        if not is_source and (owns_cache or not is_cached):
            return set()
        is_open = functools.cache(lambda folder: os.access(folder, os.W_OK))

        def is_exposed(key: str) -> bool:
            file = f"{mount.folder}/{key}"
            if key.rpartition("/")[0] in guarded and not os.path.islink(file):
                return False
            # A program may resolve the link, and then replace the file that it finds.
            can_replace = is_source and is_open(os.path.dirname(file))
            return (can_replace or os.access(file, os.W_OK)) and _is_readable(file)

        return set(filter(is_exposed, mount.snapshot.keys))

    def _fitting(self, mount: Mount, exposed: set[str], folder: Path) -> set[str]:
        """Those of the `exposed` files that will be copied. Refuses a source for which the disk has no room."""
        one_per_disk = {os.stat(file).st_dev: file for file in (f"{mount.folder}/{key}" for key in exposed)}
        if all(_can_clone(file, folder) for file in one_per_disk.values()):
            return exposed
        listed, free = mount.snapshot, shutil.disk_usage(folder).free
        size = sum(on_disk(listed.size(index)) for index, key in enumerate(listed.keys) if key in exposed)
        way_out = (
            "make it read-only for this user" if mount.mode == "local" else "run the job as a user other than root"
        )
        if self._workspace.view != "borrowed":
            way_out = f"give the dataset `writable: false` if the script only reads it, or {way_out}"
        if size <= free * (_SHARE_FOR_SOURCE if mount.mode == "local" else _SHARE_FOR_CACHE):
            self._note(
                f"Copying {format_size(size)} of {mount.url}, so that no program can change the original. "
                f"To start without a copy, {way_out}."
            )
            return exposed
        room = f"a copy takes {format_size(size)}, and {folder} has {format_size(free)} free"
        if mount.mode == "local":
            raise LaunchError(
                f"{mount.url} has to be copied so that no program can change it, but {room}, of which the job needs "
                f"some too. Make room, or {way_out}."
            )
        # Nothing can be lost here, since the cache finds a changed entry by its checksum and fetches it again.
        self._note(f"{mount.url} stays linked to the cache, where root can change it, since {room}.")
        return set()


def _is_readable(file: str) -> bool:
    return os.path.isfile(file) and os.access(file, os.R_OK)


def _can_clone(file: str, folder: Path) -> bool:
    with tempfile.NamedTemporaryFile(dir=folder) as trial:
        return write_hooks.clone(file, trial.name)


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
        if size <= room and _is_readable(f"{mount.folder}/{key}"):
            chosen.add(key)
            room -= size
    return chosen
