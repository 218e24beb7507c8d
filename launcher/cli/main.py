"""The command table. A command's module loads only when it runs, which keeps `--help` quick."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import click

import mslaunch
from mslaunch.errors import MslaunchError
from mslaunch.launcher.errors import JobFileError

# For each heading: the command, its module in this package, and its line in the help.
COMMANDS = {
    "Jobs": [
        ("submit", "jobs", "Run a job and follow it to its end."),
        ("jobs", "jobs", "List jobs, the newest first."),
        ("status", "jobs", "Show where a job stands and what it has stored."),
        ("logs", "jobs", "Print a job's log."),
        ("cancel", "jobs", "Stop a job and keep its outputs."),
        ("resume", "jobs", "Go on with a failed or cancelled job."),
    ],
    "Storage": [
        ("ls", "storage", "List a folder or prefix."),
        ("cp", "storage", "Copy a file, or a folder's contents."),
        ("sync", "storage", "Copy only what has changed."),
        ("rm", "storage", "Remove a file or a prefix."),
        ("mount", "mount", "Show a prefix as a read-only folder."),
        ("cache", "storage", "Show or prune the dataset cache."),
    ],
    "Datasets": [
        ("convert", "records", "Convert a dataset to MindRecord."),
        ("inspect", "records", "Describe a dataset's files."),
    ],
}
_MODULES = {name: f"mslaunch.launcher.cli.{module}" for rows in COMMANDS.values() for name, module, _ in rows}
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
  130  the job was cancelled, or the command interrupted
"""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for name, module in _MODULES.items() if find_spec(module)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(_MODULES[cmd_name]), cmd_name) if cmd_name in self.list_commands(ctx) else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        present = self.list_commands(ctx)
        for heading, rows in COMMANDS.items():
            if lines := [(name, summary) for name, _, summary in rows if name in present]:
                with formatter.section(heading):
                    formatter.write_dl(lines)

    def invoke(self, ctx: click.Context) -> Any:
        try:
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
