"""The command table. A command's module loads only when it runs, which keeps `--help` quick."""

from __future__ import annotations

import io
import os
import sys
import warnings
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem

import mslaunch
from mslaunch.errors import MslaunchError
from mslaunch.launcher.base.garbage import collect_seldom
from mslaunch.launcher.errors import JobFileError

# For each heading: the command, its module in this package, and its line in the help.
COMMANDS = {
    "Getting ready": [
        ("init", "init_check_doctor", "Write a job.yaml for a script."),
        ("check", "init_check_doctor", "Find what would fail in a job, without starting it."),
        ("doctor", "init_check_doctor", "Show what works on this machine, and what to fix."),
    ],
    "Jobs": [
        ("submit", "running", "Run a job or a sweep, and follow it to its end."),
        ("shell", "debugging", "Open a shell with a job's mounts and variables."),
        ("jobs", "jobs", "List jobs, the newest first."),
        ("status", "jobs", "Show where a job stands and what it has stored."),
        ("logs", "jobs", "Print a job's log."),
        ("metrics", "metrics", "Compare jobs' last and best metrics."),
        ("report", "metrics", "Write a page with jobs' curves and where their time went."),
        ("cancel", "running", "Stop a job and keep its outputs."),
        ("resume", "running", "Go on with a failed or cancelled job."),
        ("delete", "delete", "Remove a finished job's record, and if asked its outputs."),
    ],
    "Storage": [
        ("ls", "storage", "List a folder or prefix."),
        ("cp", "storage", "Copy a file, or a folder's contents."),
        ("sync", "storage", "Copy only what has changed."),
        ("rm", "storage", "Remove a file or a prefix."),
        ("mount", "storage", "Show a prefix as a read-only folder."),
        ("cache", "storage", "Show or prune the dataset cache."),
    ],
    "Datasets": [
        ("convert", "records", "Convert a dataset to MindRecord."),
        ("inspect", "records", "Describe a dataset's files."),
        ("preview", "preview", "Draw a dataset or a saved pipeline on a contact sheet."),
    ],
}
_MODULES = {name: f"mslaunch.launcher.cli.{module}" for rows in COMMANDS.values() for name, module, _ in rows}
# What other tools call them.
_HABITS = {
    "run": "submit",
    "ps": "jobs",
    "list": "jobs",
    "stop": "cancel",
    "kill": "cancel",
    "copy": "cp",
    "help": "--help",
}
_EPILOG = """\b
Examples:
  mslaunch submit job.yaml
  mslaunch submit job.yaml --set nodes=2 --detach
  mslaunch logs -f imagenet-3fa9c1d2

\b
Exit codes:
  0    done; for a job, the script succeeded and every output is stored
  1    the job or the command failed
  2    the command line or the job file is wrong
  129  the command's terminal closed; the job goes on
  130  the job was cancelled, or the command interrupted
  143  the command was killed; the job goes on

\b
Completion (for zsh, say zsh_source):
  eval "$(_MSLAUNCH_COMPLETE=bash_source mslaunch)"
"""


class _Commands(click.Group):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        collect_seldom()
        return super().__call__(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(_MODULES[cmd_name]), cmd_name) if cmd_name in _MODULES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name = args[0]
        if name not in _MODULES and not name.startswith("-") and not ctx.resilient_parsing:
            import difflib  # Importing it here keeps `--help` quick.

            meant = [_HABITS[name]] if name in _HABITS else difflib.get_close_matches(name.lower(), _MODULES, 1)
            ctx.fail(f"No such command {name!r}." + "".join(f" Did you mean {each!r}?" for each in meant))
        return super().resolve_command(ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        rows = (row for rows in COMMANDS.values() for row in rows if row[0].startswith(incomplete))
        names = [CompletionItem(name, help=summary) for name, _, summary in rows]
        return names + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, rows in COMMANDS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(max(map(len, _MODULES))), summary) for name, _, summary in rows])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if os.name != "posix":
            raise click.ClickException("On Windows, install mslaunch in WSL 2, where Docker Desktop also works.")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the locale cannot spell is no reason to fail
            sys.stdout.reconfigure(errors="backslashreplace")
        if os.environ.get("NO_COLOR"):
            ctx.color = False
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *place: click.echo(f"Warning: {message}", err=True)  # type: ignore[assignment]
                return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:  # Click ends quietly on this one
            raise
        except (MslaunchError, OSError) as error:
            explained = click.ClickException(str(error))
            explained.exit_code = 2 if isinstance(error, JobFileError) else 1  # type: ignore[misc]
            raise explained from error


@click.group(cls=_Commands, epilog=_EPILOG, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(mslaunch.__version__, prog_name="mslaunch", message="%(prog)s %(version)s")
def main() -> None:
    """Run a training script, unedited, with its datasets mounted and its outputs stored."""
