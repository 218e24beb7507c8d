"""`InMemoryGraphDataset`, the base of a user's dataset of graphs, and the file in which it saves them."""

from __future__ import annotations

import hashlib
import inspect
import io
import os
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy

from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.errors import DataError, PipelineWarning
from mslaunch.pipeline.formats.folders import is_junk
from mslaunch.pipeline.graph.arrays import DEFAULT_TYPE, Graph
from mslaunch.pipeline.loaders.generator import GeneratorDataset
from mslaunch.storage.base import urls
from mslaunch.storage.files import metadata, operations
from mslaunch.storage.stores.protocol import Entry

SAVED = "graphs.mslaunch"  # a ZIP file of `.npy` members, named `<graph>/<argument of Graph>[/<feature>]`
VERSION = b"mslaunch graphs 1"
STAMP = "stamp"


def _arrays(graph: Graph) -> Iterator[tuple[str, np.ndarray]]:
    yield "edges", graph._graph.ends
    for items in (graph._graph.nodes, graph._graph.edges):
        if items.noun == "node" or (items.types != DEFAULT_TYPE).any():  # the node types keep the number of nodes
            yield f"{items.noun}_type", items.types
        yield from ((f"{items.noun}_feat/{name}", feature.values) for name, feature in items.features.items())
    yield from ((f"graph_feat/{name}", values) for name, values in graph._features.items())


def save_graphs(url: str, graphs: Sequence[Graph], stamp: str) -> None:
    """Write the file atomically, so ranks may do it at once. `stamp` is a hash of what the graphs were made from."""
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.comment = VERSION
        archive.writestr(zipfile.ZipInfo(STAMP), stamp)
        for number, graph in enumerate(graphs):
            check_type("Unless `save` and `load` are overridden, each of `graphs`", graph, Graph)
            for name, values in _arrays(graph):
                with archive.open(f"{number}/{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, values, allow_pickle=False)
    operations.write_bytes(url, data.getvalue())


def saved_stamp(url: str) -> str | None:
    """None for a file that has none, and for a damaged one, which `load_graphs` reports."""
    try:
        with operations.open(url, "rb") as file, zipfile.ZipFile(file) as archive, archive.open(STAMP) as member:
            return member.read(256).decode()
    except (zipfile.BadZipFile, KeyError, ValueError):
        return None


def load_graphs(url: str) -> list[Graph]:
    graphs: dict[str, dict[str, Any]] = defaultdict(dict)
    try:
        with zipfile.ZipFile(io.BytesIO(operations.read_bytes(url))) as archive:
            if archive.comment != VERSION:
                raise ValueError(f"its format is {archive.comment!r:.40}, not {VERSION!r}")
            for member in archive.infolist():
                if member.compress_type != zipfile.ZIP_STORED:
                    raise ValueError("it has been compressed")
                if member.filename == STAMP:
                    continue
                number, argument, *feature = member.filename.removesuffix(".npy").split("/", 2)
                values = npy.read_array(io.BytesIO(archive.read(member)), allow_pickle=False)
                if feature:
                    graphs[number].setdefault(argument, {})[feature[0]] = values
                else:
                    graphs[number][argument] = values
        return [Graph(**arguments) for arguments in graphs.values()]
    except (zipfile.BadZipFile, ValueError, TypeError, MemoryError) as error:
        raise DataError(f"{url} cannot be read: {error}. Remove it, and the graphs are processed again.") from None


@dataclass(frozen=True, eq=False)
class _Rows:
    """Indexes the dataset. Given the dataset itself, `GeneratorDataset` would iterate it as a pipeline."""

    dataset: InMemoryGraphDataset

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]

    def __len__(self) -> int:
        counts_itself = type(self.dataset).__len__ is not GeneratorDataset.__len__
        return len(self.dataset if counts_itself else self.dataset.graphs)


