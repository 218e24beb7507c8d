"""Answers `mslaunch logs --stacks` for one node. `compat/site/_mslaunch_stacks.py` is the side of each process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import linecache
import os
import platform
import re
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import psutil

from mslaunch.launcher.agent.debug_notes import DebugNotes
from mslaunch.launcher.agent.process_roles import ProgramInfo, Role, inspect
from mslaunch.launcher.agent.ranks import SCHEDULER, Ranks
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.records import stacks
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt
from mslaunch.launcher.records.stacks import Frame, NodeStacks, ProcessStacks, Unanswered

# faulthandler reads frames without the GIL, which is safe only while no Python code runs. So it is asked second.
_GIL_SECONDS = 3
_SIGNAL_SECONDS = 5
_TGKILL = {"x86_64": 234, "aarch64": 131}  # Older C libraries have no function for this system call.
_MOST_PROCESSES, _MOST_BYTES, _LONGEST_TEXT = 512, 4 << 20, 300
_RANK_VARIABLES = ("RANK_ID", "RANK", "OMPI_COMM_WORLD_RANK")
_THREAD = re.compile(r"(?:Current thread|Thread) (0x[0-9a-f]+)")
_FRAME = re.compile(r'  File "(.*)", line (\S+) in (.*)')
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5})")


@dataclass
class _Listener:
    """A process that has been asked."""

    process: psutil.Process
    stem: Path
    descriptor: int
    main_thread: int
    own_thread: int
    task: int  # the kernel's id for `own_thread`
    start: int  # of the answer in its file
    text: str = ""
    is_complete: bool = False
    obstacle: str = ""

    @classmethod
    def ask(cls, process: psutil.Process, stem: Path) -> _Listener:
        with stem.with_suffix(".stacks").open("rb") as file:
            descriptor, main_thread, own_thread, task = map(int, file.readline(200).split())
            start = file.seek(0, os.SEEK_END)
        pipe = os.open(stem.with_suffix(".ask"), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b"?")
        finally:
            os.close(pipe)
        return cls(process, stem, descriptor, main_thread, own_thread, task, start)

    @property
    def needed_signal(self) -> bool:
        return not self.text.endswith("\nEND\n")

    def read(self) -> None:
        """faulthandler marks no end, so its answer is complete once it has stopped growing."""
        with contextlib.suppress(OSError), self.stem.with_suffix(".stacks").open("rb") as file:
            file.seek(self.start)
            earlier, self.text = self.text, file.read(_MOST_BYTES).decode(errors="replace")
            self.is_complete = not self.needed_signal or (self.text.endswith("\n") and self.text == earlier)

    def signal(self) -> None:
        try:
            if self.process.status() in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP):
                self.obstacle = "is stopped"
            elif self.stem.with_suffix(".no-signal").exists():
                self.obstacle = (
                    "holds the GIL, and has its own handler for SIGURG, which mslaunch needs to read its stack"
                )
            elif not self.task or platform.machine() not in _TGKILL:
                self.obstacle = "holds the GIL, and on this system its stack cannot be read until it lets go"
            elif not self.stem.with_suffix(".stacks").samefile(f"/proc/{self.process.pid}/fd/{self.descriptor}"):
                self.obstacle = "has closed the file that mslaunch reads its stack from"
            else:
                numbers = _TGKILL[platform.machine()], self.process.pid, self.task, signal.SIGURG
                ctypes.CDLL(None).syscall(*map(ctypes.c_long, numbers))
        except (OSError, psutil.Error):
            self.obstacle = "has ended, or has closed the file that mslaunch reads its stack from"


@dataclass
class StackService:
    attempt: Attempt
    node: int
    ranks: Ranks
    notes: DebugNotes
    workspace: Workspace
    mask: Callable[[str], str]

    def serve(self, nodes: int, is_over: Callable[[float], bool]) -> None:
        """`is_over` waits for up to so many seconds. The nodes of a large job look less often, to spare the store."""
        pause = min(10, 3 + nodes / 32) if self.attempt.record.in_bucket else 0.3
        answered = None
        while not is_over(pause):
            with contextlib.suppress(*STORE_ERRORS):  # The next look tries again.
                self.notes.remove_stale()
                question = stacks.question(self.attempt)
                if question and question != answered:
                    stacks.put_answer(self.attempt, self.node, self._collect(question))
                    answered = question

    def _collect(self, question: str) -> NodeStacks:
        codes, noted = self.ranks.exit_codes(), self.notes.listening()
        programs: dict[int, list[str]] = {rank: [] for rank in codes if rank != SCHEDULER}
        asked: list[tuple[_Listener, int, ProgramInfo]] = []
        unanswered, has_python = [], set()
        for process in sorted(self.ranks.look(), key=lambda process: process.create_time()):
            with contextlib.suppress(psutil.Error):
                stem, program = noted.get(process.pid), inspect(process)
                rank = int(stem.parent.name) if stem else self.ranks.rank_of(process.pid)
                if rank == SCHEDULER or process.environ().get("MS_ROLE") == "MS_SCHED":
                    continue
                programs[rank].append(program.name)
                if not (stem or program.is_python) or (program.role is Role.HELPER and rank in has_python):
                    continue
                has_python.add(rank)
                rank, listener = _own_rank(process, rank), None
                with contextlib.suppress(OSError, ValueError):
                    listener = _Listener.ask(process, stem) if stem and len(asked) < _MOST_PROCESSES else None
                if listener:
                    asked.append((listener, rank, program))
                elif len(asked) >= _MOST_PROCESSES:
                    unanswered.append((rank, f"only a node's {_MOST_PROCESSES} oldest processes are asked"))
                else:
                    unanswered.append((rank, f"{program.name} is only starting, or runs without the job's PYTHONPATH"))
        _await_answers([listener for listener, _, _ in asked])
        processes, frame_at = [], functools.cache(self._frame)
        for listener, rank, program in asked:
            if listener.is_complete:
                processes.append(self._described(listener, rank, program, frame_at))
            else:
                unanswered.append((rank, f"{program.name} {listener.obstacle or 'gave no answer in time'}"))
        linecache.clearcache()
        for rank, names in programs.items():
            if names and rank not in has_python:
                unanswered.append((rank, f"no Python runs, only {', '.join(sorted(set(names)))}"))
        return NodeStacks(
            question=question,
            processes=processes,
            unanswered=[Unanswered(rank=rank, reason=self._clean(text)) for rank, text in dict.fromkeys(unanswered)],
            ended={rank: codes[rank] or 0 for rank, names in programs.items() if not names},
        )

    def _described(
        self, listener: _Listener, rank: int, program: ProgramInfo, frame_at: Callable[..., Frame]
    ) -> ProcessStacks:
        threads: dict[int, list[Frame]] = {}
        stack: list[Frame] = []
        for line in listener.text.rpartition("BEGIN\n")[2].split("\n"):
            thread, frame = _THREAD.match(line), _FRAME.match(line)
            if thread:
                stack = threads[int(thread[1], 16)] = []
            elif frame:
                stack.insert(0, frame_at(*map(_unescaped, frame.groups())))
        threads.pop(listener.own_thread, None)
        main = _since_the_fork(threads.pop(listener.main_thread, []))
        return ProcessStacks(
            rank=rank,
            node=self.node,
            pid=listener.process.pid,
            program=self._clean(program.name),
            is_worker=program.role is Role.WORKER and _has_python_parent(listener.process),
            holds_gil=listener.needed_signal,
            main=main,
            threads=list({tuple(stack): stack for stack in threads.values() if stack}.values()),
        )

    def _frame(self, file: str, line: str, function: str) -> Frame:
        code, number = self.workspace.seen(self.workspace.code), int(line) if line.isdecimal() else None
        real, source = self.workspace.outside_view(Path(code, file)), ""
        with contextlib.suppress(SyntaxError, ValueError):  # The file may not be text.
            source = linecache.getline(str(real), number).strip() if number and os.path.isfile(real) else ""
        file = file.removeprefix(f"{code}/")
        return Frame(file=self._clean(file), line=number, function=self._clean(function), source=self._clean(source))

    def _clean(self, text: str) -> str:
        return self.mask(text)[:_LONGEST_TEXT]


def _await_answers(listeners: list[_Listener]) -> None:
    def missing_after(seconds: float) -> list[_Listener]:
        deadline = time.monotonic() + seconds
        while True:
            missing = [each for each in listeners if not (each.is_complete or each.obstacle)]
            if not missing or time.monotonic() > deadline:
                return missing
            time.sleep(0.2)
            for listener in missing:
                listener.read()

    for listener in missing_after(_GIL_SECONDS):
        listener.signal()
    missing_after(_SIGNAL_SECONDS)


def _own_rank(process: psutil.Process, started_as: int) -> int:
    """A launch script, msrun or torchrun starts several ranks under one of the agent's."""
    variables = process.environ()
    values = [variables.get(name, "") for name in _RANK_VARIABLES]
    return next((int(value) for value in values if value.isdecimal() and int(value) != started_as), started_as)


def _has_python_parent(process: psutil.Process) -> bool:
    """A script that has forked to become a daemon is no worker."""
    try:
        return process.ppid() != os.getpid() and psutil.Process(process.ppid()).exe() == process.exe()
    except psutil.Error:
        return False


def _since_the_fork(stack: list[Frame]) -> list[Frame]:
    """A forked worker's stack begins with the calls by which its parent started it."""
    places = [(frame.file.endswith("/multiprocessing/process.py"), frame.function) for frame in stack]
    return stack[max((index for index, place in enumerate(places) if place == (True, "_bootstrap")), default=0) :]


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda escape: chr(int(escape[0][2:], 16)), text)
