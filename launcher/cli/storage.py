"""The commands that work on files: ls, cp, sync, rm, mount and cache."""

from __future__ import annotations

import contextlib
import gc
import json
import logging
import signal
import time
from typing import Any

import click

from mslaunch import launcher, storage
from mslaunch.launcher.cli.options import as_json, complete_path, records
from mslaunch.launcher.records.text import counted
from mslaunch.storage.base.settings import format_size, parse_size

YOUNG_OBJECTS = 20_000  # Above what the requests in flight hold, so that the collector does not keep rescanning them.

dry_run = click.option("--dry-run", is_flag=True, help="Say what would be done, and change nothing.")
anonymous = click.option(
    "--anonymous", "--no-sign-request", "anonymous", is_flag=True, help="Read from a public bucket, without keys."
)


def _read_without_keys(url: str) -> None:
    """For the rest of this command."""
    click.get_current_context().with_resource(storage.anonymous(url))


def _names_a_job(url: str) -> bool:
    """As `spec.is_job_url`, whose module takes longer to load than a short copy takes."""
    return url.lower().startswith("job://")


def _refuse_job(url: str, instead: str) -> None:
    if _names_a_job(url):
        raise click.UsageError(f"{url} names what a job stored. {instead}")


def _shown(key: str) -> str:
    """A key is somebody else's text, and must not steer the terminal."""
    return key if key.isprintable() else ascii(key)


@click.command()
@click.argument("url", shell_complete=complete_path)
@click.option("-r", "--recursive", is_flag=True, help="List every file below the folder.")
@anonymous
@records
@as_json
def ls(url: str, recursive: bool, anonymous: bool, records: str | None, as_json: bool) -> None:
    """List a folder, on disk or in a bucket, or what a job stored.

    \b
    Examples:
      mslaunch ls s3://data/imagenet
      mslaunch ls -r obs://runs/imagenet --json
      mslaunch ls job://imagenet-3fa9c1d2/
    """
    if anonymous:
        _read_without_keys(url)
    entries = launcher.list_stored(url, recursive, records=records) if _names_a_job(url) else storage.ls(url, recursive)
    if as_json:
        click.echo(json.dumps([entry._asdict() for entry in entries]))
        return
    for key, size, _, modified in entries:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(modified))
        details = "" if key.endswith("/") else f"{when} {format_size(size):>9}"
        click.echo(f"{details:26}  {_shown(key)}")


def _copy(
    source: str,
    destination: str,
    as_json: bool,
    dry_run: bool,
    anonymous: bool,
    delete: bool = False,
    records: str | None = None,
) -> None:
    _refuse_job(destination, "Copy to a folder or a bucket.")
    if delete:
        _refuse_job(source, "Leave out --delete, and copy it into an empty folder.")
    if anonymous:
        _read_without_keys(source)
    gc.set_threshold(YOUNG_OBJECTS)
    if _names_a_job(source):
        report = launcher.copy_stored(source, destination, dry_run=dry_run, progress=True, records=records)
    else:
        report = storage.copy(source, destination, delete=delete, dry_run=dry_run, progress=True)
    size = sum(file.size for file in report.copied)
    unverified = [] if dry_run else [file.key for file in report.copied if not file.verified]
    if as_json:
        result = {"copied": [file._asdict() for file in report.copied], "unchanged": len(report.unchanged)}
        click.echo(json.dumps({**result, "deleted": report.deleted, "bytes": size, "dry_run": dry_run}))
        return
    if dry_run:
        for verb, keys in (("copy", [file.key for file in report.copied]), ("delete", report.deleted)):
            for key in keys:
                click.echo(f"would {verb} {_shown(key)}")
    summary = f"{'Would copy' if dry_run else 'Copied'} {counted(len(report.copied), 'file')} ({format_size(size)})"
    if report.unchanged:
        summary += f", {len(report.unchanged):,} unchanged"
    if delete:
        summary += f", {len(report.deleted):,} {'to delete' if dry_run else 'deleted'}"
    click.echo(f"{summary}.")
    if unverified:
        files = counted(len(unverified), "file")
        click.echo(f"Could not verify {files} against a checksum; --json names them.", err=True)


