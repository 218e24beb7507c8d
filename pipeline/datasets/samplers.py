"""MindSpore's samplers: handles that compile to a `Sampling`."""

from __future__ import annotations

import copy
import hashlib
from collections.abc import Iterable, Iterator, Sized
from dataclasses import replace
from enum import Enum
from itertools import chain, islice
from numbers import Integral
from types import GeneratorType
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.base.dtypes import object_array
from mslaunch.pipeline.engine import row_order
from mslaunch.pipeline.engine.row_order import Order, Sampling, Shards
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.errors import DataError

__all__ = [
    *("BuiltinSampler", "DistributedSampler", "PKSampler", "RandomSampler", "Sampler", "SequentialSampler"),
    *("Shuffle", "SubsetRandomSampler", "SubsetSampler", "WeightedRandomSampler"),
]

MOST_INDICES = 100_000_000  # from a user's sampler in one epoch: 800 MB
INT64_MAX = 2**63 - 1


class Shuffle(str, Enum):
    """What a loader's `shuffle` mixes: all rows, the order of the files, or the rows within each file."""

    FALSE = "false"
    ADAPTIVE = "adaptive"
    GLOBAL = "global"
    PARTIAL = "partial"
    FILES = "files"
    INFILE = "infile"


def shuffle_mode(name: str, shuffle: Any) -> Shuffle:
    check_type(name, shuffle, bool, Shuffle)
    return {True: Shuffle.GLOBAL, False: Shuffle.FALSE}.get(shuffle, shuffle)


def order_for(mode: Shuffle) -> tuple[str, Order]:
    """The order of a shuffle mode, and its name in saved states."""
    return {
        Shuffle.FALSE: ("in order", row_order.in_order),
        Shuffle.FILES: ("files shuffled", row_order.files_shuffled),
        Shuffle.INFILE: ("shuffled in files", row_order.shuffled_in_files),
    }.get(mode, ("shuffled", row_order.shuffled))


class _Picked(Source):
    """The rows that a child sampler picked, as its parent sees them."""

    def __init__(self, source: Source, indices: np.ndarray) -> None:
        self._source, self._indices = source, indices

    def __len__(self) -> int:
        return len(self._indices)

    def labels(self, column: str) -> np.ndarray | None:
        labels = self._source.labels(column)
        return None if labels is None else labels[self._indices]


def chained(parent: Sampling, child: Sampling) -> Sampling:
    """The parent picks among the rows that the child picked."""

    def order(source: Source, rng: np.random.Generator) -> np.ndarray:
        indices = child.order(source, rng)
        own = child.shards.deal(len(indices), np.random.default_rng(rng.integers(2**63)))
        indices = indices[own % max(len(indices), 1)]
        return indices[parent.order(_Picked(source, indices), rng)]

    return Sampling(
        f"{parent.name} of {child.name} {child.shards.count} {child.shards.limit}",
        order,
        parent.shards,
        opaque=parent.opaque or child.opaque,
        sharded_within=child.sharded_within or child.shards.count > 1,
        owner=parent.owner if parent.opaque else child.owner,
    )


