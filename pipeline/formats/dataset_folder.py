"""A published dataset's folder: finds its files, and says what was expected when they are not there."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import translate
from itertools import islice
from typing import Any, TypeVar

from mslaunch import storage
from mslaunch.pipeline.base.checks import check_choice, check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.annotations import damaged, parse_lines
from mslaunch.pipeline.formats.folders import MissingFolder, has_junk, is_junk
from mslaunch.pipeline.formats.lines import read_lines
from mslaunch.storage.base.spans import Span
from mslaunch.storage.base.urls import as_prefix, normalise
from mslaunch.storage.errors import IsFolder
from mslaunch.storage.files import span_reader
from mslaunch.storage.snapshots.snapshot import Snapshot
from mslaunch.storage.snapshots.take import snapshot

ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z")
NAMES_SHOWN = 8
FOLDERS_SEARCHED = 32
FOLDERS_FOLLOWED = 2
PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")

Row = TypeVar("Row")


def choose(name: str, value: Any, default: Any, choices: Any) -> Any:
    """Check an argument such as `usage` against its choices, and return it. None means `default`."""
    value = default if value is None else value
    check_type(name, value, type(next(iter(choices))))
    check_choice(name, value, list(choices))
    return value


def within(below: str, name: str) -> str:
    return f"{below}/{name}" if below else name


def folder_by_folder(name: str) -> str:
    """A sort key by which "a/" comes before "a-b/"."""
    return name.replace("/", "\0")


def number_classes(*parts: Iterable[str]) -> dict[str, int]:
    """Number the first part's classes by name, then those that each later part adds. So all parts agree."""
    names = dict.fromkeys(name for part in parts for name in sorted(part))
    return {name: number for number, name in enumerate(names)}


def _matcher(pattern: str) -> Callable[[str], Any]:
    """Match names against a glob. A picture suffix in it matches every picture suffix, in any letter case."""
    stem, suffix = os.path.splitext(pattern)
    if suffix not in PICTURES:
        return re.compile(translate(pattern)).match
    match = re.compile(translate(f"{stem}.*")).match
    return lambda name: name.lower().endswith(PICTURES) and match(name)


class Folder:
    """Names are relative to it and use "/". Only what a loader asks about is listed."""

    def __init__(self, who: str, url: Any) -> None:
        check_type(f"{who}: dataset_dir", url, str, os.PathLike)
        self.who, self.url = who, normalise(url)
        self._listings: dict[str, Snapshot] = {}

    @classmethod
    def around(cls, who: str, annotation_file: Any) -> tuple[Folder, str]:
        """The folder that holds a file, and the file's name in it."""
        check_type(f"{who}: annotation_file", annotation_file, str, os.PathLike)
        parent, _, name = normalise(annotation_file).rpartition("/")
        return cls(who, parent or "/"), name

    def path(self, name: str) -> str:
        return as_prefix(self.url) + name if name else self.url

    def names(self, below: str = "") -> list[str]:
        """One level, in order, without junk. A folder's name ends in a slash."""
        try:
            keys = [entry.key for entry in storage.ls(as_prefix(self.path(below)))]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted((key for key in keys if not is_junk(key.rstrip("/"))), key=lambda key: key.rstrip("/"))

    def listing(self, below: str, expected: str = "*") -> Snapshot:
        if below not in self._listings:
            try:
                self._listings[below] = snapshot(self.path(below))
            except (FileNotFoundError, NotADirectoryError):
                raise self.missing(within(below, expected)) from None
        return self._listings[below]

    def walk(self, below: str, pattern: str) -> list[str]:
        """The files under `below` that match the glob at its own depth, relative to `below` and sorted by folder."""
        match, depth = _matcher(pattern), pattern.count("/")
        found = [key for key in self.listing(below, pattern).keys if key.count("/") == depth and match(key)]
        found = [key for key in found if not has_junk(key)]
        if not found:
            raise self.missing(within(below, pattern))
        return sorted(found, key=folder_by_folder)

    def find(self, name: str) -> Span | None:
        try:
            return span_reader.locate_file(self.path(name))
        except (FileNotFoundError, IsFolder):
            return None

    def file(self, *names: str) -> Span:
        """The first of `names` that is there."""
        for name in names:
            span = self.find(name)
            if span:
                return span
        raise self.missing(*names)

    def read(self, name: str) -> bytes:
        return span_reader.read([self.file(name)])[0]

    def parts(self, names: Sequence[str]) -> Sequence[str]:
        """Check that the file of each of these parts of the dataset exists, and return the names."""
        self.check_parts({name: bool(self.find(name)) for name in names})
        return names

    def check_parts(self, is_there: Mapping[str, bool]) -> None:
        """Raise if a part is missing, because the dataset would silently be smaller without it."""
        absent = [name for name, there in is_there.items() if not there]
        if absent and len(absent) == len(is_there):
            raise self.missing(*absent)
        if absent:
            raise MissingFolder(
                f"{self.who}: {self.url} lacks {', '.join(absent)}. Add what is missing, or choose a part that is "
                "there with `usage`."
            )

    def text_file(self, name: str) -> str:
        """The URL of a text file. An empty file is refused, since a failed download leaves one."""
        span = self.file(name)
        if span.version and not span.version.size:
            raise damaged(span.url, "lines of text", "an empty file")
        return span.url

    def lines(self, name: str, keep_empty: bool = False) -> Iterator[tuple[int, str]]:
        return read_lines(self.text_file(name), keep_empty=keep_empty)

    def rows(self, name: str, expected: str, parse: Callable[[str], Row], skip: int = 0) -> Iterator[Row]:
        """`parse` of each line that is not blank, after the first `skip` of them."""
        return parse_lines(self.path(name), islice(self.lines(name), skip, None), expected, parse)

    def missing(self, *expected: str) -> DataError:
        wanted, found = " or ".join(expected), self.names()
        if not found:
            return MissingFolder(f"{self.who}: expected {wanted} in {self.url}, which is empty or is not a folder.")
        # Show the deepest folder that is as expected, since that is where the layout goes astray.
        below = ""
        for part in expected[0].split("/")[:-1]:
            if f"{part}/" not in found:
                break
            below += f"{part}/"
            found = self.names(below)
        shown = ", ".join(below + name for name in found[:NAMES_SHOWN]) or f"nothing in {below}"
        more = f" and {len(found) - NAMES_SHOWN} more" if len(found) > NAMES_SHOWN else ""
        advice = self._advice(expected)
        return MissingFolder(f"{self.who}: expected {wanted} in {self.url}; found {shown}{more}. {advice}")

    def _advice(self, expected: Sequence[str]) -> str:
        names = self.names()
        deeper = islice((name for name in names if name.endswith("/")), FOLDERS_SEARCHED)
        fitting = [self.path(name[:-1]) for name in deeper if any(self._holds(name, each) for each in expected)]
        if fitting:
            return f"The dataset is one level deeper: give {' or '.join(fitting[:3])}."
        archives = [name for name in names if name.endswith(ARCHIVES)]
        if archives:
            return f"If it is in {archives[0]}, unpack that first."
        return "Check the folder, and the arguments that choose a part of the dataset."

    def _holds(self, below: str, pattern: str) -> bool:
        """Whether a file under `below` matches. Only a few folders are searched, so that a huge tree stays quick."""
        first, slash, rest = pattern.partition("/")
        names = (name for name in self.names(below) if name.endswith("/") == bool(slash))
        found = filter(_matcher(first + slash), names)
        return any(not rest or self._holds(below + name, rest) for name in islice(found, FOLDERS_FOLLOWED))
