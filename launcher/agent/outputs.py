"""Getting a node's outputs into the store, and back for a retry: changed files only, and whole files only."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from mslaunch import storage
from mslaunch.launcher.agent.checkpoints import Evidence, FileStructure, is_checkpoint, is_model, is_whole, structure_of
from mslaunch.launcher.agent.collector import MOST_BYTES, MOST_FILES, Collector, Found, places
from mslaunch.launcher.agent.interruption import Interruption
from mslaunch.launcher.agent.output_files import list_output
from mslaunch.launcher.agent.ranks import OpenFile
from mslaunch.launcher.agent.receipt import Key, NodeReceipt
from mslaunch.launcher.agent.secrets import Secrets
from mslaunch.launcher.agent.workspace import Workspace
from mslaunch.launcher.base.code_archive import file_sha256
from mslaunch.launcher.records.record import STORE_ERRORS, Attempt
from mslaunch.launcher.records.replaced import version_at
from mslaunch.launcher.spec import JobSpec
from mslaunch.storage.base.settings import format_size
from mslaunch.storage.status import activity
from mslaunch.storage.status.journal import Stamp

_WORKERS = 8
_GROWING = (".log", ".txt", ".out", ".err", ".csv", ".tsv", ".jsonl")
_TEXT_LOG = re.compile(r"\.(log(\.\d+)?|out|err)$|(^|/)(log|env)[^./]*(\.txt)?$")
_TEMPORARY = (".tmp", ".temp", ".part", ".partial", ".lock")
_GROWING_BYTES_PER_SECOND = 1 << 20  # a long log is sent again less often
_NEWEST = 30  # So many restored files get change times that differ.
_CLOCK_TICK = 0.011


class Outputs:
    """The declared outputs come first. After them, each place where results are collected counts as one more."""

    def __init__(
        self,
        spec: JobSpec,
        attempt: Attempt,
        node: int,
        workspace: Workspace,
        secrets: Secrets,
        warn: Callable[[str], None],
    ) -> None:
        self._spec, self._attempt, self._workspace, self._secrets, self._warn = spec, attempt, workspace, secrets, warn
        urls = [output.url for output in spec.outputs]
        urls += [f"{urls[0]}/{place.stored_as}" for place in places(workspace)]
        self.receipt = NodeReceipt(attempt, node, spec.nodes, urls, warn)
        self._declared = len(spec.outputs)
        self._folders: list[Path] = []
        self._collector: Collector | None = None
        self._paths: dict[Key, Path] = {}  # of every file ever seen, with links followed
        self._collected: dict[Key, Path] = {}
        self._past_the_bound: list[Found] = []
        self._withheld: set[Key] = set()  # models that hold a secret
        self._unreadable: list[str] = []
        self._in_store: dict[Key, Stamp] = {}  # the version of each file that was last stored or restored
        self._sent_at: dict[Key, float] = {}
        self.cut_short: list[str] = []  # checkpoints whose own structure shows it
        self.error = ""

    def start(self, collector: Collector) -> None:
        paths = [*(output.path for output in self._spec.outputs), *(place.path for place in places(self._workspace))]
        self._folders, self._collector = list(map(self._workspace.real, paths)), collector

    def kept_in(self) -> list[Path]:
        """The folders that hold what is not stored."""
        indexes = {*range(self._declared), *(key[0] for key in self._unsaved())}
        return [self._folders[index] for index in sorted(indexes)]

    def restore(self) -> int:
        """Bring back what earlier attempts stored: this node's files, and node 0's, where checkpoints usually are."""
        # An empty file outside the outputs is mostly a flag such as "the data is copied", which no longer holds.
        wanted = {
            key: file
            for key, file in self.receipt.load().items()
            if not key[1].endswith(".partial") and (file.size or key[0] < self._declared)
        }
        own = self.receipt.files
        script_writes_to_store = "url" in (
            self._spec.arguments.get("train_url"),
            self._spec.arguments.get("result_url"),
        )

        def fetch(key: Key) -> None:
            path, file = self._path(key), wanted[key]
            self._workspace.before_restoring(path)
            try:
                version = version_at(file.url)
                storage.copy(file.url, path)
            except FileNotFoundError:
                own.pop(key, None)
                self._warn(f"{key[1]} is no longer in the store, so it was not restored.")
                return
            if structure_of(path, key[1]) is FileStructure.CUT_SHORT:
                path.unlink()
                own.pop(key, None)
                self._warn(f"{file.url} is cut short, so it was not restored.")
                return
            if file.executable:
                path.chmod(0o755)
            self._in_store[key] = _stamp(path)
            if key in own and own[key].url == file.url:  # A node can die between an upload and its receipt.
                fresh = {"size": path.stat().st_size, "sha256": file_sha256(path), "version": version}
                own[key] = file.model_copy(update=fresh)
                if script_writes_to_store and key[0] == 0 and is_model(key[1]):
                    self.receipt.keep_now(key)

        with ThreadPoolExecutor(_WORKERS) as pool:
            list(pool.map(fetch, wanted))
        self._restore_times(
            {key: file.modified for key, file in wanted.items() if file.modified and key in self._in_store}
        )
        return len(self._in_store)

    def _restore_times(self, times: Mapping[Key, float]) -> None:
        """Scripts take the newest file for the last checkpoint. Some go by ctime, so files are touched oldest first."""
        for position, key in enumerate(sorted(times, key=times.__getitem__)):
            if position >= len(times) - _NEWEST:
                time.sleep(_CLOCK_TICK)
            os.utime(self._path(key), (times[key], times[key]))
            self._in_store[key] = _stamp(self._path(key))

    def scan(self) -> dict[Key, Stamp]:
        """The declared outputs' files, and those that the last search found elsewhere."""
        listings = [list_output(top, self._workspace, self._warn) for top in self._folders[: self._declared]]
        paths = {(index, name): path for index, found in enumerate(listings) for name, path in found.files.items()}
        declared = set(paths.values())  # A link in an output may lead to a file that the search finds too.
        paths |= {key: path for key, path in self._collected.items() if path not in declared}
        self._paths = self._paths | paths
        self._unreadable = [text for found in listings for text in found.unreadable]
        stamps = {}
        for key, path in paths.items():
            with contextlib.suppress(FileNotFoundError):
                stamps[key] = _stamp(path)
        return stamps

    def _changed(self) -> dict[Key, Stamp]:
        return {key: stamp for key, stamp in self.scan().items() if self._in_store.get(key) != stamp}

    def _search(self, last: bool) -> None:
        """Look for results outside the declared outputs, and take as many as the bound allows."""
        assert self._collector
        known = {(index - self._declared, name): stamp.size for (index, name), stamp in self._in_store.copy().items()}
        collected: dict[Key, Path] = {}
        left_over, size = [], 0
        for found in self._collector.results(known, last):
            key = found.place + self._declared, found.name
            is_stored = self._in_store.get(key) == found.stamp
            if is_stored or (len(collected) < MOST_FILES and size + found.stamp.size <= MOST_BYTES):
                collected[key] = found.path
                size += found.stamp.size
            elif not self._collector.copies.was_uploaded(found.stamp):
                left_over.append(found)
        self._collected, self._past_the_bound = collected, left_over

    def _drop_stored_from_left_over(self) -> None:
        """A file past the bound is not lost if the script has also put it in an output."""
        contents = {(file.size, file.sha256) for file in self.receipt.files.values()}
        sizes = {size for size, _ in contents}
        self._past_the_bound = [
            found
            for found in self._past_the_bound
            if found.stamp.size not in sizes or (found.stamp.size, file_sha256(found.path)) not in contents
        ]

    def _unsaved(self) -> dict[Key, Path]:
        unsaved = {key: self._path(key) for key in (*self._changed(), *self._withheld)}
        return unsaved | {(found.place + self._declared, found.name): found.path for found in self._past_the_bound}

    def unsaved(self) -> list[str]:
        """At most as many paths as the bound allows files, since they go into the job's record."""
        paths = map(self._workspace.kept_at, sorted(self._unsaved().values())[:MOST_FILES])
        return [os.fsencode(path).decode(errors="backslashreplace") for path in paths]

    def _bound_error(self) -> str:
        if not self._past_the_bound:
            return ""
        return (
            f"the script's files outside the job's `outputs` are past the limit of {MOST_FILES:,} files and "
            f"{format_size(MOST_BYTES)}, among them {self._past_the_bound[0].path}. Add their folder to `outputs`, "
            "or write scratch files to /tmp"
        )

    def sync(self, writing_now: Callable[[], set[OpenFile]], interrupted: Callable[[float], bool]) -> None:
        """While the script runs. Each file is copied aside first, and sent only if it did not change meanwhile."""
        self._search(last=False)
        before = {key: stamp for key, stamp in self._changed().items() if not key[1].endswith(_TEMPORARY)}
        if not before or interrupted(min(1, self._spec.upload_interval / 2)):
            return
        writing = writing_now()

        def send(key: Key) -> None:
            path, stamp = self._path(key), before[key]
            # `open(path, "w")` empties a file before the file shows as open, which on a busy disk takes seconds.
            if not stamp.size and (key in self._in_store or is_model(key[1])):
                return
            growing = _is_growing(key) and not self._shrank(key, stamp)
            if growing and time.monotonic() < self._sent_at.get(key, 0) + stamp.size / _GROWING_BYTES_PER_SECOND:
                return
            with (
                contextlib.suppress(FileNotFoundError),
                tempfile.NamedTemporaryFile(dir=self._workspace.folder / "spool") as copy,
            ):
                if not growing and (self._is_among(key, stamp, writing) or _stamp(path) != stamp):
                    return
                if structure_of(path, key[1]) is FileStructure.CUT_SHORT:
                    return
                shutil.copyfile(path, copy.name)
                intact = os.path.getsize(copy.name) >= stamp.size if growing else _stamp(path) == stamp
                if intact and not interrupted(0):
                    self._store(key, key[1], Path(copy.name), stamp)
                    self._in_store[key], self._sent_at[key] = stamp, time.monotonic()

        self._send_all(send, before)
        self.error = self.error or self._bound_error()

    def finish(self, interruption: Interruption | None) -> None:
        """After the last process has gone. Leaves `error` empty only if every file and the receipt are stored."""
        self._search(last=True)
        if interruption is None and self._spec.nodes == 1:  # With more nodes, another may still fail and cause a retry.
            self._leave_out_uploaded()
        changed = self._changed()

        def send(key: Key) -> None:
            name, evidence = key[1], self._evidence(key, changed[key], interruption or Interruption())
            if not is_whole(evidence):
                name = f"{name}.partial"
                is_broken = evidence.structure is FileStructure.CUT_SHORT
                fault = "is cut short" if is_broken else "was being written when the script ended"
                self._warn(f"{key[1]} {fault}, so it is stored as {name}.")
            if evidence.structure is FileStructure.CUT_SHORT and is_model(key[1]):
                self.cut_short.append(key[1])
            self._store(key, name, self._path(key), changed[key])
            self._in_store[key] = changed[key]
            progress.advance(changed[key].size)

        with activity.waiting("upload", total=sum(stamp.size for stamp in changed.values())) as progress:
            self._send_all(send, changed, last=True)
        self._drop_stored_from_left_over()
        secret = [f"{name} holds one of the job's secrets" for _, name in sorted(self._withheld)]
        self.error = "; ".join(filter(None, [self.error, *self._unreadable[:3], *secret[:3], self._bound_error()]))

    def _leave_out_uploaded(self) -> None:
        """What a script that succeeded has put in a bucket itself needs no second copy, as no retry will want it."""
        assert self._collector
        for key, path in list(self._collected.items()):
            with contextlib.suppress(*STORE_ERRORS):
                if self._collector.copies.was_uploaded(_stamp(path)):
                    if key in self.receipt.files:
                        self.receipt.remove(key)
                    del self._collected[key]

    def _evidence(self, key: Key, stamp: Stamp, interruption: Interruption) -> Evidence:
        was_open = self._is_among(key, stamp, interruption.open_when_stopped)
        is_unchanged = interruption.files_before_stop.get(key) == stamp
        in_place = key in self._in_store and self._in_store[key].inode == stamp.inode
        return Evidence(
            structure=structure_of(self._path(key), key[1]),
            untouched_by_stop=is_unchanged and not was_open,
            open_when_killed=self._is_among(key, stamp, interruption.open_when_killed),
            is_log=_is_growing(key),
            is_empty_model=not stamp.size and is_model(key[1]),
            shrank_in_place=in_place and self._shrank(key, stamp),
            open_when_stopped=was_open,
            script_crashed=interruption.crashed,
        )

    def _is_among(self, key: Key, stamp: Stamp, open_files: set[OpenFile]) -> bool:
        path = self._path(key)
        if self._workspace.is_dataset(path):  # An overlay shows a changed file with the inode of the source's.
            return any(name == path.name for _, name in open_files)
        return (stamp.inode, path.name) in open_files

    def _shrank(self, key: Key, stamp: Stamp) -> bool:
        return key in self.receipt.files and stamp.size < self.receipt.files[key].size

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
                self._tidy_up()
                self._update_modes()
            self.receipt.save()
        except STORE_ERRORS as error:
            self.error = str(error)

    def _is_superseded(self) -> bool:
        try:
            return self._attempt.outcome() is not None
        except STORE_ERRORS:  # the outputs may be in another store, which is up
            return False

    def _store(self, key: Key, name: str, content: Path, stamp: Stamp) -> None:
        self._withheld.discard(key)
        if key[0] >= self._declared and self._secrets.are_in(content):
            self._warn(
                f"{key[1]} holds one of the job's secrets, so it is not stored. "
                "Keep the values of `secrets` out of the files that the script saves."
            )
            if is_checkpoint(key[1]):
                self._withheld.add(key)
            return
        is_executable = _is_executable(self._path(key))
        # Only logs are masked. Any other file in a declared output is a result, and is stored as the script wrote it.
        if not (_TEXT_LOG.search(key[1]) and self._secrets.are_in(content)):
            self.receipt.store((key[0], name), content, stamp, is_executable)
            return
        self._warn(f"{key[1]} holds one of the job's secrets, which is stored as ***.")
        with tempfile.NamedTemporaryFile(dir=self._workspace.folder / "spool") as masked:
            self._secrets.copy_masked(content, masked)
            self.receipt.store((key[0], name), Path(masked.name), stamp, is_executable)

    def _tidy_up(self) -> None:
        """A file that is gone here leaves the store only if its very content is there under another name."""
        present, files = self.scan(), self.receipt.files
        kept = {file.sha256 for key, file in files.items() if key in present and file.size}
        for key, file in list(files.items()):
            if key not in present and file.sha256 in kept:
                with contextlib.suppress(*STORE_ERRORS):
                    self.receipt.remove(key)
        shared = [key for key, file in files.items() if self.receipt.is_shared(file) and key in present]
        unchanged = [key for key in shared if files[key].modified == present[key].modified / 1e9]
        with ThreadPoolExecutor(_WORKERS) as pool:
            list(pool.map(lambda key: self.receipt.rescue(key, self._path(key)), unchanged))

    def _update_modes(self) -> None:
        """`chmod` changes no stamp, so one that came after a file's upload has gone unnoticed."""
        files = self.receipt.files
        for key in files.keys() & self._paths.keys():
            with contextlib.suppress(OSError):
                files[key] = files[key].model_copy(update={"executable": _is_executable(self._paths[key])})

    def _path(self, key: Key) -> Path:
        return self._paths.get(key) or self._folders[key[0]] / key[1]


def _stamp(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def _is_growing(key: Key) -> bool:
    """Logs stay open for the whole run, and any beginning of one is useful."""
    return key[1].endswith(_GROWING) or "events." in os.path.basename(key[1])
