"""A node's log: spooled to disk, so that a slow store never holds up a rank, and shipped in numbered chunks."""

import json
import logging
import os
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from mslaunch.launcher.record import STORE_ERRORS, Attempt

_CHUNK_BYTES = 4 << 20
_LINE_BYTES = 1 << 16
_SHORTEST_SECRET = 6  # hiding a shorter value would garble ordinary output


class NodeLog:
    def __init__(self, attempt: Attempt, node: int, spool: Path, secrets: Iterable[str]) -> None:
        self._attempt, self._node, self._path = attempt, node, spool
        self._spool = spool.open("wb", buffering=0)
        lines = (line for secret in secrets for line in secret.splitlines() if len(line) >= _SHORTEST_SECRET)
        self._secrets = sorted(lines, key=len, reverse=True)
        self._writing, self._shipping = threading.Lock(), threading.Lock()
        self._shipped_bytes = self._shipped_chunks = 0
        self._unconfirmed = b""
        self.last_output: dict[int | None, float] = {}

    def hide_secrets(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def note(self, text: str) -> None:
        self._write(None, [f"{text}\n".encode(errors="backslashreplace")])

    def take_over(self, logger: logging.Logger) -> None:
        """Storage reports its progress and its troubles there."""
        handler = logging.Handler()
        handler.emit = lambda record: self.note(record.getMessage())  # type: ignore[method-assign]
        logger.addHandler(handler)
        logger.setLevel(logging.INFO)

    def read(self, rank: int | None, pipe: IO[bytes]) -> None:
        """Take a process's output until it ends. A progress bar's carriage return ends a line too."""
        rest = b""
        with pipe:
            while block := os.read(pipe.fileno(), _LINE_BYTES):
                self.last_output[rank] = time.time()
                lines = (rest + block).splitlines(keepends=True)
                whole = lines[-1].endswith((b"\n", b"\r")) or len(lines[-1]) >= _LINE_BYTES
                rest = b"" if whole else lines.pop()
                self._write(rank, lines)
        self._write(rank, [rest + b"\n"] if rest else [])

    def _write(self, rank: int | None, lines: list[bytes]) -> None:
        now = round(time.time(), 3)
        texts = (self.hide_secrets(line.decode(errors="replace")) for line in lines)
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
                self._unconfirmed = self._unconfirmed or b"".join(spool.read(_CHUNK_BYTES).rpartition(b"\n")[:2])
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
