"""One node's life: stage, meet the others, run the ranks, store the outputs, and record how it ended."""

from __future__ import annotations

import contextlib
import os
import socket
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from mslaunch.launcher.agent import numa
from mslaunch.launcher.agent.background import Background
from mslaunch.launcher.agent.debug_notes import DebugNotes
from mslaunch.launcher.agent.exit_calls import with_exit_calls
from mslaunch.launcher.agent.interruption import Interruption
from mslaunch.launcher.agent.log import LogFiles, NodeLog
from mslaunch.launcher.agent.outputs import Outputs
from mslaunch.launcher.agent.peers import Peers
from mslaunch.launcher.agent.ranks import SCHEDULER, Command, Ranks
from mslaunch.launcher.agent.receipt import Key
from mslaunch.launcher.agent.secrets import Secrets, in_environment
from mslaunch.launcher.agent.shell import ShellSupervisor, await_session
from mslaunch.launcher.agent.stacks import StackService
from mslaunch.launcher.agent.staging import Staging
from mslaunch.launcher.agent.supervisor import Supervisor
from mslaunch.launcher.agent.topology import TABLE_PATH, Topology
from mslaunch.launcher.agent.usage import NodeUsage
from mslaunch.launcher.agent.workspace import View, Workspace
from mslaunch.launcher.base.accelerators import VISIBLE, has_cards
from mslaunch.launcher.base.home import work_folder
from mslaunch.launcher.base.processes import SHELL_VARIABLE
from mslaunch.launcher.metrics.watch import LogWatch
from mslaunch.launcher.records.documents import Heartbeat, MeasuredHeartbeat, Outcome, Phase, Stop, Submission
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt
from mslaunch.launcher.spec import KEY_VARIABLES
from mslaunch.storage.status import activity, journal
from mslaunch.storage.status.journal import Stamp

_T = TypeVar("_T")
_MAX_WARNINGS = 50


