"""submit, jobs, status, logs, report, cancel and resume."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import sys
import threading
from pathlib import Path

import click

from mslaunch import launcher
from mslaunch.errors import MslaunchError
from mslaunch.launcher.cli import display, options

_EXIT_CODES = {"failed": 1, "cancelled": 130}
_detach = click.option("--detach", "-d", is_flag=True, help="Return once the job has been handed over.")
_records = click.option("--records", metavar="URL", help="Look in these records, such as s3://runs/.mslaunch.")
_job_id = click.argument("job_id", metavar="ID", shell_complete=options.complete_job_id)


@click.command()
@options.job_file
@options.backend
@options.settings
@_detach
@click.option("--dry-run", is_flag=True, help="Print the job and the back end's request. Nothing is written or sent.")
@options.as_json
def submit(
    job_file: str, backend: str | None, settings: tuple[str, ...], detach: bool, dry_run: bool, as_json: bool
) -> None:
    """Run a job and follow it to its end.

    The quick part of `mslaunch check` runs first. Ctrl-C cancels the job and still stores its outputs. A second Ctrl-C
    stops it at once. If this command is killed or its terminal closes, the job goes on.

    \b
    Examples:
      mslaunch submit job.yaml
      mslaunch submit job.yaml --set datasets.0.url=s3://data/imagenet --set env.EPOCHS=90
    """
    from mslaunch.launcher.jobfile.load import parse_settings

    overrides = parse_settings(settings, backend)
    if dry_run:
        plan = launcher.dry_run(job_file, overrides)
        click.echo(json.dumps(plan, ensure_ascii=False) if as_json else display.as_yaml(plan))
    else:
        _follow_or_detach(launcher.submit(job_file, overrides), detach, as_json)


@click.command()
@_job_id
@_detach
@_records
@options.as_json
def resume(job_id: str, detach: bool, records: str | None, as_json: bool) -> None:
    """Go on with a failed or cancelled job: the same code and dataset snapshots, with its outputs put back.

    \b
    Examples:
      mslaunch resume imagenet-3fa9c1d2
      mslaunch resume 3fa9 --detach
    """
    job = launcher.get_job(job_id, records)
    job.resume()
    _follow_or_detach(job, detach, as_json)


@click.command()
@click.option("--limit", "-n", type=click.IntRange(1), default=20, show_default=True, help="How many to show.")
@_records
@options.as_json
def jobs(limit: int, records: str | None, as_json: bool) -> None:
    """List jobs, the newest first.

    \b
    Examples:
      mslaunch jobs -n 5
      mslaunch jobs --records s3://runs/.mslaunch --json
    """
    statuses = [job.status() for job in launcher.list_jobs(records, limit)]
    if as_json:
        click.echo(json.dumps([found.model_dump(exclude={"nodes", "outputs", "unsaved"}) for found in statuses]))
    else:
        click.echo(display.job_table(statuses))


@click.command()
@_job_id
@_records
@options.as_json
def status(job_id: str, records: str | None, as_json: bool) -> None:
    """Show where a job stands and what it has stored. ID may be shortened, or be the URL of the job's record.

    A job that is waiting says what for: staging, other nodes, a barrier or data, and how long a rank has been silent.

    \b
    Examples:
      mslaunch status imagenet-3fa9c1d2
      mslaunch status 3fa9 --records s3://runs/.mslaunch --json
    """
    found = launcher.get_job(job_id, records).status()
    click.echo(found.model_dump_json() if as_json else display.status_page(found))


@click.command()
@_job_id
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
@click.option("--rank", type=int, help="Only this rank's output.")
@_records
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each line.")
def logs(job_id: str, follow: bool, rank: int | None, records: str | None, as_json: bool) -> None:
    """Print a job's log, over all its attempts.

    \b
    Examples:
      mslaunch logs -f imagenet-3fa9c1d2
      mslaunch logs 3fa9 --rank 0
    """
    job = launcher.get_job(job_id, records)
    if follow:
        _leave_on_signals(job)
    for line in job.logs(rank, follow):
        if as_json:
            click.echo(json.dumps(line._asdict()))
        else:
            display.log_line(line, show_rank=rank is None and job.ranks > 1)


@click.command()
@_job_id
@click.option("--force", is_flag=True, help="Do not wait for the script or the upload; list what is unsaved.")
@click.option("--no-wait", is_flag=True, help="Return without waiting for the job to end.")
@_records
@options.as_json
def cancel(job_id: str, force: bool, no_wait: bool, records: str | None, as_json: bool) -> None:
    """Stop a job. Its script gets SIGTERM and the grace period, and then its outputs are stored.

    \b
    Examples:
      mslaunch cancel imagenet-3fa9c1d2
      mslaunch cancel 3fa9 --force
    """
    job = launcher.get_job(job_id, records)
    job.cancel(force)
    found = job.status() if no_wait else job.wait()
    click.echo(found.model_dump_json() if as_json else display.ending(found))


@click.command()
@_job_id
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where the page goes.  [default: ID.html]",
)
@_records
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON. No page is written without -o.")
def report(job_id: str, output: Path | None, records: str | None, as_json: bool) -> None:
    """Write a page that shows where a job's time went, and print its verdict.

    The page is one HTML file that needs no network. The job may still be running.

    \b
    Examples:
      mslaunch report imagenet-3fa9c1d2
      mslaunch report 3fa9 -o slow.html --records s3://runs/.mslaunch
      mslaunch report 3fa9 --json
    """
    from mslaunch.launcher.report.page import render

    found = launcher.get_job(job_id, records).report()
    if output or not as_json:
        path = output or Path(Path(f"{found.id}.html").name)
        try:
            path.write_text(render(found), encoding="utf-8")
        except OSError as error:
            raise click.ClickException(f"{path} cannot be written: {error.strerror}. Choose another with -o.") from None
        display.note(f"The report is in {path}")
    click.echo(found.model_dump_json() if as_json else f"{found.verdict.text}\n{found.verdict.advice}".rstrip())


def _follow_or_detach(job: launcher.Job, detach: bool, as_json: bool) -> None:
    if detach:
        display.note(f"Job {job.id} is submitted. Follow it with `mslaunch logs -f {job.id}`. Record: {job.record_url}")
        click.echo(job.status().model_dump_json() if as_json else job.id)
        return
    _cancel_on_ctrl_c(job)
    _leave_on_signals(job)
    display.note(f"Job {job.id}")
    final = job.wait(on_log=lambda line: display.log_line(line, show_rank=job.ranks > 1, to_stderr=as_json))
    click.echo(display.ending(final), err=True)
    if as_json:
        click.echo(final.model_dump_json())
    sys.exit(_EXIT_CODES.get(final.state, 0))


def _leave_on_signals(job: launcher.Job) -> None:
    """`kill`, `timeout` and a closed terminal end this command, and do nothing to the job."""

    def leave(number: int, _: object) -> None:
        note = (
            f"mslaunch: Stopped following job {job.id}, which does not cancel it. "
            f"Follow it with `mslaunch logs -f {job.id}`, or stop it with `mslaunch cancel {job.id}`.\n"
        )
        # Bypass Python's buffer, which the signal may have interrupted. The terminal may be gone.
        with contextlib.suppress(OSError):
            os.write(2, note.encode())
        os._exit(128 + number)  # without waiting for a request to the store

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, leave)


def _cancel_on_ctrl_c(job: launcher.Job) -> None:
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
