"""Finds the exception that ended a script, in what its ranks printed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

import click

from mslaunch.launcher.records.documents import ScriptError, Stop

KILLED = 137
_LONGEST_LINE, _LONGEST_TEXT = 2000, 600
_MOST_MESSAGE_LINES = 4
_HANDLED_SECONDS = 30  # A script that trains on for this long after an exception has handled it.

_HEADER = "Traceback (most recent call last):"
_FRAME = re.compile(r'(?:^|  )File "([^"]+)", line (\d+)')
# Some exceptions have lower-case names, such as `cv2.error`. Other processes on the pipe may print "Epoch: 3".
_EXCEPTION = re.compile(r"(?!(?i:epoch|step|loss|info|warning)\b)(?:(?:[\w<>]+\.)*_?[A-Z]\w*(?::|$)|\w+(?:\.\w+)+: )")
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_CHAINED = ("The above exception was the direct cause", "During handling of the above exception")
_WORKER = re.compile(r"Process \S+:$|Exception in thread ")
_IGNORED = ("Exception ignored", "Error in atexit", "--- Logging error")
# Last words without a traceback: of C++, of the interpreter, and of argparse.
_FATAL = re.compile(r"terminate called |Fatal Python error: |\S+\.py: error: ")
_LIBRARY = re.compile(
    r"[/\\](?:(?:site|dist)-packages|lib/python[\d.]+|mslaunch/(?:pipeline|storage|launcher))[/\\]|^<"
)
# MindSpore's data engine raises the same two sentences for every fault, and gives the real one in a section below.
_DATASET_WRAPPER = "RuntimeError: Exception thrown from "
_DATASET_SECTION = "- Dataset Pipeline Error Message"
_LOG_LINE = re.compile(r"\[(?:[A-Z]{4,8}\]|\d{4}-)|\d{4}-\d\d-\d\d|---|\"\"\"")
# What a process raises because another one has died.
_CONSEQUENCE = re.compile(
    r"^(?:\w+\.)*(?:BrokenPipeError|EOFError|Connection\w*Error|KeyboardInterrupt|Barrier\w+|CalledProcessError)\b"
    r"|(?i:connection (?:reset|closed)|[hn]ccl)"
)


class ErrorFinder:
    """Follows the lines of one process or log file, and keeps the exception that would explain its end."""

    def __init__(self, rank: int) -> None:
        self._rank = rank
        self.error: ScriptError | None = None
        self._is_workers = False  # Whether `error` came from a thread or a child process.
        self._heading = ""  # What announced the next traceback: "chained", "worker" or "ignored".
        self._kind = ""  # What announced the latest one.
        self._margin: int | None = None  # Inside a traceback: the width of a logger's or a group's prefix.
        self._place = ""
        self._is_own_place = False
        self._has_header = False
        self._reached_the_top = False  # Whether the latest traceback starts at the top level of a script.
        self._message_lines = 0
        self._in_dataset_section = False

    def feed(self, line: str, now: float) -> None:
        line = click.unstyle(line[:_LONGEST_LINE]).rstrip() if "\x1b" in line else line[:_LONGEST_LINE].rstrip()
        frame = _FRAME.search(line) if 'File "' in line else None
        if line.endswith(_HEADER):
            self._begin(0)
            self._has_header = True
        elif frame:
            self._add_frame(frame)
        elif self._margin is not None:
            self._read_in_traceback(line[self._margin :], now)
        else:
            self._read_outside(line, now)

    def training_went_on(self) -> None:
        self._message_lines = 0
        if not self._reached_the_top and self._margin is None and not self._is_workers:
            self.error = None  # A function caught it.
        elif self.error and not self.error.went_on:
            self._change(went_on=True)

    def _begin(self, margin: int) -> None:
        if self._margin is None:
            is_wrapped = self.error is not None and self.error.text.startswith(_DATASET_WRAPPER)
            continues_other = self._heading == "chained" and self._kind in ("ignored", "passed over")
            self._kind = self._kind if continues_other else "wrapped" if is_wrapped else self._heading
            self._heading, self._place, self._is_own_place = "", "", False
            self._has_header = self._reached_the_top = False
        self._margin, self._message_lines, self._in_dataset_section = margin, 0, False

    def _add_frame(self, frame: re.Match[str]) -> None:
        self._begin(frame.start())  # A SyntaxError has a frame and no header.
        self._reached_the_top |= frame.string.endswith("in <module>") or self._kind == "wrapped"
        is_own = not _LIBRARY.search(frame[1])
        if is_own or not self._is_own_place:
            self._place, self._is_own_place = f"{_short(frame[1])}, line {frame[2]}", is_own

    def _read_in_traceback(self, line: str, now: float) -> None:
        if not self._place or line.startswith(" ") or _LOG_LINE.match(line):
            return
        if not self._has_header and not line.startswith(_SYNTAX_ERRORS):  # It was a mere list of frames.
            self._margin = None
            return
        if not _EXCEPTION.match(line):
            return
        self._margin = None
        earlier = self.error if self.error and not self.error.went_on else None
        if self._kind == "ignored" or (self._kind == "worker" and earlier):
            self._kind = "passed over"
            return
        found = ScriptError(rank=self._rank, text=line[:_LONGEST_TEXT], place=self._place, time=now)
        if earlier and self._kind == "wrapped":
            found = found.model_copy(update={"cause": earlier.cause})
        elif earlier and (self._kind == "chained" or self._is_workers or _CONSEQUENCE.search(line)):
            first = earlier.cause or earlier.text
            is_repeated = found.text in first  # A pool raises its worker's exception again.
            found = earlier if is_repeated else found.model_copy(update={"cause": first})
        self.error, self._message_lines = found, _MOST_MESSAGE_LINES
        self._is_workers = self._kind == "worker" or (self._is_workers and self._kind == "chained")

    def _read_outside(self, line: str, now: float) -> None:
        if line.startswith(_CHAINED):
            self._heading = "chained"
        elif line.startswith(_IGNORED):
            self._heading = "ignored"
        elif _WORKER.match(line):
            self._heading = "worker"
        elif _FATAL.match(line):
            if self.error and not self.error.went_on and line.startswith(("terminate", "Fatal")):
                self._kind, self._heading = "passed over", "ignored"  # It crashed while exiting with an exception.
            else:
                self.error = ScriptError(rank=self._rank, text=line[:_LONGEST_TEXT], time=now)
                self._message_lines = int(line.startswith("terminate"))  # The next line has `what()`.
                self._heading = "ignored" if line.startswith("Fatal") else ""
            return
        elif self.error and line.startswith(_DATASET_SECTION):
            self._in_dataset_section = self.error.text.startswith(_DATASET_WRAPPER)
        elif self._in_dataset_section and line.startswith("[ERROR] "):
            self._in_dataset_section = False
            self._change(text=f"RuntimeError: {line.removeprefix('[ERROR] ')}"[:_LONGEST_TEXT])
        elif self.error and self._message_lines and line and not _LOG_LINE.match(line):
            self._message_lines -= 1
            self._change(text=f"{self.error.text} {line.strip()}"[:_LONGEST_TEXT])
            return
        self._message_lines = 0

    def _change(self, **fields: object) -> None:
        self.error = self.error and self.error.model_copy(update=fields)


def _short(file: str) -> str:
    return "/".join(file.split("/")[-2:])


class ExitCall(NamedTuple):
    """The call of `sys.exit` that ended a rank's Python with a failure."""

    text: str | None  # None if it was given a number.
    file: str
    line: int
    is_handling: bool  # Whether it was made while an exception was being handled.
    time: float
    files: list[str]  # Those of the process's modules.


