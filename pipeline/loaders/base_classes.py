"""The argument lists that several of MindSpore's loaders share. A subclass writes `_open`, and perhaps `_usages`."""

from collections.abc import Callable, Collection
from typing import Any

from mslaunch.pipeline.base.checks import check_callable
from mslaunch.pipeline.datasets.loader import BlockLoader, Loader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.loaders.image_folder import Decrypted


def decrypted(who: str, source: Source, decrypt: Callable[[str], bytes] | None) -> Source:
    if decrypt is None:
        return source
    check_callable(f"{who}: decrypt", decrypt)
    return Decrypted(source, decrypt)


class _Published(Loader):
    _usages: Collection[str] = ("all", "train", "test")  # the first is the default

    def _open(self, folder: Folder, usage: str) -> Source:
        raise NotImplementedError

    def _start(self, arguments: dict[str, Any]) -> None:
        who = type(self).__name__
        self._names_usage = arguments.get("usage") is not None
        usage = choose(f"{who}: usage", arguments.get("usage"), next(iter(self._usages)), self._usages)
        super().__init__(self._open(Folder(who, arguments["dataset_dir"]), usage), arguments)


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
        self._start(locals())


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
        self._start(locals())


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
        self._start(locals())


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
        self._start(locals())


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
        self._start(locals())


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
        self._start(locals())
