"""A node's ranks and everything that they start: watching them, signalling the right ones, leaving none behind."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import stat
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import psutil

from mslaunch.launcher.agent import numa
from mslaunch.launcher.agent.log import NodeLog
from mslaunch.launcher.agent.process_roles import FILTERS, SHELLS
from mslaunch.launcher.base.processes import is_alive

_PR_SET_CHILD_SUBREAPER = 36
SCHEDULER = -1  # stands where a rank's number would
# These run the script without passing SIGTERM on.
_WRAPPERS = SHELLS | {"time", "make", "xargs", "conda", "flock"}
# Kills the process groups on its last line of input when its input ends, as it does if the agent is killed.
_WATCHDOG = 'trap "" TERM INT HUP; while read -r line; do all=$line; done; for one in $all; do kill -9 -$one; done'

OpenFile = tuple[int, str]  # inode and base name, which are the same inside and outside a private view


@dataclass(frozen=True)
class Command:
    argv: list[str]
    env: Mapping[str, str]
    cwd: str
    streams: Sequence[int] = ()  # standard input, output and error; by default no input, and output to the log
    cpus: frozenset[int] = frozenset()  # empty leaves the agent's own


class Ranks:
    def __init__(self, log: NodeLog, card_locks: Sequence[int] = ()) -> None:
        """The ranks inherit `card_locks`, so that the cards stay locked for as long as one outlives the agent."""
        self._log, self._card_locks = log, card_locks
        self._ranks: dict[int, subprocess.Popen[bytes]] = {}
        self._readers: list[threading.Thread] = []
        self._members: list[psutil.Process] = []
        self._writing: dict[int, tuple[float, set[OpenFile]]] = {}
        self._watchdog: subprocess.Popen[bytes] | None = None
        self._lock = threading.RLock()
        self._agents_own: set[int] = set()
        self._scripts: list[int] = []
        self._adopted_codes: dict[int, int | None] = {}
        self._adopted_exits: dict[int, tuple[str, int]] = {}
        self.ended: dict[int, float] = {}

    def start(self, commands: Mapping[int, Command]) -> None:
        quiet = subprocess.DEVNULL
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG],
            stdin=subprocess.PIPE,
            stdout=quiet,
            stderr=quiet,
            bufsize=0,
            pass_fds=self._card_locks,
            start_new_session=True,
        )
        self._agents_own = {process.pid for process in psutil.Process().children()}
        if psutil.LINUX:  # A process whose parent ends becomes the agent's child, so that it is never lost.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        for rank, command in commands.items():
            stdin, stdout, stderr = command.streams or (quiet, subprocess.PIPE, subprocess.STDOUT)
            with numa.inherited(command.cpus):
                self._ranks[rank] = process = subprocess.Popen(
                    command.argv,
                    env=command.env,
                    cwd=command.cwd,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=self._card_locks,
                    start_new_session=True,
                )
            self._tell_watchdog(process.pid for process in self._ranks.values())
            if process.stdout:
                self._readers.append(threading.Thread(target=self._log.read, args=(rank, process.stdout), daemon=True))
                self._readers[-1].start()

    def exit_codes(self) -> dict[int, int | None]:
        """As a shell reports them: 128 plus the signal's number for a rank that was killed."""
        codes = {rank: process.poll() for rank, process in list(self._ranks.items())}
        self.ended = {rank: time.time() for rank, code in codes.items() if code is not None} | self.ended
        return {rank: code and _as_in_a_shell(code) for rank, code in codes.items()}

    def is_leader(self, pid: int) -> bool:
        """Whether it is the very process that the agent started for a rank."""
        return any(process.pid == pid for process in self._ranks.values())

    def rank_of(self, pid: int) -> int:
        """By its session. A process that has left that session counts as the first rank's."""
        leaders = {process.pid: rank for rank, process in self._ranks.items()}
        with contextlib.suppress(OSError, KeyError):
            return leaders[os.getsid(pid)]
        return next(iter(self._ranks))

    def take_adopted_exits(self) -> dict[int, tuple[str, int]]:
        """The name and exit code of each process that has ended after its parent, since the last call."""
        with self._lock:
            exits, self._adopted_exits = self._adopted_exits, {}
            return exits

    def look(self) -> list[psutil.Process]:
        """Find the living processes, even those whose parent is gone, and note which files they are writing."""
        with self._lock:
            sessions = {process.pid for process in self._ranks.values()}
            found = {process.pid: process for process in self._members if process.is_running()}
            children = defaultdict(list)
            for pid in psutil.pids():
                with contextlib.suppress(OSError, psutil.Error):
                    parent = _parent_of(pid)
                    children[parent].append(pid)
                    if os.getsid(pid) in sessions or (parent == os.getpid() and self._is_adopted(pid)):
                        found[pid] = psutil.Process(pid)
            queue = list(found)
            while queue:
                new = [pid for pid in children.pop(queue.pop(), []) if pid not in found]
                queue += new
                for pid in new:
                    with contextlib.suppress(psutil.Error):
                        found[pid] = psutil.Process(pid)
            self._members = [process for process in found.values() if is_alive(process)]
            for pid in found.keys() - sessions - {process.pid for process in self._members}:
                with contextlib.suppress(ChildProcessError, psutil.Error):
                    self._reap(found[pid])
            now, groups = time.monotonic(), set()
            self._writing = {pid: seen for pid, seen in self._writing.items() if seen[1]}
            for process in self._members:
                with contextlib.suppress(OSError, psutil.Error):
                    groups.add(os.getpgid(process.pid))
                    self._writing[process.pid] = now, _open_for_writing(process)
            self._tell_watchdog(groups)
            return self._members

    def _reap(self, process: psutil.Process) -> None:
        name = process.name()
        reaped, status = os.waitpid(process.pid, os.WNOHANG)
        if reaped:
            self._adopted_codes[process.pid] = code = os.waitstatus_to_exitcode(status)
            self._adopted_exits[process.pid] = name, _as_in_a_shell(code)
        else:  # Its main thread has ended and others have not, so its code is still to come.
            self._members.append(process)

    def _is_adopted(self, child: int) -> bool:
        return bool(self._ranks) and child not in self._agents_own and os.getsid(child) != os.getsid(0)

    def writing_now(self) -> set[OpenFile]:
        with self._lock:
            start = time.monotonic()
            self.look()
            return self.writing_since(start)

    def writing_since(self, moment: float) -> set[OpenFile]:
        """What each process had open when it was last seen, for those seen since `moment`."""
        with self._lock:
            return {file for seen, files in self._writing.values() if seen >= moment for file in files}

    @contextlib.contextmanager
    def terminating(self) -> Iterator[None]:
        """SIGTERM for the script, also behind shells, but not for its workers: it needs them to finish its step.

        The script is paused during the block, so its files are then exactly as the signal will find them.
        """
        members = {process.pid: process for process in self.look()}
        parents, names = {}, {}
        for pid, process in members.items():
            with contextlib.suppress(psutil.Error):
                parents[pid], names[pid] = process.ppid(), _program(process)

        def is_outermost(pid: int) -> bool:
            parent = parents[pid]
            return parent not in names or (names[parent] in _WRAPPERS and is_outermost(parent))

        chosen = [members[pid] for pid in sorted(names) if names[pid] not in FILTERS and is_outermost(pid)]
        self._scripts = [process.pid for process in chosen if names[process.pid] not in _WRAPPERS]
        _send(chosen, signal.SIGSTOP)
        try:
            yield
        finally:
            _send(chosen, signal.SIGTERM)
            _send(chosen, signal.SIGCONT)

    def script_codes(self) -> set[int | None]:
        """After `terminating`. A shell's exit code says only that it was signalled, so this asks for the scripts'."""
        codes = self._adopted_codes | {process.pid: process.poll() for process in self._ranks.values()}
        return {codes.get(pid) for pid in self._scripts or codes}

    def kill(self) -> bool:
        """Whether anything was left to kill."""
        deadline, killed = time.monotonic() + 10, False
        while (members := self.look()) and time.monotonic() < deadline:
            _send(members, signal.SIGKILL)
            killed = True
            time.sleep(0.02)
        return killed

    def close(self) -> None:
        if self._members or None in self.exit_codes().values():
            self.kill()
        deadline = time.monotonic() + 5
        for reader in self._readers:
            reader.join(max(0, deadline - time.monotonic()))
        with self._lock:
            watchdog, self._watchdog = self._watchdog, None
        if watchdog:
            watchdog.communicate()

    def _tell_watchdog(self, groups: Iterable[int]) -> None:
        if self._watchdog and self._watchdog.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._watchdog.stdin.write(f"{' '.join(map(str, groups))}\n".encode())


