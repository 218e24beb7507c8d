"""The files by which a node's Python processes say that they can be asked for stacks, or wait at a debugger prompt."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

import psutil

from mslaunch.launcher.base.home import debugger_folder
from mslaunch.launcher.compat.site._mslaunch_debugger import FOLDER_VARIABLE, NOTES_VARIABLE
from mslaunch.launcher.records.documents import Submission, Wait


class DebugNotes:
    """Each is RANK/PID.KIND in `folder`. The modules in `compat/site/` write them."""

    def __init__(self, job: Submission, folder: Path) -> None:
        self._folder = folder
        self._debugger = (
            str(debugger_folder(job.id)) if job.spec.backend == "local" and job.spec.world_size == 1 else ""
        )

    def variables(self, rank: int) -> dict[str, str]:
        (self._folder / str(rank)).mkdir(parents=True)
        return {NOTES_VARIABLE: str(self._folder / str(rank)), FOLDER_VARIABLE: self._debugger}

    def listening(self) -> dict[int, Path]:
        """For each process id, the path of its notes without their ending."""
        return {int(path.stem): path.with_suffix("") for path in self._notes(".ask")}

    def prompts(self) -> list[Wait]:
        waits = []
        for path in self._notes(".prompt") if self._debugger else ():
            with contextlib.suppress(FileNotFoundError):
                if psutil.pid_exists(int(path.stem)):
                    since = path.stat().st_mtime
                    waits.append(Wait(kind="debugger", rank=0, subject="at a debugger prompt", since=since))
        return waits

    def remove_stale(self) -> None:
        """A job may start many thousands of short processes."""
        for path in self._notes(""):
            if not psutil.pid_exists(int(path.stem)):
                path.unlink(missing_ok=True)

    def _notes(self, ending: str) -> list[Path]:
        found = ((folder, name) for folder, _, names in os.walk(self._folder) for name in names)
        return [Path(folder, name) for folder, name in found if name[0].isdecimal() and name.endswith(ending)]
