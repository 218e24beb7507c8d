"""A dataset as a local folder: a view of one snapshot, through the cache."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mslaunch.storage import cache as caches
from mslaunch.storage import files, mount_table
from mslaunch.storage.errors import BadSetting, NotFound
from mslaunch.storage.mount_copy import fill
from mslaunch.storage.snapshot import Snapshot
from mslaunch.storage.snapshot import snapshot as list_folder
from mslaunch.storage.urls import Location, is_local, normalise

MODES = ("auto", "copy", "fuse")


@dataclass(frozen=True)
class Mount:
    url: str
    folder: Path
    mode: str  # the one taken: "copy", "fuse", or "local" for a folder that is used where it lies
    snapshot: Snapshot
    snapshot_file: Path

    def __fspath__(self) -> str:
        return str(self.folder)

    @property
    def environment(self) -> dict[str, str]:
        """The variables that let a process read `folder` by the snapshot."""
        return mount_table.announce({str(self.folder): self})


def snapshot_of_dataset(url: Location) -> Snapshot:
    """Of a folder; or, for one file, of its parent folder with only that file in it."""
    url = normalise(url)
    try:
        return list_folder(url)
    except NotFound as no_folder:
        try:
            return Snapshot.of(url.rpartition("/")[0] or "/", [files.stat(url)])
        except (FileNotFoundError, IsADirectoryError):
            raise no_folder from None


@contextlib.contextmanager
def mount(url: Location, *, mode: str = "auto", snapshot: Snapshot | None = None) -> Iterator[Mount]:
    """Show the dataset at `url` as a folder for the length of a `with` block; as `snapshot` saw it, if one is given."""
    if mode not in MODES:
        raise BadSetting(f"A mount's mode must be auto, copy or fuse, not {mode!r}.")
    url = normalise(url)
    if mode == "fuse" and not is_local(url):
        raise BadSetting(f"{url}: FUSE is not available. Use `mode: copy`.")
    listed = snapshot_of_dataset(url) if snapshot is None else snapshot
    cache = caches.current()
    with cache.mount_folder() as private:
        saved, folder = private / "snapshot", private / "files"
        listed.save(saved)
        listed = Snapshot.load(saved)
        if not is_local(url):
            fill(cache, listed, str(folder))
            yield Mount(url, folder, "copy", listed, saved)
        elif os.path.isdir(url):
            yield Mount(url, Path(url), "local", listed, saved)
        else:
            files_copy(url, folder)
            yield Mount(url, folder, "copy", listed, saved)


def files_copy(url: str, folder: Path) -> None:
    from mslaunch.storage.transfer import copy

    copy(url, f"{folder}/")
