"""Watches a node's ranks and their background work until it all ends, and stops it when the attempt must end."""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from mslaunch.launcher.agent.background import Background, BackgroundFailure
from mslaunch.launcher.agent.debug_notes import DebugNotes
from mslaunch.launcher.agent.interruption import Interruption, StopFacts, judge_stop
from mslaunch.launcher.agent.log import LogFiles, NodeLog
from mslaunch.launcher.agent.peers import Peers
from mslaunch.launcher.agent.process_roles import SHELLS
from mslaunch.launcher.agent.ranks import SCHEDULER, Ranks
from mslaunch.launcher.agent.receipt import Key
from mslaunch.launcher.records.documents import Stop, Submission
from mslaunch.storage.status.journal import Stamp

_GRACE_AFTER_A_DEATH = 5  # The other ranks usually hang in a collective, and must be gone within ten seconds.
_HELPER_SECONDS = 1.5  # `tail -f` may take a second to show the last lines.


@dataclass
class Supervisor:
    job: Submission
    ranks: Ranks
    background: Background
    log_files: LogFiles
    log: NodeLog
    peers: Peers
    warn: Callable[[str], None]
    begin_stopping: Callable[[], Mapping[Key, Stamp]]  # returns the output files as they are at that moment
    debug_notes: DebugNotes
    waits_for_background: bool = False
    _last_at_prompt: float = -math.inf

    def run(self) -> Interruption | None:
        """Returns when no process is left: None if all of them ended by themselves and with success."""
        began = last_healthy = time.monotonic()
        timeout = self.job.spec.timeout
        while True:
            codes = self.ranks.exit_codes()
            failed = {rank: code for rank, code in codes.items() if code}
            if failed:
                # A rank that is killed makes the others fail, so it is the one to name.
                rank = max(failed, key=lambda rank: failed[rank] > 128)
                self.peers.report(_rank_failure(rank, failed[rank], self.job.id))
                self.background.look(command_ended=False)  # It finds the log files, which may hold the cause.
                return self._stop(last_healthy, failed=True)
            if timeout and time.monotonic() > began + timeout:
                self.peers.report(
                    Stop(
                        cause="timeout",
                        reason=f"The script ran past its timeout of {timeout:g}s. If it needs longer, raise `timeout`.",
                    )
                )
            if self.peers.stop:
                return self._stop(time.monotonic(), failed=False)
            command_ended = all(code == 0 for rank, code in codes.items() if rank != SCHEDULER)
            moment = time.monotonic()
            looked = self.background.watch(command_ended)
            is_over = self._work_is_over() if command_ended else self._is_stuck_on_helpers()
            failure = self.background.final_failure() if is_over else self.background.failure
            if failure:
                self.peers.report(_background_failure(failure, self.job.id))
                return self._stop(last_healthy, failed=True)
            if is_over:
                return self._stop_helpers()
            if looked and self.ranks.exit_codes() == codes:
                last_healthy = moment
            self.log_files.copy_new_text()
            time.sleep(0.02 if time.monotonic() < began + 2 else 0.1)

    def _work_is_over(self) -> bool:
        """For a command that has ended, and may have left its training to run in the background."""
        # A look misses a process that is started during it, and whose parent ends at once. The next one finds it.
        for _ in range(2):
            if not self.background.working():
                self.background.look(command_ended=True)
        working = ", ".join(self.background.working())
        if working and not self._is_debugged() and self.background.is_idle():
            self.warn(
                f"The command left {working} behind, idle for {self.job.spec.idle_timeout:g}s, so it was stopped. "
                "If it has work to do, end the command with `wait`, or raise `idle_timeout`."
            )
            return True
        if self.waits_for_background:
            self.ranks.ended = {}  # A rank ends when its background work does.
        elif working:
            self.log.note(f"The command has ended. The job goes on while this runs: {working}")
        self.waits_for_background = bool(working)
        return not working

    def _is_debugged(self) -> bool:
        """Time at a debugger prompt is not idle time."""
        if self.debug_notes.prompts():
            self._last_at_prompt = time.monotonic()
        return time.monotonic() < self._last_at_prompt + self.job.spec.idle_timeout

    def _is_stuck_on_helpers(self) -> bool:
        is_stuck = self.background.waits_for_helpers()
        if is_stuck:
            self.warn(
                "After the training had ended, the command waited only for a helper such as `tail -f` or TensorBoard, "
                "so it was stopped. If it has more to do, have it `wait` for the training's own process id."
            )
        return is_stuck

    def _stop_helpers(self) -> Interruption | None:
        """Some, such as multiprocessing's and MindSpore's scheduler, leave by themselves in a moment."""
        deadline = time.monotonic() + (_GRACE_AFTER_A_DEATH if self.job.spec.msrun else _HELPER_SECONDS)
        while self.ranks.look():
            if time.monotonic() > deadline:
                return self._stop(time.monotonic(), failed=False)
            time.sleep(0.02)
        return None

    def _stop(self, since: float, failed: bool) -> Interruption:
        """`since` is when the trouble began. A process that was gone before then had closed its files properly."""
        with self.ranks.terminating():
            files = self.begin_stopping()
            self.ranks.look()
            open_at_sigterm = self.ranks.writing_since(since)
            failed = failed or any(self.ranks.exit_codes().values())
        deadline = time.monotonic() + self._grace_period()
        while self._is_running() and time.monotonic() < deadline and not self.peers.forced:
            time.sleep(0.05)
        needed_sigkill = self.ranks.kill()
        facts = StopFacts(
            failed_first=failed,
            needed_sigkill=needed_sigkill,
            died_of_a_signal=self._died_of_a_signal(),
            script_codes=self.ranks.script_codes(),
            files_at_sigterm=files,
            open_at_sigterm=open_at_sigterm,
            open_when_last_seen=self.ranks.writing_since(since),
        )
        self.waits_for_background = False
        return judge_stop(facts)

    def _grace_period(self) -> float:
        if self.peers.stop and self.peers.stop.cause in ("script", "lost", "setup"):
            return min(self.job.spec.grace_period, _GRACE_AFTER_A_DEATH)
        return self.job.spec.grace_period

    def _is_running(self) -> bool:
        return bool(self.ranks.look())

    def _died_of_a_signal(self) -> bool:
        failure = self.background.final_failure()
        if failure and (failure.code is None or failure.code > 128):
            return True
        # The ranks' own exit codes say nothing of work that ran in the background, so that is assumed to have.
        return self.waits_for_background or any(code and code > 128 for code in self.ranks.exit_codes().values())


def _how_it_ended(code: int | None) -> str:
    if code is None:
        return "was killed by a signal"
    if code - 128 in list(signal.Signals):
        return f"was killed by {signal.Signals(code - 128).name} (exit code {code})"
    return f"exited with code {code}"


def _background_failure(failure: BackgroundFailure, job_id: str) -> Stop:
    how = "could not be found" if failure.code == 127 and failure.name not in SHELLS else _how_it_ended(failure.code)
    reason = (
        f"{failure.name} {how}, and the command that started it did not pass that on. "
        f"See `mslaunch logs {job_id}`, and the log files among the job's outputs. "
        "If that failure is expected, write `|| true` after the command that fails."
    )
    return Stop(cause="script", reason=reason, exit_code=failure.code or 1, rank=failure.rank)


def _rank_failure(rank: int, code: int, job_id: str) -> Stop:
    how = _how_it_ended(code)
    if rank == SCHEDULER:
        return Stop(cause="script", reason=f"MindSpore's scheduler {how}.", exit_code=code)
    reason = f"The script's rank {rank} {how}. See `mslaunch logs {job_id} --rank {rank}`."
    return Stop(cause="script", reason=reason, exit_code=code, rank=rank)
