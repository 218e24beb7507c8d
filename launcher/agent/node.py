"""One node's life: stage, meet the others, run the ranks, store the outputs, and record how it ended."""

import contextlib
import os
import signal
import socket
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from mslaunch.launcher.agent.background import Background, Failure
from mslaunch.launcher.agent.log import NodeLog
from mslaunch.launcher.agent.log_files import LogFiles
from mslaunch.launcher.agent.metrics import Measuring
from mslaunch.launcher.agent.outputs import Interruption, Outputs
from mslaunch.launcher.agent.peers import Peers
from mslaunch.launcher.agent.ranks import SCHEDULER, Ranks
from mslaunch.launcher.agent.secrets import Secrets
from mslaunch.launcher.agent.staging import Stage
from mslaunch.launcher.agent.workspace import View, Workspace
from mslaunch.launcher.base.home import work_folder
from mslaunch.launcher.records.documents import Heartbeat, MeasuredHeartbeat, Outcome, Phase, Stop
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt
from mslaunch.launcher.spec import KEY_VARIABLES
from mslaunch.storage.status import journal

_T = TypeVar("_T")
_GRACE_AFTER_A_DEATH = 5  # the survivors usually hang in a collective, and must be gone within ten seconds
_HELPER_SECONDS = 1.5  # `tail -f` may take a second to show the last lines.
_MAX_WARNINGS = 50
_AFTER_A_HANDLER = {0, 128 + signal.SIGTERM, -signal.SIGTERM}  # it exits as a shell would, or passes the signal on


