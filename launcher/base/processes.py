"""Telling whether a background process lives, and how an agent ended."""

import psutil

# Starts the last thing that an agent prints. Output without it is that of an agent that was killed or crashed.
FAREWELL = "mslaunch agent ended:"


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
