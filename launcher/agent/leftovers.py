"""In a container, the attempts of a job use the same /cache and /tmp. Each must find them as the first one did."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from pathlib import Path

from mslaunch.launcher.base.home import home, work_folder
from mslaunch.launcher.records.documents import Submission
from mslaunch.storage.base.settings import cache_folder
from mslaunch.storage.base.urls import is_local, overlap, within


class Leftovers:
    def __init__(self, job: Submission, record_url: str, node: int) -> None:
        self._job_id, self._node = job.id, node
        self._places = sorted({"/cache", "/tmp", *(path for path in job.spec.paths if path.startswith("/"))})
        stored = [url for url in (*job.spec.urls, record_url.rsplit("/", 2)[0]) if is_local(url)]
        self._untouched = [*stored, *map(str, (home(), work_folder(), cache_folder()))]
        # A file, since ModelArts may start the node again in the same container.
        self._note = work_folder() / f"{job.id}.{node}.before"

    def clear(self) -> None:
        """Call before each attempt. What the last one could not store moves into its work folder, and the rest goes."""
        if not self._note.exists():
            work_folder().mkdir(parents=True, exist_ok=True)
            self._note.write_text(json.dumps(self._entries()))
            return
        before, kept = json.loads(self._note.read_text()), self._kept_folder()
        for path in sorted(self._entries().keys() - before):
            if not os.path.lexists(path) or any(overlap(path, other) for other in self._untouched):
                continue
            with contextlib.suppress(PermissionError):  # It is not the job's.
                if kept and not within(path, "/tmp"):
                    target = kept / path.lstrip("/")
                    target.parent.mkdir(parents=True, exist_ok=True)
                    shutil.move(path, target)
                elif os.path.isdir(path) and not os.path.islink(path):
                    shutil.rmtree(path)
                else:
                    os.unlink(path)
        for place in self._places:
            if os.path.islink(place) and before.get(place) == "folder":  # A dataset took the place of an empty folder.
                os.unlink(place)
                os.mkdir(place)

    def forget(self) -> None:
        self._note.unlink(missing_ok=True)

    def _entries(self) -> dict[str, str]:
        """The places that exist, and what is directly in them."""
        found = {}
        for place in filter(os.path.lexists, self._places):
            found[place] = "folder" if os.path.isdir(place) and not os.path.islink(place) else "other"
            if found[place] == "folder":
                found |= {f"{place}/{name}": "other" for name in os.listdir(place)}
        return found

    def _kept_folder(self) -> Path | None:
        """An agent leaves its work folder behind only if it died, or if something was not stored."""
        folders = work_folder().glob(f"{self._job_id}-*-{self._node}-*")
        kept = next((folder for folder in folders if not any(folder.glob("unstored-*"))), None)
        return Path(tempfile.mkdtemp(prefix="unstored-", dir=kept)) if kept else None
