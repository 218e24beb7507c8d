"""What the launcher keeps on this machine, all under MSLAUNCH_HOME."""

from __future__ import annotations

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


def remember(job_id: str, url: str, endpoint: str | None) -> None:
    """Note where a job's record is, so that its id is enough from now on."""
    (home() / "index").mkdir(parents=True, exist_ok=True)
    draft = home() / "index" / f"{job_id}.draft"
    draft.write_text(json.dumps({"version": 1, "url": url, "endpoint": endpoint}))
    draft.replace(draft.with_suffix(".json"))


def remembered() -> dict[str, tuple[str, str | None]]:
    """Each job's record and endpoint, the newest first."""
    files = sorted((home() / "index").glob("*.json"), key=os.path.getmtime, reverse=True)
    entries = {file.stem: json.loads(file.read_text()) for file in files}
    return {job_id: (entry["url"], entry["endpoint"]) for job_id, entry in entries.items()}


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))
