"""The result of one check."""

from collections.abc import Sequence
from typing import Literal, NamedTuple


class Finding(NamedTuple):
    """An error is certain, and a warning is a guess or a cost. `fix` is empty where the message holds the next step."""

    level: Literal["error", "warning", "ok", "absent"]
    topic: str
    message: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.message} {self.fix}".rstrip()


def some_of(names: Sequence[str], shown: int = 3) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(map(repr, names[:shown])) + more
