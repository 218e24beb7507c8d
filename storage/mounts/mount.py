"""A dataset as a local folder: a view of one snapshot, through the cache."""

from __future__ import annotations

import contextlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mslaunch.storage.base.urls import Location, normalise
from mslaunch.storage.cache import directory
from mslaunch.storage.errors import BadSetting, Denied, NotFound, Refused
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.mounts.archives import check_encoding, is_archive
from mslaunch.storage.mounts.fuse import mount_points
from mslaunch.storage.mounts.fuse.session import NoFuse, Session
from mslaunch.storage.mounts.sources import source_of
from mslaunch.storage.snapshots import local_versions, mount_table, take
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.snapshots.writable import Layer

MODES = ("auto", "copy", "fuse")

log = logging.getLogger("mslaunch.storage")


@dataclass(frozen=True)
class Mount:
    """What `mount` yields: the dataset at `url`, visible at `folder`. It can be passed wherever a path can."""

    url: str
    folder: Path
    mode: str  # the one taken: "copy", "fuse", "unpacked" for an archive, or "local" for a folder used in place
    snapshot: Snapshot
    snapshot_file: Path
    session: Session | None = field(default=None, repr=False)

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that let a process read `folder` by the snapshot."""
        return environment_for({str(self.folder): self})

    def differences(self) -> local_versions.Differences:
        """The files that were `changed`, `removed` or `added` since the snapshot, for programs that read `folder`.

        A local folder costs a `stat` for each file. A copy or an unpacked archive is read whole, to check its
        checksums. A FUSE mount of a bucket checks each read, and never differs.
        """
        copied_to = None if self.mode == "fuse" else self.folder
        whole_folder = self.mode != "fuse" or os.path.isdir(self.url)
        return source_of(self.snapshot.url).differences(self.snapshot, copied_to, whole_folder)


def environment_for(mounts: Mapping[str, Mount], layers: Mapping[str, Layer] | None = None) -> dict[str, str]:
    """The environment for processes that see each mount at the path that is its key, with any layer of their own."""
    table = [
        {
            "path": normalise(path),
            "folder": str(mount.folder),
            "url": mount.url,
            "on_demand": mount.mode == "fuse",
            "unpacked": mount.mode == "unpacked",
            "snapshot": str(mount.snapshot_file),
            "layer": (layers or {}).get(path),
        }
        for path, mount in mounts.items()
    ]
    return {mount_table.VARIABLE: json.dumps(table)}


def snapshot_of_dataset(url: Location, endpoint: str | None = None) -> Snapshot:
    """A snapshot with every file's version. That of a single file is of its parent folder, holding only that file."""
    url = normalise(url)
    try:
        listed = take.snapshot(url, endpoint)
    except (NotFound, Denied) as no_folder:  # A public file is often in a bucket that cannot be listed.
        try:
            file = metadata.stat(url, endpoint=endpoint)
        except (FileNotFoundError, IsADirectoryError, Denied):
            raise no_folder from None
        if isinstance(no_folder, Denied) and not file.size:  # It may be the marker of a folder.
            raise
        listed = Snapshot.of(url.rpartition("/")[0] or "/", [file])
    return source_of(url).with_versions(listed)


@contextlib.contextmanager
def mount(
    url: Location,
    folder: Location | None = None,
    *,
    mode: str = "auto",
    snapshot: Snapshot | None = None,
    encoding: str | None = None,
) -> Iterator[Mount]:
    """Show the dataset at `url` as a folder for the length of a `with` block; as `snapshot` saw it, if one is given.

    `folder` must be empty or missing; without one, the mount chooses. `mode` is "copy" to download everything first,
    "fuse" to download on demand, or "auto" for FUSE where it works. `encoding`, such as "gbk", is that of the names in
    an archive.

    Without FUSE, a chosen `folder` is a symbolic link while the mount lasts, and a local folder behind it stays
    writable. With FUSE, only the user who mounted can read, and a failed read gives the program EIO and logs the
    reason. Reads through mslaunch or FUSE are checked against the snapshot; for other programs, see
    `Mount.differences`.
    """
    if mode not in MODES:
        raise BadSetting(f"A mount's mode must be auto, copy or fuse, not {mode!r}.")
    url, cache = normalise(url), directory.current()
    check_encoding(url, encoding)
    with cache.mount_folder() as private, contextlib.ExitStack() as undo:
        chosen = None if folder is None else undo.enter_context(_vacant(normalise(folder), url))
        listed = snapshot_of_dataset(url) if snapshot is None else snapshot
        saved, place, taken = private / "snapshot", private / "files", "copy"
        if listed.url != url and is_archive(url):
            from mslaunch.storage.mounts.archives.unpack import unpack

            listed, taken = unpack(cache, listed.spans([0])[0], private, place, encoding), "unpacked"
        elif os.path.isdir(url):
            place, taken = Path(url), "local"
        operations.save_snapshot(listed, saved)
        listed, session = Snapshot.map_file(saved), None
        source = source_of(url if taken == "copy" else str(place))
        source.check_names(listed)
        # What is on disk already needs FUSE only to appear, read-only, in a chosen folder.
        if mode != "copy" and (chosen or source.is_fetched):
            session = _try_fuse(url, saved, chosen, mode)
        if session:
            undo.callback(session.close)
            place, taken = Path(session.folder), "fuse"
        elif taken == "copy":
            copied = source.copy_into(place, listed, cache)
            if copied is not listed:
                operations.save_snapshot(copied, saved)
            listed = copied
        if chosen and not session:
            place = undo.enter_context(_linked(chosen, place))
        yield Mount(url, place, taken, listed, saved, session)


def _try_fuse(url: str, snapshot_file: Path, folder: str | None, mode: str) -> Session | None:
    mount_points.detach_dead(None)
    try:
        return Session(snapshot_file, folder)
    except NoFuse as reason:
        if mode == "fuse":
            raise NoFuse(
                f"{url} cannot be mounted with FUSE: {reason}. Install fuse3 and give this user or container "
                "/dev/fuse, or use `mode: auto` to copy instead."
            ) from None
        instead = "copied" if source_of(url).is_fetched else "linked"
        log.info(f"FUSE is not available ({reason}), so {url} is {instead} instead.")
        return None


@contextlib.contextmanager
def _vacant(folder: str, url: str) -> Iterator[str]:
    """An empty folder, cleared of what a killed mount left there, and removed afterwards if it is new."""
    if os.path.islink(folder) and not os.path.exists(folder) and os.readlink(folder).endswith("/files"):
        os.unlink(folder)
    folder = os.path.realpath(folder)
    mount_points.detach_dead(folder)
    if source_of(url).contains(folder):
        raise Refused(f"{url} cannot be shown inside itself, at {folder}. Choose another folder.")
    is_new = not os.path.exists(folder)
    if not is_new and (not os.path.isdir(folder) or os.listdir(folder)):
        raise Refused(f"{folder} is not an empty folder, and a mount would hide what is there. Choose another.")
    os.makedirs(folder, exist_ok=True)
    try:
        yield folder
    finally:
        if is_new:
            with contextlib.suppress(OSError):
                os.rmdir(folder)


@contextlib.contextmanager
def _linked(folder: str, target: Path) -> Iterator[Path]:
    os.rmdir(folder)
    os.symlink(target, folder)
    try:
        yield Path(folder)
    finally:
        os.unlink(folder)
        os.mkdir(folder)
