"""Telling whether a background process lives, and how an agent ended."""

import psutil

# An agent's last line of output starts with this. If it is missing, the agent was killed or crashed.
EXIT_MARKER = "mslaunch agent ended:"


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
