"""submit, resume and cancel: starting and stopping a job or a sweep."""

from __future__ import annotations

import json

import click

from mslaunch import launcher
from mslaunch.launcher.cli import display, following, options, sweep_display

_detach = click.option("--detach", "-d", is_flag=True, help="Return once the job has been handed over.")


@click.command(cls=options.WithScriptArguments)
@options.job_file
@options.backend
@options.settings
@click.option("--sweep", multiple=True, metavar="KEY=A,B", help="Run a job for each value of {KEY}. Repeatable.")
@click.option("--parallel", type=click.IntRange(1), metavar="N", help="Run at most so many of a sweep's jobs at once.")
@_detach
@click.option("--dry-run", is_flag=True, help="Print the job and the back end's request. Nothing is written or sent.")
@options.as_json
def submit(
    job_file: str,
    backend: str | None,
    settings: tuple[str, ...],
    sweep: tuple[str, ...],
    parallel: int | None,
    detach: bool,
    dry_run: bool,
    as_json: bool,
    arguments: list[str],
) -> None:
    """Run a job, or a sweep of jobs, and follow it to its end. ARGUMENTS are appended to the command.

    The quick part of `mslaunch check` runs first. Ctrl-C cancels the job and still stores its outputs. A second Ctrl-C
    stops it at once. If this command is killed or its terminal closes, the job goes on.

    --set takes a dotted key, such as `datasets.0.url`. A value in brackets is a list or mapping, and an empty one
    restores the default. In a shell line, ARGUMENTS go to the last command, but ahead of a closing `| tee`, `wait`, `&`
    or comment.

    \b
    Examples:
      mslaunch submit job.yaml
      mslaunch submit job.yaml --set datasets.0.url=s3://data/imagenet --set env.EPOCHS=90
      mslaunch submit job.yaml -- --lr 0.1
      mslaunch submit job.yaml --sweep lr=0.1,0.01 --parallel 2 -- --lr {lr}
    """
    from mslaunch.launcher.jobfile.load import parse_settings
    from mslaunch.launcher.jobfile.sweep_grid import parse_sweep

    if parallel and not sweep:
        raise click.UsageError("--parallel limits how many jobs of a sweep run at once, so it needs --sweep.")
    overrides, grid = parse_settings(settings, backend), parse_sweep(sweep) or None
    if dry_run:
        plan = launcher.dry_run(job_file, overrides, arguments, grid, parallel)
        click.echo(json.dumps(plan, ensure_ascii=False) if as_json else display.as_yaml(plan))
    elif grid:
        following.follow_or_detach(
            launcher.submit_sweep(job_file, grid, overrides, arguments, parallel), detach, as_json
        )
    else:
        following.follow_or_detach(launcher.submit(job_file, overrides, arguments), detach, as_json)


@click.command()
@options.job_id
@_detach
@options.records
@options.as_json
def resume(job_id: str, detach: bool, records: str | None, as_json: bool) -> None:
    """Go on with a failed or cancelled job: the same code and dataset snapshots, with its outputs put back.

    For a sweep's id, every job of it that has failed or was cancelled waits for its turn again.

    \b
    Examples:
      mslaunch resume imagenet-3fa9c1d2
      mslaunch resume 3fa9 --detach
    """
    from mslaunch.launcher.client.lookup import get_job_or_sweep

    job = get_job_or_sweep(job_id, records)
    job.resume()
    following.follow_or_detach(job, detach, as_json)


@click.command()
@options.job_id
@click.option("--force", is_flag=True, help="Do not wait for the script or the upload; list what is unsaved.")
@click.option("--no-wait", is_flag=True, help="Return without waiting for the job to end.")
@options.records
@options.as_json
def cancel(job_id: str, force: bool, no_wait: bool, records: str | None, as_json: bool) -> None:
    """Stop a job, or all of a sweep's. Its script gets SIGTERM and the grace period, and then its outputs are stored.

    \b
    Examples:
      mslaunch cancel imagenet-3fa9c1d2
      mslaunch cancel 3fa9 --force
    """
    from mslaunch.launcher.client.lookup import get_job_or_sweep

    job = get_job_or_sweep(job_id, records)
    job.cancel(force)
    found = job.status() if no_wait else job.wait()
    click.echo(found.model_dump_json() if as_json else sweep_display.ending(found))
