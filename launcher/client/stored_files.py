"""The files that `job://ID/PATH` names: those of the job's receipts, each found where its content is now."""

from __future__ import annotations

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from mslaunch import storage
from mslaunch.backports import strict_zip
from mslaunch.launcher.records.documents import StoredFile, Submission
from mslaunch.launcher.records.record import Record
from mslaunch.launcher.records.replaced import replaced_url, version_of
from mslaunch.launcher.spec import JOB_SCHEME
from mslaunch.storage.base.urls import below, is_local, path_for, within
from mslaunch.storage.errors import BadSetting, Changed, NotFound
from mslaunch.storage.files import metadata
from mslaunch.storage.stores.protocol import Entry

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Names = dict[str, StoredFile]
_NAMES_SHOWN = 8


class Located(NamedTuple):
    """A stored file, the URL that has its content now, and what the store said of that URL when it was checked."""

    file: StoredFile
    url: str
    entry: Entry


def for_each_file(work: Callable[[str, _Item], _Result], files: Mapping[str, _Item]) -> dict[str, _Result]:
    with ThreadPoolExecutor(16) as pool:
        return dict(strict_zip(files, list(pool.map(work, files, files.values()))))


class Selection:
    """`files` has the stored files at `path` by their names within it, in byte order. One file has its own name."""

    def __init__(self, job: Submission, record: Record, path: str) -> None:
        self._job_id, self.endpoint = job.id, record.endpoint
        self.url = f"{JOB_SCHEME}{job.id}/{path}"
        found = self._choose(_by_output(job, record), path)
        self.is_file = "" in found
        if self.is_file:
            found = {posixpath.basename(path): found[""]}
        for name in found:
            path_for(self.url, name)  # A record is somebody else's text, and its names become paths here.
        self.files = dict(sorted(found.items()))

    def _choose(self, outputs: dict[int, _Names], path: str) -> _Names:
        """The outputs appear as one folder, unless they have names in common. `output-N/` picks one in any case."""
        parts = {index: _inside(names, path) for index, names in outputs.items()}
        merged = {name: file for part in parts.values() for name, file in part.items()}
        is_clear = len(merged) == sum(map(len, parts.values())) and merged.keys().isdisjoint(_folders(merged))
        if merged and is_clear:
            return merged
        if merged and path:
            choices = [f"{JOB_SCHEME}{self._job_id}/output-{index}/{path}" for index, part in parts.items() if part]
            raise BadSetting(f"{self.url} is in several of the job's outputs. Write {' or '.join(choices)}.")
        numbered = {f"output-{index}/{name}": file for index, names in outputs.items() for name, file in names.items()}
        found = _inside(numbered, path)
        if not found and path:
            tops = sorted({"".join(name.partition("/")[:2]) for names in outputs.values() for name in names})
            has = ", ".join(map(repr, tops[:_NAMES_SHOWN])) + (" and more" if len(tops) > _NAMES_SHOWN else "")
            raise NotFound(f"Job {self._job_id} has stored no {path!r}. It has {has or 'no files'}.")
        return found

    def locate(self, read_disk: bool) -> dict[str, Located]:
        """Find every file, or raise. A file is read and hashed unless it still has the version in its receipt.

        A local file's version is only its size and time, which an edit can keep. So `read_disk` hashes those anyway.
        """
        return for_each_file(lambda _, file: self._locate(file, read_disk), self.files)

    def _locate(self, file: StoredFile, read_disk: bool) -> Located:
        exists = False
        for url in (file.url, replaced_url(file)):
            entry = metadata.file_entry(url, endpoint=self.endpoint)
            exists |= entry is not None
            if entry is None or entry.size != file.size:
                continue
            found = Located(file, url, entry)
            if version_of(entry) == file.version and not (read_disk and is_local(url)):
                return found
            if sha256_at(url, self.endpoint) == file.sha256 and self.is_unchanged(found):
                return found
        if exists:
            raise self.changed(file)
        where = " It may be on another machine's disk." if is_local(file.url) else ""
        raise NotFound(
            f"{file.url} is gone since job {self._job_id} stored it.{where} Put it back, or run that job again."
        )

    def is_unchanged(self, found: Located) -> bool:
        return metadata.file_entry(found.url, endpoint=self.endpoint) == found.entry

    def changed(self, file: StoredFile) -> Changed:
        return Changed(
            f"{file.url} has changed since job {self._job_id} stored it. "
            "To use it as it is now, name it by that URL in place of job://."
        )


def _by_output(job: Submission, record: Record) -> dict[int, _Names]:
    """Each output's files, named as they lie below its URL. What was collected elsewhere lies in the first output."""
    urls = [output.url for output in job.spec.outputs]
    outputs: dict[int, _Names] = defaultdict(dict)
    for receipt in record.receipts():
        for file in receipt.files:
            url = urls[file.output if file.output < len(urls) else 0]
            outputs[urls.index(url)][below(file.url, url) or file.name] = file
    return dict(sorted(outputs.items()))


def _inside(names: _Names, path: str) -> _Names:
    return {name[len(path) :].lstrip("/"): file for name, file in names.items() if not path or within(name, path)}


def _folders(names: _Names) -> set[str]:
    folders = set()
    for name in names:
        while name:
            name = name.rpartition("/")[0]
            folders.add(name)
    return folders


def sha256_at(url: str, endpoint: str | None) -> str:
    digest = hashlib.sha256()
    with storage.open(url, "rb", endpoint=endpoint) as content:
        for block in iter(lambda: content.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()
