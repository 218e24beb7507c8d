"""Where a node keeps the job's folders, and where the script sees them."""

import json
import os
import posixpath
import shutil
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import mslaunch
from mslaunch.launcher.base.home import nearest_existing
from mslaunch.launcher.spec import CUSTOMARY_OUTPUTS, JobSpec
from mslaunch.storage.base.urls import overlap, within

# private: namespaces give the ranks their own /cache and /tmp. container: the real ones are the job's already.
# none: the script finds its folders through variables.
View = Literal["private", "container", "none"]
PRIVATE = ("/cache", "/tmp")
_PRESET = ("outputs", "ascend", "ma-user/modelarts/log", "ma-user/work")
_MOST_LINKS = 40
_ENTER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("private_view.py"))]


class Workspace:
    def __init__(self, spec: JobSpec, folder: Path, view: View) -> None:
        self.folder, self.view = folder, view
        self.why_no_view = "`private_view` is off" if view == "none" else ""
        self.code = f"/cache/user-job-dir/{os.path.basename(spec.code) or 'code'}"
        self._displaced: set[str] = set()
        self._binds: dict[str, tuple[Path, bool]] = {}
        self._view: dict[str, tuple[Path, bool]] = {}

    def create(self) -> None:
        for name in ("root", "cache", "tmp"):
            (self.folder / name).mkdir()
        obstacle = self._try_private_view() if self.view == "private" else ""
        if obstacle:
            self.view, self.why_no_view = "none", obstacle
        if self.view == "container" and not _can_create("/cache"):
            self.view, self.why_no_view = "none", "/cache is not writable in this container"
        for name in _PRESET:
            self.real(f"/cache/{name}").mkdir(parents=True, exist_ok=True)

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.code, path))

    def real(self, path: str) -> Path:
        """Where the agent finds what the job calls `path`."""
        path = self.absolute(path)
        if self.view == "container" and path not in self._displaced:
            return Path(path)
        return self.folder / (path if _is_private(path) else f"/elsewhere{path}").lstrip("/")

    def provides(self, path: str) -> bool:
        """Whether a script can open `path` as it is written."""
        return not posixpath.isabs(path) or (self.view != "none" and path not in self._displaced)

    def seen(self, path: str) -> str:
        """Where the script finds what the job calls `path`."""
        return self.absolute(path) if self.provides(self.absolute(path)) else str(self.real(path))

    def reserve(self, path: str) -> None:
        """Settle whether `path` can be provided, before anything is fetched for it."""
        path = self.absolute(path)
        if self.view == "container" and not _can_create(path):
            self._displaced.add(path)
            self.why_no_view = f"this container's user cannot create {path}"

    def add(self, path: str, source: Path | None = None) -> None:
        """Make `path` a new folder of the job, or a read-only view of `source`."""
        path = self.absolute(path)
        real = self.real(path)
        real.parent.mkdir(parents=True, exist_ok=True)
        if source is None:
            real.mkdir(exist_ok=True)
        elif self.view != "private" and not (real.exists() and real.samefile(source)):
            if real.parent.resolve().is_relative_to(self.real(self.code).resolve()) and os.path.lexists(real):
                # The dataset takes the place of this part of the code's copy, as a mount would.
                shutil.rmtree(real) if real.is_dir() and not real.is_symlink() else real.unlink()
            elif real.is_dir():
                real.rmdir()
            real.symlink_to(source)
        # An output under /cache stays a plain folder, which the script may remove and make again.
        if source or not _is_private(path):
            self._binds[path] = (source.resolve() if source else real, source is not None)

    def holds(self, path: str, name: str) -> bool:
        """Whether the dataset at `path` has a file of this name."""
        return (self._binds[self.absolute(path)][0] / name).is_file()

    def follow(self, path: Path) -> Path:
        """Resolve the links in `path` as the script would. A link in a loop is left as it is."""
        done, rest, hops = Path("/"), list(path.parts), 0
        while rest:
            done = Path(os.path.normpath(done / rest.pop(0)))
            if hops < _MOST_LINKS and done.is_symlink():
                hops += 1
                done, rest = done.parent, [*self.outside_view(done.readlink()).parts, *rest]
        return done

    def outside_view(self, path: Path) -> Path:
        for target, (source, _) in sorted(self._view.items(), reverse=True):
            if path.is_relative_to(target):
                return source / path.relative_to(target)
        return path

    def is_input(self, real: Path) -> bool:
        sources = (source for source, read_only in self._binds.values() if read_only)
        return any(real.is_relative_to(source) and not self.folder.is_relative_to(source) for source in sources)

    def owns(self, real: Path) -> bool:
        """Whether it is deleted when the attempt ends."""
        return self.view == "container" or real.is_relative_to(self.folder)

    def wrap(self, argv: list[str], mentioned: Iterable[str]) -> list[str]:
        """`argv`, run in the view. Host paths that are `mentioned` stay reachable under the private /tmp and /cache."""
        if self.view != "private":
            return argv
        own = [str(self.folder), sys.executable, sys.prefix, sys.base_prefix, *mslaunch.__path__, __file__, *sys.path]
        binds = {top: (self.real(top), False) for top in PRIVATE}
        for path in _hidden([*own, *mentioned]):
            if not any(overlap(path, taken) for taken in (*self._binds, self.code, *CUSTOMARY_OUTPUTS)):
                binds[path] = (Path(path), False)
        binds |= {path if _is_private(path) else os.path.realpath(path): bind for path, bind in self._binds.items()}
        self._view = binds
        return self._enter(binds, self.code) + argv

    def remove(self, keep: bool) -> None:
        """With `keep`, only what holds no result."""
        for path in [self.folder / name for name in ("root", "shims", "spool")] if keep else [self.folder]:
            shutil.rmtree(path, ignore_errors=True)

    def _enter(self, binds: dict[str, tuple[Path, bool]], cwd: str) -> list[str]:
        ordered = [(str(source), target, read_only) for target, (source, read_only) in sorted(binds.items())]
        return [*_ENTER, json.dumps({"root": str(self.folder / "root"), "binds": ordered, "cwd": cwd})]

    def _try_private_view(self) -> str:
        if sys.platform != "linux":
            return "this system has no mount namespaces"
        command = self._enter({top: (self.real(top), True) for top in PRIVATE}, "/")
        trial = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120)
        return f"this machine does not allow user namespaces ({trial.stderr.strip()})" if trial.returncode else ""


def _is_private(path: str) -> bool:
    return any(within(path, top) for top in PRIVATE)


def _can_create(path: str) -> bool:
    return os.access(nearest_existing(Path(path)), os.W_OK)


def _hidden(paths: Iterable[str]) -> set[str]:
    """The entries of the host's /tmp and /cache that hold any of `paths`."""
    spellings = (
        spelling(path) for path in paths if path.startswith("/") for spelling in (os.path.normpath, os.path.realpath)
    )
    entries = {"/".join(path.split("/")[:3]) for path in spellings if _is_private(path)}
    return {entry for entry in entries if entry not in PRIVATE and os.path.exists(entry)}
