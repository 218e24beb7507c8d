"""The type of a CSV column. It is a number only where that loses nothing that its cells say."""

import math
import re
from collections.abc import Callable
from typing import Any

from mslaunch.pipeline.loaders.csv_file import NUMBER

# The usual spellings of a missing number, in lower case.
MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "null", "none", "nan"})
TRUTHS = {"true": 1, "false": 0}
PARSERS: dict[str, Callable[[str], Any]] = {
    "int32": lambda cell: TRUTHS[cell.strip().lower()],
    "int64": int,
    "float64": lambda cell: math.nan if cell.strip().lower() in MISSING else float(cell),
    "string": str,
}

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INFINITE = re.compile(r"-?inf(inity)?", re.IGNORECASE)
_DECIMAL = re.compile(r"-?(?P<whole>0|[1-9][0-9]*)?(\.(?P<fraction>[0-9]*))?(?P<exponent>[eE][+-]?[0-9]+)?")
_CODE = re.compile(r"[0-9]+[eE][0-9]+")  # programs write a point or a sign in such a number
_EXACT_IN_A_FLOAT = 2**53

Cell = tuple[int, str]  # its line and its text


def _float_keeps_digits(cell: str, digits: str) -> bool:
    """Whether the float, printed with as many digits as the cell has, gives them back."""
    value, digits = float(cell), digits.lstrip("0")
    if not digits:
        return True
    shortest = repr(abs(value)).partition("e")[0].replace(".", "").strip("0")
    if shortest == digits.rstrip("0"):
        return True
    return f"{abs(value):.{len(digits) - 1}e}".partition("e")[0].replace(".", "") == digits


class CsvColumn:
    """Is shown every cell of a column, and then tells its type."""

    def __init__(self) -> None:
        self._firsts: dict[str, Cell] = {}  # the first cell of each kind
        self._missing: dict[str, Cell] = {}  # and of each spelling of a missing number
        self._decimals: set[int] = set()  # how many the cells have
        self._texts = 0

    def add(self, line: int, cell: str) -> None:
        cell = cell.strip()
        if cell.lower() in MISSING:
            self._missing.setdefault(cell, (line, cell))
        else:
            kind = self._kind(cell)
            self._firsts.setdefault(kind, (line, cell))
            self._texts += kind == "text"

    def _kind(self, cell: str) -> str:
        if _WHOLE.fullmatch(cell):
            if abs(int(cell)) <= _EXACT_IN_A_FLOAT:
                return "whole"
            return "long" if -(2**63) <= int(cell) < 2**63 else "code"
        if not NUMBER.fullmatch(cell):
            return "truth" if cell.lower() in TRUTHS else "text"
        if _INFINITE.fullmatch(cell):
            return "infinite"
        parts = _DECIMAL.fullmatch(cell)
        if not parts or _CODE.fullmatch(cell) or (cell.lstrip("-").isdigit() and cell != "-0"):
            return "code"
        fraction = parts["fraction"] or ""
        if not _float_keeps_digits(cell, (parts["whole"] or "") + fraction):
            return "code"
        if parts["exponent"] or not fraction:
            return "decimal"
        self._decimals.add(len(fraction))
        return "padded" if len(fraction) > 1 and fraction.endswith("0") else "decimal"

    def has_numbers(self) -> bool:
        return not self._firsts.keys().isdisjoint({"whole", "long", "decimal", "padded", "code"})

    def has_text_only_on(self, line: int) -> bool:
        return self._texts == 1 and self._firsts["text"][0] == line

    def obstacle(self) -> str | None:
        """In a column with numbers, the line and the cause for which it is text."""
        if not self.has_numbers():
            return None
        causes = dict.fromkeys(("text", "truth"), "is no number") | {"code": "would not be the same as a number"}
        if self._missing or self._firsts.keys() - {"whole", "long"}:
            causes["long"] = "has too many digits for a column of floats"
        if len(self._decimals) > 1:  # 1.10 beside 1.25 is a format, and beside 1.9 it may be a version
            causes["padded"] = "would lose its last zero"
        found = [(self._firsts[kind], cause) for kind, cause in causes.items() if kind in self._firsts]
        found += [(cell, "is a second spelling of a missing number") for cell in list(self._missing.values())[1:]]
        if not found:
            return None
        (line, cell), cause = min(found)
        return f"line {line}: {cell!r:.60} {cause}"

    def type(self) -> str:
        if self._firsts.keys() == {"truth"} and not self._missing:
            return "int32"
        if not self.has_numbers() or self.obstacle():
            return "string"
        return "float64" if self._missing or self._firsts.keys() - {"whole", "long"} else "int64"
