"""jobs, status and logs: looking at jobs."""

from __future__ import annotations

import contextlib
import json

import click

from mslaunch import launcher
from mslaunch.launcher.cli import debugging, display, following, options, sweep_display

_STATES = ("pending", "running", "succeeded", "failed", "cancelled")


def _seconds(context: click.Context, parameter: click.Parameter, typed: str | None) -> float | None:
    if typed is None:
        return None
    from mslaunch.launcher.spec import as_seconds

    try:
        return float(as_seconds(typed))
    except ValueError:
        raise click.BadParameter(f"write an age such as 90m, 12h or 7d; got {typed!r}.") from None


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True, help="How many to show.")
@click.option("--name", metavar="TEXT", help="Only names that hold this text, or fit a pattern with * and ?.")
@click.option("--state", multiple=True, type=click.Choice(_STATES, False), help="Only this state. Repeatable.")
@click.option("--since", metavar="AGE", callback=_seconds, help="Only those submitted within this time, such as 12h.")
@click.option("--older-than", metavar="AGE", callback=_seconds, help="Only those submitted before that, such as 30d.")
@options.records
@options.as_json
def jobs(
    limit: int,
    name: str | None,
    state: tuple[str, ...],
    since: float | None,
    older_than: float | None,
    records: str | None,
    as_json: bool,
) -> None:
    """List jobs, the newest first.

    A bucket's records are indexed by time and name, so in a large bucket give --state together with --since. The first
    listing adds records from a release that had no index. If that release goes on submitting to records of over 1,000
    jobs, its new jobs appear only after a listing with `--older-than 9999d`.

    \b
    Examples:
      mslaunch jobs -n 5
      mslaunch jobs --name resnet --state failed --since 2d
      mslaunch jobs --records s3://runs/.mslaunch --json
    """
    from mslaunch.launcher.client.sweep import statuses_of

    listed = launcher.list_jobs(records, limit, name=name, state=state, since=since, older_than=older_than)
    statuses = list(statuses_of(listed).values())
    if as_json:
        click.echo(json.dumps([found.model_dump(exclude={"nodes", "outputs", "unsaved"}) for found in statuses]))
    else:
        click.echo(display.job_table(statuses))


@click.command()
@options.job_id
@options.records
@options.as_json
def status(job_id: str, records: str | None, as_json: bool) -> None:
    """Show where a job stands and what it has stored. ID may be shortened, or be the URL of the job's record.

    A job that is waiting says what for: staging, other nodes, a barrier or data, and how long a rank has been silent.
    A sweep's id gives a line for each of its jobs.

    \b
    Examples:
      mslaunch status imagenet-3fa9c1d2
      mslaunch status 3fa9 --records s3://runs/.mslaunch --json
    """
    from mslaunch.launcher.client.lookup import get_job_or_sweep

    found = get_job_or_sweep(job_id, records).status()
    click.echo(found.model_dump_json() if as_json else sweep_display.status_page(found))


@click.command()
@options.job_id
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
@click.option("--rank", type=int, help="Only this rank's output.")
@click.option("--tail", "-n", type=click.IntRange(0), metavar="N", help="Start N lines before the end.")
@click.option("--stacks", is_flag=True, help="Show where each rank of a running job is, in place of the log.")
@options.records
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each line, or one for --stacks.")
def logs(
    job_id: str, follow: bool, rank: int | None, tail: int | None, stacks: bool, records: str | None, as_json: bool
) -> None:
    """Print a job's log, over all its attempts.

    The log holds one node after the other, so give --tail together with --rank if there are several. -f follows the
    first eight nodes, or the node of --rank.

    --stacks shows the innermost 100 Python frames of each thread, for up to 512 processes on a node. A process that
    does not answer, as under `python -I`, is named with the reason.

    \b
    Examples:
      mslaunch logs -f imagenet-3fa9c1d2
      mslaunch logs 3fa9 --rank 0 --tail 50
      mslaunch logs 3fa9 --stacks
    """
    if stacks and (follow or tail is not None):
        raise click.UsageError("--stacks shows one moment and no log, so it takes neither --follow nor --tail.")
    job = launcher.get_job(job_id, records)
    if stacks:
        found = launcher.get_stacks(job, rank)
        click.echo(found.model_dump_json() if as_json else debugging.stacks_page(found))
        return
    if follow:
        following.leave_on_signals(job)
    with following.answering_breakpoints(job) if follow else contextlib.nullcontext():
        for line in job.logs(rank, follow, tail):
            if as_json:
                click.echo(json.dumps(line._asdict()))
            else:
                display.log_line(line, show_rank=rank is None and job.ranks > 1)
