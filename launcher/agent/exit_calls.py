"""Reads the notes that a node's ranks leave when they end by `sys.exit`, to correct what their logs suggest."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from mslaunch.launcher.records.documents import ScriptError
from mslaunch.launcher.records.failures import ExitCall, error_at_exit


def exit_call_variables(node_folder: Path, rank: int) -> dict[str, str]:
    return {"_MSLAUNCH_EXIT_CALL": str(node_folder / f"spool/{rank}.exit-call")}


def with_exit_calls(errors: Sequence[ScriptError], node_folder: Path, mask: Callable[[str], str]) -> list[ScriptError]:
    """`errors` has the exception of each rank that printed one. `mask` hides secrets, as it has in the log."""
    by_rank: dict[int, ScriptError | None] = {error.rank: error for error in errors}
    for note in node_folder.glob("spool/*.exit-call"):
        try:
            call = ExitCall(**json.loads(note.read_bytes()))
        except ValueError:  # The rank was killed while it wrote the note.
            continue
        call = call._replace(text=mask(call.text or ""), file=mask(call.file))
        rank = int(note.stem)
        by_rank[rank] = error_at_exit(rank, call, by_rank.get(rank))
    return [error for error in by_rank.values() if error]