@click.command()
@click.argument("source", shell_complete=complete_path)
@click.argument("destination", shell_complete=complete_path)
@click.option("-r", "-R", "--recursive", is_flag=True, hidden=True, expose_value=False)  # typed from habit
@anonymous
@dry_run
@records
@as_json
def cp(**options: Any) -> None:
    """Copy a file, or put a folder's contents under DESTINATION.

    What is already there is skipped, so running it again finishes an interrupted copy.

    \b
    Examples:
      mslaunch cp ./imagenet s3://data/imagenet
      mslaunch cp s3://runs/imagenet/best.ckpt .
      mslaunch cp job://imagenet-3fa9c1d2/best.ckpt .
    """
    _copy(**options)


@click.command()
@click.argument("source", shell_complete=complete_path)
@click.argument("destination", shell_complete=complete_path)
@click.option("--delete", is_flag=True, help="Once all is copied, remove what SOURCE does not have.")
@anonymous
@dry_run
@as_json
def sync(**options: Any) -> None:
    """Bring DESTINATION up to date with SOURCE.

    \b
    Examples:
      mslaunch sync ./imagenet s3://data/imagenet
      mslaunch sync s3://runs/imagenet ./runs --delete --dry-run
    """
    _copy(**options)


@click.command()
@click.argument("url", shell_complete=complete_path)
@click.option("-r", "-R", "--recursive", is_flag=True, help="Remove a folder and all that is in it.")
@dry_run
@as_json
def rm(url: str, recursive: bool, dry_run: bool, as_json: bool) -> None:
    """Remove a file or a folder. The name is literal: * and ? match nothing else.

    \b
    Examples:
      mslaunch rm s3://runs/imagenet/old.ckpt
      mslaunch rm -r s3://runs/imagenet --dry-run
    """
    _refuse_job(url, "`mslaunch delete ID --outputs` removes it.")
    removed = storage.remove(url, recursive=recursive, dry_run=dry_run)
    if as_json:
        click.echo(json.dumps({"removed": removed, "dry_run": dry_run}))
    elif dry_run:
        click.echo("\n".join(f"would remove {_shown(name)}" for name in removed))
    else:
        click.echo(f"Removed {counted(len(removed), 'item')}.")


@click.command()
@click.argument("action", type=click.Choice(["show", "prune"]), default="show")
@click.option("--keep", metavar="SIZE", help="With prune: leave this much of what was used last, such as 20GB.")
@as_json
def cache(action: str, keep: str | None, as_json: bool) -> None:
    """Show this machine's cache, or prune it of all that no running job has mounted.

    \b
    Examples:
      mslaunch cache
      mslaunch cache prune --keep 20GB
    """
    from mslaunch.storage.cache.directory import current

    if keep and action != "prune":
        raise click.UsageError("--keep goes with `mslaunch cache prune`.")
    own = current()
    before = usage = own.usage()
    if action == "prune":
        own.prune(parse_size(keep or "0", "--keep"))
        usage = own.usage()
    freed = max(0, before.size - usage.size)
    if as_json:
        click.echo(json.dumps({"folder": own.folder, "limit": own.limit, **usage._asdict(), "freed": freed}))
        return
    if action == "prune":
        click.echo(f"Freed {format_size(freed)}.")
    click.echo(
        f"{own.folder}: {format_size(usage.size)} of {format_size(own.limit)} in {counted(usage.entries, 'file')}, "
        f"{format_size(usage.in_use)} in use."
    )


@click.command()
@click.argument("url", shell_complete=complete_path)
@click.argument("folder", metavar="DIR", shell_complete=complete_path)
@click.option(
    "--mode",
    type=click.Choice(["auto", "copy", "fuse"], case_sensitive=False),
    default="auto",
    help="fuse fetches files as they are read, copy fetches all first, and auto takes fuse where it works.",
)
@anonymous
def mount(url: str, folder: str, mode: str, anonymous: bool) -> None:
    """Show a prefix, file or archive as the read-only folder DIR, until Ctrl-C or SIGTERM.

    DIR shows the files as they are at the start. It must be empty or missing.

    \b
    Examples:
      mslaunch mount s3://data/imagenet ./imagenet
      mslaunch mount s3://data/coco.zip ./coco --mode copy
    """
    from mslaunch.storage.status import progress

    _refuse_job(url, "Fetch it with `mslaunch cp`, or name it under a job's `datasets`.")
    if anonymous:
        _read_without_keys(url)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("mslaunch").setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        stack.callback(progress.asked_for.reset, progress.asked_for.set(True))
        mounted = stack.enter_context(storage.mount(url, folder, mode=mode))
        stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        click.echo(f"{mounted.url} is at {folder} ({len(mounted.snapshot):,} files, {mounted.mode}). Ctrl-C unmounts.")
        mounted.session.wait() if mounted.session else signal.pause()
