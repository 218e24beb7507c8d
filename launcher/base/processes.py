"""Background processes and their endpoints. A job's endpoint is passed to them, and never put in `os.environ`."""

from __future__ import annotations

import contextlib
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import psutil

from mslaunch.launcher.compat import with_site_folder
from mslaunch.storage.base import settings
from mslaunch.storage.errors import NoEndpoint

# An agent's last line of output starts with this. If it is missing, the agent was killed or crashed.
EXIT_MARKER = "mslaunch agent ended:"
SHELL_VARIABLE = "_MSLAUNCH_SHELL"  # Under a job's `env`, this has the agent run a shell in place of the command.


def is_alive(process: psutil.Process) -> bool:
    try:
        # A process shows as a zombie once its first thread ends, while the others may still hold its files and cards.
        return process.is_running() and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


def process_handle(process: psutil.Process, log: Path) -> dict[str, Any]:
    """What a later process needs to find this one and its output."""
    return {"pid": process.pid, "created": process.create_time(), "log": str(log)}


def running_process(handle: Mapping[str, Any]) -> psutil.Process | None:
    try:
        process = psutil.Process(handle["pid"])
        # Process ids are reused. The start time tells them apart, though it shifts a little when the clock is set.
        return process if abs(process.create_time() - handle["created"]) < 60 and is_alive(process) else None
    except psutil.NoSuchProcess:
        return None


def terminate(handle: Mapping[str, Any]) -> None:
    process = running_process(handle)
    if process:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()


def on_stop_signals(handler: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: handler())


def resolve_endpoint(named: str | None, urls: Iterable[str]) -> str | None:
    """The endpoint that a job names, or else this process's own. That is AWS by default, if a URL is an s3:// one."""
    try:
        if named or settings.named_address() or any(url.startswith("s3://") for url in urls):
            return settings.endpoint(named).url
    except NoEndpoint:  # The first request to a bucket reports it.
        pass
    return None


def start_with_endpoint(
    command: list[str], log: Path, endpoint: str | None, variables: Mapping[str, str] | None = None
) -> psutil.Process:
    """Start a process that outlives this one, with `endpoint` and `variables` in its environment."""
    env = {**settings.child_environment(endpoint), **(variables or {})}
    env["PYTHONPATH"] = with_site_folder(env.get("PYTHONPATH", ""))  # so that it imports this very mslaunch
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        child = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd=log.parent,  # `python -m` imports from its working folder, so that must not be the user's
            start_new_session=True,
        )
    process = psutil.Process(child.pid)
    threading.Thread(target=child.wait, daemon=True).start()
    return process
