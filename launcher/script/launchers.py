"""Finds out whether a job's command starts ranks of its own, by reading it and the shell scripts that it runs."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mslaunch.launcher.script.command import UNKNOWN

LOOP = "a loop"
_MOST_BYTES = 200_000
_MOST_DEPTH = 4  # of scripts that run scripts
_MOST_BLOCKS = 50  # Deeper nesting means that this is no shell script, or that it was misread.
_RANK_NAMES = {"RANK_ID", "RANK", "LOCAL_RANK", "MS_NODE_ID", "MS_ROLE"}
# For each launcher: the options that give its number of ranks, and the number without them, if that is fixed.
_TORCH = (("--nproc_per_node", "--nproc-per-node"), 1)
_MPI = (("-n", "-np", "--np", "--n", "-c"), None)
_LAUNCHERS: dict[str, tuple[tuple[str, ...], int | None]] = {
    "msrun": (("--local_worker_num",), 8),
    "mpirun": _MPI,
    "mpiexec": _MPI,
    "torchrun": _TORCH,
    "torch.distributed.run": _TORCH,
    "torch.distributed.launch": _TORCH,
}
_PREFIXES = {"do", "then", "else", "{", "(", "!", "exec", "env", "time", "nohup", "setsid", "export", "local", "eval"}
_TOKEN = re.compile(
    r"""
    \#[^\n]*                                        # a comment
    | (?P<word>(?:
        \(\([^\n]{0,200}?\)\)                       # arithmetic
        | \$\([^()\n]{0,200}\) | \$\{[^}\n]{0,200}\} | `[^`]*`
        | "(?:\\.|[^"\\])*" | '[^']*' | \\.
        | [<>]& | &>                                # a redirection's & ends no command
        | [^\s;&|]
    )+)
    | (?P<end>&&|\|\||[;&|\n])
    """,
    re.VERBOSE,
)
_VARIABLE = re.compile(r"\$(?:(\d|[A-Za-z_]\w*)|\{(\w+)(?::?[-=]([^{}]{0,200}))?\})")


class Launcher(NamedTuple):
    name: str  # A program such as msrun, or LOOP.
    place: str  # The shell script that holds it, or "`command`".
    ranks: int | None  # None if only the running job knows.
    always_runs: bool
    words: list[str]


class ShellFacts(NamedTuple):
    launcher: Launcher | None
    needs: set[str]  # The variables that the shell reads with no default, before it has set them.


def read_shell(command: str | list[str], folder: Path, env: Mapping[str, str]) -> ShellFacts:
    """`folder` holds the job's code, and `env` the variables whose values are known."""
    reader = _Reader(folder)
    text = command if isinstance(command, str) else shlex.join(command)
    reader.read(text, "`command`", _Shell(dict(env)), depth=0)
    launcher = next((found for found in reader.launchers if found.ranks != 1), None)
    if launcher and reader.needs & _RANK_NAMES:  # The script may let only one of our ranks get that far.
        launcher = launcher._replace(always_runs=False)
    return ShellFacts(launcher, reader.needs)


@dataclass
class _Shell:
    env: dict[str, str]
    cwd: str = "."


@dataclass
class _Block:
    """A loop, a branch or a function, which the word `closer` ends."""

    closer: str
    rounds: int | None = None
    sets_a_rank: bool = False
    runs_in_background: bool = False


@dataclass
class _Reader:
    folder: Path
    launchers: list[Launcher] = field(default_factory=list)
    needs: set[str] = field(default_factory=set)
    blocks: list[_Block] = field(default_factory=list)
    budget: int = _MOST_BYTES
    after_a_test: bool = False  # as in `[ -n "$MANY" ] && msrun ...`

    def read(self, text: str, place: str, shell: _Shell, depth: int) -> None:
        for raw_words, end in _statements(text):
            if len(self.blocks) > _MOST_BLOCKS:
                return
            words = self._after_assignments([self._expand(word, shell) for word in raw_words], shell)
            if words and not self._opens_or_closes(words, place, shell):
                self._run(words, place, shell, depth)
            if end == "&":
                for block in self.blocks:
                    block.runs_in_background = True
            is_test = words[:1] in (["["], ["[["], ["test"])
            self.after_a_test = end == "||" or (end == "&&" and (is_test or self.after_a_test))

    def _is_certain(self) -> bool:
        return not self.after_a_test and all(block.closer == "done" for block in self.blocks)

    def _expand(self, word: str, shell: _Shell) -> str:
        def value(found: re.Match[str]) -> str:
            name, default = found[1] or found[2], found[3]
            if name not in shell.env and default is None:
                self.needs.add(name)
            return shell.env.get(name) or default or UNKNOWN

        if word.startswith("'"):
            return word.strip("'")
        return _VARIABLE.sub(value, word).strip('"')[:2000]

    def _after_assignments(self, words: list[str], shell: _Shell) -> list[str]:
        for index, word in enumerate(words):
            name, equals, value = word.lstrip("(").partition("=")
            if equals and name.isidentifier():
                shell.env[name] = value.strip("\"'") if self._is_certain() else UNKNOWN
                for block in self.blocks if name in _RANK_NAMES else ():
                    block.sets_a_rank = True
            elif word not in _PREFIXES:
                return words[index:]
        return []

    def _opens_or_closes(self, words: list[str], place: str, shell: _Shell) -> bool:
        first = words[0]
        if re.match(r"(for|while|until)($|\(\()", first):
            header = " ".join(words)
            self.blocks.append(_Block("done", _rounds(header, shell.env)))
            shell.env.update(dict.fromkeys(re.findall(r"^for\W+(\w+)", header), UNKNOWN))
            self.blocks[-1].sets_a_rank = bool(_RANK_NAMES.intersection(words[1:2]))
        elif first in ("if", "case"):
            self.blocks.append(_Block("fi" if first == "if" else "esac"))
        elif first == "function" or first.endswith(("()", "(){")) or words[1:2] == ["()"]:
            self.blocks.append(_Block("}"))
        elif self.blocks and first == self.blocks[-1].closer:
            block = self.blocks.pop()
            if first == "done" and block.sets_a_rank and block.runs_in_background:
                self.launchers.append(Launcher(LOOP, place, block.rounds, self._is_certain(), []))
        else:
            return False
        return True

    def _run(self, words: list[str], place: str, shell: _Shell, depth: int) -> None:
        program = posixpath.basename(words[0])
        if program.startswith("python") and "-m" in words[1:3]:
            words = words[words.index("-m") + 1 :] or words
            program = words[0]
        if program == "cd":
            shell.cwd = posixpath.join(shell.cwd, words[-1])
        elif program in _LAUNCHERS:
            self.launchers.append(Launcher(program, place, _ranks(program, words), self._is_certain(), words))
        elif depth < _MOST_DEPTH and program in ("bash", "sh", "source", "."):
            start = next((at for at in range(1, len(words)) if not re.match(r"-|pipefail$", words[at])), 0)
            if start and re.fullmatch(r"-[a-z]*c", words[start - 1]):
                self.read(words[start], place, _Shell(dict(shell.env), shell.cwd), depth + 1)
            elif start:
                self._follow(words[start:], place, shell, depth, sourced=program in ("source", "."))
        elif depth < _MOST_DEPTH and program.endswith(".sh"):
            self._follow(words, place, shell, depth, sourced=False)

    def _follow(self, words: list[str], place: str, shell: _Shell, depth: int, sourced: bool) -> None:
        # A path that is worked out at run time, as with $(dirname $0), usually leads to the calling script's folder.
        beside = posixpath.join(posixpath.dirname(place), posixpath.basename(words[0]))
        name = posixpath.normpath(posixpath.join(shell.cwd, words[0]))
        name = beside if UNKNOWN in name or "$" in name else name
        file = self.folder / name
        try:
            if name.startswith(("/", "..")) or not file.is_file() or file.stat().st_size > self.budget:
                return
            text = file.read_text("utf-8-sig", errors="replace")
        except (OSError, ValueError):
            return
        self.budget -= len(text)
        if not sourced:
            named = {key: value for key, value in shell.env.items() if not key.isdigit()}
            shell = _Shell(named | {str(index): word for index, word in enumerate(words)}, shell.cwd)
        self.read(text, name, shell, depth + 1)


def _statements(text: str) -> Iterator[tuple[list[str], str]]:
    """Each simple command's words, and the operator that ends it."""
    words: list[str] = []
    for token in _TOKEN.finditer(text.replace("\\\n", " ") + "\n"):
        if token["word"]:
            words.append(token["word"])
        elif token["end"] and words:
            yield words, token["end"]
            words = []


def _ranks(program: str, words: list[str]) -> int | None:
    options, default = _LAUNCHERS[program]
    parts = [part for word in words for part in word.split("=", 1)]
    for option, value in zip(parts, parts[1:]):
        if option in options:
            return _number(value)
    return default


def _rounds(header: str, env: Mapping[str, str]) -> int | None:
    """How often a loop runs, for `((i=0; i<8; i++))`, `{0..7}`, `$(seq 0 7)` and a plain list of numbers."""
    counted = re.search(r"\(\(\s*\w+\s*=\s*(\w+)\s*;\s*\w+\s*<(=?)([-+\w ]+);\s*(\w+\+\+|\+\+\w+)", header)
    spanned = re.search(r" in (?:\{|\$\(seq |`seq )(?:(\d+)(?:\.\.| ))?(\d+)[})`]$", header)
    listed = re.search(r" in ([\d ]+)$", header)
    if counted:
        first, last = (_sum(text, env) for text in (counted[1], counted[3]))
        return None if first is None or last is None else last - first + len(counted[2])
    if spanned:
        return int(spanned[2]) - int(spanned[1] or 1) + 1
    return len(listed[1].split()) if listed else None


def _sum(text: str, env: Mapping[str, str]) -> int | None:
    """The value of arithmetic as simple as `RANK_SIZE - 1`."""
    total = 0
    for sign, term in re.findall(r"(-?)\s*(\w+)", text):
        value = _number(term if term.isdecimal() else env.get(term, ""))
        if value is None:
            return None
        total += -value if sign else value
    return total


def _number(text: str) -> int | None:
    digits = text.strip("\"'")
    return int(digits) if digits.isdecimal() else None
