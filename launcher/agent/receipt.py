"""What a node has stored, and storing more without destroying what another node, attempt or job stored."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from mslaunch import storage
from mslaunch.launcher.base.code_archive import file_sha256
from mslaunch.launcher.records.documents import Receipt, StoredFile
from mslaunch.launcher.records.record import Attempt
from mslaunch.launcher.records.replaced import relocated, replaced_url, version_at, version_of
from mslaunch.storage.status.journal import Stamp
from mslaunch.storage.stores.protocol import Entry

Key = tuple[int, str]  # the output's index, and the file's name in it


class NodeReceipt:
    def __init__(
        self, attempt: Attempt, node: int, nodes: int, urls: Sequence[str], warn: Callable[[str], None]
    ) -> None:
        self._record, self._node, self._nodes, self._urls, self._warn = attempt.record, node, nodes, urls, warn
        self.files: dict[Key, StoredFile] = {}
        self._replaced: dict[str, StoredFile] = {}
        self._owners: dict[str, int] = {}  # the output that has taken each URL
        self._written: set[str] = set()  # the URLs that this attempt has written
        self._inherited: set[str] = set()  # the URLs whose content is still, or starts with, an earlier attempt's
        self._saved: Receipt | None = None

    @property
    def content(self) -> Receipt:
        files = [file for _, file in sorted(self.files.copy().items())]
        return Receipt(files=files, replaced=list(self._replaced.copy().values()))

    def load(self) -> dict[Key, StoredFile]:
        """Take over from earlier attempts. Returns this node's files and node 0's, with the URLs that they have now."""
        own = self._record.receipt(self._node)
        shared = self._record.receipt(0).files if self._node else []
        self.files = {(file.output, file.name): file for file in own.files}
        self._replaced = {file.url: file for file in own.replaced}
        self._inherited = {file.url for file in own.files}
        self._owners = {file.url: file.output for file in (*shared, *own.files)}
        return {(file.output, file.name): file for file in relocated([*shared, *own.files])}

    def save(self) -> None:
        content = self.content
        if content != self._saved:
            self._record.put_receipt(self._node, content)
            self._saved = content

    def store(self, key: Key, path: Path, stamp: Stamp, executable: bool) -> None:
        key[1].encode()  # A name that is not text cannot be an object's key.
        earlier = self.files.get(key)
        file = StoredFile(
            output=key[0],
            name=key[1],
            url=earlier.url if earlier else self._destination(key),
            size=path.stat().st_size,
            sha256=file_sha256(path),
            modified=stamp.modified / 1e9,
            executable=executable,
        )
        version = version_at(file.url)
        ours = earlier if version and earlier and earlier.version == version else None
        if not ours or ours.sha256 != file.sha256:
            if ours and file.url in self._inherited and not _starts_with(path, ours):
                self._keep(ours)
            elif version and not ours:
                theirs = _describe(file)
                if theirs.sha256 != file.sha256:
                    self._keep(theirs)
            version = self._upload(path, file)
        self.files[key] = file.model_copy(update={"version": version})

    def is_shared(self, file: StoredFile) -> bool:
        """Whether another job may write to the same URL."""
        return os.path.basename(self._record.url) not in file.url

    def keep_now(self, key: Key) -> None:
        """For a script that writes to the store itself, and so gives no notice before it replaces a file."""
        file = self.files[key]
        if file.url in self._inherited and version_at(file.url) == file.version:
            self._keep(file)

    def rescue(self, key: Key, path: Path) -> None:
        """A job that runs beside this one may replace a file that it saw no sign of when it looked."""
        file = self.files[key]
        is_replaced = file.url in self._written and version_at(file.url) not in (file.version, None)
        # The checksums differ for a log that was stored with its secrets masked.
        if is_replaced and not version_at(replaced_url(file)) and file_sha256(path) == file.sha256:
            storage.copy(path, replaced_url(file))

    def remove(self, key: Key) -> None:
        file = self.files[key]
        if version_at(file.url) == file.version:
            storage.remove(file.url)
        del self.files[key]

    def _upload(self, path: Path, file: StoredFile) -> str | None:
        """Returns the stored version. If another job's has replaced it at once, there is none, and a copy is kept."""
        report = storage.copy(path, file.url)
        self._written.add(file.url)
        version = version_at(file.url)
        # Most stores give the checksum as the ETag, which shows at no cost that this version is ours.
        is_proven = any(version == version_of(Entry(sent.key, sent.size, sent.checksum)) for sent in report.copied)
        if version and not is_proven and self.is_shared(file) and not _is_stored(path, file):
            storage.copy(path, replaced_url(file))
            return None
        return version

    def _keep(self, old: StoredFile) -> None:
        kept = old.model_copy(update={"url": replaced_url(old), "version": None})
        storage.copy(old.url, kept.url)
        self._replaced[kept.url] = kept
        self._inherited.discard(old.url)

    def _destination(self, key: Key) -> str:
        base, name = self._urls[key[0]], key[1]
        if self._owners.setdefault(f"{base}/{name}", key[0]) != key[0]:
            base = f"{base}/output-{key[0]}"
            self._warn(f"Another output also has {name}, so this one is stored in {base}.")
        if self._nodes == 1 or self._record.claim(f"{base}/{name}", self._node):
            return f"{base}/{name}"
        self._warn(f"Another node also writes {name}, so node {self._node}'s is stored as node-{self._node}/{name}.")
        return f"{base}/node-{self._node}/{name}"


def _starts_with(path: Path, earlier: StoredFile) -> bool:
    """Nothing of an earlier attempt's log is lost when this attempt adds to it."""
    with path.open("rb") as file:
        return _sha256(file, earlier.size) == earlier.sha256


def _is_stored(path: Path, file: StoredFile) -> bool:
    """The file is read back only from a store that keeps no checksum of it."""
    return bool(storage.copy(path, file.url, dry_run=True).unchanged) or _describe(file).sha256 == file.sha256


def _describe(successor: StoredFile) -> StoredFile:
    """The file that someone else has stored at its URL."""
    with storage.open(successor.url, "rb") as file:
        size = file.seek(0, 2)
        file.seek(0)
        found = {"size": size, "sha256": _sha256(file, size), "modified": None}
    return successor.model_copy(update=found)


def _sha256(file: IO[bytes], size: int) -> str:
    digest = hashlib.sha256()
    while size and (block := file.read(min(size, 1 << 20))):
        digest.update(block)
        size -= len(block)
    return digest.hexdigest()
