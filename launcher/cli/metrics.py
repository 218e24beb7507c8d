"""metrics and report."""

from __future__ import annotations

import contextlib
import ctypes
import json
from pathlib import Path

import click

from mslaunch import launcher
from mslaunch.launcher.cli import display, options
from mslaunch.launcher.records.text import cell_words, counted, error_rows, printable

_M_MMAP_THRESHOLD = -3
_ids = click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=options.complete_job_id)


@click.command()
@_ids
@click.option("--metric", "-m", "names", multiple=True, metavar="NAME", help="Show only this metric. Repeatable.")
@options.records
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV, with every digit.")
@options.as_json
def metrics(ids: tuple[str, ...], names: tuple[str, ...], records: str | None, as_csv: bool, as_json: bool) -> None:
    """Show the last and best values that jobs have printed, beside the settings in which they differ.

    An ID is a job's or a sweep's. The jobs may still be running.

    The best value is the lowest of a loss or an error rate, and the highest of a score. A name that training also
    prints gets `eval_` in front when an evaluation prints it. Percentages stay as printed. Ranks are not averaged: the
    first that prints a name gives its curve. Attempts are joined, and repeated steps replace the earlier ones.

    The first 4,096 characters of a line are read. A job keeps 32 losses and scores and 32 other names, and a long curve
    is sampled down to about 1,000 points. In JSON, a value that is not finite is the text "NaN", "Infinity" or
    "-Infinity".

    \b
    Examples:
      mslaunch metrics imagenet-3fa9c1d2 imagenet-77b0e412
      mslaunch metrics 3fa9 77b0 --metric loss --csv
    """
    if as_csv and as_json:
        raise click.UsageError("Choose one of --csv and --json.")
    _give_back_large_buffers()
    found = launcher.get_metrics(*ids, records=records)
    found = _only(found, names) if names else found
    for job in found.jobs:
        for warning in job.warnings:
            display.note(printable(f"{job.id}: {warning}"))
    if not found.metrics:
        display.note("No metrics were found in the logs. For a format of your own, add a pattern under `metrics`.")
    if as_json:
        click.echo(found.model_dump_json())
    elif as_csv:
        click.echo(found.to_csv().encode(errors="backslashreplace"), nl=False)
    else:
        click.echo(display.table([list(map(cell_words, row)) for row in found.rows()]))


def _give_back_large_buffers() -> None:
    """glibc would otherwise keep freed chunks of the log for each thread, which nearly doubles the peak memory."""
    with contextlib.suppress(AttributeError):  # Other C libraries have no such call.
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 1 << 17)


def _only(found: launcher.MetricsTable, names: tuple[str, ...]) -> launcher.MetricsTable:
    for name in names:
        if name not in found.metrics:
            known = printable(", ".join(found.metrics)) or "none"
            raise click.UsageError(f"No job has printed a metric {name!r}. These were found: {known}.")
    jobs = [
        job.model_copy(update={"metrics": {name: job.metrics[name] for name in names if name in job.metrics}})
        for job in found.jobs
    ]
    return found.model_copy(update={"metrics": list(dict.fromkeys(names)), "jobs": jobs})


@click.command()
@_ids
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where the page goes.  [default: ID.html]",
)
@options.records
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON. No page is written without -o.")
def report(ids: tuple[str, ...], output: Path | None, records: str | None, as_json: bool) -> None:
    """Write a page that shows a job's curves and where its time went, and print its verdict.

    Several jobs, or a sweep's, share one plot for each metric. The page is one HTML file that needs no network. The
    jobs may still be running.

    It covers the last 20 attempts. Times come from each node's own clock. A killed process loses its last second, and a
    lost node the time since its last heartbeat. With several ids, --json prints their reports under `jobs`.

    \b
    Examples:
      mslaunch report imagenet-3fa9c1d2
      mslaunch report 3fa9 -o slow.html --records s3://runs/.mslaunch
      mslaunch report 3fa9 77b0 --json
    """
    from mslaunch.launcher.report.page import render, render_comparison

    reports = [job.report() for job in launcher.get_jobs(ids, records)]
    first = reports[0]
    is_single = len(ids) == len(reports) == 1
    if output or not as_json:
        name = first.id if len(reports) == 1 else f"{first.id}-and-{len(reports) - 1}-more"
        name = first.sweep if first.sweep and len(ids) == 1 and not is_single else name
        path = output or Path(Path(f"{name}.html").name)
        try:
            path.write_text(render(first) if is_single else render_comparison(reports), encoding="utf-8")
        except OSError as error:
            raise click.ClickException(f"{path} cannot be written: {error.strerror}. Choose another with -o.") from None
        display.note(f"The report is in {path}" if is_single else f"{counted(len(reports), 'job')} are in {path}")
    if as_json:
        several = {"jobs": [] if is_single else [one.model_dump(mode="json") for one in reports]}
        click.echo(first.model_dump_json() if is_single else json.dumps(several, ensure_ascii=False))
    elif is_single:
        error_lines = [f"{label}: {text}" for label, text in error_rows(first.error)]
        click.echo("\n".join([first.verdict.text, *error_lines, first.verdict.advice]).rstrip())
    else:
        click.echo(display.table([(one.id, printable(one.summary)) for one in reports]))
