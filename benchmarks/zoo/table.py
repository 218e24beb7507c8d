"""The published results, which a run of only some folders can bring up to date."""

from __future__ import annotations

import csv
from pathlib import Path


def update_table(path: Path, rows: list[dict[str, str]]) -> None:
    """A row replaces the one that has the same first cell."""
    earlier = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
    newest = {next(iter(row.values())): row for row in earlier + rows}
    with path.open("w", newline="") as file:
        table = csv.DictWriter(file, list(max(newest.values(), key=len)), lineterminator="\n")
        table.writeheader()
        table.writerows(row for _, row in sorted(newest.items()))
