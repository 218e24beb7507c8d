"""Regular expressions in ICU's spelling, which MindSpore takes, on the `regex` package."""

import re
from typing import Any

import regex

_PATTERN_PART = re.compile(
    r"\\Q(?P<quoted>.*?)(?:\\E|\Z)|\\x\{(?P<code>[0-9a-fA-F]{1,6})\}|\\k<(?P<group>\w+)>|\[:(?P<kind>\w+):\]|\\?.",
    re.DOTALL,
)
_REPLACEMENT_PART = re.compile(
    r"\\(?:u(?P<short>[0-9a-fA-F]{4})|U(?P<long>[0-9a-fA-F]{8})|(?P<plain>.?))|\$(?:\{(?P<name>\w+)\}|(?P<digits>\d*))",
    re.DOTALL,
)


def _translate(pattern: str) -> str:
    """Respell what ICU writes differently from `regex`. `depth` counts the open character sets."""
    parts, depth = [], 0
    for found in _PATTERN_PART.finditer(pattern):
        part = found[0]
        if part == "[":
            depth += 1
        elif part == "]" and depth:
            depth -= 1
        if found["quoted"] is not None:
            part = re.escape(found["quoted"])
        elif found["code"]:
            part = rf"\U{found['code']:0>8}"
        elif found["group"]:
            part = f"(?P={found['group']})"
        elif found["kind"]:
            part = rf"[\p{{{found['kind']}}}]"
        elif part == r"\Z":
            part = r"(?=\n?\Z)"
        elif depth and part in "|~":  # doubled, they would be operators on sets
            part = "\\" + part
        parts.append(part)
    return "".join(parts)


def compile_pattern(pattern: str) -> Any:
    try:
        return regex.compile(_translate(pattern), regex.VERSION1)
    except regex.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error.msg}") from None


def compile_replacement(replacement: str, pattern: Any) -> str:
    """A template for `pattern.sub`."""

    def part(found: re.Match) -> str:
        if found[0].startswith("\\"):
            code = found["short"] or found["long"]
            return (chr(int(code, 16)) if code else found["plain"]).replace("\\", r"\\")
        if found["name"] in pattern.groupindex:
            return rf"\g<{found['name']}>"
        digits = found["digits"] or ""
        for length in range(len(digits), 0, -1):  # as many digits as still name a group
            if int(digits[:length]) <= pattern.groups:
                return rf"\g<{int(digits[:length])}>{digits[length:]}"
        raise ValueError(f"{found[0]} in {replacement!r} names no group of the pattern. Write \\$ for a dollar sign.")

    return _REPLACEMENT_PART.sub(part, replacement)
