"""Copies into the job's log what background training writes to a log file of its own, as `tail -f` would."""

import contextlib
import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from mslaunch.launcher.agent.log import LogStream, NodeLog
from mslaunch.launcher.agent.workspace import Workspace

_MOST_FILES = 256
_BLOCK_BYTES = 1 << 20
_SECONDS_FOR_TAIL_TO_START = 1


@dataclass
class _Followed:
    file: IO[bytes]
    stream: LogStream
    found_at: float


class LogFiles:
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
