"""A progress bar on standard error."""

import contextlib
import sys
from collections.abc import Callable, Iterator

from mslaunch.storage import activity


@contextlib.contextmanager
def progress_bar(
    title: str, total: int | Callable[[], int], shown: bool | None = None
) -> Iterator[Callable[[int], object]]:
    """Yields a function to call with each number of bytes done. By default the bar shows only on a terminal."""
    with activity.waiting("copy", title, total) as wait, _bar(title, total, shown) as draw:
        yield lambda size: (wait.advance(size), draw(size))


@contextlib.contextmanager
def _bar(title: str, total: int | Callable[[], int], shown: bool | None) -> Iterator[Callable[[int], object]]:
    if not total or not (bool(sys.stderr and sys.stderr.isatty()) if shown is None else shown):
        yield lambda size: None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, refresh_per_second=4, redirect_stdout=False) as bar:
        so_far = total if callable(total) else lambda: total
        task = bar.add_task(title, total=so_far())
        yield lambda size: bar.update(task, advance=size, total=so_far())
