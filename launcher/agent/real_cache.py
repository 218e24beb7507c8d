"""Lends the machine's real /cache to one job at a time, where namespaces cannot give each job its own."""

from __future__ import annotations

import contextlib
import fcntl
import glob
import json
import os
import shlex
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mslaunch.launcher.agent import cache_ledger, write_hooks
from mslaunch.launcher.agent.cache_ledger import CACHE, MARKER, ZOO_LOCKS, Ledger, is_under
from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.status import activity

MAKE_WRITABLE = "sudo install -d -m 1777 /cache"
_PROGRAM = [sys.executable, "-I", "-S", cache_ledger.__file__]


@dataclass(frozen=True)
class Needs:
    """What a job wants of /cache, as absolute paths."""

    folders: list[str]  # The agent makes these, so they must be free.
    outputs: list[str]  # These may also be empty folders.
    optional: list[str]  # The agent makes these if they are missing.
    named: list[str]  # The job's code names these, and may write to them.
    shared: list[str]  # The job uses these as they are, and they outlast it.
    shell_text: str


def is_writable() -> bool:
    if os.path.lexists(CACHE):
        return os.path.isdir(CACHE) and os.access(CACHE, os.R_OK | os.W_OK | os.X_OK)
    return os.access("/", os.W_OK)


def current_ledger() -> Ledger | None:
    """That of the job which has /cache, or which had it when it was killed."""
    try:
        return Ledger(os.readlink(MARKER))
    except (OSError, ValueError):
        return None


def refuse_occupied(needs: Needs, other_job: Ledger | None = None) -> None:
    """Refuse a job that would write over, or take for its own, something that is there. `other_job` will be gone."""
    for path in (*needs.folders, *needs.outputs):
        for shared in needs.shared:
            if is_under(shared, [path]):
                raise LaunchError(
                    f"{shared} has to outlast the job, but without user namespaces {path} is the job's own folder in "
                    f"this machine's real /cache, and is removed at its end. Move {shared} out of that folder, or give "
                    "the job another `path`."
                )
    named = [path for path in needs.named if not is_under(path, needs.shared)]
    if ZOO_LOCKS in named:
        named += glob.glob(f"{ZOO_LOCKS}*")
    for path in (*needs.folders, *needs.outputs, *named):
        if not os.path.lexists(path) or (other_job and (other_job.owns(path) or path in other_job.plan["parents"])):
            continue
        if other_job and path in other_job.plan["empty"] and path not in needs.folders:
            continue
        if path in needs.folders or not _is_empty_folder(path):
            raise LaunchError(
                f"The job uses {path}, which exists already. Without user namespaces a job gets this machine's real "
                f"/cache, and must not change what is there. Move it away: `{shlex.join(['mv', path, f'{path}.old'])}`."
            )


