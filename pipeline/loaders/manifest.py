"""`ManifestDataset`: a line of JSON for each image, with its place, its use and its labels."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_choice, check_class_indexing, check_type
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import FileSource, Table
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.dataset_folder import PICTURES, number_classes
from mslaunch.pipeline.formats.folders import MissingFolder, is_junk
from mslaunch.pipeline.formats.lines import bad_line, read_lines
from mslaunch.storage.base import urls
from mslaunch.storage.base.spans import Span
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.snapshots.take import snapshot

USAGES = ("train", "eval", "test", "inference")  # in the order in which they number the classes
IMAGE_SUFFIXES = (*PICTURES, ".gif", ".tif", ".tiff", ".jfif", ".jp2", ".ppm", ".pgm", ".pbm", ".pfm", ".avif")
IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"BM", b"GIF", b"II*\0", b"MM\0*")
EXAMPLE = '{"source": "a.jpg", "usage": "train", "annotation": [{"name": "cat"}]}'


def _entries(url: str, encoding: str) -> Iterator[tuple[int, str, str, list[str]]]:
    for number, line in read_lines(url, encoding):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            source, usage = entry["source"], entry["usage"].strip().lower()
            names = [annotation["name"] for annotation in entry.get("annotation") or ()]
            if not all(isinstance(text, str) and text.strip() for text in (source, *names)):
                raise TypeError("the source and each name must be text that is not empty")
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise bad_line(url, number, f"expected an object such as {EXAMPLE}, but {problem}.") from None
        if usage not in USAGES:
            raise bad_line(url, number, f"no dataset would read the usage {usage!r:.60}. Give one of {USAGES}.")
        if not is_junk(source.rpartition("/")[2]):
            yield number, source, usage, [name.strip() for name in names]


def _place(manifest: str, source: str) -> str:
    """The URL of an image. A relative path starts at the working folder, as in MindSpore, or else at the manifest's."""
    if source[0] == "/" or not urls.is_local(source) or (urls.is_local(manifest) and os.path.exists(source)):
        return urls.normalise(source)
    return urls.join(manifest.rpartition("/")[0] or "/", os.path.normpath(source))


def _is_image(url: str) -> bool:
    if url.lower().endswith(IMAGE_SUFFIXES):
        return True
    with operations.open(url, "rb") as file:
        return file.read(4).startswith(IMAGE_STARTS)


def _with_versions(places: list[str]) -> list[Span]:
    """The spans of these files. Their versions come from one listing of each bucket, not a request for each file."""
    buckets: dict[str, list[str]] = {}
    for url in places:
        if not urls.is_local(url):
            buckets.setdefault("/".join(url.split("/")[:3]), []).append(url)
    spans = {}
    for own in buckets.values():
        folder = max(own).rpartition("/")[0]
        first = min(own)  # a folder that holds the first and the last name holds them all
        while not first.startswith(f"{folder}/"):
            folder = folder.rpartition("/")[0]
        listed = snapshot(folder)
        for url in own:
            index = listed.find(url[len(folder) + 1 :])
            if index is None:
                raise MissingFolder(f"ManifestDataset: {url} does not exist. Upload it, or remove its line.")
            spans[url] = listed.spans([index])[0]
    return [spans.get(url) or Span(url) for url in places]


class Manifest(FileSource):
    columns = ("image", "label")

    def __init__(self, url: str, usage: str, numbers: Mapping[str, int] | None, encoding: str) -> None:
        rows = []
        classes: dict[str, set[str]] = {each: set() for each in USAGES}
        for number, source, own_usage, names in _entries(url, encoding):
            classes[own_usage].update(names)
            if own_usage != usage:
                continue
            place = _place(url, source)
            if not names and usage != "inference":
                raise bad_line(url, number, f"{source!r} has no label. Give it an annotation, or remove the line.")
            if not _is_image(place):
                raise bad_line(url, number, f"{source!r} is not an image. Correct its name, or remove the line.")
            wanted = [name for name in names if not numbers or name in numbers]
            if wanted or not names:
                rows.append((place, wanted))
        if not rows:
            condition = " and a label in class_indexing" if numbers else ""
            raise DataError(f"{url} has no image with the usage {usage!r}{condition}.")
        known = number_classes(*(classes[each] for each in USAGES[: USAGES.index(usage) + 1]))
        self._classes = dict(numbers or known)
        self.own_classes = number_classes({name for _, names in rows for name in names})  # of these rows alone
        self._class_count = len(self.own_classes if numbers else known)
        self._spans = _with_versions([place for place, _ in rows])
        self._labels = [[self._classes[name] for name in names] for _, names in rows]

    def __len__(self) -> int:
        return len(self._spans)

    def locate_chunk(self, indices: np.ndarray) -> list[Span]:
        return [self._spans[index] for index in indices.tolist()]

    def other_columns(self, indices: np.ndarray) -> Table:
        return [[np.array(self._labels[index], np.int32).squeeze() for index in indices.tolist()]]

    def labels(self, column: str) -> np.ndarray | None:
        return np.array([own[0] if own else -1 for own in self._labels]) if column == "label" else None

    def class_indexing(self) -> dict[str, Any]:
        return self._classes

    def num_classes(self) -> int:
        return self._class_count

    def fingerprint(self) -> str:
        names = [span.url.rpartition("/")[2] for span in self._spans]
        return hashlib.sha256(ascii((names, self._labels)).encode()).hexdigest()


class ManifestDataset(Loader):
    """Images listed in a file of JSON lines: `image` and `label`, an int32 or an array for an image with several.

    Each line needs an image, a usage ("train", "eval", "test" or "inference") and, except for "inference", a label.
    Unless `class_indexing` is given, the classes of "train" are numbered by name, and new ones of the other usages
    follow in that order. A relative `source` is looked for in the working folder, and then beside the manifest.
    """

    def __init__(
        self,
        dataset_file: str,
        usage: str = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        class_indexing: dict[str, int] | None = None,
        decode: bool = False,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        check_type("ManifestDataset: dataset_file", dataset_file, str, os.PathLike)
        check_choice("ManifestDataset: usage", str(usage).lower(), USAGES)
        check_class_indexing("ManifestDataset", class_indexing)
        url = urls.normalise(dataset_file)
        if not metadata.file_entry(url):
            raise MissingFolder(f"ManifestDataset: there is no file {url}.")
        source = Manifest(url, usage.lower(), class_indexing, encoding)
        if not class_indexing and not source.own_classes.items() <= source.class_indexing().items():
            self._version_1_arguments = f"class_indexing={source.own_classes}"
        super().__init__(source)
