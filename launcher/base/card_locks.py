"""A lock for each card of this machine, and the queue for them. All its users share one folder of both.

Every lock is an `flock`, so it ends with the last process that holds it, however that ends. A job has one ticket,
which its nodes on this machine share: the first to find enough free cards takes them for all. The holders of a card
or a ticket lock it as shared, so a file that can be locked exclusively has none. That is only ever tried under the
lock of the folder itself.
"""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mslaunch.launcher.errors import LaunchError

FOLDER_VARIABLE = "MSLAUNCH_CARD_LOCKS"
_FOLDER_SECONDS = 600
_Entry = dict[str, Any]  # what a ticket says


def lock_folder() -> Path:
    # Not /tmp, of which a job or a login may have its own.
    return Path(os.environ.get(FOLDER_VARIABLE) or "/var/tmp/mslaunch-cards").absolute()


@dataclass(frozen=True)
class Need:
    """`count` cards out of `usable`, which are the names of their locks."""

    count: int
    usable: Sequence[str]


@dataclass
class Obstacles:
    holders: dict[str, str] = field(default_factory=dict)  # the job that holds each card
    ahead: list[str] = field(default_factory=list)  # the waiting jobs whose turn comes first


class Ticket:
    """A job's place in the queue, and then its cards. `since` orders the queue."""

    def __init__(self, job: str, since: float, needs: Sequence[Need]) -> None:
        self._job, self._needs, self._folder = job, needs, lock_folder()
        self._path = self._folder / f"{job}.ticket"
        self._usable = [card for need in needs for card in need.usable]
        self._entry: _Entry = {"since": since, "usable": self._usable, "cards": []}
        self.cards: list[str] = []
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(parents=True)
            self._folder.chmod(0o1777)
        with _alone(self._folder):
            is_new = not _is_held(self._path)
            self.descriptors = [_hold(self._path)]  # A process that inherits these holds the locks too.
            if is_new:
                self._path.write_text(json.dumps(self._entry))

    def obstacles(self) -> Obstacles:
        """What is in the way, judged by the locks alone."""
        with _alone(self._folder):
            tickets = self._tickets()
            return Obstacles() if tickets.pop(self._job, self._entry)["cards"] else self._obstacles(tickets)

    def take(self, busy: Sequence[str]) -> bool:
        """Take the cards if it is this job's turn and enough are free. The `busy` ones are not."""
        with _alone(self._folder):
            tickets = self._tickets()
            cards = tickets.pop(self._job, self._entry)["cards"]
            if not cards:
                obstacles = self._obstacles(tickets)
                unfree = {*busy, *obstacles.holders}
                chosen = [[card for card in need.usable if card not in unfree][: need.count] for need in self._needs]
                cards = [card for some in chosen for card in some]
                if obstacles.ahead or len(cards) < sum(need.count for need in self._needs):
                    return False
                self._path.write_text(json.dumps(self._entry | {"cards": cards}))
            self.descriptors += [_hold(self._folder / card) for card in cards]
            self.cards = cards
            return True

    def _obstacles(self, tickets: Mapping[str, _Entry]) -> Obstacles:
        usable = self._usable
        names = {card: job for job, ticket in tickets.items() for card in ticket["cards"]}
        # A job's ticket also reserves its cards for those of its nodes that have yet to lock them.
        held = [card for card in usable if card in names or _is_held(self._folder / card)]
        rivals = [job for job, ticket in tickets.items() if not ticket["cards"] and set(usable) & {*ticket["usable"]}]
        turns = sorted([(tickets[job]["since"], job) for job in rivals])
        ahead = [job for since, job in turns if (since, job) < (self._entry["since"], self._job)]
        return Obstacles({card: names.get(card, "a job that is ending") for card in held}, ahead)

    def _tickets(self) -> dict[str, _Entry]:
        found = {}
        for path in self._folder.glob("*.ticket"):
            # Only its owner can remove a ticket, and a process that was killed may have left half of one.
            with contextlib.suppress(OSError, ValueError):
                if _is_held(path):
                    found[path.stem] = json.loads(path.read_bytes())
                else:
                    path.unlink()
        return found


def join(job: str) -> list[int]:
    """Lock the cards that `job` holds already, as its container does. Returns the locks' descriptors."""
    ticket = lock_folder() / f"{job}.ticket"
    with _alone(lock_folder()):
        if not _is_held(ticket):
            raise LaunchError(
                "The process that held the job's cards was killed before the job could use them. Resume the job."
            )
        cards = json.loads(ticket.read_bytes())["cards"]
        return [_hold(path) for path in (ticket, *(lock_folder() / card for card in cards))]


@contextlib.contextmanager
def _alone(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + _FOLDER_SECONDS
        while not _try_exclusive(descriptor):
            if time.monotonic() > deadline:
                raise LaunchError(f"Another process keeps {folder} locked. Is it suspended? Resume or end it.")
            time.sleep(0.01)
        yield
    finally:
        os.close(descriptor)


def _hold(path: Path) -> int:
    """Reading is enough for a lock, and another user's file can be opened only for that."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        os.fchmod(descriptor, 0o644)
    fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    return descriptor


def _is_held(path: Path) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        return False
    try:
        return not _try_exclusive(descriptor)
    finally:
        os.close(descriptor)


def _try_exclusive(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