class InMemoryGraphDataset(GeneratorDataset):
    """The base class for your own dataset of graphs: fill `self.graphs` in `process`, make rows in `__getitem__`.

    The graphs are saved as `graphs.mslaunch` in `save_dir`, which is below `data_dir` unless it is an absolute path or
    a URL. Later runs `load` them. The file is made again when a file in `data_dir` or the text of `process` changes.
    Remove it yourself when anything else that `process` uses changes, and before MindSpore uses the folder. A
    subclass's own `load` is called whenever `save_dir` is not empty.
    """

    def __init__(
        self,
        data_dir: Any,
        save_dir: Any = "./processed",
        column_names: Any = "graph",
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int = 6,
    ) -> None:
        check_type(f"{type(self).__name__}: data_dir", data_dir, str, os.PathLike)
        check_type(f"{type(self).__name__}: save_dir", save_dir, str, os.PathLike)
        self.graphs: list[Any] = []
        self.data_dir, self.save_dir = data_dir, save_dir
        if urls.is_local(save_dir):
            self.processed_path = os.path.join(data_dir, os.path.normpath(save_dir))
        else:
            self.processed_path = save_dir
        self._fill()
        super().__init__(
            _Rows(self),
            column_names,
            num_samples=num_samples,
            num_parallel_workers=num_parallel_workers,
            shuffle=shuffle,
            num_shards=num_shards,
            shard_id=shard_id,
            python_multiprocessing=python_multiprocessing,
            max_rowsize=max_rowsize,
        )

    def _fill(self) -> None:
        if self._is_saved():
            self.load()
            return
        if metadata.is_folder(self.data_dir):
            with suppress(OSError):  # `process` may write there; if nothing can, saving says so
                operations.make_folder(self.processed_path)
        self.process()
        if type(self).save is not InMemoryGraphDataset.save:
            operations.make_folder(self.processed_path)
            self.save()
        elif self.graphs:
            try:
                self.save()
            except OSError as error:  # datasets are mounted read-only
                message = f"The graphs are not saved, so each run processes them: {error}. Give a writable save_dir."
                warnings.warn(f"{type(self).__name__}: {message}", PipelineWarning, stacklevel=3)

    def _saved_url(self) -> str:
        return urls.join(urls.normalise(self.processed_path), SAVED)

    def _is_saved(self) -> bool:
        if type(self).load is InMemoryGraphDataset.load:
            return metadata.exists(self._saved_url()) and not self._is_outdated()
        entries = operations.ls(self.processed_path) if metadata.is_folder(self.processed_path) else []
        return any(entry.key and not is_junk(entry.key) for entry in entries)

    def _is_outdated(self) -> bool:
        """Whether the raw files or `process` changed since saving. With no raw files, the saved graphs stay valid."""
        raw_files = self._raw_files()
        return bool(raw_files) and saved_stamp(self._saved_url()) not in (None, self._stamp(raw_files))

    def _raw_files(self) -> list[Entry]:
        if not metadata.is_folder(self.data_dir):
            return []
        entries = operations.ls(self.data_dir, recursive=True)
        named = ((entry, entry.key.split("/")) for entry in entries)
        return [entry for entry, parts in named if parts[-1] not in ("", SAVED) and not any(map(is_junk, parts))]

    def _stamp(self, raw_files: list[Entry]) -> str:
        try:
            code = inspect.getsource(type(self).process)
        except (OSError, TypeError):  # typed at a prompt
            code = ""
        return hashlib.sha256(ascii((code, raw_files)).encode()).hexdigest()

    def process(self) -> None:
        """Override it to fill `self.graphs`. Once they are saved, it is called again only if it or the data changes."""
        raise NotImplementedError(f"{type(self).__name__} needs a `process` method that fills `self.graphs`.")

    def save(self) -> None:  # type: ignore[override]  # MindSpore hides `Dataset.save` too
        save_graphs(self._saved_url(), self.graphs, self._stamp(self._raw_files()))

    def load(self) -> None:
        """Fill `self.graphs` from what an earlier run saved, in place of `process`."""
        self.graphs = load_graphs(self._saved_url())

    def __getitem__(self, index: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a `__getitem__` method that makes a row of a graph.")
