"""init, check and doctor: what comes before a first `submit`."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from mslaunch.launcher.cli import options

if TYPE_CHECKING:
    from mslaunch.launcher.checks.findings import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "error": "red"}


@click.command()
@click.argument("script", required=False, type=click.Path(path_type=Path))
@click.argument("arguments", nargs=-1, metavar="[-- ARGUMENTS]", shell_complete=options.complete_path)
@click.option("-o", "--output", metavar="NAME", default="job.yaml", help="The job file's name, if not job.yaml.")
@click.option("--force", is_flag=True, help="Replace a job file that is there.")
@click.option("--schema-only", is_flag=True, help="Write only job.schema.json, for a job file that you have.")
@click.option("--example", is_flag=True, help="Write a job that is ready to run, here or in a folder that you name.")
def init(
    script: Path | None, arguments: tuple[str, ...], output: str, force: bool, schema_only: bool, example: bool
) -> None:
    """Write a commented job.yaml from what SCRIPT uses, and job.schema.json for your editor.

    The script is read, never run. By default it is train.py, main.py, or the only one here.
    ARGUMENTS go into its command, and the YAML config that they choose is read too.

    The paths and `resume_args` are guesses, so read the file. Check that `resume_args` continue the training, and do
    not only load weights. The schema is for editors with the YAML language server, such as VS Code.

    \b
    Examples:
      mslaunch init
      mslaunch init tools/train.py -- --config configs/small.yaml
      mslaunch init eval.py -o eval.yaml
      mslaunch init --example first-job
    """
    from mslaunch.launcher.jobfile.template import write_schema, write_template

    if example:
        if arguments or force or schema_only or output != "job.yaml":
            raise click.UsageError("--example takes only a folder, and never replaces a file.")
        _init_example(script or Path())
        return
    if schema_only and script:
        raise click.UsageError("--schema-only takes no script.")
    if schema_only:
        name = write_schema(Path.cwd(), force).name
        click.echo(f"Wrote {name}. Start a job file with this line:\n# yaml-language-server: $schema=./{name}")
        return
    if script and str(script).startswith("-") and not script.is_file():  # as in `mslaunch init -- --epochs 2`
        script, arguments = None, (str(script), *arguments)
    file = write_template(script, list(arguments), output, force)
    shown = file.name if file.parent == Path.cwd() else str(file)
    click.echo(f"Wrote {shown}, and job.schema.json for your editor.")
    click.echo(f"Next: fill in each `url` there, and run `mslaunch check {shown}`.")


def _init_example(folder: Path) -> None:
    from mslaunch.launcher.jobfile.example import command_for_opencv, write_example

    file = write_example(folder)
    click.echo(f"Wrote {file}, train.py and photos/. The photographs' credits are in photos/CREDITS.md.")
    install = command_for_opencv()
    if install:
        click.echo("OpenCV is not installed. Most image transforms need it, and so may the example. First run:")
        click.echo(f"  {install}")
    click.echo(f"Next: run `mslaunch submit {shlex.quote(str(file))}`.")


@click.command(cls=options.WithScriptArguments)
@options.job_file
@options.backend
@options.settings
@click.option("--sweep", multiple=True, metavar="KEY=A,B", help="Check the first job of this sweep. Repeatable.")
@click.option("--compare", is_flag=True, help="Also run the script to its first batches under both engines.")
@click.option(
    "--compare-timeout",
    type=click.FloatRange(0, min_open=True),
    default=600,
    metavar="SECONDS",
    help="The longest that each run of --compare may take.",
)
@options.as_json
def check(
    job_file: str,
    backend: str | None,
    settings: tuple[str, ...],
    sweep: tuple[str, ...],
    compare: bool,
    compare_timeout: float,
    as_json: bool,
    arguments: list[str],
) -> None:
    """Find what would fail later: in the job file, its datasets, its outputs and its script.

    Nothing is started without --compare. An error is certain, and exits 1, or 2 if it is in the job file.
    A warning is a guess, and exits 0.

    The script is parsed with its config and its own modules, up to 2 MB. Only argparse is understood, and shell scripts
    are read only to count their ranks, so a clean check is no promise. Imports are looked for only in a local job
    without `requirements`, and disks only on local and docker. To try a bucket, an empty `.mslaunch-probe` is stored
    there and removed.

    With --json, it prints `ok` and `findings`. Each has a `level`, a `topic`, a `message` and a `fix`.

    \b
    Examples:
      mslaunch check job.yaml
      mslaunch check job.yaml --compare
      mslaunch check job.yaml --sweep lr=0.1,0.01 -- --lr {lr}
      mslaunch check --backend slurm --set datasets.0.url=s3://data/imagenet
    """
    from mslaunch.launcher.checks.job import JOB_FILE, check_job, read_sample
    from mslaunch.launcher.jobfile.load import parse_settings
    from mslaunch.launcher.jobfile.sweep_grid import parse_sweep

    overrides, grid = parse_settings(settings, backend), parse_sweep(sweep) or None
    findings, extra = check_job(job_file, overrides, arguments, grid), {}
    if compare and not any(finding.level == "error" for finding in findings):
        from mslaunch.launcher.compare.comparison import compare_engines

        sample, _ = read_sample(job_file, overrides, arguments, grid)
        if sample and (arguments or grid):
            overrides |= sample.model_dump(include={"command", "env", "outputs"})
        comparison = compare_engines(job_file, overrides, compare_timeout)
        findings += comparison.findings
        extra["comparison"] = comparison.as_json()
        if comparison.rows and not as_json:
            click.echo(comparison.table() + "\n")
    is_fine = _report(findings, as_json, with_topics=False, **extra)
    if not is_fine:
        sys.exit(2 if any(finding.topic == JOB_FILE for finding in findings) else 1)


@click.command()
@click.argument("job_file", required=False, type=click.Path())
@click.option("--backend", metavar="NAME", shell_complete=options.complete_backend, help="Also ask NAME's engine.")
@options.as_json
def doctor(job_file: str | None, backend: str | None, as_json: bool) -> None:
    """Show what works on this machine, and the fix for what does not.

    It contacts only the endpoint that you have set, and the engine that --backend or JOB_FILE chooses, each for five
    seconds at most. It exits 1 if there is an error.

    It finds an instance role's keys only with AWS_EC2_METADATA_DISABLED=false. Its JSON is that of `check`, with the
    further levels `ok` and `absent`.

    \b
    Examples:
      mslaunch doctor
      mslaunch doctor --backend docker
      mslaunch doctor job.yaml
    """
    from mslaunch.launcher.checks.doctor import examine

    sys.exit(0 if _report(examine(job_file, backend), as_json, with_topics=True) else 1)


def _report(findings: Iterable[Finding], as_json: bool, with_topics: bool, **extra: object) -> bool:
    """Print each finding as it comes, and then a summary. Returns whether there was no error."""
    from mslaunch.launcher.records.text import counted

    seen = []
    for finding in findings:
        seen.append(finding)
        if not as_json:
            click.echo(_shown(finding, with_topics))
    errors, warnings = (sum(finding.level == level for finding in seen) for level in ("error", "warning"))
    if as_json:
        click.echo(json.dumps({"ok": not errors, "findings": [finding._asdict() for finding in seen], **extra}))
    else:
        counts = [counted(count, word) for count, word in ((errors, "error"), (warnings, "warning")) if count]
        summary = f"{' and '.join(counts)}." if counts else "No problems found."
        click.echo(f"\n{summary}" if seen else summary)
    return not errors


def _shown(finding: Finding, with_topic: bool) -> str:
    level = f"{'-' if finding.level == 'absent' else finding.level:<9}"
    topic = f"{finding.topic:<12}" if with_topic else ""
    indent = len(level + topic)
    lines = [*finding.message.splitlines(), *([f"Fix: {finding.fix}"] if finding.fix else [])]
    # File names in a dataset or a script could otherwise steer the terminal.
    lines = ["".join(letter if letter.isprintable() else "?" for letter in line) for line in lines]
    if sys.stdout.isatty():
        width = max(shutil.get_terminal_size().columns - indent, 30)
        wrapper = textwrap.TextWrapper(width, break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    if not os.environ.get("NO_COLOR"):
        level = click.style(level, fg=_COLOURS.get(finding.level))
    return level + topic + f"\n{' ' * indent}".join(lines)