class Sampler:
    """The base class of samplers, which choose a dataset's rows and their order. `num_samples` caps an epoch's rows.

    To write your own, define an `__iter__` that yields row indices, at most 100 million in an epoch.
    `self.dataset_size` is set before each call. For a `GeneratorDataset` it may yield anything that the source's
    `__getitem__` takes, such as a list of indices.
    """

    # For subclasses that never call `super().__init__()`.
    num_samples: int | None = None
    child_sampler: Sampler | None = None
    _shuffles = False
    dataset_size = 0

    def __init__(self, num_samples: int | None = None) -> None:
        if num_samples is not None:
            check_int(f"{type(self).__name__}: num_samples", num_samples, 0, INT64_MAX)
        self.num_samples = num_samples

    def __iter__(self) -> Iterator[int]:
        raise NotImplementedError(f"{type(self).__name__} cannot be iterated by itself. Give it to a dataset.")

    def reset(self) -> None:
        """Called after the indices of each epoch have been taken."""

    def add_child(self, sampler: Sampler) -> None:
        """Pick among the rows that `sampler` has picked. There can be one child, which can have its own."""
        if self.child_sampler is not None:
            raise RuntimeError(f"{type(self).__name__} has a child already. Add this one to that child.")
        self.child_sampler = as_sampler(sampler)

    def get_child(self) -> Sampler | None:
        """The sampler given to `add_child`, or None."""
        return self.child_sampler

    def get_num_samples(self) -> int | None:
        """The most that the chain of samplers gives, or None where only the dataset can tell."""
        return min(filter(None, [self.num_samples, self._most_from_child()]), default=None)

    def _most_from_child(self) -> int:
        return (self.child_sampler.get_num_samples() or 0) if self.child_sampler else 0

    def get_shuffle_mode(self) -> Shuffle:
        """`Shuffle.FALSE` if the order is kept, and otherwise the way in which it is mixed."""
        return Shuffle.GLOBAL if self.is_shuffled() else Shuffle.FALSE

    def is_shuffled(self) -> bool:
        """Whether any built-in sampler of the chain mixes the order."""
        return self._shuffles or bool(self.child_sampler and self.child_sampler.is_shuffled())

    def is_sharded(self) -> bool:
        """Whether the chain of samplers has a `DistributedSampler` of several shards."""
        return bool(self.child_sampler and self.child_sampler.is_sharded())

    def get_indices(self) -> np.ndarray:
        """One epoch of `__iter__` as an array, cut to `num_samples` and to any `__len__`."""
        series = iter(self)
        first = list(islice(series, 1))  # starting an epoch may set its length
        items = islice(chain(first, series), self._limit())
        if all(map(_is_index, first)):
            indices = np.fromiter(map(_index, items), np.int64)
        else:
            keys = list(map(copy.copy, items))  # the sampler may fill one list again and again
            indices = object_array(keys, len(keys))
        if len(indices) > MOST_INDICES:
            raise DataError(f"{type(self).__name__} gave over {MOST_INDICES:,} indices. End it, or set num_samples.")
        return indices

    def _length(self) -> int | None:
        return len(self) if isinstance(self, Sized) else None

    def _limit(self) -> int:
        return min(filter(None, [self._length(), self.num_samples]), default=MOST_INDICES + 1)

    def _order(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        self.dataset_size = len(source)
        indices = self.get_indices()
        self.reset()
        return _within(indices, source, self)

    def _own(self) -> Sampling:
        length = self._limit if self._length() else None
        owner = self._indices if isinstance(self, _Iterable) else self
        return Sampling("a user's", self._order, opaque=True, length=length, owner=owner)

    def _sampling(self) -> Sampling:
        return chained(self._own(), self.child_sampler._sampling()) if self.child_sampler else self._own()

    def _snapshot(self) -> Sampler:
        """What a plan keeps of it. A user's sampler is running code, and is not copied."""
        return self


BuiltinSampler = Sampler  # MindSpore derives all its samplers from a class of this name


def _is_index(value: Any) -> bool:
    return isinstance(value, Integral) or getattr(value, "size", None) == 1


def _index(value: Any) -> int:
    if _is_index(value):
        return value if isinstance(value, int) else int(np.asarray(value).item())
    raise DataError(f"A sampler must yield integers, got {value!r:.60}. Lists of them are for `batch_sampler`.")


def _within(indices: np.ndarray, source: Source, sampler: Sampler) -> np.ndarray:
    if indices.dtype.hasobject:  # only a `GeneratorDataset` can hand such keys on to its source
        return indices if source.takes_any_index else np.array(list(map(_index, indices)))
    outside = indices[(indices < 0) | (indices >= len(source))]
    if len(outside) and not source.takes_any_index:
        name = type(sampler._indices if isinstance(sampler, _Iterable) else sampler).__name__
        raise DataError(f"{name} asks for row {outside[0]}, and the dataset has {len(source)} rows.")
    return indices


def _digest(values: Any) -> str:
    return hashlib.sha256(np.asarray(values, np.float64).tobytes()).hexdigest()


class _BuiltIn(Sampler):
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, self._take(name, value))

    def _take(self, name: str, value: Any) -> Any:
        """Work out what follows from an attribute, which a script may assign too. Returns the value to keep."""
        return value

    def _name(self) -> str:
        """Stored in saved states, by its hash."""
        raise NotImplementedError

    def _own(self) -> Sampling:
        cap = f", {self.num_samples} rows" if self.num_samples else ""
        return Sampling(self._name() + cap, self._snapshot()._order)

    def _snapshot(self) -> Sampler:
        snapshot = copy.copy(self)
        snapshot.child_sampler = self.child_sampler and self.child_sampler._snapshot()
        return snapshot

    def _most(self, source: Source) -> int:
        return min(self.num_samples or len(source), len(source))