def _parent_of(pid: int) -> int:
    """This is asked of every process on the machine, and psutil would read its file three times."""
    if not psutil.LINUX:
        return psutil.Process(pid).ppid()
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
        return int(file.read().rpartition(b")")[2].split()[1])


def _as_in_a_shell(code: int) -> int:
    return 128 - code if code < 0 else code


def _send(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)


def _program(process: psutil.Process) -> str:
    """A shell script is named after its file, so ask which program runs it."""
    program = os.path.basename(process.exe())
    return program if program in _WRAPPERS else process.name()


def _open_for_writing(process: psutil.Process) -> set[OpenFile]:
    if not psutil.LINUX:
        return {(os.stat(file.path).st_ino, os.path.basename(file.path)) for file in process.open_files()}
    # psutil drops files whose path does not exist outside the process's own view.
    links = [f"/proc/{process.pid}/fd/{number}" for number in os.listdir(f"/proc/{process.pid}/fd")]
    if not links:
        raise psutil.ZombieProcess(process.pid)
    files = set()
    for link in links:
        with contextlib.suppress(FileNotFoundError):
            if not os.lstat(link).st_mode & stat.S_IWUSR:  # The link's own mode tells how the file was opened.
                continue
            status = os.stat(link)
            if stat.S_ISREG(status.st_mode):
                files.add((status.st_ino, os.path.basename(os.readlink(link))))
    return files
