"""shell, and the text of `logs --stacks`."""

from __future__ import annotations

import signal
import sys
from collections import defaultdict
from typing import TYPE_CHECKING

import click

from mslaunch import launcher
from mslaunch.launcher.cli import display, options
from mslaunch.launcher.records.text import counted, numbered, printable

if TYPE_CHECKING:
    from mslaunch.launcher.records.stacks import Frame, JobStacks, StackGroup


@click.command(cls=options.WithScriptArguments)
@options.job_file
@options.backend
@options.settings
@click.option("--command", "-c", "line", metavar="LINE", help="Run this shell line, and leave.")
@options.as_json
def shell(
    job_file: str, backend: str | None, settings: tuple[str, ...], line: str | None, as_json: bool, arguments: list[str]
) -> None:
    """Open a shell with a job's mounts, variables and working folder, on local or docker. Or run ARGUMENTS there.

    It is a job of one rank, so what you save is stored in the job's outputs. The exit code is the shell's.

    The shell reads no start-up files, has no `timeout`, and is not logged. When you leave, whatever still runs is
    stopped, so `wait` for training in the background. On docker, a shell outlives `kill -9` of this command until you
    cancel its job.

    \b
    Examples:
      mslaunch shell job.yaml
      mslaunch shell job.yaml --backend docker -- python train.py --epochs 1
      mslaunch shell job.yaml -c 'ls "$MSLAUNCH_DATASET"'
    """
    from mslaunch.launcher.jobfile.load import parse_settings

    if line is not None and arguments:
        raise click.UsageError("Give a command either with -c or after --, not both.")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _leave)
    final = launcher.open_shell(
        job_file,
        parse_settings(settings, backend),
        arguments or line,
        on_log=lambda note: display.log_line(note, show_rank=False),
        stdout=2 if as_json else 1,
    )
    click.echo(display.ending(final), err=True)
    if as_json:
        click.echo(final.model_dump_json())
    sys.exit(final.exit_code or {"succeeded": 0, "cancelled": 130}.get(final.state, 1))


def _leave(number: int, _: object) -> None:
    """`open_shell` then cancels the job, and waits for its outputs. A closing terminal may send SIGHUP twice."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.exit(128 + number)


def stacks_page(found: JobStacks) -> str:
    parts = list(map(_group, found.groups))
    silent, ended = defaultdict(set), defaultdict(set)
    for each in found.unanswered:
        silent[printable(each.reason)].add(each.rank)
    for rank, code in found.ended.items():
        ended[code].add(rank)
    parts += [f"{numbered('Rank', ranks)} exited with code {code}." for code, ranks in ended.items()]
    parts += [f"{numbered('Rank', ranks)} did not answer: {reason}." for reason, ranks in silent.items()]
    return "\n\n".join(parts)


def _group(group: StackGroup) -> str:
    """Threads that run only libraries' code are left out. Most of them are idle workers of a pool."""
    from mslaunch.launcher.records.stacks import is_in_own_code

    first = group.processes[0]
    who = numbered("Rank", group.ranks)
    if first.is_worker:
        who = f"{counted(len(group.processes), 'worker')} of {who.lower()}"
    holding = {process.rank for process in group.processes if process.holds_gil}
    gil = f", with C code holding the GIL in {numbered('rank', holding)}" if holding else ""
    lines = [f"{who}: {printable(first.program)}{gil}", *_stack(first.main)]
    own = [stack for stack in first.threads if is_in_own_code(stack)]
    for stack in own:
        lines += ["  In another thread:", *(f"  {line}" for line in _stack(stack))]
    if len(own) < len(first.threads):
        lines.append("  --json also lists the threads that run only libraries' code.")
    return "\n".join(lines)


def _stack(stack: list[Frame]) -> list[str]:
    lines = []
    for frame in stack:
        lines.append(f'  File "{frame.file}", line {frame.line or "?"}, in {frame.function}')
        lines += [f"    {frame.source}"] if frame.source else []
    return list(map(printable, lines)) or ["  (no Python frame)"]