class Node:
    def __init__(self, attempt: Attempt, index: int, view: View, address: str) -> None:
        self._attempt, self._index, self._address = attempt, index, address
        self._job = attempt.record.submission()
        self._spec = self._job.spec
        work_folder().mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{self._job.id}-{attempt.number}-{index}-", dir=work_folder()))
        (folder / "spool").mkdir()
        self._secrets = Secrets(os.environ.get(name, "") for name in (*KEY_VARIABLES[1:], *self._spec.secrets))
        self.log = NodeLog(attempt, index, folder / "log.jsonl", self._secrets)
        self._workspace = Workspace(self._spec, folder, view)
        self._ranks = Ranks(self.log)
        self._log_files = LogFiles(self.log, self._workspace)
        self._background = Background(self._ranks, self._log_files, folder / "spool/exits", self._spec.idle_timeout)
        own_ranks = range(index * self._spec.procs_per_node, (index + 1) * self._spec.procs_per_node)
        self.measuring = Measuring(folder / "spool/activity", own_ranks, self._secrets.mask)
        self._peers = Peers(self._spec, attempt, index, self._heartbeat)
        self._outputs = Outputs(self._spec, attempt, index, self._workspace, self._secrets, self._warn)
        self._stage = Stage(self._job, attempt, self._workspace, self.log)
        self._phases: dict[Phase, float] = {"staging": time.time()}
        self._warnings: list[str] = []
        self._script_ended = threading.Event()
        self._uploader: Future[None] | None = None
        self._started = self._waits_for_background = False
        self.recorded = True

    def preempt(self) -> None:
        if "uploading" not in self._phases:
            self._peers.report(Stop(cause="preempted", reason=f"Node {self._index} was told to stop by a signal."))

    def run(self) -> Outcome:
        self._peers.start()
        _in_background(self._ship_logs)
        interruption = None
        try:
            interruption = self._run_script()
        except Exception as error:
            if not isinstance(error, STORE_ERRORS):
                self.log.note(traceback.format_exc())
            self._peers.report(Stop(cause="setup", reason=self._secrets.mask(str(error))))
            interruption = Interruption(crashed=True)
        finally:
            self._script_ended.set()
            self._ranks.close()
            self._log_files.close()
        outcome, keep = self._store_outputs(interruption) if self._started else (Outcome(stop=self._peers.stop), False)
        if self._started and outcome.stop is None:
            outcome = self._check_datasets(outcome)
        self._stage.release()
        return self._conclude(outcome, keep)

    def _run_script(self) -> Interruption | None:
        if self._peers.stop or not _finishes(_in_background(self._prepare), lambda: self._peers.stop is not None):
            return None
        self._enter("waiting")
        meeting = self._peers.meet(self._address)
        if meeting is None or self._peers.stop:
            return None
        self._started = True
        commands = self._stage.commands(self._index, meeting)
        for rank, command in commands.items():
            env = {**command.env, **self.measuring.variables(rank), **self._background.variables(rank)}
            commands[rank] = replace(command, env=env)
        self._ranks.start(commands)
        self._enter("running")
        _in_background(lambda: self.measuring.keep_sampling(self._script_ended))
        self._uploader = _in_background(self._keep_uploading)
        return self._supervise()

    def _prepare(self) -> None:
        self._outputs.start(self._stage.prepare(announce=self._index == 0))
        if self._attempt.number > 1:
            self.log.note(f"Attempt {self._attempt.number}: restored {self._outputs.restore()} output files")

    def _supervise(self) -> Interruption | None:
        began = all_alive = time.monotonic()
        background = self._background
        while True:
            codes = self._ranks.exit_codes()
            if failed := {rank: code for rank, code in codes.items() if code}:
                rank = max(failed, key=lambda rank: failed[rank] > 128)
                self._peers.report(_rank_failure(rank, failed[rank], self._job.id))
                background.look(command_ended=False)  # It finds the log files, which may hold the cause.
                return self._stop_ranks(all_alive, failed=True)
            if self._spec.timeout and time.monotonic() > began + self._spec.timeout:
                self._peers.report(
                    Stop(cause="timeout", reason=f"The script ran past its timeout of {self._spec.timeout:g}s.")
                )
            if self._peers.stop:
                return self._stop_ranks(time.monotonic(), failed=False)
            command_ended = all(code == 0 for rank, code in codes.items() if rank != SCHEDULER)
            moment = time.monotonic()
            looked = background.watch(command_ended)
            is_over = command_ended and self._work_is_over()
            if failure := background.final_failure() if is_over else background.failure:
                self._peers.report(_background_failure(failure, self._job.id))
                return self._stop_ranks(all_alive, failed=True)
            if is_over:
                return self._stop_leftovers()
            if looked and self._ranks.exit_codes() == codes:
                all_alive = moment
            self._log_files.copy_new_text()
            time.sleep(0.02 if time.monotonic() < began + 2 else 0.1)

    def _work_is_over(self) -> bool:
        """For a command that has ended, and may have left its training to run in the background."""
        background = self._background
        # A look misses a process that is started during it, and whose parent ends at once. The next one finds it.
        for _ in range(2):
            if not background.working():
                background.look(command_ended=True)
        working = background.working()
        if working and background.is_idle():
            self._warn(
                f"The command left {', '.join(working)} behind, idle for {self._spec.idle_timeout:g}s, so it was "
                "stopped. If it has work to do, end the command with `wait`, or raise `idle_timeout`."
            )
            return True
        if working and not self._waits_for_background:
            self.log.note(f"The command has ended. The job goes on while this runs: {', '.join(working)}")
        if self._waits_for_background:
            self._ranks.ended = {}  # A rank ends when its background work does.
        self._waits_for_background = bool(working)
        return not working

    def _stop_ranks(self, since: float, failed: bool) -> Interruption:
        """`since` is when the trouble began: processes that were gone before then closed their files in peace."""
        self._script_ended.set()
        self._enter("stopping")
        with self._ranks.terminating():
            files = self._outputs.scan()
            self._ranks.look()
            disturbed = self._ranks.writing_since(since)
            none_failed = not failed and not any(self._ranks.exit_codes().values())
        after_a_death = self._peers.stop is not None and self._peers.stop.cause in ("script", "lost", "setup")
        grace = min(self._spec.grace_period, _GRACE_AFTER_A_DEATH) if after_a_death else self._spec.grace_period
        deadline = time.monotonic() + grace
        while self._ranks.look() and time.monotonic() < deadline and not self._peers.forced:
            time.sleep(0.05)
        killed = self._ranks.kill()
        script_codes = self._ranks.script_codes()
        crashed = killed or not (none_failed and script_codes <= {0})
        codes = list(self._ranks.exit_codes().values())
        if failure := self._background.final_failure():
            codes.append(failure.code or 128 + signal.SIGKILL)
        by_signal = killed or self._waits_for_background or any(code and code > 128 for code in codes)
        cut_off = self._ranks.writing_since(since) if crashed and by_signal else set()
        if none_failed and not killed and script_codes <= _AFTER_A_HANDLER:
            cut_off &= disturbed  # what was opened after the signal is the handler's own save
        return Interruption(cut_off, disturbed, files if none_failed else {}, crashed)

    def _stop_leftovers(self) -> Interruption | None:
        """Helpers such as multiprocessing's, and MindSpore's scheduler, leave by themselves in a moment."""
        deadline = time.monotonic() + (_GRACE_AFTER_A_DEATH if self._spec.msrun else _HELPER_SECONDS)
        while self._ranks.look():
            if time.monotonic() > deadline:
                return self._stop_ranks(time.monotonic(), failed=False)
            time.sleep(0.02)
        return None

    def _keep_uploading(self) -> None:
        while not self._script_ended.wait(self._spec.upload_interval):
            with contextlib.suppress(OSError):  # the last upload meets the same error, and reports it
                self._outputs.sync(self._ranks.writing_now, self._script_ended.wait)
            if self._outputs.error:
                self.log.note(f"Some outputs could not be uploaded yet: {self._outputs.error}")

    def _store_outputs(self, interruption: Interruption | None) -> tuple[Outcome, bool]:
        """How this node ended, and whether its folder holds something that is nowhere else."""
        # Even if every rank exited 0: a script that an engine has signalled directly saves and does just that.
        stop = self._peers.stop
        self._enter("uploading")

        def upload() -> None:
            wait([self._uploader] if self._uploader else [])
            self._outputs.finish(interruption)

        finished = _finishes(_in_background(upload), lambda: self._peers.forced)
        lost_uploads = self._read_journal()
        unsaved = self._outputs.unsaved()
        problems = [*lost_uploads, self._outputs.error if finished else "the upload was stopped by force"]
        folders = [*self._outputs.kept_in(), *([self._workspace.real("/cache")] if lost_uploads else [])]
        kept = f"on {socket.gethostname()} in {', '.join(map(str, folders))}"
        if unsaved or any(problems):
            reason = f"Not everything was stored: {'; '.join(filter(None, problems[-4:]))}. The files are kept {kept}"
            stop = stop or self._peers.stop or Stop(cause="outputs", reason="")
            stop = stop.model_copy(update={"reason": self._secrets.mask(f"{stop.reason} {reason}".strip())})
        if self._outputs.cut_short and not stop:
            reason = (
                f"The script ended without finishing {min(self._outputs.cut_short)}. Did the disk fill up, or did a "
                "save in the background go unawaited? What it wrote is stored, with .partial after the name."
            )
            stop = Stop(cause="outputs", reason=self._secrets.mask(reason))
        receipt = self._outputs.receipt.content
        outcome = Outcome(stop=stop, outputs=receipt.files, replaced=receipt.replaced, unsaved=unsaved)
        return outcome, bool(unsaved or any(problems))

    def _check_datasets(self, outcome: Outcome) -> Outcome:
        changes = self._stage.local_changes()
        if not changes:
            return outcome
        if self._workspace.view == "none":  # Here the script can write to its datasets, and some keep an index there.
            self._warn(f"{changes} while the script ran. Unless the script did that, it may have read both versions.")
            return outcome
        reason = f"{changes} while the script ran, so it may have read both versions. Its outputs are stored."
        return outcome.model_copy(update={"stop": Stop(cause="setup", reason=self._secrets.mask(reason))})

    def _read_journal(self) -> list[str]:
        """Of the script's own transfers that failed, warn of the downloads and return the uploads."""
        uploads = []
        for failure in journal.unresolved(
            self._stage.journal, (file.url for file in self._outputs.receipt.content.files)
        ):
            if failure.is_upload:
                uploads.append(f"the script's upload to {failure.destination} failed ({failure.error})")
            else:
                self._warn(f"The script's transfer from {failure.source} failed: {failure.error}")
        return uploads

    def _conclude(self, outcome: Outcome, keep: bool) -> Outcome:
        outcome = outcome.model_copy(update={"warnings": self._warnings})
        self._phases = {**self._phases, "done": time.time()}
        if not self.log.ship():
            keep = True
            outcome.warnings.append(f"The end of the log could not be stored. It is in {self._workspace.folder}.")
        try:
            outcome = self._peers.conclude(outcome)
        except STORE_ERRORS as error:
            keep = True
            reason = f"The job's record could not be written: {error}. Its files are kept in {self._workspace.folder}"
            outcome = Outcome(
                stop=Stop(cause="outputs", reason=f"{outcome.stop.reason} {reason}" if outcome.stop else reason)
            )
            self.recorded = False
        self._workspace.remove(keep)
        return outcome

    def _ship_logs(self) -> None:
        """Each chunk is an object, so they come less often as the job ages."""
        began, shortest = time.monotonic(), 0.5 if self._attempt.record.in_bucket else 0.1
        while "done" not in self._phases:
            time.sleep(min(10, shortest + (time.monotonic() - began) / 120))
            with contextlib.suppress(FileNotFoundError):
                self.log.ship()

    def _enter(self, phase: Phase) -> None:
        self._phases = {**self._phases, phase: time.time()}
        self._peers.phase_changed()

    def _warn(self, text: str) -> None:
        text = self._secrets.mask(os.fsencode(text).decode(errors="backslashreplace"))
        if len(self._warnings) < _MAX_WARNINGS and text not in self._warnings:
            self._warnings.append(text)

    def _heartbeat(self) -> Heartbeat:
        phases, codes, measured = self._phases, self._ranks.exit_codes(), {}
        ended = self._ranks.ended
        if self._waits_for_background and not self._script_ended.is_set():
            codes, ended = dict.fromkeys(codes), {}
        with contextlib.suppress(Exception):  # a node whose heartbeat stops is taken for lost
            measured = self.measuring.fields(phases.get("running"), ended, self.log.last_output)
        return MeasuredHeartbeat(
            node=self._index,
            host=socket.gethostname(),
            folder=str(self._workspace.folder),
            phase=list(phases)[-1],
            phases=phases,
            ranks=codes,
            warnings=list(self._warnings),
            **measured,
        )


