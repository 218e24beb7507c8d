"""What the launcher keeps on this machine, all under MSLAUNCH_HOME."""

from __future__ import annotations

import contextlib
import json
import os
from pathlib import Path

import platformdirs


def home() -> Path:
    return Path(os.environ.get("MSLAUNCH_HOME") or platformdirs.user_state_dir("mslaunch")).expanduser().resolve()


def work_folder() -> Path:
    """Holds each running node's /cache and /tmp."""
    return Path(os.environ.get("MSLAUNCH_WORK_DIR") or home() / "work").expanduser().resolve()


def agent_log(job_id: str, name: str) -> Path:
    return home() / "agents" / job_id / f"{name}.log"


def debugger_folder(job_id: str) -> Path:
    """Where the terminal that follows a job waits for its `breakpoint()`."""
    return home() / "agents" / job_id / "debugger"


def shell_socket(node_folder: str) -> str:
    return f"{node_folder}/spool/shell"


def remember(job_id: str, url: str, endpoint: str | None) -> None:
    """Note where a job's record is, so that its id is enough from now on."""
    (home() / "index").mkdir(parents=True, exist_ok=True)
    draft = home() / "index" / f"{job_id}.draft"
    draft.write_text(json.dumps({"version": 1, "url": url, "endpoint": endpoint}))
    draft.replace(draft.with_suffix(".json"))


def forget(job_id: str) -> None:
    (home() / "index" / f"{job_id}.json").unlink(missing_ok=True)


def remembered(since: float = 0) -> dict[str, tuple[str, str | None]]:
    """The record and endpoint of each job that was noted from the time `since` on, the newest first."""
    found = []
    for file in (home() / "index").glob("*.json"):
        with contextlib.suppress(FileNotFoundError):  # The job is being deleted.
            noted = file.stat().st_mtime
            if noted >= since:
                found.append((noted, file.stem, json.loads(file.read_text())))
    found.sort(key=lambda each: each[0], reverse=True)
    return {job_id: (entry["url"], entry["endpoint"]) for _, job_id, entry in found}


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))
