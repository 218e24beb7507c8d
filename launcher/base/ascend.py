"""Where a machine with Ascend cards keeps their device files and settings."""

from __future__ import annotations

import os
from pathlib import Path

HCCN_CONF = "/etc/hccn.conf"
VISIBLE_CARDS = "ASCEND_RT_VISIBLE_DEVICES"


def host_path(path: str) -> Path:
    return Path(os.environ.get("MSLAUNCH_ASCEND_ROOT") or "/", path.lstrip("/"))


def installed_cards() -> list[int]:
    """Their physical numbers. A container that was given cards 4 and 5 has only those, and calls them 0 and 1."""
    suffixes = (device.name.removeprefix("davinci") for device in host_path("/dev").glob("davinci*"))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())
