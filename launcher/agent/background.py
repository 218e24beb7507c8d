"""Work that a job's command starts and does not wait for: whether it still runs, and whether any of it failed.

The exit code of a process comes from one of two places. If it outlives its parent, the agent adopts it and gets the
code itself. If a shell collects it first, a Python process has left a note (see `compat/site/_mslaunch_exit_note.py`).
"""

from __future__ import annotations

import contextlib
import os
import signal
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import psutil

from mslaunch.launcher.agent.exit_verdict import ExitFacts, ExitVerdict, judge
from mslaunch.launcher.agent.launch_scripts import LaunchScripts
from mslaunch.launcher.agent.log import LogFiles
from mslaunch.launcher.agent.process_roles import FILTERS, ProgramInfo, Role, classify, inspect
from mslaunch.launcher.agent.ranks import SCHEDULER, Ranks
from mslaunch.launcher.spec import JobSpec

_NOTES_VARIABLE = "_MSLAUNCH_EXIT_NOTES"
# Bash calls this function for a program that it cannot find. Such a program leaves no note of its own.
_NOT_FOUND_HANDLER = {
    "BASH_FUNC_command_not_found_handle%%": '() { echo "$0: $1: command not found" >&2; case "$*" in *.py*) '
    f'[ -z "${_NOTES_VARIABLE}" ] || echo "$1" > "${_NOTES_VARIABLE}/not-found";; esac; return 127; }}'
}
_BUSY_SHARE = 0.05  # of one core
_SHORT_LIVED_SECONDS = 5
# A launch script ends its own helpers with one of these.
_ASKED_TO_STOP = {128 + number for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)}


@dataclass(frozen=True)
class BackgroundFailure:
    name: str
    rank: int
    code: int | None  # None if a signal ended it and only a shell saw which


@dataclass
class _Tracked:
    program: ProgramInfo
    rank: int
    parent: int
    started: float
    ended: float = 0  # while it lives, when it was last seen
    how_started: str = ""  # empty if it left no note
    cpu_seconds: float = 0


