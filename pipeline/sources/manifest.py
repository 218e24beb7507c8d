"""`ManifestDataset`: a line of JSON for each image, with its place, its use and its labels."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from mslaunch.pipeline.checks import check_choice, check_class_indexing, check_type
from mslaunch.pipeline.engine.source import FileSource, Table
from mslaunch.pipeline.errors import DataError, warn
from mslaunch.pipeline.loader import Loader
from mslaunch.pipeline.sources.folders import MissingFolder
from mslaunch.pipeline.sources.lines import bad_line, read_lines
from mslaunch.storage import files, urls
from mslaunch.storage.snapshot import snapshot
from mslaunch.storage.spans import Span

USAGES = ("train", "eval", "inference")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff")
IMAGE_STARTS = (b"\xff\xd8\xff", b"\x89PNG", b"BM", b"GIF")
EXAMPLE = '{"source": "a.jpg", "usage": "train", "annotation": [{"name": "cat"}]}'


def _entries(url: str, encoding: str) -> Iterator[tuple[str, str, list[str]]]:
    for number, line in read_lines(url, encoding):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            source, usage = entry["source"], entry["usage"].strip().lower()
            names = [annotation["name"] for annotation in entry.get("annotation") or ()]
            if not source or not all(isinstance(text, str) for text in (source, *names)):
                raise TypeError("the source and each name must be text")
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise bad_line(url, number, f"expected an object such as {EXAMPLE}, but {problem}.") from None
        yield source, usage, names


def _place(manifest: str, source: str) -> str:
    """MindSpore takes a relative path from the working folder. If it is not there, it starts at the manifest's."""
    if source[0] == "/" or not urls.is_local(source) or (urls.is_local(manifest) and os.path.exists(source)):
        return urls.normalise(source)
    return urls.join(manifest.rpartition("/")[0] or "/", os.path.normpath(source))


def _is_image(url: str) -> bool:
    if url.lower().endswith(IMAGE_SUFFIXES):
        return True
    with files.open(url, "rb") as file:
        return file.read(4).startswith(IMAGE_STARTS)


def _with_versions(places: list[str]) -> list[Span]:
    """One listing for each bucket, in place of a request for each file."""
    buckets: dict[str, list[str]] = {}
    for url in places:
        if not urls.is_local(url):
            buckets.setdefault("/".join(url.split("/")[:3]), []).append(url)
    spans = {}
    for own in buckets.values():
        folder = max(own).rpartition("/")[0]
        first = min(own)  # what the first and the last share, all do
        while not first.startswith(f"{folder}/"):
            folder = folder.rpartition("/")[0]
        listed = snapshot(folder)
        for url in own:
            if (index := listed.find(url[len(folder) + 1 :])) is None:
                raise MissingFolder(f"ManifestDataset: {url} does not exist. Upload it, or remove its line.")
            spans[url] = listed.spans([index])[0]
    return [spans.get(url) or Span(url) for url in places]


class Manifest(FileSource):
    columns = ("image", "label")

    def __init__(self, url: str, usage: str, numbers: Mapping[str, int] | None, encoding: str) -> None:
        rows, left_out, every_name, odd_usages = [], [], set(), set()
        for source, own_usage, names in _entries(url, encoding):
            every_name.update(names)
            if own_usage not in USAGES:
                odd_usages.add(own_usage)
            if own_usage != usage:
                continue
            if not names or not _is_image(place := _place(url, source)):
                left_out.append(source)
            elif names := [name for name in names if not numbers or name in numbers]:
                rows.append((place, names))
        if odd_usages:
            warn(f"{url}: lines with a usage such as {min(odd_usages)!r} are never read. The usages are {USAGES}.")
        if not rows:
            raise DataError(
                f"{url} has no image with the usage {usage!r} and a label{' in class_indexing' * bool(numbers)}."
            )
        if left_out:
            warn(f"{url}: left out {len(left_out)} files that have no label or are no images, such as {left_out[0]!r}.")
        self._used = sorted({name for _, names in rows for name in names})
        self._classes = dict(numbers or {name: number for number, name in enumerate(self._used)})
        if not numbers and sorted(every_name)[: len(self._used)] != self._used:
            warn(f"{url}: {usage!r} lacks some classes, so other usages' labels may differ. Pass class_indexing.")
        self._spans = _with_versions([place for place, _ in rows])
        self._labels = [[self._classes[name] for name in names] for _, names in rows]

    def __len__(self) -> int:
        return len(self._spans)

    def locate_chunk(self, indices: np.ndarray) -> list[Span]:
        return [self._spans[index] for index in indices.tolist()]

    def other_columns(self, indices: np.ndarray) -> Table:
        return [[np.array(self._labels[index], np.int32).squeeze() for index in indices.tolist()]]

    def labels(self, column: str) -> np.ndarray | None:
        return np.array([own[0] for own in self._labels]) if column == "label" else None

    def class_indexing(self) -> dict[str, Any]:
        return self._classes

    def num_classes(self) -> int:
        return len(self._used)

    def fingerprint(self) -> str:
        names = [span.url.rpartition("/")[2] for span in self._spans]
        return hashlib.sha256(ascii((names, self._labels)).encode()).hexdigest()


class ManifestDataset(Loader):
    """Columns `image` and `label`: an int32, or an array of them for an image that has several."""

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
        arguments = dict(locals())
        check_type("ManifestDataset: dataset_file", dataset_file, str, os.PathLike)
        check_choice("ManifestDataset: usage", str(usage).lower(), USAGES)
        check_class_indexing("ManifestDataset", class_indexing)
        if not files.file_entry(url := urls.normalise(dataset_file)):
            raise MissingFolder(f"ManifestDataset: there is no file {url}.")
        super().__init__(Manifest(url, usage.lower(), class_indexing, encoding), arguments)
