"""Sweeps as text for people. Given a single job's status, these functions show that as `display` does."""

from __future__ import annotations

from collections import Counter

import click

from mslaunch import launcher
from mslaunch.launcher.cli import display
from mslaunch.launcher.records.text import counted, rank_label


def title(sweep: launcher.Sweep) -> str:
    bound = f", at most {sweep.parallel} at once" if sweep.parallel and sweep.parallel < len(sweep.jobs) else ""
    return f"Sweep {sweep.id} ({counted(len(sweep.jobs), 'job')}{bound})"


def log_line(job: launcher.Job, line: launcher.LogLine, to_stderr: bool) -> None:
    label = "[" + " ".join(f"{key}={value}" for key, value in job.sweep_values.items()) + "] "
    if line.rank is None:
        display.note(label + line.text.rstrip("\n"))
    else:
        click.echo(label + (rank_label(line.rank) if job.ranks > 1 else "") + line.text, nl=False, err=to_stderr)


def status_page(status: launcher.Status | launcher.SweepStatus) -> str:
    return display.status_page(status) if isinstance(status, launcher.Status) else _page(status)


def ending(status: launcher.Status | launcher.SweepStatus) -> str:
    return display.ending(status) if isinstance(status, launcher.Status) else _page(status)


def _page(status: launcher.SweepStatus) -> str:
    keys = list(status.jobs[0].sweep_values) if status.jobs else []
    rows = [(job.id, job.state, *job.sweep_values.values(), _note(job)) for job in status.jobs]
    counts = ", ".join(f"{count} {state}" for state, count in Counter(job.state for job in status.jobs).items())
    return f"{display.table([('ID', 'STATE', *keys, 'NOTE'), *rows])}\nSweep {status.id} {status.state}: {counts}."


def _note(job: launcher.Status) -> str:
    """One line. The job's own status has the rest."""
    reason = job.error.text if job.error and job.state == "failed" else job.reason
    notes = ["" if job.state == "cancelled" else reason, *job.warnings]
    if job.unsaved:
        notes.append(f"{counted(len(job.unsaved), 'file')} not stored.")
    return " ".join(note.partition("\n")[0] for note in notes if note)
