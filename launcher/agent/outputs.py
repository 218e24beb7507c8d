"""Getting a node's outputs into the store: changed files only, whole files only, and never over another node's."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mslaunch import storage
from mslaunch.launcher.agent.output_files import list_output
from mslaunch.launcher.agent.ranks import OpenFile
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.entries import Receipt, StoredFile
from mslaunch.launcher.packing import file_sha256
from mslaunch.launcher.record import STORE_ERRORS, Attempt
from mslaunch.launcher.spec import JobSpec
from mslaunch.storage import activity

_WORKERS = 8
_GROWING = (".log", ".txt", ".out", ".err", ".csv", ".tsv", ".jsonl")
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".lock")
_GROWING_BYTES_PER_SECOND = 1 << 20  # a long log is sent again less often
_NEWEST, _CLOCK_TICK = 30, 0.011

Key = tuple[int, str]  # the output's index, and the file's name in it


class Stamp(NamedTuple):
    inode: int
    size: int
    modified: int


@dataclass(frozen=True)
class Interruption:
    """What is known of the files of a script that did not end well."""

    cut_off: set[OpenFile] = field(default_factory=set)  # open in a process when it was killed
    disturbed: set[OpenFile] = field(default_factory=set)  # open when the script was told to stop
    earlier: Mapping[Key, Stamp] = field(default_factory=dict)  # every file just before that
    crashed: bool = False


class Outputs:
    def __init__(
        self, spec: JobSpec, attempt: Attempt, node: int, workspace: Workspace, warn: Callable[[str], None]
    ) -> None:
        self._spec, self._attempt, self._node = spec, attempt, node
        self._spool, self._warn = workspace.folder / "spool", warn
        self._list = lambda top: list_output(top, workspace, warn)
        self.paths: dict[Key, Path] = {}  # of every file ever seen, with links followed
        self._unreadable: list[str] = []
        self.folders: list[Path] = []
        self._stored: dict[Key, StoredFile] = {}
        self._owners: dict[str, int] = {}  # the output that has taken each URL
        self._settled: dict[Key, Stamp] = {}
        self._sent_at: dict[Key, float] = {}
        self._in_receipt: list[StoredFile] | None = None
        self.error = ""

    @property
    def stored(self) -> list[StoredFile]:
        return [file for _, file in sorted(self._stored.copy().items())]

    def restore(self) -> int:
        """Bring back what earlier attempts stored: this node's files, and node 0's, where checkpoints usually are."""
        record = self._attempt.record
        self._stored = {(file.output, file.name): file for file in record.receipt(self._node).files}
        shared = {(file.output, file.name): file for file in record.receipt(0).files} if self._node else {}
        wanted = {key: file for key, file in (shared | self._stored).items() if not key[1].endswith(".partial")}
        self._owners = {file.url: file.output for file in (shared | self._stored).values()}

        def fetch(key: Key) -> None:
            path = self._path(key)
            try:
                storage.copy(wanted[key].url, path)
            except FileNotFoundError:
                self._stored.pop(key, None)
                self._warn(f"{key[1]} is no longer in the store, so it was not restored.")
                return
            self._settled[key] = _stamp(path)
            if key in self._stored:  # a node can die between an upload and its receipt
                fresh = {"size": path.stat().st_size, "sha256": file_sha256(path)}
                self._stored[key] = self._stored[key].model_copy(update=fresh)

        with ThreadPoolExecutor(_WORKERS) as pool:
            list(pool.map(fetch, wanted))
        self._restore_times({key: modified for key in self._settled if (modified := wanted[key].modified)})
        return len(self._settled)

    def _restore_times(self, times: Mapping[Key, float]) -> None:
        """Scripts take the newest file for the last checkpoint. Some go by ctime, which only the order here can set."""
        for position, key in enumerate(sorted(times, key=times.__getitem__)):
            if position >= len(times) - _NEWEST:
                time.sleep(_CLOCK_TICK)
            os.utime(self._path(key), (times[key], times[key]))
            self._settled[key] = _stamp(self._path(key))

    def scan(self) -> dict[Key, Stamp]:
        listings = list(map(self._list, self.folders))
        paths = {(index, name): path for index, found in enumerate(listings) for name, path in found.files.items()}
        self.paths, self._unreadable = self.paths | paths, [text for found in listings for text in found.unreadable]
        stamps = {}
        for key, path in paths.items():
            with contextlib.suppress(FileNotFoundError):
                stamps[key] = _stamp(path)
        return stamps

    def changed(self) -> dict[Key, Stamp]:
        return {key: stamp for key, stamp in self.scan().items() if self._settled.get(key) != stamp}

    def unsaved(self) -> list[str]:
        return sorted(os.fsencode(self._path(key)).decode(errors="backslashreplace") for key in self.changed())

    def sync(self, writing_now: Callable[[], set[OpenFile]], interrupted: Callable[[float], bool]) -> None:
        """While the script runs. Each file is copied aside first, and sent only if it did not change meanwhile."""
        before = {key: stamp for key, stamp in self.changed().items() if not key[1].endswith(_TEMPORARY)}
        if not before or interrupted(min(1, self._spec.upload_interval / 2)):
            return
        writing = writing_now()

        def send(key: Key) -> None:
            path, stamp = self._path(key), before[key]
            growing = _is_growing(key) and not self._shrank(key, stamp)
            if growing and time.monotonic() < self._sent_at.get(key, 0) + stamp.size / _GROWING_BYTES_PER_SECOND:
                return
            with contextlib.suppress(FileNotFoundError), tempfile.NamedTemporaryFile(dir=self._spool) as copy:
                if not growing and ((stamp.inode, path.name) in writing or _stamp(path) != stamp):
                    return
                shutil.copyfile(path, copy.name)
                intact = os.path.getsize(copy.name) >= stamp.size if growing else _stamp(path) == stamp
                if intact and not interrupted(0):
                    self._store(key, Path(copy.name), stamp)
                    self._settled[key], self._sent_at[key] = stamp, time.monotonic()

        self._send_all(send, before)

    def finish(self, interruption: Interruption | None) -> None:
        """After the last process has gone. Leaves `error` empty only if every file and the receipt are stored."""
        changed = self.changed()

        def send(key: Key) -> None:
            name = key[1]
            if interruption and self._may_be_half_written(key, changed[key], interruption):
                name = f"{name}.partial"
                self._warn(f"{key[1]} was being written when the script ended, so it is stored as {name}.")
            self._store((key[0], name), self._path(key), changed[key])
            self._settled[key] = changed[key]
            progress.advance(changed[key].size)

        with activity.waiting("upload", total=sum(stamp.size for stamp in changed.values())) as progress:
            self._send_all(send, changed, last=True)
        self.error = self.error or "; ".join(self._unreadable[:3])

    def _may_be_half_written(self, key: Key, stamp: Stamp, interruption: Interruption) -> bool:
        opened = stamp.inode, self._path(key).name
        if interruption.earlier.get(key) == stamp and opened not in interruption.disturbed:
            return False
        if opened in interruption.cut_off and not _is_growing(key):
            return True
        rewritten_in_place = key in self._settled and self._settled[key].inode == stamp.inode
        return (
            rewritten_in_place
            and self._shrank(key, stamp)
            and (interruption.crashed or opened in interruption.disturbed)
        )

    def _shrank(self, key: Key, stamp: Stamp) -> bool:
        return key in self._stored and stamp.size < self._stored[key].size

    def _send_all(self, send: Callable[[Key], None], keys: Iterable[Key], last: bool = False) -> None:
        failures_in_a_row = 0
        self.error = ""

        def try_to_send(key: Key) -> None:
            nonlocal failures_in_a_row
            if failures_in_a_row >= _WORKERS:  # the store is down, and each try takes a minute
                return
            try:
                send(key)
                failures_in_a_row = 0
            except (*STORE_ERRORS, UnicodeError) as error:
                failures_in_a_row += 1
                self.error = str(error)

        if self._is_superseded():
            self.error = "this attempt was given up as lost, and a later one may be writing the same files"
            return
        with ThreadPoolExecutor(_WORKERS) as pool:
            list(pool.map(try_to_send, keys))
        try:
            if last and not self.error:
                self._drop_renamed()
            if (files := self.stored) != self._in_receipt:
                self._attempt.record.put_receipt(self._node, Receipt(files=files))
                self._in_receipt = files
        except STORE_ERRORS as error:
            self.error = str(error)

    def _is_superseded(self) -> bool:
        try:
            return self._attempt.outcome() is not None
        except STORE_ERRORS:  # the outputs may be in another store, which is up
            return False

    def _store(self, key: Key, path: Path, stamp: Stamp) -> None:
        checksum, earlier = file_sha256(path), self._stored.get(key)
        key[1].encode()  # a name that is not text cannot be an object's key
        url = earlier.url if earlier else self._destination(key)
        if not earlier or earlier.sha256 != checksum:
            storage.copy(path, url)
        self._stored[key] = StoredFile(
            output=key[0],
            name=key[1],
            url=url,
            size=path.stat().st_size,
            sha256=checksum,
            modified=stamp.modified / 1e9,
        )

    def _destination(self, key: Key) -> str:
        output, name = self._spec.outputs[key[0]], key[1]
        base = output.url
        if self._owners.setdefault(f"{base}/{name}", key[0]) != key[0]:
            base = f"{base}/output-{key[0]}"
            self._warn(f"Another output also has {name}, so that of {output.path} is stored in {base}.")
        if self._spec.nodes == 1 or self._attempt.record.claim(f"{base}/{name}", self._node):
            return f"{base}/{name}"
        self._warn(f"Another node also writes {name}, so node {self._node}'s is stored as node-{self._node}/{name}.")
        return f"{base}/node-{self._node}/{name}"

    def _drop_renamed(self) -> None:
        """A file that is gone here leaves the store only if its very content is there under another name."""
        present = self.scan()
        kept = {file.sha256 for key, file in self._stored.items() if key in present and file.size}
        for key, file in list(self._stored.items()):
            if key not in present and file.sha256 in kept:
                with contextlib.suppress(*STORE_ERRORS):
                    storage.remove(file.url)
                    del self._stored[key]

    def _path(self, key: Key) -> Path:
        return self.paths.get(key) or self.folders[key[0]] / key[1]


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


def _is_growing(key: Key) -> bool:
    """Logs stay open for the whole run, and any beginning of one is useful."""
    return key[1].endswith(_GROWING) or "events." in os.path.basename(key[1])
