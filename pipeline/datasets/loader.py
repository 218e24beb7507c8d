"""The base of every dataset that reads numbered rows: sampling, sharding and caching are done here."""

import copy
import functools
import inspect
from collections.abc import Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.datasets import operations
from mslaunch.pipeline.datasets.dataset import Dataset
from mslaunch.pipeline.datasets.operations import Ids
from mslaunch.pipeline.datasets.samplers import (
    INT64_MAX,
    DistributedSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    Shuffle,
    SubsetSampler,
    as_sampler,
    chained,
    order_for,
    shuffle_mode,
)
from mslaunch.pipeline.engine.nodes.map import Map
from mslaunch.pipeline.engine.nodes.read import LoaderCall, Read
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.randomness import derive
from mslaunch.pipeline.engine.row_order import Sampling, Shards
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.engine.user_functions import Workers
from mslaunch.pipeline.errors import DataError

SAMPLING_ARGUMENTS = ("shuffle", "num_samples", "num_shards", "shard_id")
UNSHARDED = {"num_shards": 1, "shard_id": 0}


class Loader(Dataset):
    """A subclass opens its source and calls `super().__init__(source, locals())`.

    Of its arguments, `sampler`, `cache`, `num_parallel_workers` and those that describe a sampler are acted on here,
    `decode=True` decodes `_image_columns`, and all are kept for `to_json` and as attributes.
    """

    _image_columns: tuple[str, ...] = ("image",)

    def __init__(self, source: Source, arguments: Mapping[str, Any]) -> None:
        self._source = source
        self._arguments = {name: value for name, value in arguments.items() if name not in ("self", "__class__")}
        self._part_of: Sampler | None = None
        who = type(self).__name__
        operations.workers(who, arguments.get("num_parallel_workers"))
        check_type(f"{who}: decode", arguments.get("decode") or False, bool)
        if (arguments.get("num_shards") is None) != (arguments.get("shard_id") is None):
            raise DataError(f"{who}: num_shards and shard_id come together; give both or neither")
        if arguments.get("num_samples") is not None:
            check_int(f"{who}: num_samples", arguments["num_samples"], 0, INT64_MAX)
        if arguments.get("sampler") is None:
            shuffle, *rest = (arguments.get(name) for name in SAMPLING_ARGUMENTS)
            self.sampler = self._default_sampler(shuffle_mode(f"{who}: shuffle", shuffle is None or shuffle), *rest)
        else:
            self.sampler = as_sampler(arguments["sampler"], arguments.get("num_samples"))
            taken = () if self.sampler is arguments["sampler"] else ("num_samples",)
            if clashing := [n for n in SAMPLING_ARGUMENTS if n not in taken and arguments.get(n) is not None]:
                raise DataError(
                    f"{who}: a sampler cannot be combined with {' or '.join(clashing)}. Set that on the sampler."
                )
        self._plan()

    def __getattr__(self, name: str) -> Any:
        """Scripts read arguments back, such as `dataset_dir`."""
        try:
            value = vars(self)["_arguments"][name]
        except KeyError:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}") from None
        return UNSHARDED.get(name) if value is None else value

    def _call(self) -> LoaderCall:
        kind: type = type(self)
        names = _parameter_names(kind)
        given = {name: value for name, value in self._arguments.items() if name in names}
        return LoaderCall(kind, MappingProxyType(given), self.sampler._snapshot(), self._part_of)

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        if num_shards is not None:
            return DistributedSampler(num_shards, shard_id, shuffle, num_samples)
        if shuffle is Shuffle.FALSE:
            return SequentialSampler(num_samples=num_samples)
        return RandomSampler(bool(num_samples), num_samples, shuffle)

    def _sampling(self) -> Sampling:
        return (
            chained(self.sampler._sampling(), self._part_of._sampling()) if self._part_of else self.sampler._sampling()
        )

    def _read_class(self) -> type[Read]:
        """For a loader that fetches its rows in a way of its own."""
        return Read

    def _compile(self, ids: Ids) -> Node:
        node: Node = self._read_class()(
            next(ids), (), type(self).__name__, self._source, self._sampling(), self._call()
        )
        if self._arguments.get("decode"):
            from mslaunch.pipeline.vision.decode import Decode

            threads = self._arguments.get("num_parallel_workers")
            for column in self._image_columns:
                node = Map(next(ids), (node,), Workers(), (column,), (column,), (Decode(),), threads, implied=True)
        if (cache := self._arguments.get("cache")) is not None:
            from mslaunch.pipeline.datasets.cache import cached

            node = cached(node, cache)
        return node

    def use_sampler(self, new_sampler: Any) -> None:
        """Replace the sampler. On a part of a `split`, it picks among that part's rows."""
        self.sampler = as_sampler(new_sampler)
        self._edits += 1

    def add_sampler(self, new_sampler: Any) -> None:
        """Pick among the rows that the present sampler picks."""
        parent = copy.copy(as_sampler(new_sampler))
        parent.add_child(self.sampler)
        self.use_sampler(parent)

    def _part(self, seed: int, randomize: bool, start: int, rows: int) -> Dataset:
        whole = self._sampling()
        rng = np.random.default_rng(derive(seed))
        order = whole.order(self._source, rng)
        order = order[whole.shards.deal(len(order), rng)]
        own = (rng.permutation(order) if randomize else order)[start : start + rows]
        part = copy.deepcopy(self)
        assert isinstance(part, Loader)
        part._part_of = SubsetSampler(own)
        part.sampler = SequentialSampler()
        return part

    def is_shuffled(self) -> bool:
        return self.sampler.is_shuffled()

    def num_classes(self) -> int | None:
        return self._source.num_classes()

    def get_class_indexing(self) -> dict[str, Any]:
        return dict(self._source.class_indexing())


@functools.lru_cache
def _parameter_names(loader: type) -> frozenset[str]:
    """Those of its constructors, which tells their arguments from their other local names."""
    known = (inspect.signature(kind).parameters for kind in loader.__mro__ if issubclass(kind, Loader))
    return frozenset(name for parameters in known for name in parameters) - {"source", "arguments"}


class _Blocks(Sampler):
    """Each rank keeps one block of the rows, and shuffles within it."""

    def __init__(self, shuffle: Shuffle, num_samples: int | None, num_shards: int, shard_id: int) -> None:
        super().__init__(num_samples)
        check_int("num_shards", num_shards, 1)
        check_int("shard_id", shard_id, 0, num_shards - 1)
        self._mode = shuffle
        self._shards = Shards(int(num_shards), int(shard_id), blocks=True, limit=num_samples or None)

    def is_shuffled(self) -> bool:
        return self._mode is not Shuffle.FALSE

    def _own(self) -> Sampling:
        by_file = self._mode not in (Shuffle.FALSE, Shuffle.INFILE)
        name, order = order_for(Shuffle.FILES if by_file else Shuffle.FALSE)
        within = self._mode not in (Shuffle.FALSE, Shuffle.FILES)
        return Sampling(f"blocks of {name} {within}", order, replace(self._shards, shuffle_own=within))


class BlockLoader(Loader):
    """For files that MindSpore reads from end to end, such as text: ranks take blocks, and no row is drawn twice."""

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        return _Blocks(shuffle, num_samples, 1 if num_shards is None else num_shards, shard_id or 0)


MappableDataset = SourceDataset = Loader  # MindSpore's names for the base classes of its loaders
