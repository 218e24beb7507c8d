"""Finds the results that a script leaves outside the job's declared outputs, so that they are stored all the same."""

from __future__ import annotations

import os
import posixpath
import re
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mslaunch.launcher.agent.checkpoints import is_checkpoint, is_model, is_model_among_data
from mslaunch.launcher.agent.input_copies import InputCopies
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.base.home import home
from mslaunch.launcher.spec import CUSTOMARY_OUTPUTS, Input, Model
from mslaunch.storage.base.settings import cache_folder
from mslaunch.storage.mounts.mount import Mount
from mslaunch.storage.status.journal import Stamp, stamp_of

MOST_FILES, MOST_BYTES = 10_000, 100 * 10**9  # on each node
_SKIPPED_FOLDERS = re.compile(
    r"__pycache__|(site|dist)-packages|.*\.(egg|dist)-info|node_modules|\.(git|cache|ssh|aws|triton|nv|\w+_cache)"
    r"|\w*(kernel|cuda|somas)_meta\w*|graph_cache|torch(inductor_.*|_extensions|_compile_debug)|(models|datasets)--.*"
)
_SKIPPED_FILES = re.compile(
    r".*\.(py[co]|o|lock|tmp|temp|swp|pem)|core(\.\d+)?|\.(env|netrc|git-credentials|pypirc|s3cfg)|id_(rsa|ec\w+|ed\w+)"
)


class CollectedFolder(NamedTuple):
    """A folder as the script sees it, and the folder below the first output's URL that gets what is found there."""

    path: str
    stored_as: str
    is_result: Callable[[str], bool] = is_model  # by its name; in a folder for results, every file is one
    is_input: bool = False


def places(workspace: Workspace) -> list[CollectedFolder]:
    """Receipts refer to these by position, so the order is part of the record's format."""
    return [
        CollectedFolder(workspace.code, "workdir"),
        CollectedFolder("/cache", "cache"),
        CollectedFolder("/tmp", "tmp", is_checkpoint),
        *map(input_place, workspace.inputs),
    ]


def input_place(item: Input) -> CollectedFolder:
    if isinstance(item, Model):
        return CollectedFolder(item.path, f"models/{item.label}", is_model, is_input=True)
    return CollectedFolder(item.path, f"datasets/{item.label}", is_model_among_data, is_input=True)


class Found(NamedTuple):
    place: int
    name: str
    path: Path
    stamp: Stamp


class Collector:
    """Made once the node is staged, since what is there by then is not the script's."""

    def __init__(
        self,
        workspace: Workspace,
        declared: list[str],
        mounts: Sequence[Mount],
        transfers: Path,
        archives: Sequence[Path],
    ) -> None:
        self._workspace = workspace
        self._places = places(workspace)
        self._tops = [workspace.real(place.path) for place in self._places]
        self._passed_over = {*map(workspace.real, declared), workspace.folder, cache_folder(), home(), self._tops[0]}
        self._result_folders = [
            workspace.real(path) for path in (posixpath.dirname(workspace.code), *CUSTOMARY_OUTPUTS)
        ]
        self._began = transfers.stat().st_mtime_ns  # by the file system's clock, which may not be this machine's
        staged = {found.path: found.stamp for found in self._candidates()}
        for archive in archives:
            status = archive.stat()
            staged[archive] = Stamp(status.st_ino, status.st_size, status.st_mtime_ns)
        self._not_results = set(map(hash, staged.values()))
        self._results: set[Stamp] = set()
        self._next_search = 0.0
        self._last: list[Found] = []
        self.copies = InputCopies(workspace, mounts, staged, transfers)

    def results(self, stored: Mapping[tuple[int, str], int], last: bool) -> list[Found]:
        """Models first, and then the newest first. `stored` has the size of each file that is in the receipt.

        Until the `last` call, a large tree is searched less often, and its earlier answer stands in between.
        """
        if not last and time.monotonic() < self._next_search:
            return self._last
        start = time.monotonic()
        # The candidates are listed first, so any download that made one is known afterwards.
        candidates = [found for found in self._candidates() if hash(found.stamp) not in self._not_results]
        self._next_search = time.monotonic() + 20 * (time.monotonic() - start)
        being_filled = self.copies.read_transfers()
        stored_sizes, results = set(stored.values()), []
        # An archive is looked at before the files that may have come out of it.
        for found in sorted(candidates, key=lambda found: not found.name.lower().endswith(".zip")):
            if not last and not is_checkpoint(found.name) and any(map(found.path.is_relative_to, being_filled)):
                continue
            if found[:2] in stored or self._is_result(found, stored_sizes):
                results.append(found)
            else:
                self._not_results.add(hash(found.stamp))
        self._results = {found.stamp for found in results}
        self._last = sorted(results, key=lambda found: (not is_checkpoint(found.name), -found.stamp.modified))
        return self._last

    def _is_result(self, found: Found, stored_sizes: set[int]) -> bool:
        # `tar`, `unzip` and `cp -p` keep a file's time. It may be a copy of a restored file, though.
        is_older_than_the_attempt = found.stamp.modified < self._began
        if is_older_than_the_attempt and not is_checkpoint(found.name) and found.stamp.size not in stored_sizes:
            self.copies.add_archive(found.path)
            return False
        if found.stamp in self._results:
            return not self.copies.was_downloaded(found.stamp)
        return not self.copies.is_copy(found.path, found.stamp)

    def _candidates(self) -> Iterator[Found]:
        ledger = self._workspace.ledger
        own = set(map(Path, ledger.entries())) if ledger else set()
        on_the_way = {parent for path in own for parent in path.parents}
        for place, top in enumerate(self._tops):
            is_input = self._places[place].is_input
            if is_input and self._workspace.is_source(top.resolve()):  # It is not writable, or is used in place.
                continue
            for folder, inner, names in os.walk(top):
                here = Path(folder)
                if "pyvenv.cfg" in names or "conda-meta" in inner:
                    inner.clear()
                    continue
                if here in on_the_way and not self._workspace.owns(here):  # Other programs' files are here too.
                    inner[:] = [name for name in inner if here / name in own or here / name in on_the_way]
                    names = [name for name in names if here / name in own]
                inner[:] = [name for name in inner if self._is_searched(here / name)]
                if is_input or not any(map(here.is_relative_to, self._result_folders)):
                    names = list(filter(self._places[place].is_result, names))
                prefix = "" if here == top else f"{here.relative_to(top)}/"
                for name in names:
                    file = None if _SKIPPED_FILES.fullmatch(name) else self._regular_file(here / name)
                    if file:
                        yield Found(place, prefix + name, *file)

    def _is_searched(self, folder: Path) -> bool:
        # A volume in a container outlasts the job, and may be huge.
        return not (folder in self._passed_over or _SKIPPED_FOLDERS.fullmatch(folder.name) or os.path.ismount(folder))

    def _regular_file(self, path: Path) -> tuple[Path, Stamp] | None:
        """A link such as `last.ckpt` counts as the file that it leads to, if that is one of the attempt's own."""
        try:
            if path.is_symlink():
                if self._workspace.is_source(path.readlink()):  # A dataset may be a million of these.
                    return None
                path = self._workspace.follow(path)
                if self._workspace.is_input(path) or not self._workspace.owns(path):
                    return None
            stamp = stamp_of(path) if stat.S_ISREG(path.lstat().st_mode) else None
        except OSError:
            return None
        return (path, stamp) if stamp else None
