"""A node's log: gathered from pipes and log files, spooled to disk so that no rank waits, and shipped in chunks."""

from __future__ import annotations

import codecs
import contextlib
import json
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mslaunch.launcher.agent.secrets import Secrets
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.metrics.watch import LogWatch
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt

_CHUNK_BYTES = 1 << 20  # Readers hold several chunks in memory.
_LINE_BYTES = 1 << 16
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # A progress bar's carriage return ends a line too.
_MOST_FILES = 256
_BLOCK_BYTES = 1 << 20
_SECONDS_FOR_TAIL_TO_START = 1


class LogStream:
    """Turns one source's bytes into masked lines, wherever the reads happen to cut them."""

    def __init__(self, secrets: Secrets, emit: Callable[[list[str]], None]) -> None:
        self._secrets, self._emit = secrets, emit
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self._undecided, self._unfinished_line = b"", ""

    def write(self, block: bytes) -> None:
        data = self._undecided + block
        end = self._secrets.decided_length(data)
        self._undecided = data[end:]
        lines = _LINE.findall(self._unfinished_line + self._decoder.decode(self._secrets.mask_bytes(data[:end])))
        goes_on = lines and not lines[-1].endswith(("\n", "\r")) and len(lines[-1]) < _LINE_BYTES
        self._unfinished_line = lines.pop() if goes_on else ""
        self._emit(lines)

    def close(self) -> None:
        rest = self._unfinished_line + self._decoder.decode(self._secrets.mask_bytes(self._undecided), final=True)
        if rest:
            self._emit(_LINE.findall(rest.removesuffix("\n") + "\n"))


class NodeLog:
    def __init__(
        self, attempt: Attempt, node: int, spool: Path, secrets: Secrets, watch: LogWatch | None = None
    ) -> None:
        self._attempt, self._node, self._path, self._secrets = attempt, node, spool, secrets
        self._watch = watch
        self._spool = spool.open("wb", buffering=0)
        self._writing, self._shipping = threading.Lock(), threading.Lock()
        self._shipped_bytes = self._shipped_chunks = 0
        self._unconfirmed = b""
        self.last_output: dict[int | None, float] = {}

    def note(self, text: str) -> None:
        self._write(None, [self._secrets.mask(f"{text}\n")])

    def take_over(self, logger: logging.Logger) -> None:
        """Storage reports its progress and its troubles there."""
        handler = logging.Handler()
        handler.emit = lambda record: self.note(record.getMessage())  # type: ignore[method-assign]
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)

    def stream(self, rank: int, label: str = "") -> LogStream:
        def emit(lines: list[str]) -> None:
            self.last_output[rank] = time.time()
            self._write(rank, [shown + line for line in lines])
            with contextlib.suppress(Exception):  # A fault here must not stop the reading, or the rank would block.
                see(lines)

        shown = self._secrets.mask(label)
        see = self._watch.follow(rank) if self._watch else lambda _: None
        return LogStream(self._secrets, emit)

    def read(self, rank: int, pipe: IO[bytes]) -> None:
        """Take a process's output until it ends."""
        with pipe, contextlib.closing(self.stream(rank)) as stream:
            while block := os.read(pipe.fileno(), _LINE_BYTES):
                stream.write(block)

    def _write(self, rank: int | None, texts: list[str]) -> None:
        now = round(time.time(), 3)
        rows = "".join(json.dumps([rank, now, text], ensure_ascii=False) + "\n" for text in texts).encode()
        with self._writing:
            size = self._spool.tell()
            try:
                if self._spool.write(rows) != len(rows):
                    raise OSError("disk full")
            except OSError:  # the lines are lost, but the rank must not block on its pipe
                self._spool.truncate(self._spool.seek(size))

    def ship(self) -> bool:
        """Whether everything written so far is now in the store."""
        with self._shipping, self._path.open("rb") as spool:
            while True:
                spool.seek(self._shipped_bytes)
                # A chunk whose reply was lost may have been read already, so it is sent again unchanged.
                if not self._unconfirmed:
                    rows = spool.read(_CHUNK_BYTES) + spool.readline()  # One row may be longer than a chunk.
                    self._unconfirmed = rows[: rows.rfind(b"\n") + 1]
                if not self._unconfirmed:
                    return True
                try:
                    self._attempt.put_log(self._node, self._shipped_chunks, self._unconfirmed)
                except STORE_ERRORS:
                    return False
                sent, self._unconfirmed = len(self._unconfirmed), b""
                self._shipped_bytes += sent
                self._shipped_chunks += 1
                if sent < _CHUNK_BYTES // 2:
                    return True


@dataclass
class _Followed:
    file: IO[bytes]
    stream: LogStream
    found_at: float


class LogFiles:
    """Copies into the log what background training writes to a file of its own, as `tail -f` would."""

    def __init__(self, log: NodeLog, workspace: Workspace) -> None:
        self._log, self._workspace = log, workspace
        self._followed: dict[str, _Followed] = {}
        self._shown_by_tail: set[str] = set()

    def add(self, rank: int, targets: Iterable[str]) -> None:
        """`targets` are where a process's output goes, as it sees them. Pipes and devices are passed over."""
        for target in targets:
            if target in self._followed or len(self._followed) >= _MOST_FILES:
                continue
            path = self._workspace.outside_view(Path(target))
            if path.is_absolute() and path.is_file():
                # Eight ranks' logs are told apart by their names. The first is shown as it is.
                label = f"[{path.parent.name}/{path.name}] " if self._followed else ""
                with contextlib.suppress(OSError):
                    self._followed[target] = _Followed(path.open("rb"), self._log.stream(rank, label), time.monotonic())

    def leave_to_tail(self, argv: list[str]) -> None:
        """A launch script that shows a file itself should not have it shown twice."""
        self._shown_by_tail.update(map(os.path.basename, argv[1:]))

    def copy_new_text(self, last: bool = False) -> None:
        for target, followed in self._followed.items():
            is_new = time.monotonic() < followed.found_at + _SECONDS_FOR_TAIL_TO_START
            is_shown = os.path.basename(target) in self._shown_by_tail and not followed.file.tell()
            if is_shown or (is_new and not last):
                continue
            size = os.fstat(followed.file.fileno()).st_size
            if size < followed.file.tell():  # The next step has started the same file afresh.
                followed.file.seek(0)
            while followed.file.tell() < size and (block := followed.file.read(_BLOCK_BYTES)):
                followed.stream.write(block)
                if not last:
                    break

    def close(self) -> None:
        self.copy_new_text(last=True)
        for followed in self._followed.values():
            followed.stream.close()
            followed.file.close()
