"""The agent's side of `mslaunch shell`: a shell takes the place of the job's command, on the user's own streams."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import psutil

from mslaunch.launcher.agent.interruption import Interruption
from mslaunch.launcher.agent.process_roles import inspect
from mslaunch.launcher.agent.ranks import Command
from mslaunch.launcher.agent.supervisor import Supervisor
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.backends.shipped import terminal
from mslaunch.launcher.base.home import home, shell_socket
from mslaunch.launcher.compat.site._mslaunch_debugger import short_path
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.records.documents import Stop

_ATTACH_SECONDS = 120
_LAST_OUTPUT_SECONDS = 10
_MOST_REQUEST_BYTES = 1 << 20


@dataclass
class Session:
    """What `backends/shipped/terminal.py` has sent."""

    connection: socket.socket
    streams: list[int]
    master: int | None  # of the pseudo-terminal, if the streams are one
    command: str | list[str] | None
    term: str

    def shell(self, rank: Command, workspace: Workspace, job_id: str) -> Command:
        """No start-up file is read, as none is for the job's command. It might put another `python` on PATH."""
        bash = shutil.which("bash")
        argv = [bash, "--norc"] if bash else ["/bin/sh"]
        if isinstance(self.command, list):
            argv = ["/bin/sh", "-c", 'exec "$@"', "mslaunch", *self.command]
        elif self.command is not None:
            argv += ["-c", self.command]
        argv, env = workspace.in_view(argv), dict(rank.env)
        if self.master is not None:
            argv = [sys.executable, "-I", "-S", terminal.__file__, "start", *argv]
            # Without the user's settings, bash would cut their own history file to 500 lines.
            env |= {"HISTFILE": str(home() / "shell-history"), "TERM": self.term}
            env["PS1"] = rf"({job_id}) \w \$ " if bash else f"({job_id}) $ "
        return Command(argv, env, rank.cwd, self.streams)

    def has_left(self) -> bool:
        return bool(select.select([self.connection], [], [], 0)[0])

    def discard_output(self) -> None:
        """With nobody to read it, a script would block on its next line of output rather than save."""

        def read(master: int) -> None:
            with contextlib.suppress(OSError):
                os.set_blocking(master, True)
                while os.read(master, 1 << 16):
                    pass

        if self.master is not None:
            threading.Thread(target=read, args=[self.master], daemon=True).start()


@contextlib.contextmanager
def await_session(workspace: Workspace, announce: Callable[[], None], stopped: Callable[[], bool]) -> Iterator[Session]:
    """The socket is in the node's folder, which only the job's user can enter."""
    with socket.socket(socket.AF_UNIX) as listener:
        with short_path(shell_socket(str(workspace.folder))) as path:
            listener.bind(path)
        listener.listen()
        announce()
        deadline = time.monotonic() + _ATTACH_SECONDS
        while not select.select([listener], [], [], 0.1)[0]:
            if stopped() or time.monotonic() > deadline:
                raise LaunchError(
                    "This job is a shell, and no terminal connected to it in time. Open a new one: `mslaunch shell`."
                )
        connection = listener.accept()[0]
    with connection:
        connection.settimeout(_ATTACH_SECONDS)
        descriptors = socket.recv_fds(connection, 1, 4)[1]
        with connection.makefile("rb") as file:
            request = json.loads(file.readline(_MOST_REQUEST_BYTES))
        streams, master = descriptors[:3], descriptors[3] if descriptors[3:] else None
        try:
            yield Session(connection, streams, master, request["command"], request["term"])
        finally:
            for stream in streams:
                os.close(stream)
            # A container ends with its agent, so the last output must be shown first.
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_WR)
                select.select([connection], [], [], _LAST_OUTPUT_SECONDS)


class ShellSupervisor(Supervisor):
    """Whatever fails or idles in a shell is its user's business. Only the shell's own end is the job's."""

    def watch(self, session: Session) -> Interruption | None:
        self._session, self._user_has_left = session, False
        while True:
            code = self.ranks.exit_codes()[0]
            self._notice_leaving()
            if self.peers.stop:
                return self._stop(time.monotonic(), failed=False)
            if code is not None:
                return self._finish(code)
            self.ranks.look()  # This also collects the processes that have ended.
            time.sleep(0.2)

    def _notice_leaving(self) -> None:
        if not self._user_has_left and self._session.has_left():
            self._user_has_left = True
            self._session.discard_output()
            self.peers.report(Stop(cause="cancelled", reason="The shell was interrupted, or its terminal closed."))

    def _finish(self, code: int) -> Interruption | None:
        if code:
            self.peers.report(Stop(cause="script", reason=f"The shell exited with code {code}.", exit_code=code))
        left = self.ranks.look()
        if not left:
            return None
        names = set()
        for process in left:
            with contextlib.suppress(psutil.Error):
                names.add(inspect(process).name)
        self.warn(
            f"The shell left {', '.join(sorted(names))} running, so it was stopped. "
            "To let it finish next time, run `wait` before you exit."
        )
        return self._stop(time.monotonic(), failed=False)

    def _grace_period(self) -> float:
        return self.job.spec.grace_period

    def _is_running(self) -> bool:
        """An interactive shell ignores SIGTERM. It gets SIGHUP last, since it would pass that on to a saving script."""
        self._notice_leaving()
        members = self.ranks.look()
        if len(members) == 1 and self.ranks.is_leader(members[0].pid) and self._session.command is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(members[0].pid, signal.SIGHUP)
        return bool(members)
