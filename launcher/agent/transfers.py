"""Transfers that the script tried itself and that failed."""

from pathlib import Path

from mslaunch.launcher.entries import StoredFile


def failed_transfers(journal: Path, stored: list[StoredFile]) -> tuple[list[str], list[str]]:
    return [], []
