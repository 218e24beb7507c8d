"""The base class of the datasets that read numbered rows, and the recording of their arguments."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type, check_unchanged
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
SECRET_ARGUMENTS = ("ak", "sk")  # never kept, so that they cannot reach a log or a JSON file
ARGUMENT_HELP = {
    "dataset_dir": "The dataset's folder, as a path or a URL.",
    "dataset_files": "A file, a folder or a glob, or a list of them, as paths or URLs.",
    "usage": "The part of the dataset to read, such as 'train'.",
    "num_samples": "How many rows to give in each epoch. None gives all.",
    "num_parallel_workers": "How many workers to use. It does not change the rows or their order.",
    "shuffle": "Whether each epoch has a new random order. None means True, unless there is a sampler.",
    "sampler": "A `Sampler` or a list of indices that picks the rows, in place of `shuffle` and the shards.",
    "num_shards": "How many ranks share the rows.",
    "shard_id": "This rank's number, from 0. Give it together with `num_shards`.",
    "decode": "Whether images are given as RGB arrays, and not as their files' bytes.",
    "decrypt": "A function that takes a file's path and returns its decrypted bytes.",
    "class_indexing": "The number of each class, by name. Other classes are left out.",
    "columns_list": "The columns to read. None reads all.",
    "cache": "A `DatasetCache` that keeps the rows for later epochs.",
}


def _recording_arguments(init: Callable[..., None]) -> Callable[..., None]:
    """Wrap a constructor so that it first stores its arguments, defaults included, in `self._arguments`."""
    _, *parameters = inspect.signature(init).parameters.values()
    defaults = {parameter.name: parameter.default for parameter in parameters}

    @functools.wraps(init)
    def record_and_init(self: Loader, *args: Any, **kwargs: Any) -> None:
        for old, new in self._renamed_arguments.items():
            if old in kwargs and new in defaults and new not in kwargs:
                kwargs[new] = kwargs.pop(old)
        given = defaults | dict(zip(defaults, args)) | kwargs
        self._arguments = {name: value for name, value in given.items() if name not in SECRET_ARGUMENTS}
        is_outermost = init.__module__.startswith("mslaunch.") and "_is_built" not in vars(self)
        if is_outermost:
            self._is_built = False
        init(self, *args, **kwargs)
        if is_outermost:
            self._is_built = True

    shared_help = "\n".join(f"{name}: {ARGUMENT_HELP[name]}" for name in defaults if name in ARGUMENT_HELP)
    record_and_init.__doc__ = init.__doc__ or shared_help
    return record_and_init


class Loader(Dataset):
    """The base class of the datasets that read numbered rows. It samples, shards, decodes and caches them.

    A subclass spells out its signature in `__init__`, opens its `Source` and calls `super().__init__(source)`.
    The arguments of that call are recorded for it, and become attributes. `overrides` replaces some of them.
    """

    dataset_dir: str
    dataset_files: Any
    usage: str | None
    num_samples: int | None
    num_parallel_workers: int | None
    num_shards: int
    shard_id: int
    _arguments: dict[str, Any]
    _is_built = False  # whether our own constructors have returned, so that further assignments are the script's
    _renamed_arguments: Mapping[str, str] = {}  # names from older MindSpore releases, each with its present name
    _version_1_arguments = ""  # what a script must add to get the rows that a version 1 iterator state was saved from
    _image_columns: tuple[str, ...] = ("image",)  # the columns that `decode=True` decodes

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "__init__" in vars(cls):
            cls.__init__ = _recording_arguments(cls.__init__)  # type: ignore[method-assign]

    def __init__(self, source: Source, overrides: Mapping[str, Any] | None = None) -> None:
        self._source = source
        self.children, self._stated_size = [], None
        self._part_of: Sampler | None = None
        self._arguments.update(overrides or {})
        who, arguments = type(self).__name__, self._arguments
        operations.workers(who, arguments.get("num_parallel_workers"))
        check_type(f"{who}: decode", arguments.get("decode") or False, bool)
        if (arguments.get("num_shards") is None) != (arguments.get("shard_id") is None):
            raise DataError(f"{who}: num_shards and shard_id must be given together. Pass both, or neither.")
        if arguments.get("num_samples") is not None:
            check_int(f"{who}: num_samples", arguments["num_samples"], 0, INT64_MAX)
        for name, value in arguments.items():
            if not hasattr(type(self), name):  # the argument `shuffle` must not hide the method
                vars(self).setdefault(name, UNSHARDED.get(name) if value is None else value)
        self.sampler = self._sampler_from(who, arguments)
        self._plan()

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_built and not name.startswith("_"):
            self._assign(name, value)
        else:
            super().__setattr__(name, value)

    def _assign(self, name: str, value: Any) -> None:
        """Honour or refuse a script's assignment, if MindSpore would act on it."""
        if name == "sampler":
            self.use_sampler(value)
            return
        if name == "num_parallel_workers":
            operations.workers(type(self).__name__, value)
            self._arguments = {**self._arguments, name: value}
        elif self._is_acted_on(name):
            check_unchanged(self, name, value)
        super().__setattr__(name, value)

    def _is_acted_on(self, name: str) -> bool:
        if name in ("num_samples", "num_shards", "shard_id", "shuffle_flag"):
            # Once MindSpore has made a sampler of these, it reads them no more.
            return not self._uses_sampler()
        return name in self._arguments and name not in ("shuffle", "max_rowsize")

    def _uses_sampler(self) -> bool:
        """Whether MindSpore picks this loader's rows with a sampler."""
        return True

    def _sampler_from(self, who: str, arguments: Mapping[str, Any]) -> Sampler:
        if arguments.get("sampler") is None:
            shuffle, *rest = (arguments.get(name) for name in SAMPLING_ARGUMENTS)
            return self._default_sampler(shuffle_mode(f"{who}: shuffle", shuffle is None or shuffle), *rest)
        sampler = as_sampler(arguments["sampler"], arguments.get("num_samples"))
        # A sampler that was made from a list of indices has taken `num_samples` into account.
        used = () if sampler is arguments["sampler"] else ("num_samples",)
        clashing = " or ".join(n for n in SAMPLING_ARGUMENTS if n not in used and arguments.get(n) is not None)
        if clashing:
            raise DataError(f"{who}: a sampler cannot be combined with {clashing}. Set that on the sampler.")
        return sampler

    def _call(self) -> LoaderCall:
        arguments = MappingProxyType(self._arguments)
        return LoaderCall(type(self), arguments, self.sampler._snapshot(), self._part_of, self._version_1_arguments)

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        if num_shards is not None:
            return DistributedSampler(num_shards, shard_id, shuffle, num_samples)
        if shuffle is Shuffle.FALSE:
            return SequentialSampler(num_samples=num_samples)
        return RandomSampler(bool(num_samples), num_samples, shuffle)

    def _sampling(self) -> Sampling:
        own = self.sampler._sampling()
        return chained(own, self._part_of._sampling()) if self._part_of else own

    def _read_class(self) -> type[Read]:
        """The node that reads the rows. A loader that fetches them in its own way overrides this."""
        return Read

    def _compile(self, ids: Ids) -> Node:
        read_class = self._read_class()
        node: Node = read_class(next(ids), (), type(self).__name__, self._source, self._sampling(), self._call())
        if self._arguments.get("decode"):
            from mslaunch.pipeline.vision.decode import Decode  # loads OpenCV, which is slow

            threads = self._arguments.get("num_parallel_workers")
            for column in self._image_columns:
                node = Map(next(ids), (node,), Workers(), (column,), (column,), (Decode(),), threads, implied=True)
        cache = self._arguments.get("cache")
        if cache is not None:
            from mslaunch.pipeline.datasets.cache import cached

            node = cached(node, cache)
        return node

    def use_sampler(self, new_sampler: Any) -> None:
        """Replace the sampler. On a part of a `split`, it picks among that part's rows."""
        vars(self)["sampler"] = as_sampler(new_sampler)
        self._stated_size = None
        self._edits += 1

    def add_sampler(self, new_sampler: Any) -> None:
        """Pick among the rows that the present sampler picks."""
        parent = copy.copy(as_sampler(new_sampler))
        parent.add_child(self.sampler)
        self.use_sampler(parent)

    def _part(self, seed: int, randomize: bool, start: int, rows: int) -> Dataset:
        """One part of a `split`: a copy of this loader that samples only from its own rows."""
        whole = self._sampling()
        rng = np.random.default_rng(derive(seed))
        order = whole.order(self._source, rng)
        order = order[whole.shards.deal(len(order), rng)]
        own = (rng.permutation(order) if randomize else order)[start : start + rows]
        part = copy.deepcopy(self)
        assert isinstance(part, Loader)
        part._part_of = SubsetSampler(own)
        part.use_sampler(SequentialSampler())
        return part

    def is_shuffled(self) -> bool:
        return self.sampler.is_shuffled()

    def num_classes(self) -> int | None:
        return self._source.num_classes()

    def get_class_indexing(self) -> dict[str, Any]:
        return dict(self._source.class_indexing())


