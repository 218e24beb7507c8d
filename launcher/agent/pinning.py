"""Lets a launch script's `taskset` start its training even where the cores that it names are not the job's.

The model zoo's scripts count the host's cores and share them among eight ranks. In a container, or on a small machine,
`taskset` then fails in the background, and nothing trains.
"""

from __future__ import annotations

import shlex
import shutil
from pathlib import Path

_SCRIPT = """#!/bin/sh
case "$1 $2" in "-c "[0-9]* | "--cpu-list "[0-9]*)
    if [ $# -gt 2 ] && ! {taskset} -c "$2" true 2> /dev/null; then
        echo "mslaunch: this job does not have the cores $2, so $3 runs without taskset." >&2
        shift 2
        exec "$@"
    fi ;;
esac
exec {taskset} "$@"
"""


def wrap_taskset(shims: Path, search_path: str | None) -> None:
    """Put a `taskset` in `shims` that hides the one on `search_path`."""
    taskset = shutil.which("taskset", path=search_path)
    if taskset:
        (shims / "taskset").write_text(_SCRIPT.format(taskset=shlex.quote(taskset)))
        (shims / "taskset").chmod(0o755)
