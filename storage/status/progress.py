"""Progress on standard error: a bar on a terminal, and a plain line now and then anywhere else."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from datetime import timedelta

from mslaunch.storage.base.settings import format_size
from mslaunch.storage.status import activity

SECONDS_BETWEEN_LINES = 5.0
MOST_TITLE = 22
Advance = Callable[[int], object]
asked_for: ContextVar[bool | None] = ContextVar("asked_for", default=None)  # `shown`, for calls that do not take it


@contextlib.contextmanager
def progress_bar(
    title: str, total: int | Callable[[], int], shown: bool | None = None, rows: bool = False
) -> Iterator[Advance]:
    """Yields a function to call with each number of bytes, or `rows`, done.

    Unless it is asked for with `shown`, progress appears only on a terminal, and is wiped when the work is done.
    """
    shown = asked_for.get() if shown is None else shown
    watched = activity.waiting("step", title) if rows else activity.waiting("copy", title, total)  # for `status`
    with watched as wait, _display(title, total, shown, rows) as show:

        def advance(amount: int) -> None:
            wait.advance(amount)
            show(amount)

        yield advance


@contextlib.contextmanager
def _display(title: str, total: int | Callable[[], int], shown: bool | None, rows: bool) -> Iterator[Advance]:
    on_terminal = bool(sys.stderr and sys.stderr.isatty())
    if not total or not (on_terminal if shown is None else shown):
        yield lambda size: None
        return
    so_far = total if callable(total) else lambda: total
    title = title if title.isprintable() else ascii(title)
    if on_terminal:
        yield from _bar(
            title if len(title) <= MOST_TITLE else f"...{title[3 - MOST_TITLE :]}", so_far, rows, bool(shown)
        )
    else:
        yield _lines(title, so_far, rows)


def _figures(done: float, total: float, rate: float | None, rows: bool) -> str:
    amount: Callable[[int], str] = "{:,} rows".format if rows else format_size
    text = f"{f'{done:,.0f}' if rows else amount(int(done))} of {amount(int(total))}"
    if not rate:
        return text
    left = f", {timedelta(seconds=round((total - done) / rate))} left" if done < total else ""
    return f"{text}, {amount(round(rate))}/s{left}"


def _lines(title: str, total: Callable[[], int], rows: bool) -> Advance:
    began = written = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, written
        done += amount
        now = time.monotonic()
        if now - written > SECONDS_BETWEEN_LINES:
            written = now
            print(f"{title}: {_figures(done, total(), done / (now - began), rows)}", file=sys.stderr, flush=True)

    return advance


def _bar(title: str, total: Callable[[], int], rows: bool, stays: bool) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console
    from rich.table import Column
    from rich.text import Text

    class Figures(progress.ProgressColumn):
        def render(self, task: progress.Task) -> Text:
            return Text(_figures(task.completed, task.total or 0, task.finished_speed or task.speed, rows))

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        Figures(Column(no_wrap=True)),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False, transient=not stays
    ) as bar:
        task = bar.add_task(title, total=total())
        yield lambda amount: bar.update(task, advance=amount, total=total())
