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

from mslaunch.launcher.agent.log import LogFiles
from mslaunch.launcher.agent.process_roles import FILTERS, ProgramInfo, Role, classify, inspect
from mslaunch.launcher.agent.ranks import SCHEDULER, Ranks

_NOTES_VARIABLE = "_MSLAUNCH_EXIT_NOTES"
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
    def __init__(self, ranks: Ranks, log_files: LogFiles, notes: Path, idle_timeout: float) -> None:
        self._ranks, self._log_files, self._notes, self._idle_timeout = ranks, log_files, notes, idle_timeout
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
        return {_NOTES_VARIABLE: str(folder)}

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
        for pid in sorted(self._processes.keys() - ({process.pid for process in living} - adopted.keys())):
            self._sleeps.pop(pid, None)
            self._judge_exit(pid, self._processes.pop(pid), adopted[pid][1] if pid in adopted else None)
        for ended, failure in self._unless_rerun:
            if ended.how_started == "in a background shell" and ended.parent not in self._processes:
                self.failure = self.failure or failure
        if self._busy_seconds > _BUSY_SHARE * self._idle_timeout:
            self._mark_busy()

    def working(self) -> list[str]:
        """The names of what runs, helpers apart."""
        programs = (process.program for process in self._processes.values())
        return sorted({program.name for program in programs if program.role is not Role.HELPER})

    def is_idle(self) -> bool:
        return self._looked_at > self._busy_at + self._idle_timeout

    def final_failure(self) -> BackgroundFailure | None:
        """For when all the work has ended."""
        return self.failure or next((failure for _, failure in self._unless_rerun), self._late_failure)

    def _mark_busy(self) -> None:
        self._busy_at, self._busy_seconds = time.monotonic(), 0.0

    def _read_notes(self) -> None:
        for note in self._notes.glob("*/*.start"):
            how_started, parent, output, errors, *argv = os.fsdecode(note.read_bytes()).split("\0")[:-1]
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
            if len(self._sleeps[parent_pid]) == 1 and "infinity" not in found.cmdline():
                self._mark_busy()
        if program.name == "tail":
            self._log_files.leave_to_tail(found.cmdline())
        if process.program.role is Role.HELPER:
            return
        if program.role is Role.TRAINING:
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
        role, failure = process.program.role, BackgroundFailure(process.program.name, process.rank, code)
        nobody_checks = adopted_code is not None or process.how_started == "in the background"
        if (code is None or code in _ASKED_TO_STOP) and not process.program.is_named_training:
            return
        if role is Role.TRAINING and code == 0:
            self._unless_rerun = [pair for pair in self._unless_rerun if pair[0].ended > process.started]
        elif role is Role.TRAINING and nobody_checks:
            self.failure = self.failure or failure
        elif role is Role.TRAINING:
            self._unless_rerun.append((process, failure))
        elif role is Role.OTHER and nobody_checks and code:
            self._late_failure = self._late_failure or failure

    def _noted_code(self, pid: int, process: _Tracked) -> int | None:
        note = self._notes / str(process.rank) / f"{pid}.end"
        codes, written = note.read_bytes(), note.stat().st_mtime
        note.unlink()
        if not codes:
            return None
        process.ended = written
        return codes[-1]  # Earlier bytes come from children that it forked.
