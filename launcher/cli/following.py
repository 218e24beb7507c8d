"""Following a job or a sweep from a terminal, and what signals do meanwhile."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterator

import click

from mslaunch import launcher
from mslaunch.errors import MslaunchError
from mslaunch.launcher.cli import display, sweep_display

_EXIT_CODES = {"failed": 1, "cancelled": 130}


def follow_or_detach(job: launcher.Job | launcher.Sweep, detach: bool, as_json: bool) -> None:
    title = f"Job {job.id}" if isinstance(job, launcher.Job) else sweep_display.title(job)
    if detach:
        display.note(f"{title} is submitted. Follow it with `{_follower(job)}`. Record: {job.record_url}")
        click.echo(job.status().model_dump_json() if as_json else job.id)
        return
    _cancel_on_ctrl_c(job)
    leave_on_signals(job)
    display.note(title)
    final: launcher.Status | launcher.SweepStatus
    if isinstance(job, launcher.Job):
        show_rank = job.ranks > 1
        with answering_breakpoints(job):
            final = job.wait(on_log=lambda line: display.log_line(line, show_rank, to_stderr=as_json))
    else:
        final = job.wait(on_log=lambda member, line: sweep_display.log_line(member, line, to_stderr=as_json))
    click.echo(sweep_display.ending(final), err=True)
    if as_json:
        click.echo(final.model_dump_json())
    sys.exit(_EXIT_CODES.get(final.state, 0))


@contextlib.contextmanager
def answering_breakpoints(job: launcher.Job) -> Iterator[None]:
    """If the job and this terminal allow it. At the debugger's prompt, Ctrl-C only drops the line, as in any pdb."""
    from mslaunch.launcher.client.debugger import attach_debugger, can_attach

    with contextlib.ExitStack() as stack:
        earlier = signal.getsignal(signal.SIGINT)
        try:
            prompt = stack.enter_context(attach_debugger(job)) if can_attach(job) else None
        except (MslaunchError, OSError) as error:  # The log can be followed all the same.
            prompt = None
            display.note(f"breakpoint() cannot be answered from here. {error}")
        if prompt and callable(earlier):
            signal.signal(signal.SIGINT, lambda number, frame: prompt.interrupt() or earlier(number, frame))
            stack.callback(signal.signal, signal.SIGINT, earlier)
        yield


def _follower(job: launcher.Job | launcher.Sweep) -> str:
    return f"mslaunch logs -f {job.id}" if isinstance(job, launcher.Job) else f"mslaunch status {job.id}"


def leave_on_signals(job: launcher.Job | launcher.Sweep) -> None:
    """`kill`, `timeout` and a closed terminal end this command, and do nothing to the job."""

    def leave(number: int, _: object) -> None:
        note = (
            f"mslaunch: Stopped following job {job.id}, which does not cancel it. "
            f"Follow it with `{_follower(job)}`, or stop it with `mslaunch cancel {job.id}`.\n"
        )
        # Bypass Python's buffer, which the signal may have interrupted. The terminal may be gone.
        with contextlib.suppress(OSError):
            os.write(2, note.encode())
        os._exit(128 + number)  # without waiting for a request to the store

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, leave)


def _cancel_on_ctrl_c(job: launcher.Job | launcher.Sweep) -> None:
    """The first cancels, the second forces, and the third leaves the job to finish stopping by itself."""
    steps = [
        (False, "Cancelling: the script may finish its step, then outputs are stored. Ctrl-C again stops at once."),
        (True, "Stopping at once."),
    ]

    def deliver(force: bool, message: str) -> None:
        display.note(message)
        try:
            job.cancel(force)
        except (MslaunchError, OSError) as error:
            display.note(f"Could not cancel: {error}")

    def on_signal(*_: object) -> None:
        if not steps:
            raise KeyboardInterrupt
        threading.Thread(target=deliver, args=steps.pop(0), daemon=True).start()

    signal.signal(signal.SIGINT, on_signal)
