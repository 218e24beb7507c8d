"""Recognises files that a script copied, downloaded or unpacked, so that they are not taken for its results."""

import bisect
import contextlib
import filecmp
import functools
import os
import struct
import zipfile
import zlib
from array import array
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path

from mslaunch.backports import strict_zip
from mslaunch.launcher.agent.checkpoints import is_model
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.storage.base.urls import is_local
from mslaunch.storage.mounts.archives import is_archive
from mslaunch.storage.mounts.mount import Mount
from mslaunch.storage.status import journal
from mslaunch.storage.status.journal import Stamp, stamp_of

_MOST_COMPARED = 16
_MOST_ZIPS = 1000


class InputCopies:
    """A fine-tuned model has the name and size of the pretrained one, so those only say which contents to compare."""

    def __init__(
        self, workspace: Workspace, mounts: Sequence[Mount], staged: Mapping[Path, Stamp], transfers: Path
    ) -> None:
        self._workspace, self._mounts, self._staged = workspace, mounts, staged
        self._copies = journal.Copies(transfers)
        self._downloaded: set[int] = set()  # Hashes of stamps take a third of the memory.
        self._uploaded: set[int] = set()
        self._zip_members: set[int] = set()
        self._zips: set[Path] = set()

    def read_transfers(self) -> list[Path]:
        """Learn of the script's own transfers. Returns the places that a download is still filling."""
        unfinished = [self._workspace.outside_view(Path(target)) for target in self._copies.unfinished()]
        for copy in self._copies.new():
            if self._outlasts_the_attempt(copy.source) or self._workspace.is_dataset(self._real(copy.source)):
                self._downloaded.update(map(hash, copy.received))
            # A file that is sent under another name, such as `latest.ckpt`, is probably replaced there by the next.
            keeps_names = os.path.basename(copy.source) == os.path.basename(copy.destination)
            keeps_names = keeps_names or self._workspace.outside_view(Path(copy.source)).is_dir()
            if keeps_names and self._outlasts_the_attempt(copy.destination):
                self._uploaded.update(map(hash, copy.sent))
        return unfinished

    def was_downloaded(self, stamp: Stamp) -> bool:
        return hash(stamp) in self._downloaded

    def was_uploaded(self, stamp: Stamp) -> bool:
        return hash(stamp) in self._uploaded

    def is_copy(self, path: Path, stamp: Stamp) -> bool:
        with contextlib.suppress(OSError):
            originals = chain(self._at_same_key(path, stamp.size), self._originals(_likeness(path.name, stamp.size)))
            if self.was_downloaded(stamp) or any(filecmp.cmp(path, other, shallow=False) for other in originals):
                self.add_archive(path)
                return True
            return self._is_from_a_zip(path, stamp.size)
        return False

    def add_archive(self, path: Path) -> None:
        """Whatever is unpacked from `path` is no result either. Only zip and gzip say cheaply what they hold."""
        list_members = {".zip": _zip_members, ".gz": _gzip_member}.get(path.suffix.lower())
        if not list_members or path in self._zips or len(self._zips) >= _MOST_ZIPS:
            return
        self._zips.add(path)
        with contextlib.suppress(OSError, ValueError, zipfile.BadZipFile, struct.error):
            for size, checksum in list_members(path):
                self._zip_members.update((size, hash((size, checksum))))

    def _is_from_a_zip(self, path: Path, size: int) -> bool:
        if not size or size not in self._zip_members:
            return False
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                checksum = zlib.crc32(block, checksum)
        return hash((size, checksum)) in self._zip_members

    def _outlasts_the_attempt(self, url: str) -> bool:
        if not is_local(url):
            return True
        real = self._real(url)
        return self._workspace.is_source(real) or not self._workspace.owns(real)

    def _real(self, path: str) -> Path:
        return self._workspace.follow(self._workspace.outside_view(Path(path)))

    def _at_same_key(self, path: Path, size: int) -> Iterator[Path]:
        """Datasets' files whose key is the end of `path`. This finds one among thousands of the same size."""
        for mount in self._mounts:
            for start in range(1, len(path.parts)):
                key = "/".join(path.parts[start:])
                row = mount.snapshot.find(key)
                if row is not None and mount.snapshot.size(row) == size:
                    yield mount.folder / key

    def _originals(self, likeness: int) -> Iterator[Path]:
        for path in self._staged_by_likeness.get(likeness, [])[:_MOST_COMPARED]:
            if stamp_of(path) == self._staged[path]:
                yield path
        for mount, index in strict_zip(self._mounts, self._indexes):
            first = bisect.bisect_left(index, likeness << 32)
            for entry in index[first : first + _MOST_COMPARED]:
                if entry >> 32 == likeness:
                    yield mount.folder / mount.snapshot.keys[entry & 0xFFFFFFFF]

    @functools.cached_property
    def _staged_by_likeness(self) -> dict[int, list[Path]]:
        found: dict[int, list[Path]] = {}
        for path, stamp in self._staged.items():
            found.setdefault(_likeness(path.name, stamp.size), []).append(path)
            self.add_archive(path)
        return found

    @functools.cached_property
    def _indexes(self) -> list[Sequence[int]]:
        """For each mount, eight bytes a file: its likeness, and then its row in the snapshot."""
        indexes: list[Sequence[int]] = []
        for mount in self._mounts:
            entries = []
            for row, key in enumerate(mount.snapshot.keys):
                with contextlib.suppress(OSError):
                    entries.append(_likeness(os.path.basename(key), mount.snapshot.size(row)) << 32 | row)
                if is_archive(key) or key.endswith(".gz"):
                    self.add_archive(mount.folder / key)
            indexes.append(array("Q", sorted(entries)))
        return indexes


def _zip_members(path: Path) -> Iterator[tuple[int, int]]:
    """The size and CRC-32 of each member."""
    with zipfile.ZipFile(path) as archive:
        yield from ((member.file_size, member.CRC) for member in archive.infolist())


def _gzip_member(path: Path) -> Iterator[tuple[int, int]]:
    with path.open("rb") as file:
        file.seek(-8, os.SEEK_END)  # It ends with the content's checksum and size.
        checksum, size = struct.unpack("<II", file.read(8))
    yield size, checksum


def _likeness(name: str, size: int) -> int:
    """Equal for a file and its copy. Scripts rename the models and archives that they copy, and little else."""
    return hash(("" if is_model(name) or is_archive(name) else name, size)) & 0xFFFFFFFF
