"""`ImageFolderDataset`: a folder of files for each class."""

from __future__ import annotations

import hashlib
import os
import warnings
from array import array
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_callable, check_class_indexing, check_type
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import FileSource, Source, Table
from mslaunch.pipeline.errors import DataError, PipelineWarning
from mslaunch.pipeline.formats.folders import has_junk, is_junk, list_folder
from mslaunch.storage.base.spans import Span
from mslaunch.storage.snapshots.snapshot import Snapshot

RENUMBERED = " MindSpore would have counted such a folder as a class, and numbered the classes differently."


class ClassFolders(FileSource):
    columns = ("image", "label")

    def __init__(self, files: Snapshot, extensions: Sequence[str] = (), numbers: Mapping[str, int] | None = None):
        self._files = files
        folders = sorted((name for name in files.folders if "/" not in name), key=os.fsencode)
        classes = [name for name in folders if not is_junk(name)]
        self._classes = dict(numbers) if numbers else {name: number for number, name in enumerate(classes)}
        self._rows, self._labels, junk = self._scan(tuple(extensions))
        hidden = [] if numbers else [name for name in folders if is_junk(name)]
        if not len(self._rows):
            raise DataError(_nothing_found(files, classes, extensions, numbers))
        if hidden or junk:
            skipped = hidden + junk
            message = f"skipped {len(skipped)} hidden or junk files and folders, such as {skipped[0]!r}."
            if hidden and any(folders.index(name) != number for name, number in self._classes.items()):
                message += RENUMBERED
            warnings.warn(f"{files.url}: {message}", PipelineWarning, stacklevel=4)
        filled = set(np.unique(self._labels).tolist())
        empty = [name for name, number in self._classes.items() if number not in filled]
        if empty:
            message = f"{len(empty)} classes have no files, such as {empty[0]!r}. They keep their numbers."
            warnings.warn(f"{files.url}: {message}", PipelineWarning, stacklevel=4)

    def _scan(self, extensions: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray, list[str]]:
        rows, labels, junk = array("q"), array("i"), []
        for row, key in enumerate(self._files.keys):
            folder, _, name = key.partition("/")
            if not name or folder not in self._classes:
                continue
            if is_junk(name) or ("/" in name and has_junk(name)):
                junk.append(key)
            elif extensions and not name.endswith(extensions):
                continue
            elif "/" in name:
                raise DataError(
                    f"{self._files.url}: the class folder {folder!r} has another folder in it ({key}). Give the folder "
                    f"that holds one folder of images for each class; perhaps that is {self._files.url}/{folder}."
                )
            else:
                rows.append(row)
                labels.append(self._classes[folder])
        found, numbers = np.array(rows, np.int64), np.array(labels, np.int32)
        # Sort the rows by class name: a listing has "a-b/" before "a/", but the class "a" comes before "a-b".
        keys = self._files.keys
        starts = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1)) if len(found) else found
        runs = sorted(np.split(np.arange(len(found)), starts[1:]), key=lambda run: _class_of(keys, found[run[:1]]))
        order = np.concatenate(runs)
        return found[order], numbers[order], junk

    def __len__(self) -> int:
        return len(self._rows)

    def locate_chunk(self, indices: np.ndarray) -> list[Span]:
        return self._files.spans(self._rows[indices].tolist())

    def other_columns(self, indices: np.ndarray) -> Table:
        return [self._labels[indices]]

    def labels(self, column: str) -> np.ndarray | None:
        return self._labels if column == "label" else None

    def class_indexing(self) -> dict[str, Any]:
        return self._classes

    def fingerprint(self) -> str:
        """Hash only the rows, so that a junk file that appears later does not invalidate a saved state."""
        digest, keys = hashlib.sha256(self._labels.tobytes()), self._files.keys
        for row in self._rows[:: max(1, len(self) // 16384)].tolist():
            digest.update(os.fsencode(keys[row]) + b"\0")
        return digest.hexdigest()


def _class_of(keys: Sequence[str], first: np.ndarray) -> bytes:
    return os.fsencode(keys[int(first[0])].partition("/")[0]) if len(first) else b""


def _nothing_found(files: Snapshot, classes: list[str], extensions: Sequence[str], numbers: Any) -> str:
    if not classes:
        return f"{files.url} has no class folders, and {len(files.keys)} files. Give each class a folder of its images."
    if numbers and not set(numbers) & set(classes):
        return f"{files.url} has none of the folders in class_indexing. It has {classes[:5]}."
    wanted = f" that end in {list(extensions)} (with the dot; case counts)" if extensions else ""
    return f"{files.url}: its {len(classes)} class folders hold no files{wanted}."


class Decrypted(Source):
    """A source whose files a user's function reads, given each one's path."""

    def __init__(self, files: Source, decrypt: Callable[[str], bytes]) -> None:
        self._files, self._decrypt = files, decrypt
        self.columns = files.columns
        for name in ("labels", "class_indexing", "fingerprint", "describe"):
            setattr(self, name, getattr(files, name))

    def __len__(self) -> int:
        return len(self._files)

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        spans = self._files.locate_chunk(indices)
        return self._files.parse_chunk(indices, [self._decrypt(span.url) for span in spans])


def decrypted(who: str, source: Source, decrypt: Callable[[str], bytes] | None) -> Source:
    if decrypt is None:
        return source
    check_callable(f"{who}: decrypt", decrypt)
    return Decrypted(source, decrypt)


class ImageFolderDataset(Loader):
    """Images in one folder for each class: `image` and `label`, the folder's number in order of name.

    `extensions` keeps only files with these endings, such as `[".jpg"]`.

        ds.ImageFolderDataset("s3://data/imagenet/train", decode=True, num_shards=8, shard_id=0)
    """

    def __init__(
        self,
        dataset_dir: str,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        extensions: list[str] | None = None,
        class_indexing: dict[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        check_type("ImageFolderDataset: extensions", extensions or [], list, tuple)
        check_class_indexing("ImageFolderDataset", class_indexing)
        folders = ClassFolders(list_folder("ImageFolderDataset", dataset_dir), extensions or (), class_indexing)
        super().__init__(decrypted("ImageFolderDataset", folders, decrypt))


ImageFolderDatasetV2 = ImageFolderDataset  # its name in MindSpore 0.x