class SequentialSampler(_BuiltIn):
    """The rows in their stored order, from `start_index` on, and at most `num_samples` of them."""

    def __init__(self, start_index: int | None = None, num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        check_int("SequentialSampler: start_index", start_index or 0, 0, INT64_MAX)
        self.start_index = start_index or 0

    def _name(self) -> str:
        return f"from {self.start_index}" if self.start_index else "in order"

    def _order(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        if self.start_index:
            _within(np.array([self.start_index]), source, self)
        return np.arange(self.start_index, min(self.start_index + self._most(source), len(source)))


class RandomSampler(_BuiltIn):
    """Up to `num_samples` rows, in a new order in each epoch. With `replacement`, rows can repeat or be left out."""

    def __init__(self, replacement: bool = False, num_samples: int | None = None, shuffle: Shuffle = Shuffle.GLOBAL):
        super().__init__(num_samples)
        check_type("RandomSampler: replacement", replacement, bool)
        self.replacement, self.shuffle = replacement, shuffle
        self._shuffles = True

    def _take(self, name: str, value: Any) -> Any:
        if name == "shuffle":
            value = shuffle_mode("RandomSampler: shuffle", value)
            if value is Shuffle.FALSE:
                raise ValueError("RandomSampler always shuffles. Use SequentialSampler to keep the order.")
        return value

    def get_shuffle_mode(self) -> Shuffle:
        return self.shuffle

    def _name(self) -> str:
        return "with replacement" if self.replacement else order_for(self.shuffle)[0]

    def _order(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        if self.replacement:
            return rng.integers(max(len(source), 1), size=self._most(source))
        return order_for(self.shuffle)[1](source, rng)[: self._most(source)]


class DistributedSampler(_BuiltIn):
    """The rows of rank `shard_id`, out of `num_shards` ranks, and at most `num_samples` of them.

    All ranks shuffle alike and then take rows in turn. The first rows are repeated so that every rank has as many;
    `pad=False` turns that off, as evaluation needs. `offset` is as in `set_offset`.
    """

    def __init__(
        self,
        num_shards: int,
        shard_id: int,
        shuffle: bool | Shuffle = True,
        num_samples: int | None = None,
        offset: int = -1,
        *,
        pad: bool = True,
    ) -> None:
        super().__init__(num_samples)
        check_int("num_shards", num_shards, 1)
        check_int("shard_id", shard_id, 0, num_shards - 1)
        check_type("DistributedSampler: pad", pad, bool)
        self.num_shards, self.shard_id, self.pad = int(num_shards), int(shard_id), pad
        self.shuffle = shuffle
        self.set_offset(offset)

    def _take(self, name: str, value: Any) -> Any:
        if name == "shuffle":
            self._mode = shuffle_mode("DistributedSampler: shuffle", value)
            self._shuffles = self._mode is not Shuffle.FALSE
        return value

    def set_offset(self, offset: int) -> DistributedSampler:
        """Deal the first row to rank `offset`, and pad nothing; -1 undoes that. Returns the sampler."""
        check_int("DistributedSampler: offset", offset, -1, self.num_shards)
        self.offset = offset
        return self

    def is_sharded(self) -> bool:
        return self.num_shards > 1 or super().is_sharded()

    def get_shuffle_mode(self) -> Shuffle:
        return self._mode

    def get_num_samples(self) -> int | None:
        return min(filter(None, [self.num_samples, -(-self._most_from_child() // self.num_shards)]), default=None)

    def _own(self) -> Sampling:
        check_int("shard_id", self.shard_id, 0, self.num_shards - 1)  # scripts may have assigned either
        shards = Shards(self.num_shards, self.shard_id, self.pad, limit=self.num_samples or None)
        if self.offset >= 0:
            shards = replace(shards, id=(self.shard_id - self.offset) % self.num_shards, pad=False)
        return Sampling(*order_for(self._mode), shards)


class SubsetSampler(_BuiltIn):
    """The rows at `indices`, in that order."""

    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self.indices: Any = indices

    def _take(self, name: str, value: Any) -> Any:
        if name == "indices":
            if not isinstance(value, np.ndarray):
                value = list(islice([value] if isinstance(value, Integral) else value, self._most_indices(value)))
            rows = np.array(value)
            if rows.size and (rows.dtype.kind not in "iu" or rows.ndim != 1):
                raise TypeError(f"{type(self).__name__}: indices must be integers, got {value!r:.60}")
            self._rows = rows.astype(np.int64)
        return value

    def _most_indices(self, indices: Any) -> int | None:
        return self.num_samples or None

    def get_num_samples(self) -> int | None:
        return min(len(self.indices), super().get_num_samples() or INT64_MAX)

    def _name(self) -> str:
        return f"subset {_digest(self._rows)}"

    def _order(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        return _within(self._rows, source, self)[: self.num_samples or None]


class SubsetRandomSampler(SubsetSampler):
    """The rows at `indices`, in a new order in each epoch."""

    _shuffles = True

    def _most_indices(self, indices: Any) -> int | None:
        return None if isinstance(indices, Sized) else super()._most_indices(indices)

    def _name(self) -> str:
        return f"shuffled {super()._name()}"

    def _order(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        return rng.permutation(_within(self._rows, source, self))[: self.num_samples or None]


class WeightedRandomSampler(_BuiltIn):
    """Draws `num_samples` rows, each with a chance in proportion to its entry in `weights`, which need not sum to 1."""

    def __init__(self, weights: Any, num_samples: int | None = None, replacement: bool = True) -> None:
        super().__init__(num_samples)
        check_type("WeightedRandomSampler: replacement", replacement, bool)
        self.weights, self.replacement = weights, replacement
        self._shuffles = True

    def _take(self, name: str, value: Any) -> Any:
        if name == "weights":
            weights = np.atleast_1d(np.asarray(value))
            if weights.dtype.kind not in "iuf" or weights.ndim != 1:
                raise TypeError(f"WeightedRandomSampler: weights must be a list of numbers, got {value!r:.60}")
            if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.any()):
                raise DataError("WeightedRandomSampler: weights must be finite, not negative and not all zero")
            self._weights = weights
        return value

    def _name(self) -> str:
        return f"weighted {_digest(self._weights)} {self.replacement}"

    def _order(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        weights, wanted = self._weights.astype(np.float64), self._most(source)
        if len(weights) > len(source) or (not self.replacement and wanted > len(weights)):
            raise DataError(
                f"WeightedRandomSampler has {len(weights)} weights, to draw {wanted} of {len(source)} rows. "
                "Give one weight for each row, or lower num_samples."
            )
        if self.replacement:
            return rng.choice(len(weights), wanted, p=weights / weights.sum())
        # Sorting by an exponential draw over the weight is the same as drawing one by one. Weight zero comes last.
        with np.errstate(divide="ignore"):
            return np.argsort(rng.exponential(size=len(weights)) / weights)[:wanted]


class PKSampler(_BuiltIn):
    """Draws `num_val` rows of each class in `class_column`, class by class. `shuffle` mixes the classes' order."""

    def __init__(
        self,
        num_val: int,
        num_class: int | None = None,
        shuffle: bool = False,
        class_column: str = "label",
        num_samples: int | None = None,
    ) -> None:
        super().__init__(num_samples)
        check_int("PKSampler: num_val", num_val, 1)
        check_type("PKSampler: shuffle", shuffle, bool)
        check_type("PKSampler: class_column", class_column, str)
        if num_class is not None:
            raise NotImplementedError("PKSampler takes every class, as MindSpore's does. Leave num_class out.")
        self.num_val, self.shuffle, self.class_column = num_val, shuffle, class_column

    def _take(self, name: str, value: Any) -> Any:
        if name == "shuffle":
            self._shuffles = value
        return value

    def _name(self) -> str:
        return f"{self.num_val} of each {self.class_column} {self.shuffle}"

    def _order(self, source: Source, rng: np.random.Generator) -> np.ndarray:
        labels = source.labels(self.class_column)
        if labels is None:
            raise DataError(
                f"PKSampler: this dataset does not know its {self.class_column!r} column without reading it. "
                "Check class_column, or use a loader that knows its labels, such as ImageFolderDataset."
            )
        rows = np.argsort(labels, kind="stable")
        classes = np.split(rows, np.unique(labels[rows], return_index=True)[1][1:])
        if self.shuffle:
            classes = [classes[number] for number in rng.permutation(len(classes))]
        return np.concatenate([rng.choice(own, self.num_val) for own in classes])[: self.num_samples or None]


class _Iterable(Sampler):
    def __init__(self, indices: Iterable[int], num_samples: int | None = None) -> None:
        super().__init__(num_samples)
        self._indices = indices

    def __iter__(self) -> Iterator[int]:
        return iter(self._indices)

    def _length(self) -> int | None:
        return len(self._indices) if isinstance(self._indices, Sized) else None


def as_sampler(value: Any, num_samples: int | None = None) -> Sampler:
    """`num_samples` is for a list or an iterable, which has no place for it."""
    if isinstance(value, Sampler):
        return value
    if isinstance(value, (Integral, list, tuple, range, np.ndarray)):
        return SubsetSampler(value, num_samples)  # type: ignore[arg-type]
    if isinstance(value, GeneratorType):
        return SubsetSampler(_Iterable(value, num_samples).get_indices())  # a generator runs only once
    if isinstance(value, Iterable) and not isinstance(value, str):
        return _Iterable(value, num_samples)
    if type(value).__module__.startswith("mindspore."):
        name = type(value).__name__
        raise TypeError(f"This {name} is for MindSpore's own engine. Import it from `mindspore.dataset` itself.")
    raise TypeError(f"sampler must be a Sampler or an iterable of row indices, got {value!r:.60}")