class NodeAgent:
    def __init__(self, attempt: Attempt, index: int, view: View, address: str, card_locks: Sequence[int] = ()) -> None:
        self._attempt, self._index, self._address = attempt, index, address
        self._job = attempt.record.submission()
        if card_locks:
            self._job = _on_its_cards(self._job)
        self._spec = self._job.spec
        work_folder().mkdir(parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"{self._job.id}-{attempt.number}-{index}-", dir=work_folder()))
        (folder / "spool").mkdir()
        self._secrets = Secrets(in_environment([*KEY_VARIABLES[1:], *self._spec.secrets]))
        self._watch = LogWatch(self._spec.metrics, self._warn_at_once)
        self.log = NodeLog(attempt, index, folder / "log.jsonl", self._secrets, self._watch)
        self._workspace = Workspace(self._spec, folder, view)
        self._ranks = Ranks(self.log, card_locks)
        self._log_files = LogFiles(self.log, self._workspace)
        self._background = Background(self._ranks, self._log_files, folder / "spool/exits", self._spec)
        own_ranks = range(index * self._spec.procs_per_node, (index + 1) * self._spec.procs_per_node)
        self.usage = NodeUsage(folder / "spool/activity", own_ranks, self._secrets.mask)
        self._peers = Peers(self._spec, attempt, index, self._heartbeat)
        self._outputs = Outputs(self._spec, attempt, index, self._workspace, self._secrets, self._warn)
        self._staging = Staging(self._job, attempt, self._workspace, self.log)
        self._debug_notes = DebugNotes(self._job, folder / "spool/debugging")
        self._stacks = StackService(attempt, index, self._ranks, self._debug_notes, self._workspace, self._secrets.mask)
        self._supervisor = (ShellSupervisor if SHELL_VARIABLE in self._spec.env else Supervisor)(
            self._job,
            self._ranks,
            self._background,
            self._log_files,
            self.log,
            self._peers,
            self._warn,
            self._begin_stopping,
            self._debug_notes,
        )
        self._phases: dict[Phase, float] = {"staging": time.time()}
        self._warnings: list[str] = []
        self._script_ended = threading.Event()
        self._uploader: Future[None] | None = None
        self._started = False
        self.recorded = True
        for kind in VISIBLE:
            if self._spec.backend == "local" and getattr(self._spec.resources, kind) and not has_cards(kind):
                self._warn(f"The job asks for {kind} and this machine has none, so it runs without them.")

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
        outcome, keep = Outcome(stop=self._peers.stop), False
        if self._started:
            outcome, keep = self._store_outputs(interruption)
            outcome = outcome if outcome.stop else self._check_datasets(outcome)
        for path in self._workspace.give_back(keep):
            self._warn(
                f"{path} appeared while the job ran. Another program may have made it, so it is left there, unstored. "
                "Move or remove it yourself."
            )
        self._staging.release()
        return self._conclude(outcome, keep)

    def _run_script(self) -> Interruption | None:
        if self._peers.stop or not _finishes(_in_background(self._prepare), lambda: self._peers.stop is not None):
            return None
        self._enter("waiting")
        topology = Topology(self._spec, self._workspace.real(self._workspace.code))
        server = _in_background(lambda: topology.find_cards(self._index, self._address, self._warn))
        if not _finishes(server, lambda: self._peers.stop is not None):
            return None
        meeting = self._peers.meet(self._address, server.result())
        if meeting is None or self._peers.stop:
            return None
        topology.write_table(meeting, self._workspace.real(TABLE_PATH), self._workspace.seen(TABLE_PATH), self._warn)
        self._started = True
        commands = self._staging.commands(self._index, meeting)
        for rank, command in commands.items():
            env = topology.variables(command.env) | self.usage.variables(rank) | self._debug_notes.variables(rank)
            commands[rank] = replace(command, env=env | self._background.variables(rank))
        if isinstance(self._supervisor, ShellSupervisor):
            return self._run_shell(self._supervisor, commands[0])
        own = sorted(rank for rank in commands if rank != SCHEDULER)
        places = numa.cpus_by_rank(len(own), {**os.environ, **self._spec.env})
        for rank, cpus in zip(own, places):
            env = {**commands[rank].env, numa.SHARING_RANKS: str(places.count(cpus))}
            commands[rank] = replace(commands[rank], env=env, cpus=cpus)
        self._ranks.start(commands)
        self._enter("running")
        self._start_services()
        return self._supervisor.run()

    def _run_shell(self, supervisor: ShellSupervisor, rank: Command) -> Interruption | None:
        self.log.ship()  # The notes on staging come before the prompt.
        with await_session(self._workspace, lambda: self._enter("running"), lambda: bool(self._peers.stop)) as session:
            self._ranks.start({0: session.shell(rank, self._workspace, self._job.id)})
            self._start_services()
            return supervisor.watch(session)

    def _start_services(self) -> None:
        _in_background(lambda: self.usage.keep_sampling(self._script_ended))
        _in_background(lambda: self._stacks.serve(self._spec.nodes, self._script_ended.wait))
        self._uploader = _in_background(self._keep_uploading)

    def _prepare(self) -> None:
        self._outputs.start(self._staging.prepare(announce=self._index == 0))
        if self._attempt.number > 1:
            with activity.waiting("restore", "restoring the outputs"):
                restored = self._outputs.restore()
            self.log.note(f"Attempt {self._attempt.number}: restored {restored} output files")

    def _begin_stopping(self) -> dict[Key, Stamp]:
        self._script_ended.set()
        self._enter("stopping")
        return self._outputs.scan()

    def _keep_uploading(self) -> None:
        while not self._script_ended.wait(self._spec.upload_interval):
            with contextlib.suppress(OSError):  # The last upload meets the same error, and reports it.
                self._outputs.sync(self._ranks.writing_now, self._script_ended.wait)
            if self._outputs.error:
                self.log.note(f"Some outputs could not be uploaded yet: {self._outputs.error}")

    def _store_outputs(self, interruption: Interruption | None) -> tuple[Outcome, bool]:
        """How this node ended, and whether its folder holds something that is nowhere else."""
        # A stop counts even if every rank exited with 0: so does a script that saves after its engine has signalled it.
        stop = self._peers.stop
        self._enter("uploading")

        def upload() -> None:
            wait([self._uploader] if self._uploader else [])
            self._outputs.finish(interruption)

        finished = _finishes(_in_background(upload), lambda: self._peers.forced)
        lost_uploads = self._read_journal()
        unsaved = self._outputs.unsaved()
        problems = [*lost_uploads, self._outputs.error if finished else "the upload was stopped by force"]
        folders = self._outputs.kept_in()
        if lost_uploads:
            folders.append(self._workspace.real("/cache"))
        folders = list(map(self._workspace.kept_at, folders))
        kept = f"on {socket.gethostname()} in {', '.join(map(str, folders))}"
        if unsaved or any(problems):
            reason = f"Not everything was stored: {'; '.join(filter(None, problems[-4:]))}. The files are kept {kept}"
            stop = stop or self._peers.stop or Stop(cause="outputs", reason="")
            stop = stop.model_copy(update={"reason": self._secrets.mask(f"{stop.reason} {reason}".strip())})
        if self._outputs.cut_short and not stop:
            reason = (
                f"The script ended without finishing {min(self._outputs.cut_short)}. "
                "Check that the disk is not full, and that the script waits for asynchronous saves before it exits. "
                "What it wrote is stored, with .partial after the name."
            )
            stop = Stop(cause="outputs", reason=self._secrets.mask(reason))
        receipt = self._outputs.receipt.content
        outcome = Outcome(stop=stop, outputs=receipt.files, replaced=receipt.replaced, unsaved=unsaved)
        return outcome, bool(unsaved or any(problems))

    def _check_datasets(self, outcome: Outcome) -> Outcome:
        changes = self._staging.local_changes()
        if not changes:
            return outcome
        if self._workspace.view == "none":  # Here a program can write through a link to the source.
            self._warn(f"{changes} while the script ran. Unless the script did that, it may have read both versions.")
            return outcome
        reason = f"{changes} while the script ran, so it may have read both versions. Its outputs are stored."
        return outcome.model_copy(update={"stop": Stop(cause="setup", reason=self._secrets.mask(reason))})

    def _read_journal(self) -> list[str]:
        """Of the script's own transfers that failed, warn of the downloads and return the uploads."""
        uploads = []
        stored = [file.url for file in self._outputs.receipt.content.files]
        for failure in journal.unresolved(self._staging.journal, stored):
            if failure.is_upload:
                uploads.append(f"the script's upload to {failure.destination} failed ({failure.error})")
            else:
                self._warn(f"The script's transfer from {failure.source} failed: {failure.error}")
        return uploads

    def _conclude(self, outcome: Outcome, keep: bool) -> Outcome:
        errors = []
        if outcome.stop:
            errors = with_exit_calls(self._watch.errors(), self._workspace.folder, self._secrets.mask)
        outcome = outcome.model_copy(update={"warnings": self._warnings, "errors": errors})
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
            due = time.monotonic() + min(10, shortest + (time.monotonic() - began) / 120)
            time.sleep(shortest)
            while time.monotonic() < due and not self._debug_notes.prompts():  # At a prompt, someone awaits the log.
                time.sleep(max(0, min(0.2, due - time.monotonic())))
            with contextlib.suppress(FileNotFoundError):
                self.log.ship()

    def _enter(self, phase: Phase) -> None:
        self._phases = {**self._phases, phase: time.time()}
        self._peers.phase_changed()

    def _warn(self, text: str) -> None:
        text = self._secrets.mask(os.fsencode(text).decode(errors="backslashreplace"))
        if len(self._warnings) < _MAX_WARNINGS and text not in self._warnings:
            self._warnings.append(text)

    def _warn_at_once(self, text: str) -> None:
        self._warn(text)
        self._peers.phase_changed()  # This sends a heartbeat, which carries the warning.

    def _heartbeat(self) -> Heartbeat:
        phases, codes, measured = self._phases, self._ranks.exit_codes(), {}
        ended = self._ranks.ended
        if self._supervisor.waits_for_background:
            codes, ended = dict.fromkeys(codes), {}
        with contextlib.suppress(Exception):  # Figures must not stop the heartbeat, or the node counts as lost.
            measured = self.usage.fields(phases.get("running"), ended, self.log.last_output)
            measured["waits"] = self._debug_notes.prompts()[:1] or measured["waits"]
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


def _on_its_cards(job: Submission) -> Submission:
    """A list of devices under `env` only says which cards the job may take. The agent's own says which it took."""
    names = [name for kind, name in VISIBLE.items() if getattr(job.spec.resources, kind) and name in os.environ]
    env = job.spec.env | {name: os.environ[name] for name in names}
    return job.model_copy(update={"spec": job.spec.model_copy(update={"env": env})})


def _in_background(work: Callable[[], _T]) -> Future[_T]:
    """Run `work` on a daemon thread. An executor's thread would keep the agent from exiting after a forced stop."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _finishes(future: Future[_T], abandon: Callable[[], bool]) -> bool:
    """Wait for `future`, unless `abandon` becomes true first."""
    while not wait([future], timeout=0.1).done:
        if abandon():
            return False
    future.result()
    return True
