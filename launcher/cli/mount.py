"""`mslaunch mount`."""

import contextlib
import logging
import signal

import click

from mslaunch import storage
from mslaunch.launcher.cli.options import complete_path
from mslaunch.storage.status import progress


@click.command()
@click.argument("url", shell_complete=complete_path)
@click.argument("folder", metavar="DIR", shell_complete=complete_path)
@click.option(
    "--mode",
    type=click.Choice(["auto", "copy", "fuse"], case_sensitive=False),
    default="auto",
    help="fuse fetches files as they are read, copy fetches all first, and auto takes fuse where it works.",
)
def mount(url: str, folder: str, mode: str) -> None:
    """Show a prefix, file or archive as the read-only folder DIR, until Ctrl-C or SIGTERM.

    DIR shows the files as they are at the start. It must be empty or missing.

    \b
    Examples:
      mslaunch mount s3://data/imagenet ./imagenet
      mslaunch mount s3://data/coco.zip ./coco --mode copy
    """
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