def error_at_exit(rank: int, call: ExitCall, printed: ScriptError | None) -> ScriptError | None:
    """What explains the end of a rank that made `call`. `printed` is the exception in its log."""
    # A traceback in other files is that of a child process, whose failure this one may only be passing on.
    if printed and not call.is_handling and printed.place.rpartition(", line")[0] in map(_short, call.files):
        was_handled = call.text or printed.went_on or call.time > printed.time + _HANDLED_SECONDS
        printed = None if was_handled else printed
    lines = (call.text or "").strip().splitlines()
    if not lines:
        return printed
    # Lines that follow an exception are read as more of its message, and the text may be among them.
    cause = re.sub(rf"(?<!:) {re.escape(lines[0])}.*", "", printed.cause or printed.text) if printed else ""
    text = f"SystemExit: {' '.join(map(str.strip, lines[: 1 + _MOST_MESSAGE_LINES]))}"[:_LONGEST_TEXT]
    place = f"{_short(call.file)}, line {call.line}"
    return ScriptError(rank=rank, text=text, cause=cause, place=place, time=call.time)


def likeliest_first(errors: Sequence[ScriptError]) -> list[ScriptError]:
    return sorted(errors, key=lambda error: (error.went_on, _is_consequence(error), error.time))


def _is_consequence(error: ScriptError) -> bool:
    return bool(_CONSEQUENCE.search(error.cause or error.text))


def cause_of(stop: Stop | None, errors: Sequence[ScriptError]) -> ScriptError | None:
    """Choose the failed rank's exception, or another rank's if the failed one only lost touch with that."""
    if stop is None or stop.cause != "script" or stop.exit_code == KILLED:
        return None

    def was_handled(error: ScriptError) -> bool:
        # Python exits with 1 after an exception. Other processes on the same pipe may print a little longer.
        return error.went_on and (stop.exit_code != 1 or stop.time > error.time + _HANDLED_SECONDS)

    errors = likeliest_first([error for error in errors if not was_handled(error)])
    own = next((error for error in errors if error.rank == (-1 if stop.rank is None else stop.rank)), None)
    return errors[0] if own and _is_consequence(own) and not _is_consequence(errors[0]) else own