class Background:
    def __init__(self, ranks: Ranks, log_files: LogFiles, notes: Path, spec: JobSpec) -> None:
        self._ranks, self._log_files, self._notes, self._idle_timeout = ranks, log_files, notes, spec.idle_timeout
        self._scripts = LaunchScripts(spec.command if isinstance(spec.command, str) else "")
        self._training_started = False
        self._only_helpers_since: float | None = None
        self._processes: dict[int, _Tracked] = {}
        self._sleeps: defaultdict[int, set[int]] = defaultdict(set)  # of each shell: its first two `sleep` children
        self._unless_rerun: list[tuple[_Tracked, BackgroundFailure]] = []
        self._busy_at, self._busy_seconds = time.monotonic(), 0.0
        self._next_look = self._looked_at = 0.0
        self._command_ended = False
        self._late_failure: BackgroundFailure | None = None
        self.failure: BackgroundFailure | None = None  # one that stops the job now

    def variables(self, rank: int) -> dict[str, str]:
        folder = self._notes / str(rank)
        folder.mkdir(parents=True)
        return {_NOTES_VARIABLE: str(folder), **_NOT_FOUND_HANDLER}

    def watch(self, command_ended: bool) -> bool:
        """Look as often as a fiftieth of one core allows, and say whether it did."""
        if time.monotonic() < self._next_look and command_ended == self._command_ended:
            return False
        start = time.thread_time()
        self.look(command_ended)
        self._next_look = time.monotonic() + 50 * (time.thread_time() - start)
        return True

    def look(self, command_ended: bool) -> None:
        if not self._command_ended:
            self._mark_busy()
        self._command_ended, self._looked_at = command_ended, time.monotonic()
        # Notes are read first, so a process that has one and is missing from the list below has really ended.
        self._read_notes()
        living = self._ranks.look()
        for process in sorted(living, key=lambda process: process.create_time()):
            with contextlib.suppress(psutil.Error, OSError):
                self._update(process, command_ended)
        adopted = self._ranks.take_adopted_exits()
        for pid, (name, _) in adopted.items():
            self._processes.setdefault(pid, _Tracked(classify([name]), self._ranks.rank_of(pid), 0, time.time()))
        gone = self._processes.keys() - ({process.pid for process in living} - adopted.keys())
        for pid in sorted(gone, key=lambda pid: (self._processes[pid].started, pid)):  # Process ids wrap around.
            self._sleeps.pop(pid, None)
            self._judge_exit(pid, self._processes.pop(pid), adopted[pid][1] if pid in adopted else None)
        for ended, failure in self._unless_rerun:
            is_final = ended.how_started == "in a background shell" and ended.parent not in self._processes
            if is_final and ended.program.role is Role.TRAINING:
                self.failure = self.failure or failure
        # A shell may wait a long time for a free device or a file before it starts the training.
        training_is_to_come = not self._training_started and self._scripts.start_training() and self._has_shell()
        if training_is_to_come or self._busy_seconds > _BUSY_SHARE * self._idle_timeout:
            self._mark_busy()
        if not self._only_helpers_run():
            self._only_helpers_since = None
        elif self._only_helpers_since is None:
            self._only_helpers_since = self._looked_at

    def working(self) -> list[str]:
        """The names of what runs, helpers apart."""
        programs = (process.program for process in self._processes.values())
        return sorted({program.name for program in programs if program.role is not Role.HELPER})

    def is_idle(self) -> bool:
        return self._looked_at > self._busy_at + self._idle_timeout

    def waits_for_helpers(self) -> bool:
        """Whether the training has ended, and the command is stuck on `tail -f`, or on `wait` for TensorBoard."""
        return self._only_helpers_since is not None and self._looked_at > self._only_helpers_since + self._idle_timeout

    def final_failure(self) -> BackgroundFailure | None:
        """For when all the work has ended."""
        failures = [self.failure]
        for process, failure in self._unless_rerun:
            if process.program.role is Role.TRAINING or not self._training_started:
                failures.append(failure)
        for note in () if self._training_started else self._notes.glob("*/not-found"):
            failures.append(BackgroundFailure(note.read_text(errors="replace").strip(), int(note.parent.name), 127))
        return next(filter(None, failures), self._late_failure)

    def _has_shell(self) -> bool:
        return any(process.program.is_shell for process in self._processes.values())

    def _only_helpers_run(self) -> bool:
        programs = [process.program for process in self._processes.values()]
        others = [program for program in programs if program.role is not Role.HELPER or program.name == "sleep"]
        servers = [program for program in programs if program not in others and program.name not in FILTERS]
        return self._training_started and bool(servers) and all(program.is_shell for program in others)

    def _mark_busy(self) -> None:
        self._busy_at, self._busy_seconds = time.monotonic(), 0.0

    def _read_notes(self) -> None:
        for note in self._notes.glob("*/*.start"):
            how_started, parent, script, output, errors, *argv = os.fsdecode(note.read_bytes()).split("\0")[:-1]
            self._scripts.add_text(script)
            rank, started = int(note.parent.name), note.stat().st_mtime
            note.unlink()
            process = _Tracked(classify(argv), rank, int(parent), started, started, how_started)
            self._processes[int(note.stem)] = process
            if how_started != "in the foreground" and process.program.role is not Role.HELPER:
                self._log_files.add(rank, [output, errors])

    def _update(self, found: psutil.Process, command_ended: bool) -> None:
        known = self._processes.get(found.pid)
        is_settled = known is not None and (known.program.role is Role.TRAINING or not found.cmdline())
        program, parent_pid = known.program if known and is_settled else inspect(found), found.ppid()
        parent = self._processes.get(parent_pid)
        rank = parent.rank if parent else self._ranks.rank_of(found.pid)
        process = self._processes.setdefault(found.pid, _Tracked(program, rank, parent_pid, found.create_time()))
        in_shell = parent is not None and parent.program.is_shell
        serves_helper = parent is not None and parent.program.role is Role.HELPER and program.role is not Role.TRAINING
        if serves_helper or process.rank == SCHEDULER or program.name == "sleep":
            process.program = ProgramInfo(program.name, Role.HELPER)
        elif program.name in FILTERS and found.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
            process.program = ProgramInfo(program.name, Role.WORKER)  # `cat parts/* > all &` has work of its own.
        else:
            process.program = program
        process.ended = time.time()
        if program.name == "sleep" and in_shell and len(self._sleeps[parent_pid]) < 2:
            self._sleeps[parent_pid].add(found.pid)
            # A shell's first `sleep` is a delay before its work. Only a second one makes it a polling loop.
            if len(self._sleeps[parent_pid]) == 1 and not self._training_started and "infinity" not in found.cmdline():
                self._mark_busy()
        if program.name == "tail":
            self._log_files.leave_to_tail(found.cmdline())
        if process.program.role is Role.HELPER:
            return
        if program.is_shell:
            self._scripts.add(program.name, found)
        if program.role is Role.TRAINING:
            self._training_started = True
            self._mark_busy()
        self._count_cpu(found, process)
        if command_ended or (parent_pid == os.getpid() and not self._ranks.is_leader(found.pid)):
            streams = (1, 2) if program.is_python else (2,)  # Other programs send data to standard output.
            self._log_files.add(process.rank, [os.readlink(f"/proc/{found.pid}/fd/{number}") for number in streams])

    def _count_cpu(self, found: psutil.Process, process: _Tracked) -> None:
        """Short commands count towards the shell that runs them, unless that shell is a polling loop."""
        times = found.cpu_times()
        total = times.user + times.system
        if process.program.is_shell:
            total += times.children_user + times.children_system
        age = time.time() - process.started
        if not process.program.is_shell and age < min(_SHORT_LIVED_SECONDS, self._idle_timeout / 4):
            return
        if len(self._sleeps.get(found.pid, ())) < 2:
            self._busy_seconds += total - process.cpu_seconds
        process.cpu_seconds = total

    def _judge_exit(self, pid: int, process: _Tracked, adopted_code: int | None) -> None:
        code = self._noted_code(pid, process) if process.how_started else None
        if adopted_code is not None:
            code = adopted_code
        elif not process.how_started or self._ranks.is_leader(pid):
            return  # Its parent got the code.
        program = process.program
        self._training_started |= program.role is Role.TRAINING
        if code == 0:
            self._unless_rerun = [pair for pair in self._unless_rerun if not _makes_up_for(process, pair[0])]
            return
        facts = ExitFacts(
            role=program.role,
            stopped_on_purpose=self._was_stopped_on_purpose(program, code),
            shell_got_code=adopted_code is None and process.how_started != "in the background",
            shell_checks_code=self._scripts.check_exit_of(program.name),
            is_python_script=program.is_python and program.name.endswith(".py"),
        )
        verdict, failure = judge(facts), BackgroundFailure(program.name, process.rank, code)
        if verdict is ExitVerdict.STOP_NOW:
            self.failure = self.failure or failure
        elif verdict is ExitVerdict.FAIL_AT_END:
            self._late_failure = self._late_failure or failure
        elif verdict is ExitVerdict.FAIL_UNLESS_RERUN:
            self._unless_rerun.append((process, failure))

    def _was_stopped_on_purpose(self, program: ProgramInfo, code: int | None) -> bool:
        """Without a code, the signal may as well have been the kernel's, for lack of memory."""
        by_the_script = self._scripts.use_kill() if code is None else code in _ASKED_TO_STOP
        return by_the_script and not program.is_named_training

    def _noted_code(self, pid: int, process: _Tracked) -> int | None:
        note = self._notes / str(process.rank) / f"{pid}.end"
        codes, written = note.read_bytes(), note.stat().st_mtime
        note.unlink()
        if not codes:
            return None
        process.ended = written
        return codes[-1]  # Earlier bytes come from children that it forked.


def _makes_up_for(success: _Tracked, failed: _Tracked) -> bool:
    """Only the same script makes up for failed training. A failed step before it is excused by any later script."""
    if failed.ended > success.started:
        return False
    if failed.program.role is Role.TRAINING:
        return success.program.name == failed.program.name
    return success.program.name.endswith(".py")