class FixedSampler(Sampler):
    """A sampler for an order that a loader has chosen itself."""

    def __init__(self, sampling: Sampling, mode: Shuffle) -> None:
        super().__init__(sampling.shards.limit)
        self._fixed, self._mode = sampling, mode

    def is_shuffled(self) -> bool:
        return self._mode is not Shuffle.FALSE

    def is_sharded(self) -> bool:
        return self._fixed.shards.count > 1 or self._fixed.sharded_within

    def _own(self) -> Sampling:
        return self._fixed


def block_shards(num_shards: int | None, shard_id: int | None, num_samples: int | None = None) -> Shards:
    """Give each rank one block of consecutive rows."""
    if num_shards is None or shard_id is None:
        return Shards(limit=num_samples or None)
    check_int("num_shards", num_shards, 1)
    check_int("shard_id", shard_id, 0, num_shards - 1)
    return Shards(int(num_shards), int(shard_id), blocks=True, limit=num_samples or None)


class BlockLoader(Loader):
    """A loader of files that MindSpore reads from end to end. Each rank takes a block, and no row comes twice."""

    def _uses_sampler(self) -> bool:
        return False

    def _default_sampler(self, shuffle: Shuffle, num_samples: Any, num_shards: Any, shard_id: Any) -> Sampler:
        shuffles_files = shuffle not in (Shuffle.FALSE, Shuffle.INFILE)
        shuffles_rows = shuffle not in (Shuffle.FALSE, Shuffle.FILES)
        name, order = order_for(Shuffle.FILES if shuffles_files else Shuffle.FALSE)
        shards = block_shards(1 if num_shards is None else num_shards, shard_id or 0, num_samples)
        sampling = Sampling(f"blocks of {name} {shuffles_rows}", order, replace(shards, shuffle_own=shuffles_rows))
        return FixedSampler(sampling, shuffle)


MappableDataset = SourceDataset = Loader  # MindSpore's names for the base classes of its loaders
