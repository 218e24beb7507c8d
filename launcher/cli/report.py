"""report."""

from pathlib import Path

import click

from mslaunch import launcher
from mslaunch.launcher.cli import display, options


@click.command()
@options.job_id
@click.option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Where the page goes.  [default: ID.html]",
)
@click.option("--records", metavar="URL", help="Look in these records, such as s3://runs/.mslaunch.")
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