class RealCache:
    """The lock is on the folder itself, so it needs no file and ends with its holders."""

    def __init__(self, job_folder: Path) -> None:
        self._job_folder = job_folder
        self.ledger: Ledger | None = None
        self._descriptor: int | None = None
        self._guard: subprocess.Popen[bytes] | None = None
        self._made_cache = False
        # A cancelled job gives /cache back while its staging thread may still be waiting for it.
        self._changing = threading.Lock()
        self._is_closed = False

    def take(self, job: str, needs: Needs, seconds: float, note: Callable[[str], None]) -> None:
        deadline = time.monotonic() + seconds
        if self._try_to_take(job, needs, note):
            return
        holder = current_ledger()
        who = f"job {holder.plan['job']}" if holder else "another job"
        note(f"Waiting for /cache, which {who} is using. Without user namespaces, one job has it at a time.")
        with activity.waiting("real_cache", f"waiting for /cache, which {who} is using"):
            while not self._try_to_take(job, needs, note):
                if time.monotonic() > deadline:
                    raise LaunchError(
                        f"/cache was not free within {seconds:g}s: {who} had it. "
                        "Resume this job when that one has ended, or raise `start_timeout`."
                    )
                time.sleep(0.2)

    def variables(self, path: str) -> dict[str, str]:
        """What makes a job's processes keep the ledger. `path` is the PATH that they would have had."""
        assert self.ledger
        wrappers = self._job_folder / "spool/wrappers"
        wrappers.mkdir(exist_ok=True)
        for name in cache_ledger.WRAPPED_PROGRAMS:
            program = shutil.which(name, path=path)
            if program:
                note = shlex.join([*_PROGRAM, "note", self.ledger.folder, name])
                (wrappers / name).write_text(
                    "#!/bin/sh\n"
                    f'case "$PWD $*" in "/cache "* | *" /cache"* | *..*) {note} "$@" || exit ;; esac\n'
                    f'exec {shlex.quote(program)} "$@"\n'
                )
                (wrappers / name).chmod(0o755)
        return {
            "PATH": f"{wrappers}{os.pathsep}{path}",
            cache_ledger.VARIABLE: self.ledger.folder,
            write_hooks.VARIABLE: write_hooks.__file__,
        }

    def give_back(self, keep: bool) -> list[str]:
        """Returns the entries of /cache that are new and still there."""
        with self._changing:
            self._is_closed = True
            left = []
            if self.ledger and self._guard:
                self.ledger.clear(keep)
                self._guard.kill()
                self._guard.communicate()
                known = [*self.ledger.plan["before"], *self.ledger.plan["shared"]]
                left = [path for path in _entries() if not is_under(path, known)]
                self._guard = None
            if self._descriptor is not None:
                if self._made_cache and not self.ledger:
                    with contextlib.suppress(OSError):
                        os.rmdir(CACHE)
                os.close(self._descriptor)
                self._descriptor = None
            return left

    def _try_to_take(self, job: str, needs: Needs, note: Callable[[str], None]) -> bool:
        with self._changing:
            if self._is_closed:
                raise LaunchError("The job was stopped while it waited for /cache.")
            if not self._try_to_lock():
                return False
            assert self._descriptor is not None
            self._clear_after_killed_job(note)
            refuse_occupied(needs)
            self.ledger = self._write_ledger(job, needs)
            # The guard shares the lock, so the next job waits until it has cleared up after a killed agent.
            self._guard = subprocess.Popen(
                [*_PROGRAM, "guard", self.ledger.folder],
                stdin=subprocess.PIPE,
                pass_fds=[self._descriptor],
                start_new_session=True,
            )
            os.symlink(self.ledger.folder, MARKER)
            self.ledger.before_shell(needs.shell_text)
            return True

    def _try_to_lock(self) -> bool:
        with contextlib.suppress(FileExistsError):
            os.mkdir(CACHE)
            self._made_cache = True
        # The last holder removes a /cache that it made, and may do so between any two of these steps.
        with contextlib.suppress(BlockingIOError, FileNotFoundError), contextlib.ExitStack() as undo:
            descriptor = os.open(CACHE, os.O_RDONLY)
            undo.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(descriptor), os.stat(CACHE)):
                undo.pop_all()
                self._descriptor = descriptor
        return self._descriptor is not None

    def _clear_after_killed_job(self, note: Callable[[str], None]) -> None:
        """Its guard died with it, as happens when a container is stopped."""
        if not os.path.lexists(MARKER):
            return
        if os.lstat(MARKER).st_uid != os.geteuid():
            raise LaunchError(
                "Another user's job was killed while it had /cache. "
                f"Their next job clears it, or you can run `sudo rm {MARKER}`."
            )
        killed = current_ledger()
        if killed:
            if CACHE in killed.plan["parents"]:  # It is locked now, so it has to stay until this job ends.
                killed.plan["parents"].remove(CACHE)
                self._made_cache = True
            killed.clear(keep=True)
            note(f"What the killed job {killed.plan['job']} left in /cache is now in {killed.plan['kept']}/cache.")
        else:
            os.unlink(MARKER)

    def _write_ledger(self, job: str, needs: Needs) -> Ledger:
        own = [path for path in (*needs.folders, *needs.outputs, *needs.optional) if not os.path.lexists(path)]
        parents = {str(parent) for path in own for parent in Path(path).parents if not os.path.lexists(parent)}
        plan = {
            "job": job,
            "began": time.time(),
            "before": _entries(),
            "own": own,
            "parents": [*parents, *([CACHE] if self._made_cache else [])],
            "empty": [path for path in needs.outputs if path not in own],
            "shared": needs.shared,
            "kept": str(self._job_folder),
        }
        folder = self._job_folder / "spool/ledger"
        folder.mkdir()
        (folder / "plan.json").write_text(json.dumps(plan))
        return Ledger(str(folder))


def _entries() -> list[str]:
    return [f"{CACHE}/{name}" for name in sorted(os.listdir(CACHE))] if os.path.isdir(CACHE) else []


def _is_empty_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path) and not os.listdir(path)
