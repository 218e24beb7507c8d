"""Notes the transfers that fail inside a job, where a script that swallows the error cannot hide them.

Each is a file in the folder that MSLAUNCH_JOURNAL names. An upload is noted before it starts, so one that is cut off
counts too. A note ends when the same transfer succeeds, or when each of its files has been stored some other way.
The local files of each finished copy are listed too, so that the job can tell downloads from the script's results.
"""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mslaunch.storage.base import disk
from mslaunch.storage.base.locks import digest, locks_in
from mslaunch.storage.base.urls import Location, as_prefix, below, is_local, normalise

VARIABLE = "MSLAUNCH_JOURNAL"
MOST_DOWNLOADS = 100  # these are only shown, so a script that fails thousands need not fill the folder
_COPIES = "copies"
_FILES_A_LINE = 1000


class Failure(NamedTuple):
    source: str  # "" for data that the script wrote straight to the destination
    destination: str  # "" for data that it read
    error: str
    is_upload: bool


class Stamp(NamedTuple):
    """One version of a local file, under whatever path it is seen."""

    inode: int
    size: int
    modified: int


def stamp_of(path: Location) -> Stamp | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return Stamp(found.st_ino, found.st_size, found.st_mtime_ns)


class Copy(NamedTuple):
    """A finished copy, or a part of a large one. `sent` and `received` are the local files at its two ends."""

    source: str
    destination: str
    sent: list[Stamp]
    received: list[Stamp]


class Copies:
    """Reads the list of copies while it grows."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._position = folder, 0

    def new(self) -> Iterator[Copy]:
        with contextlib.suppress(FileNotFoundError), open(self._folder / _COPIES, "rb") as lines:
            lines.seek(self._position)
            for line in lines:
                if not line.endswith(b"\n"):
                    return
                self._position += len(line)
                with contextlib.suppress(ValueError):  # A kill or a full disk has cut the line short.
                    source, destination, *ends = json.loads(line)
                    yield Copy(source, destination, *([Stamp(*stamp) for stamp in end] for end in ends))

    def unfinished(self) -> Iterator[str]:
        """The local destinations of the copies that are under way."""
        for link in self._folder.glob("filling-*"):
            with contextlib.suppress(FileNotFoundError):
                yield os.readlink(link)


@contextlib.contextmanager
def watching(source: Location, destination: Location, only: Callable[[str], bool] | None = None) -> Iterator[list[str]]:
    """Record one transfer, of the keys that `only` picks. Append each stored file's URL to the yielded list."""
    arrived: list[str] = []
    folder = os.environ.get(VARIABLE)
    if not folder or not os.path.isdir(folder):
        yield arrived
        return
    origin, target = (normalise(url) if os.fspath(url) else "" for url in (source, destination))
    is_upload = not is_local(target)
    if os.fspath(destination).endswith("/") and os.path.isfile(origin):
        target = f"{target}/{os.path.basename(origin)}"
    keys = [key for key in _files_in(origin) if only(key)] if only and is_upload else None
    path = Path(folder, f"{'up' if is_upload else 'down'}-{digest(repr((origin, _as_s3(target), keys)))}.json")
    note = {"source": origin, "destination": target, "keys": keys, "arrived": []}
    if is_upload:
        _save(path, {**note, "error": "its process ended before the upload had finished"})
    filling = Path(folder, f"filling-{path.stem}")
    if origin and target and not is_upload:
        with contextlib.suppress(OSError):
            filling.symlink_to(target)
    try:
        yield arrived
    except BaseException as error:
        if is_upload or len(list(Path(folder).glob("down-*"))) < MOST_DOWNLOADS:
            _save(path, {**note, "error": str(error) or type(error).__name__})
        raise
    else:
        _drop(path)
    finally:
        with contextlib.suppress(OSError):
            _credit(Path(folder), arrived)
            _list_copies(Path(folder), origin, target, arrived)
            filling.unlink(missing_ok=True)


def note_unclosed(url: str) -> None:
    """A file has data that only `close` will store. It counts as a failed upload until stored or forgotten."""
    path = _unclosed_note(url)
    if path:
        _save(path, {"source": "", "destination": url, "keys": None, "arrived": [], "error": "it was never closed"})


def forget_unclosed(url: str) -> None:
    path = _unclosed_note(url)
    if path:
        _drop(path)


def _unclosed_note(url: str) -> Path | None:
    folder = os.environ.get(VARIABLE)
    return Path(folder, f"up-unclosed-{digest(_as_s3(url))}.json") if folder and os.path.isdir(folder) else None


def unresolved(folder: Location, stored: Iterable[str] = ()) -> list[Failure]:
    """The transfers that failed and never succeeded later. `stored` are URLs written since, outside the script."""
    in_place, failures = set(map(_as_s3, stored)), []
    for path, note in _notes(Path(folder)):
        source, target = note["source"], _as_s3(note["destination"])
        wanted = {as_prefix(target) + key for key in note["keys"] or _files_in(source)} or {target}
        if wanted.difference(in_place, note["arrived"]):
            failures.append(Failure(source, note["destination"], note["error"], path.name.startswith("up")))
    return sorted(failures)


def _list_copies(folder: Path, origin: str, target: str, arrived: list[str]) -> None:
    is_folder = os.path.isdir(origin)
    for start in range(0, len(arrived) if origin else 0, _FILES_A_LINE):
        urls = arrived[start : start + _FILES_A_LINE]
        sources = [as_prefix(origin) + url.removeprefix(as_prefix(target)) for url in urls] if is_folder else [origin]
        ends = [list(filter(None, map(stamp_of, filter(is_local, end)))) for end in (sources, urls)]
        with open(folder / _COPIES, "ab", buffering=0) as lines:  # One write keeps the ranks' lines apart.
            lines.write(json.dumps([origin, target, *ends]).encode() + b"\n")


def _as_s3(url: str) -> str:
    return "s3" + url[3:] if url.startswith("obs://") else url


def _files_in(source: str) -> list[str]:
    return [key for key in disk.walk(source) if not key.endswith("/")] if os.path.isdir(source) else []


def _notes(folder: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    for path in folder.glob("*.json"):
        try:
            yield path, json.loads(path.read_bytes())
        except FileNotFoundError:  # The transfer has just succeeded.
            pass


def _credit(folder: Path, arrived: list[str]) -> None:
    """Count files that are now in place towards the transfers that failed to put them there."""
    urls = set(map(_as_s3, arrived))
    for path, note in _notes(folder) if urls else ():
        target = _as_s3(note["destination"])
        inside = {url for url in urls if target and below(url, target)}
        if target in urls:
            _drop(path)
        elif inside:
            with _locked(folder), contextlib.suppress(FileNotFoundError):
                note = json.loads(path.read_bytes())
                _write(path, {**note, "arrived": sorted(inside.union(note["arrived"]))})


def _locked(folder: Path) -> contextlib.AbstractContextManager[None]:
    return locks_in(str(folder)).hold("journal", "the journal of transfers", briefly=True)


def _save(path: Path, note: dict[str, Any]) -> None:
    with contextlib.suppress(OSError), _locked(path.parent):  # a full disk must not stop the upload that would free it
        _write(path, note)


def _drop(path: Path) -> None:
    if path.exists():
        with _locked(path.parent):  # Without the lock, `_credit` could write the note again.
            path.unlink(missing_ok=True)


def _write(path: Path, note: dict[str, Any]) -> None:
    draft = path.with_name("draft")
    draft.write_text(json.dumps(note))
    draft.replace(path)
