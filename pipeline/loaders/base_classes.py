"""Base classes for published datasets, one for each argument list that several of MindSpore's loaders share.

A subclass implements `_open`, and sets `_usages` if its parts are not "all", "train" and "test". "Whole" classes take
no `usage`, "Image" classes take `decode`, and "Block" classes take no sampler.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from mslaunch.pipeline.datasets.loader import BlockLoader, Loader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.dataset_folder import Folder, choose


class _Published(Loader):
    _usages: Collection[str] = ("all", "train", "test")  # the first is the default

    def _open(self, folder: Folder, usage: str) -> Source:
        raise NotImplementedError

    def _start(self) -> None:
        who = type(self).__name__
        usage = choose(f"{who}: usage", self._arguments.get("usage"), next(iter(self._usages)), self._usages)
        super().__init__(self._open(Folder(who, self._arguments["dataset_dir"]), usage))


class Whole(_Published):
    def __init__(
        self,
        dataset_dir: str,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        self._start()


class Parts(_Published):
    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        self._start()


class NamedParts(_Published):
    def __init__(
        self,
        dataset_dir: str,
        name: str,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        self._start()


class WholeImages(_Published):
    def __init__(
        self,
        dataset_dir: str,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        self._start()


class ImageParts(_Published):
    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        self._start()


class BlockParts(_Published, BlockLoader):
    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        self._start()


class BlockPartsWorkersLast(_Published, BlockLoader):
    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        num_samples: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        num_parallel_workers: int | None = None,
        cache: Any = None,
    ) -> None:
        self._start()
