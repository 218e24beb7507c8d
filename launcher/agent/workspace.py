"""Where a node keeps the job's folders, and where the script sees them."""

from __future__ import annotations

import contextlib
import os
import posixpath
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal

import mslaunch
from mslaunch.launcher.agent import real_cache
from mslaunch.launcher.agent.cache_ledger import Ledger
from mslaunch.launcher.base.home import nearest_existing
from mslaunch.launcher.spec import CUSTOMARY_OUTPUTS, JobSpec
from mslaunch.storage.base.urls import overlap, within

# private: namespaces give the ranks their own /cache and /tmp. container: the real ones are the job's already.
# borrowed: the job has the machine's real /cache for a time. none: the script finds its folders through variables.
View = Literal["private", "container", "borrowed", "none"]
C2NET = "/cache/.c2net"
PRIVATE = ("/cache", "/tmp")
PRESET = ("/cache/outputs", "/cache/ascend", "/cache/ma-user/modelarts/log", "/cache/ma-user/work")
_MOST_LINKS = 40
_ENTER = [sys.executable, "-I", "-S", str(Path(__file__).with_name("private_view.py"))]


class Workspace:
    def __init__(self, spec: JobSpec, folder: Path, view: View) -> None:
        self.folder, self.view = folder, view
        self.why_no_view = "`private_view` is off" if view == "none" else ""
        self.inputs = spec.inputs
        self.code = f"/cache/user-job-dir/{os.path.basename(spec.code) or 'code'}"
        self.may_borrow = False  # whether the real /cache can stand in for a private one
        self.remedy = ""  # the command that would let it
        self._shares_machine = spec.backend == "local" and spec.nodes > 1
        self._real_cache = real_cache.RealCache(folder)
        self._created = 0  # by the file system's clock
        self._displaced: set[str] = set()
        self._binds: dict[str, tuple[Path, bool]] = {}
        self._view: dict[str, tuple[Path, bool]] = {}
        self._sources: dict[str, Path] = {}  # of the writable datasets, by their paths
        self.namespaces: list[str] = []  # where their overlays are mounted

    def create(self) -> None:
        for name in ("root", "cache", "tmp"):
            (self.folder / name).mkdir()
        self._created = self.folder.stat().st_mtime_ns
        obstacle = self._try_private_view() if self.view == "private" else ""
        if obstacle:
            self.view, self.why_no_view = "none", obstacle
            if self._shares_machine:
                self.why_no_view += ", and several nodes cannot share its real /cache"
            elif real_cache.is_writable():
                self.may_borrow = True
            elif sys.platform == "linux":
                self.why_no_view += ", and this user cannot write to /cache"
                self.remedy = real_cache.MAKE_WRITABLE
        if self.view == "container" and not _can_create("/cache"):
            self.view, self.why_no_view = "none", "/cache is not writable in this container"
        for path in PRESET:
            self.real(path).mkdir(parents=True, exist_ok=True)

    def borrow(self, job: str, needs: real_cache.Needs, seconds: float, note: Callable[[str], None]) -> None:
        """Wait for the real /cache, and move the unpacked code there."""
        self._real_cache.take(job, needs, seconds, note)
        os.makedirs(posixpath.dirname(self.code), exist_ok=True)
        shutil.move(self.real(self.code), self.code)
        self.view = "borrowed"
        for path in PRESET:
            with contextlib.suppress(PermissionError):  # The machine has its own /cache/ma-user, and few scripts care.
                os.makedirs(path, exist_ok=True)

    @property
    def ledger(self) -> Ledger | None:
        """Says which part of a borrowed /cache is the job's."""
        return self._real_cache.ledger

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """What a rank needs beyond `env` to run in this view."""
        return self._real_cache.variables(env.get("PATH", os.defpath)) if self.ledger else {}

    def before_restoring(self, real: Path) -> None:
        if self.ledger:
            self.ledger.before_making(str(real))
        if self.is_dataset(real):  # It may be a link, through which the source would be written.
            real.unlink(missing_ok=True)

    def give_back(self, keep: bool) -> list[str]:
        """Leave a borrowed /cache. With `keep`, the job's files move to `kept_at`. Returns new entries that stay."""
        return self._real_cache.give_back(keep)

    def kept_at(self, real: Path) -> Path:
        """Where a file that could not be stored is after the job."""
        is_moved = self.ledger and (
            real == Path("/cache") or self.ledger.owns(str(real)) or str(real) in self.ledger.plan["empty"]
        )
        return self.folder / real.relative_to("/") if is_moved else real

    def absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(self.code, path))

    def real(self, path: str) -> Path:
        """Where the agent finds what the job calls `path`."""
        path = self.absolute(path)
        if self.view in ("container", "borrowed") and self.provides(path):
            return Path(path)
        return self.folder / (path if _is_private(path) else f"/elsewhere{path}").lstrip("/")

    def provides(self, path: str) -> bool:
        """Whether a script can open `path` as it is written."""
        if not posixpath.isabs(path):
            return True
        if self.view == "borrowed":
            return within(path, "/cache")
        return self.view != "none" and path not in self._displaced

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
            self.clear(path).symlink_to(source)
        # An output under /cache stays a plain folder, which the script may remove and make again.
        if source or not _is_private(path):
            self._binds[path] = (source.resolve() if source else real, source is not None)

    def clear(self, path: str) -> Path:
        """Make room for a dataset at `path`, and return where that really is."""
        real = self.real(path)
        real.parent.mkdir(parents=True, exist_ok=True)
        if real.parent.resolve().is_relative_to(self.real(self.code).resolve()) and os.path.lexists(real):
            # The dataset takes the place of this part of the code's copy, as a mount would.
            shutil.rmtree(real) if real.is_dir() and not real.is_symlink() else real.unlink()
        elif real.is_dir():
            real.rmdir()
        return real

    def add_writable(self, path: str, source: Path, shown: Path) -> None:
        """Show at `path` a folder that has the files of `source`. What the job writes there lands in `real(path)`."""
        self._sources[self.absolute(path)] = source.resolve()
        self._binds[self.absolute(path)] = (shown, False)

    def guarded(self, source: Path, name: str) -> Path:
        """Where the script reaches `source`. In a private view that is read-only, at `name` in the job's folder."""
        if self.view != "private":
            return source
        (self.folder / name).mkdir(parents=True)
        self._binds[str(self.folder / name)] = (source.resolve(), True)
        return self.folder / name

    def holds(self, path: str, name: str) -> bool:
        """Whether the dataset at `path` has a file of this name."""
        path = self.absolute(path)
        return (self._sources.get(path, self._binds[path][0]) / name).is_file()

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
                return (self.real(target) if target in self._sources else source) / path.relative_to(target)
        return path

    def is_input(self, real: Path) -> bool:
        """Whether it is in a dataset, and is no file that the job may have written there."""
        if any(real.is_relative_to(self.real(path)) for path in self._sources):
            return not real.is_file() or real.stat().st_mtime_ns < self._created
        return self.is_source(real)

    def is_source(self, real: Path) -> bool:
        sources = [*self._sources.values(), *(source for source, read_only in self._binds.values() if read_only)]
        return any(real.is_relative_to(source) and not self.folder.is_relative_to(source) for source in sources)

    def is_dataset(self, real: Path) -> bool:
        return self.is_source(real) or any(real.is_relative_to(self.real(path)) for path in self._sources)

    def owns(self, real: Path) -> bool:
        """Whether it is deleted when the attempt ends."""
        if self.ledger and self.ledger.owns(str(real)):
            return True
        return self.view == "container" or real.is_relative_to(self.folder)

    def wrap(self, argv: list[str], mentioned: Iterable[str]) -> list[str]:
        """`argv`, run in the view. Host paths that are `mentioned` stay reachable under the private /tmp and /cache."""
        if self.view != "private":
            return argv
        own = [str(self.folder), sys.executable, sys.prefix, sys.base_prefix, *mslaunch.__path__, __file__, *sys.path]
        binds = {top: (self.real(top), False) for top in PRIVATE}
        declared = [path for path in self._binds if not within(path, str(self.folder))]
        for path in _hidden([*own, *mentioned]):
            if not any(overlap(path, taken) for taken in (*declared, self.code, *CUSTOMARY_OUTPUTS)):
                binds[path] = (Path(path), False)
        binds |= {path if _is_private(path) else os.path.realpath(path): bind for path, bind in self._binds.items()}
        self._view = binds
        return self.in_view(argv)

    def in_view(self, argv: list[str]) -> list[str]:
        """`argv`, run in the view that `wrap` has made."""
        return self._enter(self._view, self.code) + argv if self.view == "private" else argv

    def remove(self, keep: bool) -> None:
        """With `keep`, only what holds no result."""
        for path in [self.folder / name for name in ("root", "shims", "spool")] if keep else [self.folder]:
            shutil.rmtree(path, ignore_errors=True)

    def _enter(self, binds: dict[str, tuple[Path, bool]], cwd: str) -> list[str]:
        words = [str(self.folder / "root"), cwd, ":".join(self.namespaces)]
        for target, (source, read_only) in sorted(binds.items()):
            words += [str(source), target, "ro" if read_only else "rw"]
        return [*_ENTER, *words, "--"]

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
