"""Results that a script leaves where no output collects them, and that would go with its scratch folders."""

import contextlib
import os
import posixpath
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mslaunch.launcher.agent.workspace import CUSTOMARY_OUTPUTS, PRIVATE, Workspace
from mslaunch.launcher.entries import StoredFile
from mslaunch.launcher.packing import file_sha256
from mslaunch.storage import journal
from mslaunch.storage.settings import cache_folder
from mslaunch.storage.urls import is_local

_NEVER_RESULTS = ("__pycache__", "kernel_meta", "site-packages")


class Strays:
    """Made once the node is staged, since what is there by then is not the script's."""

    def __init__(self, workspace: Workspace, covered: list[str]) -> None:
        self._workspace = workspace
        self._passed_over = {*map(workspace.real, covered), workspace.folder, cache_folder()}
        self._staged = self._results() | self._checkpoints()

    def find(self, transfers: Path, stored: Iterable[StoredFile]) -> set[Path]:
        results, checkpoints = self._changed(self._results()), self._changed(self._checkpoints())
        copied, contents = set(self._with_a_lasting_copy(transfers)), {(file.size, file.sha256) for file in stored}
        sizes = {size for size, _ in contents}

        def is_elsewhere(path: Path, stamp: journal.Stamp) -> bool:
            with contextlib.suppress(OSError):
                return stamp in copied or (stamp.size in sizes and (stamp.size, file_sha256(path)) in contents)
            return False

        return {*results, *(path for path, stamp in checkpoints.items() if not is_elsewhere(path, stamp))}

    def _changed(self, found: dict[Path, journal.Stamp]) -> dict[Path, journal.Stamp]:
        return {path: stamp for path, stamp in found.items() if self._staged.get(path) != stamp}

    def _results(self) -> dict[Path, journal.Stamp]:
        """Every file in or beside the working folder, or in a customary place for results."""
        return self._files((posixpath.dirname(self._workspace.code), *CUSTOMARY_OUTPUTS), lambda name: True)

    def _checkpoints(self) -> dict[Path, journal.Stamp]:
        """The rest of /cache and /tmp is scratch, where only the name tells a result."""
        found = self._files(PRIVATE, journal.is_checkpoint)
        return {path: stamp for path, stamp in found.items() if not path.is_symlink()}

    def _files(self, tops: Iterable[str], wanted: Callable[[str], bool]) -> dict[Path, journal.Stamp]:
        found = {}
        for top in map(self._workspace.real, tops):
            for folder, inner, names in os.walk(top):
                here = Path(folder)
                # A volume in a container outlasts the job, and may be huge.
                if here in self._passed_over or here.name in _NEVER_RESULTS or (here != top and here.is_mount()):
                    inner.clear()
                    continue
                for name in filter(wanted, names):
                    if stamp := journal.stamp_of(here / name):
                        found[here / name] = stamp
        return found

    def _with_a_lasting_copy(self, transfers: Path) -> Iterator[journal.Stamp]:
        """What the script itself fetched from, or sent to, a place that outlasts the attempt."""
        for stamp, other in journal.checkpoint_copies(transfers):
            real = self._workspace.follow(self._workspace.outside_view(Path(other))) if is_local(other) else None
            if not real or self._workspace.is_input(real) or not self._workspace.owns(real):
                yield stamp
