"""A node's wait for free cards, on the back ends that have no scheduler."""

from __future__ import annotations

import os
import socket
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mslaunch.launcher.base.accelerators import TOOLS, VISIBLE, Card, has_cards, usable_cards
from mslaunch.launcher.base.card_locks import Need, Obstacles, Ticket
from mslaunch.launcher.base.processes import EXIT_MARKER, on_stop_signals
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records import card_marks, retries
from mslaunch.launcher.records.documents import CANCELLED, Stop
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt

_LONGEST_WAIT_DAYS = 30
_MARK_SECONDS = 15
_OUTAGE_SECONDS = 3600


class Stopped(Exception):
    """The attempt ends before it has its cards."""

    def __init__(self, stop: Stop) -> None:
        self.stop = stop


@dataclass(frozen=True)
class HeldCards:
    cards: Mapping[str, list[Card]]  # this node's, by the key under `resources`
    locks: list[int]

    @property
    def variables(self) -> dict[str, str]:
        lists = {VISIBLE[kind]: ",".join(str(card.index) for card in cards) for kind, cards in self.cards.items()}
        # Otherwise CUDA numbers the fastest card first, and nvidia-smi does not.
        return lists | ({"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if "gpus" in self.cards else {})


class CardQueue:
    """With `own_host`, each node has a machine to itself. Otherwise all the job's nodes share this one."""

    def __init__(self, attempt: Attempt, node: int, own_host: bool) -> None:
        self._attempt, self._node, self._own_host = attempt, node, own_host
        self._job = attempt.record.submission()
        self._spec = spec = self._job.spec
        asked = {kind: getattr(spec.resources, kind) for kind in VISIBLE}
        # A job file that was written for a cluster still runs on a laptop, but a server without cards is a mistake.
        self._asked = {kind: count for kind, count in asked.items() if count and (own_host or has_cards(kind))}
        self._sharers = 1 if own_host else spec.nodes
        self._said, self._said_at = "", 0.0
        self._signalled = False

    def preempt(self) -> None:
        self._signalled = True

    def wait(self) -> HeldCards:
        """Raises Stopped, or LaunchError if waiting cannot help."""
        if not self._asked:
            return HeldCards({}, [])
        cards = self._list_cards()
        self._refuse_too_few(cards)
        # The nodes are in the order of their hosts' names. So no two jobs can each hold a host that the other needs.
        if self._own_host and self._node:
            self._wait_for_node(self._node - 1, f"Waiting for node {self._node - 1} to get its cards.")
        needs = [Need(self._asked[kind] * self._sharers, list(of_kind)) for kind, of_kind in cards.items()]
        launch = self._attempt.launch()
        ticket = Ticket(f"{self._job.id}-{self._attempt.number}", (launch or self._job).time, needs)
        self._repeat(lambda: self._try(ticket, cards))
        card_marks.put(self._attempt, self._node, "")
        if self._own_host and self._node < self._spec.nodes - 1:
            self._wait_for_node(self._spec.nodes - 1, "")
        own = {}
        for kind, count in self._asked.items():
            start = 0 if self._own_host else self._node * count
            own[kind] = [cards[kind][name] for name in ticket.cards if name in cards[kind]][start : start + count]
        return HeldCards(own, ticket.descriptors)

    def _list_cards(self) -> dict[str, dict[str, Card]]:
        """The cards of each kind, by the names of their locks."""
        env = {**os.environ, **self._spec.env}
        found = {kind: usable_cards(kind, env) if has_cards(kind) else [] for kind in self._asked}
        return {kind: {f"{kind[:-1]}-{card.device}": card for card in cards} for kind, cards in found.items()}

    def _refuse_too_few(self, cards: Mapping[str, Mapping[str, Card]]) -> None:
        for kind, count in self._asked.items():
            if len(cards[kind]) < count * self._sharers:
                raise LaunchError(
                    f"The job needs {count * self._sharers} {kind} on {socket.gethostname()}, and can use "
                    f"{len(cards[kind])} there. Lower `resources.{kind}`, or check `{TOOLS[kind]}` and {VISIBLE[kind]}."
                )

    def _try(self, ticket: Ticket, cards: Mapping[str, Mapping[str, Card]]) -> str | None:
        """Returns what the node still waits for. The vendor's tool is slow, so it is asked only if the locks allow."""
        obstacles = ticket.obstacles()
        busy: dict[str, str] = {}
        free = {kind: len(cards[kind].keys() - obstacles.holders) for kind in cards}
        if not obstacles.ahead and all(free[kind] >= count * self._sharers for kind, count in self._asked.items()):
            try:
                now = {name: card for of_kind in self._list_cards().values() for name, card in of_kind.items()}
            except LaunchError as error:
                return str(error)
            names = (name for of_kind in cards.values() for name in of_kind)
            busy = {name: now[name].used_by if name in now else "a fault" for name in names}
            busy = {name: user for name, user in busy.items() if user}
            if ticket.take(list(busy)):
                return None
        return self._describe(cards, obstacles, busy)

    def _describe(self, cards: Mapping[str, Mapping[str, Card]], obstacles: Obstacles, busy: dict[str, str]) -> str:
        wanted = " and ".join(f"{count * self._sharers} free {kind}" for kind, count in self._asked.items())
        users, taken = busy | obstacles.holders, dict[str, list[str]]()
        for of_kind in cards.values():
            for name in filter(users.__contains__, of_kind):
                taken.setdefault(users[name], []).append(str(of_kind[name].index))
        parts = [f"Waiting for {wanted} on {socket.gethostname()}."]
        if taken:
            parts.append(f"In use: {'; '.join(f'{_listed(numbers)} by {user}' for user, numbers in taken.items())}.")
        if obstacles.ahead:
            more = f" and {len(obstacles.ahead) - 1} more" if len(obstacles.ahead) > 1 else ""
            parts.append(f"Ahead in the queue: {obstacles.ahead[0]}{more}.")
        return " ".join(parts)

    def _wait_for_node(self, other: int, reason: str) -> None:
        """Wait until `other` has its cards, and say `reason` meanwhile."""
        seen: object = None
        changed = time.monotonic()

        def look() -> str | None:
            nonlocal seen, changed
            mark = card_marks.get(self._attempt, other)
            if mark and not mark[0]:
                return None
            if mark != seen:
                seen, changed = mark, time.monotonic()
            if time.monotonic() > changed + self._spec.start_timeout:
                silence = (
                    f"Node {other} was silent for {self._spec.start_timeout:g}s while the job waited for cards. "
                    "Check that it is up and can reach the store, or raise `start_timeout`."
                )
                raise Stopped(Stop(cause="lost", reason=silence, lost_node=other))
            return reason

        self._repeat(look)

    def _repeat(self, look: Callable[[], str | None]) -> None:
        """Until `look` returns None. What it returns otherwise is shown as the reason why the job is pending."""
        began = reachable = time.monotonic()
        while time.monotonic() < began + _LONGEST_WAIT_DAYS * 86400:
            asked = time.monotonic()
            try:
                self.check_for_stop()
                reason = look()
                if reason is None:
                    return
                if reason != self._said or asked > self._said_at + _MARK_SECONDS:
                    card_marks.put(self._attempt, self._node, reason)
                    self._said, self._said_at = reason, asked
                reachable = time.monotonic()
            except STORE_ERRORS:
                if time.monotonic() > reachable + _OUTAGE_SECONDS:
                    raise
            # A long queue, a slow store and a slow tool all make a look slow, and each is a reason to look less often.
            time.sleep(min(5, max(0.1 + (asked - began) / 30, 4 * (time.monotonic() - asked))))
        raise LaunchError(
            f"The job got no cards in {_LONGEST_WAIT_DAYS} days. Ask for fewer in `resources`, or use another machine. "
            f"{self._said}"
        )

    def check_for_stop(self) -> None:
        stop = self._attempt.stop() or (CANCELLED if self._attempt.record.is_cancelled() else None)
        if stop or self._signalled:
            raise Stopped(stop or Stop(cause="preempted", reason=f"Node {self._node} was told to stop by a signal."))


def _listed(numbers: list[str]) -> str:
    return f"card{'s' if len(numbers) > 1 else ''} {', '.join(numbers)}"


def take_cards(attempt: Attempt, node: int, own_host: bool) -> HeldCards | None:
    """Wait for a node's cards. If the attempt ends first, record that as an agent would, and return None."""
    queue = CardQueue(attempt, node, own_host)
    on_stop_signals(queue.preempt)
    try:
        held = queue.wait()
        queue.check_for_stop()
        return held
    except Stopped as stopped:
        stop = stopped.stop
    except STORE_ERRORS as error:
        stop = Stop(cause="setup", reason=str(error))
    retries.close(attempt, stop)
    print(EXIT_MARKER, stop.reason, flush=True)
    return None
