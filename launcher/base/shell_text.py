"""Putting text into a shell command so that the shell takes it as text, whatever quotes stand around the place."""

from __future__ import annotations

import functools
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence

from mslaunch.launcher.errors import JobFileError

# These characters mean nothing to the shell in any place.
_PLAIN = re.compile(r"[\w@%+:,./-]+")
_HERE_DOCUMENT = re.compile(r"""<<(-?)[ \t]*((?:'[^']*'|"[^"]*"|\\.|[^\s;&|<>()'"])+)""")
# A place is named by the text that opens it. "" is the top level, "<<" a here-document, and "<<'" a quoted one.
_CLOSERS = {"'": "'", "$'": "'", '"': '"', "`": "`", "$(": ")", "(": ")", "$((": "))", "${": "}"}
_EXPANSIONS = ("$((", "$(", "${", "`")
_IN_CODE = (*_EXPANSIONS, "$'", "'", '"', "(")
_OPENERS = {
    **dict.fromkeys(("", "$(", "(", "$(("), _IN_CODE),
    **dict.fromkeys(('"', "<<"), _EXPANSIONS),
    "${": (*_EXPANSIONS, '"'),
}
_CODE = ("", "$(", "(")
# These follow the script, and its arguments are not for them: `tee` would overwrite a file that one of them names.
_CLOSING_COMMAND = re.compile(
    r"(?:(?<!\|)\|&?\s*(?:\S*/)?(?:tee|cat|grep|sed|[gm]?awk|ts)|[;&\n]\s*wait)(?:\s(?:[^|;&\n]|(?<=>)&)*)?\Z"
)


def placeholders(keys: Sequence[str]) -> re.Pattern[str]:
    """Matches `{key}` but not `${key}`, with the key as its group."""
    return re.compile(rf"(?<!\$)\{{({'|'.join(map(re.escape, keys))})\}}")


def keys_in(command: str, keys: Sequence[str]) -> set[str]:
    return {found[1] for found, _ in _places_of_keys(command, keys)}


def fill_command(command: str, values: Mapping[str, str]) -> str:
    """Replace each `{key}` with its value, quoted as that place needs."""
    filled, done = "", 0
    for found, place in _places_of_keys(command, [*values]):
        filled += command[done : found.start()]
        filled += _quoted(found[1], values[found[1]], place, filled, command[found.end() :])
        done = found.end()
    return filled + command[done:]


def append_words(command: str, words: Sequence[str]) -> str:
    """Add `words` to the last command of a shell line, ahead of a closing `| tee`, `wait`, `;`, `&` or comment."""
    places = _places(command)
    # Quotes and expansions become plain letters, and comments become blanks.
    bare = "".join({"": letter, "#": " "}.get(places[index], "x") for index, letter in enumerate(command))
    while True:
        bare = bare.rstrip(" \t\r\n;&")
        closing = _CLOSING_COMMAND.search(bare)
        if not closing:
            break
        bare = bare[: closing.start()]
    end = len(bare)
    if places.get(end - 1, "").startswith("<<"):
        raise JobFileError(
            "`command` ends in a here-document, so nothing can be appended. Write the arguments in `command` itself."
        )
    return f"{command[:end]} {shlex.join(words)}{command[end:].rstrip()}"


def _places_of_keys(command: str, keys: Sequence[str]) -> list[tuple[re.Match[str], str]]:
    places = _places(command)
    matches = [(found, places[found.start()]) for found in placeholders(keys).finditer(command)]
    return [(found, place) for found, place in matches if place not in ("#", "\\")]


def _quoted(key: str, value: str, place: str, before: str, after: str) -> str:
    # Directly after `$NAME`, the value would become part of the variable's name.
    gap = '""' if place in (*_CODE, '"') and re.search(r"\$\w+\Z", before) else ""
    if place in _CODE:
        # A bare number before `>` would be taken for a file descriptor.
        is_plain = _PLAIN.fullmatch(value) and not after.startswith(("<", ">"))
        return gap + value if is_plain else "'" + value.replace("'", "'\\''") + "'"
    if place == "'":
        return value.replace("'", "'\\''")
    if place == "$'":
        return re.sub(r"[\\']", r"\\\g<0>", value)
    if place == '"':
        return gap + re.sub(r'[\\$`"]', r"\\\g<0>", value)
    if place.startswith("<<") and "\n" not in value:
        return re.sub(r"[\\$`]", r"\\\g<0>", value) if place == "<<" else value
    if _PLAIN.fullmatch(value):
        return value
    raise JobFileError(
        f"In `command`, {{{key}}} stands after {place}, where the shell would not take {value!r} as text. "
        f'Put `VALUE: "{{{key}}}"` under `env`, and write "$VALUE" there.'
    )


@functools.lru_cache(maxsize=4)  # Every job of a sweep asks about the same command.
def _places(command: str) -> dict[int, str]:
    return dict(_scan(command))


def _scan(command: str) -> Iterator[tuple[int, str]]:
    """Yield each character's index and place. "#" is the place of a comment, and "\\" that of an escaped character."""
    stack, index = [""], 0
    documents: list[re.Match[str]] = []  # The here-documents that start on the next line, or are being read.
    while index < len(command):
        place, rest = stack[-1], command[index:]
        line = rest.partition("\n")[0]
        starts_line = command[index - 1 : index] == "\n"
        opener = next((text for text in _OPENERS.get(place, ()) if rest.startswith(text)), None)
        document = _HERE_DOCUMENT.match(rest) if place in _CODE else None
        length = 1
        if place.startswith("<<") and starts_line and _ends_document(line, documents[0]):
            length = len(line)
            stack.pop()
            documents.pop(0)
        elif rest[0] == "\\" and place not in ("'", "<<'"):
            place, length = "\\", 2
        elif place in _CLOSERS and rest.startswith(_CLOSERS[place]):
            length = len(_CLOSERS[stack.pop()])
        elif opener:
            length = len(opener)
            stack.append(opener)
        elif place in _CODE and rest[0] == "#" and command[index - 1 : index] in " \t\n;&|(":
            place, length = "#", len(line)
        elif rest.startswith("<<<"):
            length = 3
        elif document:
            length = document.end()
            documents.append(document)
        elif place in _CODE and rest[0] == "\n" and documents:
            stack.append("<<'" if re.search(r"['\"\\]", documents[0][2]) else "<<")
        end = min(index + max(length, 1), len(command))
        yield from ((position, place) for position in range(index, end))
        index = end


def _ends_document(line: str, document: re.Match[str]) -> bool:
    return (line.lstrip("\t") if document[1] else line) == re.sub(r"['\"\\]", "", document[2])
