"""Background processes that outlive the command that started them."""

import subprocess
import threading
from pathlib import Path

import psutil

# Starts the last thing that an agent prints. Output without it is that of an agent that was killed or crashed.
FAREWELL = "mslaunch agent ended:"


def start_detached(command: list[str], log: Path) -> psutil.Process:
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("ab") as output:
        # `python -m` imports from its working folder, so that must not be the user's.
        child = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=log.parent, start_new_session=True
        )
    process = psutil.Process(child.pid)
    threading.Thread(target=child.wait, daemon=True).start()
    return process


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
