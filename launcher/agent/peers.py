"""A node's dealings with the others, all through the record. Only node 0 ever looks at more than one of them."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, get_args

from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.documents import CANCELLED, Cause, Heartbeat, Meeting, Outcome, Stop, lost_node
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt
from mslaunch.launcher.spec import JobSpec
from mslaunch.storage.status import activity

_T = TypeVar("_T")
_OUTAGE_SECONDS = 300
_PAUSE_PER_REPLY_SECOND = 8
_LONGEST_PAUSE = 15


class Peers:
    def __init__(self, spec: JobSpec, attempt: Attempt, node: int, heartbeat: Callable[[], Heartbeat]) -> None:
        self._spec, self._attempt, self._node, self._heartbeat = spec, attempt, node, heartbeat
        self._poll_seconds = 2.0 if attempt.record.in_bucket else 0.2
        self._beat_seconds = min(15.0, spec.heartbeat_timeout / 4)
        self._wake = threading.Event()
        self._beating = threading.Lock()
        self._unchanged: dict[int, tuple[object, int]] = {}
        self._lost: set[int] = set()
        self._unannounced: Stop | None = None
        self._closed = False
        self.stop: Stop | None = None
        self.own_stop: Stop | None = None
        self.forced = False

    def start(self) -> None:
        if self._attempt.record.is_cancelled():
            self.stop = CANCELLED
        self._exchange_stop()
        threading.Thread(target=self._poll_and_beat, daemon=True).start()

    def report(self, stop: Stop) -> None:
        """End the attempt, here and on every other node. Safe to call from a signal handler."""
        if self.stop is None:
            self.stop = self.own_stop = self._unannounced = stop

    def phase_changed(self) -> None:
        self._wake.set()

    def meet(self, address: str, server: dict[str, Any] | None) -> Meeting | None:
        """Wait until every node is ready, and learn their addresses and cards. None if the attempt is stopped."""
        ports = _free_ports() if self._node == 0 else []
        own = Meeting(addresses=[address], ports=ports, servers=[server] if server else [])
        if self._spec.nodes == 1:
            return own
        if self._node:
            self._attempt.put_ready(self._node, own)
        absent = list(range(1, self._spec.nodes))

        def gather() -> Meeting | None:
            absent[:] = sorted(set(absent) - self._attempt.ready_nodes())
            if absent:
                return None
            others = _for_each(self._attempt.ready, list(range(1, self._spec.nodes)))
            meeting = Meeting(
                addresses=[node.addresses[0] for node in (own, *others)],
                ports=ports,
                servers=[entry for node in (own, *others) for entry in node.servers],
            )
            self._attempt.put_meeting(meeting)
            return meeting

        deadline = time.monotonic() + self._spec.start_timeout
        look = self._attempt.meeting if self._node else gather
        with activity.waiting("nodes") as wait:
            wait.missing = [] if self._node else absent
            meeting = self._wait(look, lambda: self.stop is not None or time.monotonic() > deadline)
        if meeting is None and self.stop is None:
            who = "Other nodes" if self._node else f"Nodes {absent[:10]}"
            raise LaunchError(
                f"{who} were not ready within {self._spec.start_timeout:g}s. "
                "Check that they started and can reach the store, or raise `start_timeout`."
            )
        return meeting

    def conclude(self, own: Outcome) -> Outcome:
        """Record how this node ended. Node 0 then waits for the rest, and records and returns the attempt's outcome."""
        if self._unannounced:
            self._exchange_stop()
        if self._node:
            self._attempt.put_node_outcome(self._node, own)
        else:
            own = self._merged(own) if self._spec.nodes > 1 else own
        self._closed = True
        self._wake.set()
        self._beat()
        if self._node == 0:
            given_up = self._attempt.outcome()  # The submitter writes one when it takes this attempt for lost.
            if given_up:
                return given_up.model_copy(update={"unsaved": own.unsaved})
            self._attempt.put_outcome(own)
        return own

    def _merged(self, own: Outcome) -> Outcome:
        def finished() -> list[set[int]] | None:
            # After a stop, a node that never started is not waited for.
            expected = set(self._attempt.heartbeat_versions()) if self.stop else set(range(self._spec.nodes))
            done = self._attempt.finished_nodes()
            return None if expected - done - self._lost - {0} else [done]

        (done,) = self._wait(finished, lambda: False) or [set()]
        outcomes = [own, *_for_each(self._attempt.node_outcome, sorted(done))]
        silent = sorted(set(range(1, self._spec.nodes)) - done)
        stops = [stop for stop in (self.own_stop, self.stop, *(outcome.stop for outcome in outcomes)) if stop]
        receipts = _for_each(self._attempt.record.receipt, silent)
        return Outcome(
            stop=min(stops, key=_root_cause_first, default=None),
            warnings=list(dict.fromkeys(warning for outcome in outcomes for warning in outcome.warnings))[:100],
            outputs=[
                *(file for outcome in outcomes for file in outcome.outputs),
                *(file for receipt in receipts for file in receipt.files),
            ],
            replaced=[file for each in outcomes for file in each.replaced]
            + [file for receipt in receipts for file in receipt.replaced],
            errors=[error for outcome in outcomes for error in outcome.errors],
            unsaved=[path for outcome in outcomes for path in outcome.unsaved],
        )

    def _wait(self, look: Callable[[], _T | None], give_up: Callable[[], bool]) -> _T | None:
        pause, reachable = self._poll_seconds / 8, time.monotonic()
        while not give_up():
            asked = time.monotonic()
            try:
                found = look()
                if found is not None:
                    return found
                reachable = time.monotonic()
            except STORE_ERRORS:
                if time.monotonic() > reachable + _OUTAGE_SECONDS:
                    raise
            time.sleep(_backed_off(pause, asked))
            pause = min(2 * pause, self._poll_seconds)
        return None

    def _poll_and_beat(self) -> None:
        next_beat = next_poll = 0.0
        while not self._closed:
            now = time.monotonic()
            try:
                if self._unannounced or now >= next_poll:
                    self._exchange_stop()
                    next_poll = time.monotonic() + _backed_off(self._poll_seconds, now)
                if self._wake.is_set() or now >= next_beat:
                    self._wake.clear()
                    self._beat()
                if now >= next_beat:
                    next_beat = time.monotonic() + self._beat_seconds
                    self._look_for_lost_nodes()
                if time.monotonic() - now > self._spec.heartbeat_timeout / 2:
                    self._unchanged.clear()  # Retries have outlasted an outage, and other nodes may still be in theirs.
            except STORE_ERRORS:
                self._unchanged.clear()  # An outage silences every node, so it must not count against any.
                time.sleep(self._poll_seconds)
            self._wake.wait(0.2)

    def _beat(self) -> None:
        with self._beating:
            self._attempt.put_heartbeat(self._heartbeat())

    def _exchange_stop(self) -> None:
        """Learn of a stop that another node or the user has recorded, or else record this node's own."""
        recorded = self._attempt.stop()
        if recorded:
            self.stop = self.stop or recorded
            self.forced |= recorded.force
            if recorded.lost_node is not None:
                self._lost.add(recorded.lost_node)
        elif self._unannounced:
            self._attempt.put_stop(self._unannounced)
        else:
            return
        self._unannounced = None

    def _look_for_lost_nodes(self) -> None:
        """Count how many checks in a row found a heartbeat unchanged. Wrong clocks or a slow store cannot fake that."""
        if self._spec.nodes == 1:
            return
        versions: dict[int, object]
        if self._node:
            leader = self._attempt.heartbeat(0)
            versions = {0: leader.time} if leader else {}
        else:
            versions = {node: version for node, version in self._attempt.heartbeat_versions().items() if node}
        for node, version in versions.items():
            earlier, looks = self._unchanged.get(node, (None, 0))
            self._unchanged[node] = version, looks + 1 if version == earlier else 0
        most = self._spec.heartbeat_timeout / self._beat_seconds
        silent = {node for node, (_, looks) in self._unchanged.items() if looks >= most}
        if silent - self._lost:
            for node in sorted(silent - self._lost - self._attempt.finished_nodes()):
                self.report(lost_node(node, self._spec, self._attempt.heartbeat(node)))
            self._lost |= silent


def _backed_off(pause: float, asked: float) -> float:
    """A store that is slow to answer is asked less often, or many nodes' polling would crowd out their real work."""
    return max(pause, min(_PAUSE_PER_REPLY_SECOND * (time.monotonic() - asked), _LONGEST_PAUSE))


def _root_cause_first(stop: Stop) -> tuple[int, bool, float]:
    """A sort key. A killed rank makes the others fail at once with errors of their own, so it comes before them."""
    return get_args(Cause).index(stop.cause), (stop.exit_code or 0) <= 128, stop.time


def _for_each(read: Callable[[int], _T], nodes: list[int]) -> list[_T]:
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(read, nodes))


def _free_ports() -> list[int]:
    """One for PyTorch's store and one for MindSpore's scheduler. Binding without listening only asks for numbers."""
    with contextlib.ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(2)]
        for probe in probes:
            probe.bind(("", 0))
        return [probe.getsockname()[1] for probe in probes]
