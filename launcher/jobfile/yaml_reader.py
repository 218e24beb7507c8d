"""YAML as people type it: plain data in which every value is the text that was written, and the line of each key."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Union

import yaml

from mslaunch.backports import strict_zip
from mslaunch.launcher.errors import JobFileError

Location = tuple[Union[str, int], ...]
MAX_BYTES, MAX_VALUES, MAX_DEPTH = 256_000, 20_000, 30
_ODD_SPACE = "this is indented with a full-width or no-break space. Use ordinary spaces."
_MERGE = "tag:yaml.org,2002:merge"


class Quoted(str):
    """Written in quotes, so never a number or a boolean."""


@dataclass
class YamlDocument:
    source: str
    data: Any = field(default_factory=dict)
    lines: dict[Location, int] = field(default_factory=dict)
    overridden: dict[Location, str] = field(default_factory=dict)

    def place(self, location: Location) -> str:
        """Where the value at `location`, or the nearest thing around it, was written."""
        for changed, key in self.overridden.items():
            if location and changed[: len(location)] == location[: len(changed)]:
                return f"--set {key}"
        while location and location not in self.lines:
            location = location[:-1]
        return f"{self.source}, line {self.lines[location]}" if location else self.source

    def override(self, key: str, value: Any) -> None:
        """Set `datasets.0.url` or `datasets[0].url`. The index after the last adds an entry."""
        location: Location = tuple(int(part) if part.isdecimal() else part for part in re.findall(r"[^.\[\]]+", key))
        if not location:
            raise JobFileError("--set takes key=value, such as --set nodes=2.")
        holder: Any = self.data
        for part, following in strict_zip(location, (*location[1:], None)):
            if isinstance(holder, dict) and isinstance(part, str):
                holder.setdefault(part)
            elif not (isinstance(holder, list) and isinstance(part, int) and part <= len(holder)):
                raise JobFileError(f"--set {key}: the job has no {part!r} there. Lists count from 0: datasets.0.url.")
            elif part == len(holder):
                holder.append(None)
            container: Any = holder
            if following is None:
                container[part] = value
            elif container[part] is None:
                container[part] = [] if isinstance(following, int) else {}
            holder = container[part]
        self.overridden[location] = key


def read_document(path: Path) -> YamlDocument:
    if path.suffix in (".py", ".sh"):
        raise JobFileError(f"{path} is a script, not a job file. `mslaunch init` writes a job.yaml that runs one.")
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        advice = " `mslaunch init` writes one." if isinstance(error, FileNotFoundError) else ""
        raise JobFileError(f"Cannot read the job file {path}: {error.strerror}.{advice}") from None
    if len(raw) > MAX_BYTES:
        raise JobFileError(f"{path} is over {MAX_BYTES:,} bytes, too large for a job file.")
    return parse_document(raw, str(path))


def parse_document(raw: bytes, source: str) -> YamlDocument:
    document = YamlDocument(source)
    lines = raw.decode(errors="replace").splitlines()
    try:
        root = yaml.compose(raw, yaml.SafeLoader)
    except yaml.reader.ReaderError as error:
        line = raw.count(b"\n", 0, error.position) + 1
        cause = f"this is not UTF-8 text ({error.reason}). Save it as UTF-8."
        raise JobFileError(f"{source}, line {line}: {cause}") from None
    except yaml.MarkedYAMLError as error:
        marks = [mark.line for mark in (error.context_mark, error.problem_mark) if mark]
        line, cause = _find_typo(lines, marks[-1]) or (marks[-1], _syntax_cause(error))
        raise JobFileError(f"{source}, line {line + 1}: {cause}") from None
    except RecursionError:
        raise JobFileError(f"{source} is nested more than {MAX_DEPTH} levels deep.") from None
    if root is not None:
        document.data = _plain(root, (), document)
    # A full-width colon on the last line of a section is no syntax error: it turns the section into text.
    typo = _find_typo(lines, len(lines))
    if typo and _reads_as_text(root, typo[0], 0):
        raise JobFileError(f"{source}, line {typo[0] + 1}: {typo[1]}")
    return document


def _find_typo(lines: list[str], last: int) -> tuple[int, str] | None:
    """Find the nearest common typo at or above line `last`. YAML often notices one only on the next line."""
    for number, line in reversed(list(enumerate(lines[: last + 1]))):
        if re.match(r"[\s\ufeff-]*\w+\s*：", line):
            return number, "this has a full-width colon (：). Type an ASCII colon and a space."
        if re.match(r" *[\u3000\xa0]", line):
            return number, _ODD_SPACE
        if number == last and line.lstrip("\ufeff").startswith("```"):
            return number, "this is a Markdown fence, copied along with the example. Remove each line of ```."
        if number == last and "\t" in line:
            return number, "this has a tab, which YAML does not allow. Use spaces."
        if re.match(r"[\s\ufeff-]*\w+:(?!//)[^ \t]", line):
            return number, "an ordinary space must follow the colon."
    return None


def _reads_as_text(node: yaml.Node | None, line: int, depth: int) -> bool:
    """Whether a plain value that stands where keys belong starts on `line`."""
    if isinstance(node, yaml.MappingNode):
        return any(_reads_as_text(value, line, depth + 1) for key, value in node.value if key.value != "command")
    if isinstance(node, yaml.SequenceNode):
        return depth == 1 and any(_reads_as_text(item, line, depth + 1) for item in node.value)
    if not isinstance(node, yaml.ScalarNode) or node.style or depth > 2:
        return False
    return node.start_mark.line <= line <= node.end_mark.line and bool(re.match(r"\w+\s*(：|:(?!//)[^ ])", node.value))


def _syntax_cause(error: yaml.MarkedYAMLError) -> str:
    mark = error.context_mark
    start = f" ({error.context} from line {mark.line + 1})" if error.context and mark else ""
    return f"{error.problem}{start}. Check the indentation, and put quotes around a value with `: `, `#` or brackets."


def _plain(node: yaml.Node, location: Location, document: YamlDocument) -> Any:
    if len(location) > MAX_DEPTH or len(document.lines) > MAX_VALUES:
        raise JobFileError(
            f"{document.source} has over {MAX_VALUES:,} values or {MAX_DEPTH} levels, too many for a job file."
        )
    if isinstance(node, yaml.ScalarNode):
        if node.style:
            return Quoted(node.value)
        text = node.value.strip()  # YAML leaves a full-width or no-break space, which nobody can see
        return None if text in ("", "null") and location[:1] not in (("env",), ("command",)) else text
    if isinstance(node, yaml.SequenceNode):
        document.lines.update({(*location, index): item.start_mark.line + 1 for index, item in enumerate(node.value)})
        return [_plain(item, (*location, index), document) for index, item in enumerate(node.value)]
    own: dict[str, Any] = {}
    merged: dict[str, Any] = {}
    for key, value in node.value:
        line = key.start_mark.line + 1
        if not isinstance(key, yaml.ScalarNode):
            raise JobFileError(f"{document.source}, line {line}: put quotes around a value that starts with {{ or [.")
        if key.value[:1].isspace() and not key.style:
            raise JobFileError(f"{document.source}, line {line}: {_ODD_SPACE}")
        if key.value in own:
            raise JobFileError(
                f"{document.source}, line {line}: {key.value!r} is given twice, here and on line "
                f"{document.lines[(*location, key.value)]}. Keep one."
            )
        document.lines[(*location, key.value)] = line
        content = _plain(value, (*location, key.value), document)
        parts = content if isinstance(content, list) else [content]
        if key.tag == _MERGE and all(isinstance(part, dict) for part in parts):
            merged = {name: item for part in reversed(parts) for name, item in part.items()}
        else:
            own[key.value] = content
    return merged | own
