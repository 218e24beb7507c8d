"""The steps of a job's command, and the Python script that each starts."""

from __future__ import annotations

import posixpath
import re
import shlex
from collections.abc import Mapping
from typing import NamedTuple

UNKNOWN = "\0"  # A placeholder for text that only the running job knows, such as an unset variable.
_PYTHON = re.compile(r"python[\d.]*")
_RANK_LAUNCHERS = ("torchrun", "msrun", "mpirun", "torch.distributed.run", "torch.distributed.launch")
_COMPLEX_SHELL = re.compile(r"\$\(|`|<<|\$[@*]|(^|[;\n])\s*(if|for|while|case|source|pushd|\.)\s")


class ShellStep(NamedTuple):
    """One program that a job's command runs."""

    script: str  # Relative to the code folder. Empty if the step runs no Python script from there.
    words: list[str]  # The script's arguments, or the whole command if there is no script.
    folder: str = "."
    may_be_elsewhere: bool = False  # `script` may be an installed module, or an argument of another program.
    program: str = ""  # The command's first word.


def steps_of(command: str | list[str], env: Mapping[str, str]) -> list[ShellStep]:
    """Split a command into steps, following `cd`. A line with loops, subshells or the like gives no steps."""
    steps, folder = [], "."
    for words in [command] if isinstance(command, list) else _simple_commands(command, env):
        while words and (re.match(r"\w+=", words[0]) or words[0] in ("exec", "env", "time", "nohup")):
            words = words[1:]
        if words[:1] == ["cd"]:
            target = words[-1] if words[1:] and words[-1] != "-" else UNKNOWN
            folder = posixpath.normpath(posixpath.join(folder, target))
        elif words:
            steps.append(_step(words, folder))
    return steps


def _simple_commands(line: str, env: Mapping[str, str]) -> list[list[str]]:
    if _COMPLEX_SHELL.search(line):
        return []
    line = re.sub(r"(?m)(^|\s)#[^'\"\n]*$", "", line.replace("\\\n", " "))  # Drop comments.
    line = re.sub(r"(?<=\s)\d(?=>)", "", line)  # Drop the 2 of `2>`.
    lexer = shlex.shlex(line, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    commands: list[list[str]] = [[]]
    try:
        for word in lexer:
            if re.fullmatch(r"&?[<>]+&?", word):
                lexer.get_token()  # Skip the target of a redirection.
            elif re.fullmatch(r"[;|&\n]+", word):
                commands.append([])
            elif re.fullmatch(r"[();|&\n]+", word):
                return []
            else:
                commands[-1].append(_expanded(word, env))
    except ValueError:
        return []
    return commands


def _expanded(word: str, env: Mapping[str, str]) -> str:
    def value(variable: re.Match[str]) -> str:
        text = env.get(variable[1] or variable[2] or "", "")
        return text if re.fullmatch(r"\S+", text) else UNKNOWN  # The shell would split or drop this value.

    return re.sub(r"\$\{([^}]*)\}|\$(\w+)|\*|^~", value, word)


def _step(words: list[str], folder: str) -> ShellStep:
    program, rest = posixpath.basename(words[0]), words[1:]
    script, elsewhere = "", False
    if _PYTHON.fullmatch(program):
        while rest and re.fullmatch(r"-[bBdEIOqsSuv]+|-[WX].*", rest[0]):
            rest = rest[2:] if rest[0] in ("-W", "-X") else rest[1:]
        if rest[:1] == ["-m"] and rest[1:]:
            program, elsewhere = rest[1], rest[1] not in _RANK_LAUNCHERS
            script, rest = f"{rest[1].replace('.', '/')}.py", rest[2:]
        elif rest and rest[0].endswith(".py"):
            script, rest = rest[0], rest[1:]
    elif program.endswith(".py") and "/" in words[0]:
        script = words[0]
    if program in _RANK_LAUNCHERS:
        at = next((index for index, word in enumerate(rest) if word.endswith(".py")), None)
        elsewhere = program == "mpirun" or bool({"-m", "--module", "--no-python", "--no_python"} & set(rest[:at]))
        script, rest = ("", rest) if at is None else (rest[at], rest[at + 1 :])
    path = posixpath.normpath(posixpath.join(folder, script))
    if not script or UNKNOWN in path or path.startswith(("/", "..")):
        return ShellStep("", words, folder)
    return ShellStep(path, rest, folder, elsewhere, words[0])
