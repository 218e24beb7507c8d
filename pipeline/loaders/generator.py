"""`GeneratorDataset`: rows from a user's object."""

from __future__ import annotations

import threading
from abc import ABCMeta
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from itertools import count, islice
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.base.checks import check_callable, check_int, check_type, check_unchanged
from mslaunch.pipeline.base.checks import column_names as checked_names
from mslaunch.pipeline.base.dtypes import numpy_dtype
from mslaunch.pipeline.datasets import operations
from mslaunch.pipeline.datasets.dataset import Dataset
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.datasets.operations import Ids
from mslaunch.pipeline.datasets.samplers import INT64_MAX
from mslaunch.pipeline.engine import tables
from mslaunch.pipeline.engine.nodes.generator import Iterate
from mslaunch.pipeline.engine.nodes.map import Fetch
from mslaunch.pipeline.engine.placement import Unstacked
from mslaunch.pipeline.engine.plan import Node
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.engine.user_functions import Call
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.loaders.arrays import NumpySlicesDataset, PaddedDataset, sampler_first
from mslaunch.pipeline.loaders.schema import Schema

REPLAY_BYTES = 256 << 20
ROW_OVERHEAD_BYTES = 256


class _Numbers(Source):
    """Only the indices: the user's object is asked for each row afterwards."""

    columns = ("index",)
    takes_any_index = True

    def __init__(self, rows: Any) -> None:
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        return [indices]

    def fingerprint(self) -> str:
        return f"{len(self)} rows"


def _values(item: Any, copy: bool = True) -> tables.Row:
    """The item's values, by default as copies, since a source may write to the same array again."""
    values = item if isinstance(item, (tuple, list)) else (item,)
    return tuple([tables.as_value(value, copy) for value in values])


@dataclass(frozen=True)
class _Columns:
    names: tuple[str, ...]
    types: tuple[np.dtype, ...] | None

    def row(self, item: Any, copy: bool = True) -> tables.Row:
        row = _values(item, copy)
        if len(row) != len(self.names):
            raise DataError(
                f"GeneratorDataset: the source gave {len(row)} values for the columns {list(self.names)}. "
                "A tuple or list is one value for each column."
            )
        if self.types is None:
            return row
        for name, wanted, value in strict_zip(self.names, self.types, row):
            is_text = wanted.kind in "SU" and value.dtype.kind == wanted.kind  # of any length
            if value.dtype != wanted and not is_text:
                raise DataError(
                    f"GeneratorDataset: column {name!r} is declared {wanted}, and is {value.dtype}. "
                    "Convert it in the source, or change its declared type."
                )
        return row


@dataclass(frozen=True)
class _GetItem:
    source: Any
    columns: _Columns

    def __call__(self, call: Call) -> tables.Row:
        picked = call.values[0]
        return self.columns.row(self.source[picked["key"] if type(picked) is dict else call.number], copy=False)


@dataclass(frozen=True)
class _GetBatch:
    source: Any
    columns: _Columns
    collate: Callable[..., Any] | None

    def __call__(self, call: Call) -> tables.Row:
        if not call.values[0].size:
            raise DataError("GeneratorDataset: batch_sampler gave an empty batch")
        items = [self.source[index] for index in call.values[0].tolist()]
        if self.collate is None:
            table = tables.from_rows(list(map(self.columns.row, items)))
            return tuple(map(Unstacked, self.columns.names, map(tables.values, table)))
        return self.columns.row(self.collate(*tables.from_rows(list(map(_values, items)))), copy=False)


class _Replayed:
    """A generator object runs once, so its rows are kept for later epochs, up to a limit."""

    def __init__(self, rows: Iterator[tables.Row]) -> None:
        self._rows, self._lock = rows, threading.Lock()
        self._kept: list[tables.Row] = []
        self._given = self._bytes = 0

    def rows(self) -> Iterator[tables.Row]:
        for number in count():
            with self._lock:
                row = self._kept[number] if number < len(self._kept) else self._next(number)
            if row is None:
                return
            yield _values(row)

    def _next(self, number: int) -> tables.Row | None:
        if number < self._given:
            raise DataError(
                f"GeneratorDataset: this generator object has run once, and gave more than the {REPLAY_BYTES >> 20} MB "
                "that are kept to run it again. Pass the generator function, or `lambda: function(...)`."
            )
        row = next(self._rows, None)
        if row is not None:
            self._given += 1
            self._bytes += tables.size_in_bytes(row) + ROW_OVERHEAD_BYTES
            if self._bytes <= REPLAY_BYTES:
                self._kept.append(row)
        return row