def _how_it_ended(code: int | None) -> str:
    if code is None:
        return "was killed by a signal"
    if code - 128 in list(signal.Signals):
        return f"was killed by {signal.Signals(code - 128).name} (exit code {code})"
    return f"exited with code {code}"


def _background_failure(failure: Failure, job_id: str) -> Stop:
    reason = (
        f"{failure.name} {_how_it_ended(failure.code)}, and the command that started it did not pass that on. "
        f"See `mslaunch logs {job_id}`."
    )
    return Stop(cause="script", reason=reason, exit_code=failure.code or 1, rank=failure.rank)


def _rank_failure(rank: int, code: int, job_id: str) -> Stop:
    how = _how_it_ended(code)
    if rank == SCHEDULER:
        return Stop(cause="script", reason=f"MindSpore's scheduler {how}.", exit_code=code)
    reason = f"The script's rank {rank} {how}. See `mslaunch logs {job_id} --rank {rank}`."
    return Stop(cause="script", reason=reason, exit_code=code, rank=rank)


def _in_background(work: Callable[[], _T]) -> Future[_T]:
    """On a thread that can be abandoned, which an executor's cannot."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _finishes(future: Future[None], abandon: Callable[[], bool]) -> bool:
    while not wait([future], timeout=0.1).done:
        if abandon():
            return False
    future.result()
    return True
