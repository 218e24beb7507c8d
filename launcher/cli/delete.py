"""delete."""

from __future__ import annotations

import click

from mslaunch import launcher
from mslaunch.launcher.cli import display, options


@click.command()
@options.job_id
@click.option("--outputs", is_flag=True, help="Also remove the files of its receipt that are still its own.")
@click.option("--dry-run", is_flag=True, help="List what would be removed, and remove nothing.")
@options.records
@options.as_json
def delete(job_id: str, outputs: bool, dry_run: bool, records: str | None, as_json: bool) -> None:
    """Remove a finished job's record, logs and kept folders, or those of a whole sweep.

    Its stored outputs stay, unless --outputs is given. A file that another job has replaced, or has stored as well,
    always stays. A kept folder holds what the job could not store, so look at --dry-run first.

    The packed code, the dataset cache, Python environments and `.replaced` stay, and so do kept folders on Slurm or Ray
    nodes that this machine cannot see. It is refused while an unfinished job needs this one or, with --outputs, uses
    the same place.

    \b
    Examples:
      mslaunch delete imagenet-3fa9c1d2 --outputs --dry-run
      mslaunch delete 3fa9
    """
    done = launcher.delete_job(job_id, records, outputs=outputs, dry_run=dry_run)
    if as_json:
        click.echo(done.model_dump_json())
        return
    verb = "Would remove" if dry_run else "Removed"
    for kind, urls in (("output", done.outputs), ("kept folder", done.folders), ("record", done.records)):
        for url in urls:
            click.echo(f"{verb} {kind} {url}")
    for kept in done.kept:
        display.note(f"{kept.url} stays: {kept.reason}.")
