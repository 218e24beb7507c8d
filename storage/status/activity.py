"""What a process inside a job has done and is waiting for, for `mslaunch status` and `mslaunch report`.

A thread keeps one small JSON file current in the folder that MSLAUNCH_ACTIVITY names, and the node's agent reads it.
The file is replaced whole, so a killed process leaves its figures of a second earlier. Outside a job there is no
thread and no file.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

VARIABLE = "MSLAUNCH_ACTIVITY"
WRITE_SECONDS = 1
MOST_FILES = 1024  # in one folder; the agent removes those of processes that have ended
MOST_WAITS = 8
MOST_LISTED = 16
LONGEST_TEXT = 1000


@dataclass(eq=False)
class Waiting:
    """Something that this process is waiting for. The waiting code updates the fields as it makes progress."""

    kind: str
    subject: str = ""
    total: int | Callable[[], int] = 0
    done: int = 0
    missing: Sequence[int] = ()
    since: float = field(default_factory=time.time)

    def advance(self, size: int) -> None:
        self.done += size

    def as_dict(self) -> dict[str, Any]:
        missing = self.missing
        return {
            "kind": self.kind,
            "subject": plain(self.subject),
            "since": self.since,
            "done": self.done,
            "total": self.total() if callable(self.total) else self.total,
            "missing": list(missing[:MOST_LISTED]),
            "missing_count": len(missing),
        }


class _Process:
    def __init__(self, folder: str) -> None:
        self.folder, self.name = folder, f"{os.getpid()}-{os.urandom(4).hex()}"
        self.counts = Counter[str]()
        self.sections: dict[str, Callable[[], object]] = {}
        self.started = False
        self._waits: dict[str, dict[Waiting, None]] = {}
        self._busy_since: dict[str, float] = {}
        self._seconds: dict[str, float] = {}
        self._written = ""
        # Re-entrant, since a signal handler may save a checkpoint in the middle of anything.
        self._lock, self._writing = threading.RLock(), threading.Lock()

    def start(self) -> None:
        if not self.started:
            self.started = True
            with contextlib.suppress(RuntimeError):  # out of threads, or shutting down
                threading.Thread(target=self._keep_writing, name="mslaunch-activity", daemon=True).start()

    def enter(self, wait: Waiting) -> None:
        self.start()
        with self._lock:
            self._busy_since.setdefault(wait.kind, time.monotonic())
            self._waits.setdefault(wait.kind, {})[wait] = None

    def leave(self, wait: Waiting) -> None:
        """Waits of one kind that overlap are timed as one."""
        with self._lock:
            del self._waits[wait.kind][wait]
            if not self._waits[wait.kind] and wait.kind in self._busy_since:
                since = self._busy_since.pop(wait.kind)
                self._seconds[wait.kind] = self._seconds.get(wait.kind, 0) + time.monotonic() - since

    def write(self) -> None:
        with self._writing, contextlib.suppress(Exception):  # Failing to report must never fail the job.
            text, path = json.dumps(self._figures()), f"{self.folder}/{self.name}"
            if text != self._written and (self._written or len(os.listdir(self.folder)) < MOST_FILES):
                with open(f"{path}.draft", "w") as draft:
                    draft.write(text)
                os.replace(draft.name, f"{path}.json")
                self._written = text

    def _figures(self) -> dict[str, Any]:
        with self._lock:
            now, seconds = time.monotonic(), dict(self._seconds)
            for kind, since in self._busy_since.items():
                seconds[kind] = seconds.get(kind, 0) + now - since
            waits = [wait for alike in self._waits.values() for wait in list(alike)[:MOST_WAITS]]
        return {
            "counts": dict(self.counts),
            "seconds": seconds,
            "waits": [wait.as_dict() for wait in waits],
            **{name: describe() for name, describe in list(self.sections.items())},
        }

    def _keep_writing(self) -> None:
        while True:
            time.sleep(WRITE_SECONDS)
            self.write()


_process: _Process | None = None


def write_to(folder: str | None) -> None:
    """Start afresh, as a forked child must: what its parent counted is its parent's to report."""
    global _process
    _process = _Process(folder) if folder else None


def is_wanted() -> bool:
    return _process is not None


def count(name: str, amount: int) -> None:
    if _process:
        _process.counts[name] += amount
        _process.start()


@contextlib.contextmanager
def waiting(kind: str, subject: str = "", total: int | Callable[[], int] = 0) -> Iterator[Waiting]:
    wait, process = Waiting(kind, subject, total), _process
    if process:
        process.enter(wait)
    try:
        yield wait
    finally:
        if process and process is _process:
            process.leave(wait)


def include(name: str, describe: Callable[[], object]) -> None:
    """Add a section to the file. Another thread calls `describe` for its contents at every write."""
    if _process:
        _process.sections[name] = describe
        _process.start()


def flush() -> None:
    if _process and _process.started:
        _process.write()


def plain(text: str) -> str:
    """Short, and safe for JSON and for a terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text[:LONGEST_TEXT])


write_to(os.environ.get(VARIABLE))
os.register_at_fork(after_in_child=lambda: write_to(_process.folder if _process else None))
atexit.register(flush)
