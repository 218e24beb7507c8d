"""Jobs as text for people."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from mslaunch.backports import strict_zip
from mslaunch.launcher.records.text import counted, error_rows, node_words, printable, rank_label, rank_states
from mslaunch.storage.base.settings import format_size

if TYPE_CHECKING:
    from mslaunch.launcher.records.documents import LogLine, Status

_COLOURS = {"succeeded": "green", "failed": "red", "cancelled": "yellow"}
_FILES_SHOWN = 20


def note(text: str) -> None:
    click.echo(f"mslaunch: {text}", err=True)


def log_line(line: LogLine, show_rank: bool, to_stderr: bool = False) -> None:
    """The script's output goes to standard output, and the agent's notes to standard error."""
    if line.rank is None:
        note((f"node {line.node}: " if line.node else "") + line.text.rstrip("\n"))
    else:
        click.echo(rank_label(line.rank) + line.text if show_rank else line.text, nl=False, err=to_stderr)


def as_yaml(data: Any) -> str:
    import yaml  # Only --dry-run needs it.

    return yaml.safe_dump(data, sort_keys=False, allow_unicode=True, width=1000).rstrip()


def ending(status: Status) -> str:
    lines = [f"Warning: {warning}" for warning in status.warnings]
    lines += listed("Not stored:", status.unsaved)
    lines += _replaced(status)
    if status.outputs:
        folders = dict.fromkeys(file.folder for file in status.outputs)
        total = format_size(sum(file.size for file in status.outputs))
        lines.append(
            f"Stored {counted(len(status.outputs), 'output file')} ({total}) in {', '.join(list(folders)[:5])}"
        )
    lines += filter(None, [_how_to_go_on(status)])
    reason = "" if status.reason == "Cancelled." else status.reason
    lines += [f"{label}: {text}" for label, text in error_rows(status.error)]
    return "\n".join([*lines, f"Job {status.id} {state_word(status)}. {reason}".rstrip()])


def status_page(status: Status) -> str:
    values = ", ".join(f"{key}={value}" for key, value in status.sweep_values.items())
    rows = [
        ("Job", f"{status.id} ({status.name})"),
        ("State", f"{state_word(status)}, attempt {status.attempt}, on {status.backend}"),
        ("Sweep", f"{status.sweep} ({printable(values)})" if status.sweep else ""),
        ("Reason", status.reason),
        *error_rows(status.error),
        ("Next", _how_to_go_on(status)),
        ("Submitted", _clock(status.submitted)),
        ("Ended", _clock(status.ended) if status.ended else ""),
        ("Record", status.record),
        *(("Warning", warning) for warning in status.warnings),
    ]
    for node in status.nodes:
        live = [] if status.done else [node_words(node), f"seen {max(0, time.time() - node.time):.0f}s ago"]
        rows.append((f"Node {node.node}", ", ".join(filter(None, [f"{node.phase} on {node.host}", *live]))))
    rows += rank_states(status.nodes, status.done)
    stored = [f"{format_size(file.size):>8}  {file.url}" for file in status.outputs]
    lists = [*listed("Stored:", stored), *_replaced(status), *listed("Not stored:", status.unsaved)]
    return "\n".join([table([row for row in rows if row[1]]), *lists])


def _how_to_go_on(status: Status) -> str:
    """Only where the script was cut off. After a fault of its own, the same code would fail again."""
    was_cut_off = status.state == "failed" and status.cause in ("lost", "preempted", "timeout")
    return f"`mslaunch resume {status.id}` runs it again, with its stored outputs put back." if was_cut_off else ""


def _replaced(status: Status) -> list[str]:
    kept = [f"{format_size(file.size):>8}  {file.url}" for file in status.replaced]
    return listed("Earlier files of the same names are kept at:", kept)


def job_table(statuses: Sequence[Status]) -> str:
    rows = [["ID", "STATE", "BACKEND", "SUBMITTED", "SWEEP", "NAME"]]
    rows += [[one.id, one.state, one.backend, _clock(one.submitted), one.sweep or "", one.name] for one in statuses]
    return table(rows if any(one.sweep for one in statuses) else [[*row[:4], row[5]] for row in rows])


def table(rows: Sequence[Sequence[str]]) -> str:
    from rich.cells import cell_len  # A Chinese character is two columns wide.

    widths = [max(map(cell_len, column)) for column in strict_zip(*rows)]
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in strict_zip(row, widths)] for row in rows)
    return "\n".join("  ".join(row).rstrip() for row in padded)


def listed(title: str, items: Sequence[str]) -> list[str]:
    more = [f"and {len(items) - _FILES_SHOWN:,} more; `status --json` lists all"] if len(items) > _FILES_SHOWN else []
    return [title, *(f"  {item}" for item in [*items[:_FILES_SHOWN], *more])] if items else []


def state_word(status: Status) -> str:
    return status.state if os.environ.get("NO_COLOR") else click.style(status.state, fg=_COLOURS.get(status.state))


def _clock(moment: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(moment))
