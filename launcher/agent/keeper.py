"""Keeps one node of a job with `retries`: it runs an agent for each attempt, so that the submitter need not.

Between two attempts, each keeper marks its node as idle. Node 0 waits for all the marks, makes sure that the attempt
has an outcome, and begins the next one. A keeper that the engine has restarted finds its place from the record.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Literal

from mslaunch.launcher.agent.leftovers import Leftovers
from mslaunch.launcher.backends.common import TAIL_LENGTH
from mslaunch.launcher.backends.protocol import AGENT_MODULE
from mslaunch.launcher.base.processes import EXIT_MARKER
from mslaunch.launcher.records import documents, retries
from mslaunch.launcher.records.documents import Stop
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt

# What the engine starts again after a fault: any node that exits with an error, or all the job's nodes together.
Restarts = Literal["node", "job"]
_IDLE = "idle"
_OUTAGE_SECONDS = 300
_MARGIN_SECONDS = 60
_START_ME_AGAIN = os.EX_TEMPFAIL


class Keeper:
    def __init__(
        self,
        first: Attempt,
        node: int,
        retries_left: int,
        restarts: Restarts | None,
        agent_options: Sequence[str],
        card_locks: Sequence[int],
        in_container: bool,
    ) -> None:
        self._record, self._node, self._restarts = first.record, node, restarts
        self._first, self._last = first.number, first.number + retries_left
        self._agent_options, self._card_locks = agent_options, card_locks
        self._job = self._record.submission()
        self._spec = spec = self._job.spec
        self._leftovers = Leftovers(self._job, self._record.url, node) if in_container else None
        self._patience = spec.start_timeout if restarts else spec.heartbeat_timeout + _MARGIN_SECONDS
        self._gone = f"gone-{self._first}"  # Slurm requeues with a higher number, so earlier marks do not count.
        self._agent: subprocess.Popen[bytes] | None = None
        self._signalled = False
        self.last_words = ""

    def preempt(self) -> None:
        self._signalled = True
        if self._agent:
            self._agent.terminate()

    def run(self) -> int:
        """Run attempts until the job is over or this node is told to stop. Returns the exit code for the engine."""
        attempt = self._record.attempt(max(self._first, self._record.latest_attempt().number))
        later = map(self._record.attempt, range(self._first + 1, attempt.number + 1))
        if any(each.launch() for each in later):
            self.last_words = "The job was started again elsewhere."
            return 0
        while True:
            code = self._take_part(attempt)
            if not self._goes_on_after(attempt):
                break
            attempt = self._record.attempt(attempt.number + 1)
        if self._leftovers:
            self._leftovers.forget()
        if self._restarts == "node":
            return _START_ME_AGAIN if self._signalled and attempt.number < self._last else 0
        if not self._restarts and self._spec.nodes > 1:
            with contextlib.suppress(*STORE_ERRORS):  # The others then wait until their patience ends.
                attempt.put_mark(self._gone, self._node)
        return code

    def _take_part(self, attempt: Attempt) -> int:
        """Returns once this node's agent of the attempt has ended, and the others can know how."""
        if attempt.heartbeat(self._node) or attempt.outcome():
            self._outwait_earlier_agent(attempt)
            outcome = attempt.outcome()
            self.last_words = outcome.stop.reason if outcome and outcome.stop else ""
            return int(self._node == 0 and not (outcome and outcome.stop is None))
        if self._node == 0:
            retries.begin(attempt, max(0, self._last - attempt.number))
        if self._leftovers:
            self._leftovers.clear()
        code, output = self._run_agent(attempt)
        output, marker, self.last_words = output.partition(EXIT_MARKER)
        print(output, end="", flush=True)
        if not marker:
            beat = attempt.heartbeat(self._node)
            kept = f" What it had not uploaded may be in {beat.folder} on {beat.host}." if beat else ""
            self.last_words = f"The mslaunch process on node {self._node} died. {output[-TAIL_LENGTH:]}".strip() + kept
            self._report_loss(attempt, Stop(cause="lost", reason=self.last_words, lost_node=self._node))
        return int(code != 0)

    def _run_agent(self, attempt: Attempt) -> tuple[int, str]:
        command = [sys.executable, "-m", AGENT_MODULE, self._record.url, "--attempt", str(attempt.number), "--kept"]
        command += [*self._agent_options, "--node", str(self._node)]
        with tempfile.TemporaryFile() as output:
            # The agent ends when its input does, so it cannot outlive its keeper.
            with subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=output, stderr=output, pass_fds=self._card_locks
            ) as agent:
                self._agent = agent
                if self._signalled:
                    agent.terminate()
                code = agent.wait()
            self._agent = None
            output.seek(0)
            return code, output.read().decode(errors="replace")

    def _outwait_earlier_agent(self, attempt: Attempt) -> None:
        """An engine may start a node's replacement while the old one is still saving."""

        def has_ended() -> bool:
            stop = attempt.stop()
            is_lost = stop is not None and stop.lost_node == self._node
            return is_lost or attempt.outcome() is not None or self._node in attempt.finished_nodes()

        ended = self._wait(has_ended, lambda: attempt.heartbeat(self._node), self._spec.heartbeat_timeout)
        if not ended and not self._signalled:
            self._report_loss(attempt, documents.lost_node(self._node, self._spec, attempt.heartbeat(self._node)))

    def _report_loss(self, attempt: Attempt, loss: Stop) -> None:
        recorded = attempt.stop()
        attempt.put_stop(recorded.model_copy(update={"lost_node": self._node}) if recorded else loss)

    def _goes_on_after(self, attempt: Attempt) -> bool:
        if self._signalled or self._is_final(attempt):
            return False
        attempt.put_mark(_IDLE, self._node)
        return self._follow(attempt) if self._node else self._lead(attempt)

    def _is_final(self, attempt: Attempt) -> bool:
        """Whether the attempt has an outcome after which these nodes start no other."""
        outcome = attempt.outcome()
        if outcome is None:
            return False
        if outcome.stop is None or outcome.stop.cause not in retries.RETRIED or attempt.number >= self._last:
            return True
        return self._record.is_cancelled() or self._record.attempt(attempt.number + 1).launch() is not None

    def _lead(self, attempt: Attempt) -> bool:
        everyone = set(range(self._spec.nodes))

        def all_have_answered() -> bool:
            return self._is_final(attempt) or attempt.marked_nodes(_IDLE) | attempt.marked_nodes(self._gone) >= everyone

        self._wait(all_have_answered, attempt.heartbeat_versions, self._patience)
        if self._signalled:
            return False
        if attempt.outcome() is None:
            retries.close(attempt, attempt.stop() or Stop(cause="lost", reason=self.last_words.strip(), lost_node=0))
        all_are_here = attempt.marked_nodes(_IDLE) - attempt.marked_nodes(self._gone) >= everyone
        return all_are_here and not self._is_final(attempt)

    def _follow(self, attempt: Attempt) -> bool:
        following = self._record.attempt(attempt.number + 1)

        def has_begun() -> bool:
            return retries.left_after(following) is not None

        def is_decided() -> bool:
            return has_begun() or self._is_final(attempt) or attempt.mark(self._gone, 0) is not None

        # Node 0 may itself be waiting for a node, for as long as its patience lasts.
        self._wait(is_decided, lambda: attempt.heartbeat(0), 2 * self._patience)
        return not self._signalled and has_begun() and following.launch() is None

    def _wait(self, is_over: Callable[[], bool], progress: Callable[[], object], patience: float) -> bool:
        """False if this node is signalled first, or if `progress` stays the same for `patience` seconds."""
        longest = 2.0 if self._record.in_bucket else 0.2
        pause, seen = longest / 8, None
        changed = reachable = time.monotonic()
        while not self._signalled and time.monotonic() < changed + patience:
            try:
                if is_over():
                    return True
                now = progress()
                reachable = time.monotonic()
                if now != seen:
                    seen, changed = now, reachable
            except STORE_ERRORS:
                changed = time.monotonic()  # An outage silences every node, so it must not count against any.
                if changed > reachable + _OUTAGE_SECONDS:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, longest)
        return False
