"""This machine's cards, and which of them a program is using, as `npu-smi` and `nvidia-smi` tell."""

from __future__ import annotations

import re
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass

from mslaunch.launcher.base.ascend import VISIBLE_CARDS, installed_cards
from mslaunch.launcher.errors import LaunchError

# By the key under `resources`.
VISIBLE = {"npus": VISIBLE_CARDS, "gpus": "CUDA_VISIBLE_DEVICES"}
TOOLS = {"npus": "npu-smi", "gpus": "nvidia-smi"}
_TOOL_SECONDS = 120
# An idle Ascend card shows up to a tenth of its memory as used. More means a process that npu-smi does not list,
# as with an old driver or in another container.
_IDLE_MEMORY_SHARE = 0.2
_BUS_ID = re.compile(r"[0-9a-fA-F]{4}:[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.\d|NA")


@dataclass(frozen=True)
class Card:
    index: int  # as the visible-devices variable counts
    device: str  # the same for every user and container: an Ascend card's physical number, or a GPU's UUID
    used_by: str = ""


def has_cards(kind: str) -> bool:
    return bool(shutil.which(TOOLS[kind]) or (kind == "npus" and installed_cards()))


def usable_cards(kind: str, env: Mapping[str, str]) -> list[Card]:
    """The cards of one kind, without those that the visible-devices variable in `env` leaves out."""
    cards = _npus() if kind == "npus" else _gpus()
    entries = [entry.strip() for entry in env.get(VISIBLE[kind], "").split(",") if entry.strip()]
    if not entries:
        return cards
    uuids = tuple(entry for entry in entries if entry.startswith("GPU-"))  # CUDA takes any unique start of one.
    return [card for card in cards if str(card.index) in entries or card.device.startswith(uuids)]


def _gpus() -> list[Card]:
    def rows(query: str) -> list[list[str]]:
        lines = _ask("nvidia-smi", query, "--format=csv,noheader").splitlines()
        return [[cell.strip() for cell in line.split(",")] for line in lines if line.count(",") == 1]

    users = {uuid: f"process {pid}" for uuid, pid in rows("--query-compute-apps=gpu_uuid,pid")}
    return [Card(int(index), uuid, users.get(uuid, "")) for index, uuid in rows("--query-gpu=index,uuid")]


def _npus() -> list[Card]:
    physical = installed_cards()
    if not shutil.which("npu-smi"):
        return [Card(index, str(number)) for index, number in enumerate(physical)]
    users = list(_chips(_ask("npu-smi", "info")).values())
    if physical and len(physical) != len(users):
        raise LaunchError(
            f"`npu-smi info` lists {len(users)} chips and /dev has {len(physical)}, so it is not known which are free. "
            "Check the cards with that command, or leave out `resources.npus` and choose them yourself."
        )
    return [Card(index, str(physical[index] if physical else index), user) for index, user in enumerate(users)]


def _chips(tables: str) -> dict[tuple[str, str], str]:
    """What uses each chip, by its board's number and its own, in the order of `npu-smi info`.

    The first table has two rows for each chip: `| BOARD NAME | HEALTH | ...` and `| CHIP ... | BUS ID | ... MEMORY |`.
    The second has `| BOARD CHIP | PID | NAME | ...` for each process.
    """
    chips: dict[tuple[str, str], str] = {}
    board = ""
    for line in tables.splitlines():
        cells = [cell.strip() for cell in line.strip().strip("|").split("|")]
        words = cells[0].split()
        if len(cells) < 3 or not words or not words[0].isdecimal():
            continue
        if cells[1].isdecimal():
            if (words[0], words[-1]) in chips:
                chips[words[0], words[-1]] = f"process {cells[1]}"
        elif board and _BUS_ID.fullmatch(cells[1]):
            # The second figure is the card's own memory. Inference cards have only the first, which is never near 0.
            own = re.findall(r"(\d+)\s*/\s*(\d+)", cells[2])[1:]
            is_filled = any(int(used) > _IDLE_MEMORY_SHARE * int(total) for used, total in own)
            chips[board, words[0]] = "a program that holds its memory" if is_filled else ""
            board = ""
        else:
            board = words[0]
    return chips


def _ask(*command: str) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_TOOL_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise LaunchError(f"{command[0]} cannot tell which cards are free: {error}") from None
    if done.returncode:
        raise LaunchError(f"{command[0]} cannot tell which cards are free: {(done.stdout + done.stderr).strip()[:500]}")
    return done.stdout