class _IncludesArrays(ABCMeta):
    """In MindSpore the datasets of rows in memory derive from `GeneratorDataset`, and toolkits test for that class."""

    def __instancecheck__(cls, instance: Any) -> bool:
        in_memory = cls is GeneratorDataset and isinstance(instance, (NumpySlicesDataset, PaddedDataset))
        return in_memory or super().__instancecheck__(instance)


class GeneratorDataset(Loader, metaclass=_IncludesArrays):
    """Rows from your own Python code.

    `source` is an object with `__getitem__` and `__len__`, an iterable, or a function that returns an iterable.
    Each item is a row: a tuple with one value for each of `column_names`, checked against `column_types` if given.
    A `schema` can give both. Only an indexable source can be shuffled, sampled, sharded, or read by several workers,
    which are processes unless `python_multiprocessing` is False. `batch_sampler` yields lists of indices, and
    `collate_fn` makes each into a batch.

    >>> data = GeneratorDataset(lambda: ((n, n * n) for n in range(4)), ["n", "square"])

    A generator object can run only once, so up to 256 MB of its rows are kept for later epochs. For more, pass the
    function.
    """

    source: Any
    _stated_length: int | None = None

    def __init__(
        self,
        source: Any,
        column_names: Any = None,
        column_types: Any = None,
        schema: Any = None,
        num_samples: int | None = None,
        num_parallel_workers: int = 1,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        python_multiprocessing: bool = True,
        max_rowsize: int | None = None,
        batch_sampler: Any = None,
        collate_fn: Callable[..., Any] | None = None,
    ) -> None:
        arguments = sampler_first(self._arguments)
        self._columns = _declared(column_names, column_types, schema)
        self.column_names = list(self._columns.names)
        count = 1 if num_parallel_workers is None else num_parallel_workers
        self._workers = operations.workers("GeneratorDataset", count, python_multiprocessing, max_rowsize)
        self._take_source(source, arguments)
        if batch_sampler is not None:
            check_type("GeneratorDataset: batch_sampler", batch_sampler, Iterable)
            if any(value is not None for value in (num_samples, shuffle, sampler, num_shards)):
                raise ValueError(
                    "GeneratorDataset: batch_sampler cannot be used with num_samples, shuffle, sampler or num_shards"
                )
        if collate_fn is not None:
            check_callable("GeneratorDataset: collate_fn", collate_fn)
            if batch_sampler is None:
                raise ValueError("GeneratorDataset: collate_fn needs a batch_sampler")
        super().__init__(_Numbers(self.source), arguments)

    def _take_source(self, source: Any, arguments: Mapping[str, Any]) -> None:
        source = list(source) if isinstance(source, zip) else source  # as MindSpore does
        indexable = (
            hasattr(type(source), "__getitem__") and isinstance(source, Sized) and not isinstance(source, Dataset)
        )
        if not indexable:
            if not (callable(source) or isinstance(source, Iterable) or hasattr(source, "__getitem__")):
                raise TypeError(f"GeneratorDataset: source must be indexable, iterable or callable, got {source!r:.60}")
            for name in ("sampler", "num_shards", "batch_sampler"):
                if arguments[name] is not None:
                    raise ValueError(f"GeneratorDataset: {name} needs a source with `__getitem__` and `__len__`")
        runs_once = isinstance(source, Iterator) and type(source).__module__ in ("builtins", "itertools")
        self._replayed = _Replayed(map(self._columns.row, source)) if runs_once else None
        self._indexable, self._source = indexable, _Numbers(source)
        vars(self)["source"] = source

    def _assign(self, name: str, value: Any) -> None:
        if name == "source":
            self._take_source(value, self._arguments)
            self._edits += 1
            return
        if name in ("num_parallel_workers", "python_multiprocessing"):
            asked = {**self._arguments, name: value}
            count, processes = asked["num_parallel_workers"] or 1, asked["python_multiprocessing"]
            self._workers, self._arguments = operations.workers("GeneratorDataset", count, processes), asked
            vars(self)[name] = value
            return
        super()._assign(name, value)

    def __getitem__(self, index: int) -> Any:
        return self.source[index]

    @property
    def source_len(self) -> int:
        """The source's length before any sampling, or -1 if it has none."""
        return len(self.source) if isinstance(self.source, Sized) else self._stated_length or -1

    @source_len.setter
    def source_len(self, length: int) -> None:
        """Scripts state a generator's length, to spare the pass that would count it."""
        if isinstance(self.source, Sized):
            check_unchanged(self, "source_len", length)
        check_int("GeneratorDataset: source_len", length, -1, INT64_MAX)
        self._stated_length = int(length) if length > 0 else None
        self._edits += 1

    def _uses_sampler(self) -> bool:
        return self._indexable and self._arguments["batch_sampler"] is None

    def _compile(self, ids: Ids) -> Node:
        name, names = "GeneratorDataset", self._columns.names
        if self._uses_sampler():
            indices = super()._compile(ids)
            get_item = _GetItem(self.source, self._columns)
            return Fetch(next(ids), (indices,), self._workers, name, names, get_item, (self.source,))
        batches = self._arguments["batch_sampler"]
        if batches is not None:
            index_lists = partial(_index_lists, batches)
            lists = Iterate(next(ids), (), ("indices",), "batch_sampler", index_lists, _length(batches), batches)
            collect = _GetBatch(self.source, self._columns, self._arguments["collate_fn"])
            return Fetch(next(ids), (lists,), self._workers, name, names, collect, (self.source, collect.collate))
        limit, length = self._arguments["num_samples"] or None, _length(self.source)
        length = self._stated_length if length is None else length
        if limit and length:
            length = min(length, limit)
        rows = self._replayed.rows if self._replayed else partial(_rows_of, self.source, self._columns)
        return Iterate(next(ids), (), names, name, lambda: islice(rows(), limit), length, self.source)

    def use_sampler(self, new_sampler: Any) -> None:
        if not self._uses_sampler():
            raise ValueError("GeneratorDataset: a sampler needs a source with `__getitem__` and `__len__`")
        super().use_sampler(new_sampler)

    def _part(self, seed: int, randomize: bool, start: int, rows: int) -> Dataset:
        return (Loader if self._uses_sampler() else Dataset)._part(self, seed, randomize, start, rows)

    def is_shuffled(self) -> bool:
        return self._uses_sampler() and super().is_shuffled()


def _index_lists(batch_sampler: Iterable[Any]) -> Iterator[tables.Row]:
    return ((np.array(indices),) for indices in batch_sampler)


def _rows_of(source: Any, columns: _Columns) -> Iterator[tables.Row]:
    if isinstance(source, Dataset):
        source = source.create_tuple_iterator(num_epochs=1, output_numpy=True)
    elif callable(source) and not isinstance(source, Iterable):
        source = source()
    return map(columns.row, source)


def _length(source: Any) -> int | None:
    return len(source) if isinstance(source, Sized) else None


def _declared(names: Any, types: Any, schema: Any) -> _Columns:
    if (names is None) == (schema is None):
        raise ValueError("GeneratorDataset needs either column_names or a schema")
    if schema is not None:
        columns = (schema if isinstance(schema, Schema) else Schema(schema)).columns
        names, types = [column["name"] for column in columns], [column["type"] for column in columns]
    names = checked_names("GeneratorDataset: column_names", names)
    if not types:
        return _Columns(names, None)
    if len(types) != len(names):
        raise ValueError(f"GeneratorDataset: {len(names)} columns need as many column_types, got {len(types)}")
    return _Columns(names, tuple(numpy_dtype("GeneratorDataset: column_types", kind) for kind in types))
