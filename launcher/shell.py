"""`mslaunch shell`: a job of one rank whose command is a shell. So it is staged, stored and cleaned up like any job."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import termios
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

from mslaunch.launcher import submission
from mslaunch.launcher.backends import BUILT_IN, backend_class
from mslaunch.launcher.backends.protocol import HasShell
from mslaunch.launcher.base.home import shell_socket
from mslaunch.launcher.base.processes import SHELL_VARIABLE
from mslaunch.launcher.checks.job import Inspection
from mslaunch.launcher.client.attempts import backend_for
from mslaunch.launcher.client.job import Cursors, Job
from mslaunch.launcher.errors import LaunchError
from mslaunch.launcher.jobfile.load import JobSource, load_job
from mslaunch.launcher.records.documents import LogLine, Status

_END_SECONDS = 15


def open_shell(
    job: JobSource,
    overrides: Mapping[str, Any] | None = None,
    command: str | Sequence[str] | None = None,
    on_log: Callable[[LogLine], object] | None = None,
    stdout: int = 1,
) -> Status:
    """Run a shell with the job's mounts, variables and working folder, on this process's standard streams.

    `command` is a shell line or a list of words to run instead. `on_log` gets the notes on staging, and `stdout` is the
    descriptor for the shell's output. Returns once the outputs are stored, with the shell's code as `exit_code`.
    Raises LaunchError for a back end other than `local` and `docker`. The rest is as for `submit`.
    """
    if overrides and overrides.get("backend") in BUILT_IN:
        _require_shell(overrides["backend"])  # Otherwise the user would first be asked for that back end's options.
    spec = load_job(job, overrides)
    _require_shell(spec.backend)
    backend = cast(HasShell, backend_for(spec))
    alone = {"nodes": 1, "procs_per_node": 1, "msrun": False, "retries": 0, "timeout": None}
    checked = Inspection(spec.model_copy(update={**alone, "env": spec.env | {SHELL_VARIABLE: "1"}}), quick=True)
    # The command is not run, and its faults may be what the shell is wanted for.
    checked.findings = [finding for finding in checked.findings if finding.topic not in ("script", "ranks")]
    started, show = submission.start(checked), on_log or (lambda _: None)
    try:
        status = _await_agent(started, show)
        if not status.done:
            if command is None:
                show(_note(f"Job {started.id} is a shell, as rank 0 of 1. What you save is stored in its outputs."))
            words = command if command is None or isinstance(command, str) else list(command)
            request = json.dumps({"command": words, "term": os.environ.get("TERM", "dumb")})
            _attach(started, backend, [shell_socket(status.nodes[0].folder), request], stdout)
    except KeyboardInterrupt:
        started.cancel()
    except BaseException:
        started.cancel()
        started.wait()
        raise
    return started.wait()


def _require_shell(backend: str) -> None:
    if not issubclass(backend_class(backend), HasShell):
        raise LaunchError(
            f"A shell needs the local or docker back end, and this job's is {backend}. "
            "Add `--backend local` or `--backend docker`, here or on one of the job's machines."
        )


def _await_agent(job: Job, on_log: Callable[[LogLine], object]) -> Status:
    cursors, said = Cursors(), ""
    while True:
        status = job.status()
        for line in job._new_lines(cursors, [0], 1, 1):
            on_log(line)
        if status.done or (status.state == "running" and _handle(job) is not None):
            return status
        if status.reason not in ("", said):
            said = status.reason
            on_log(_note(f"Pending: {said}"))
        time.sleep(0.2)


def _note(text: str) -> LogLine:
    return LogLine(1, 0, None, time.time(), f"{text}\n")


def _handle(job: Job) -> Any:
    """A job that has waited for another is started by a background process, which may not have noted this yet."""
    launch = job._record.attempt(1).launch()
    return launch.handle if launch else None


def _attach(job: Job, backend: HasShell, arguments: list[str], stdout: int) -> None:
    command = backend.terminal_command(_handle(job), is_terminal=os.isatty(0) and os.isatty(stdout))
    with _terminal_restored(), subprocess.Popen([*command, "attach", *arguments], stdout=stdout) as client:
        try:
            client.wait()
        finally:
            client.terminate()
    # In a container the agent is not told when the client on this side fails, and would keep the shell for ever.
    deadline = time.monotonic() + _END_SECONDS
    while _has_shell(job.status()):
        if client.returncode or time.monotonic() > deadline:
            job.cancel()
            return
        time.sleep(0.2)


def _has_shell(status: Status) -> bool:
    return not status.done and any(node.phase == "running" for node in status.nodes)


@contextlib.contextmanager
def _terminal_restored() -> Iterator[None]:
    """A client that is killed leaves the terminal without echo."""
    settings = termios.tcgetattr(0) if os.isatty(0) else None
    try:
        yield
    finally:
        with contextlib.suppress(termios.error, OSError):
            if settings and termios.tcgetattr(0) != settings and os.tcgetpgrp(0) == os.getpgrp():
                termios.tcsetattr(0, termios.TCSADRAIN, settings)
