"""`Dataset`: MindSpore's mutable handle. Each operation gives a new handle; iterating compiles one to a plan."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count as counter
from typing import Any

from mslaunch.pipeline.base.checks import check_callable, check_int, check_type, column_names
from mslaunch.pipeline.datasets import operations as building
from mslaunch.pipeline.datasets import size_and_shapes
from mslaunch.pipeline.datasets.iterators import DictIterator, TupleIterator
from mslaunch.pipeline.datasets.operations import Ids
from mslaunch.pipeline.datasets.samplers import DistributedSampler, RandomSampler
from mslaunch.pipeline.datasets.split import part_sizes, split_seed
from mslaunch.pipeline.engine.nodes import batch as batching
from mslaunch.pipeline.engine.nodes import flat_map, order, sync_wait, zip_concat
from mslaunch.pipeline.engine.nodes import map as mapping
from mslaunch.pipeline.engine.nodes.handoff import kept_shallow
from mslaunch.pipeline.engine.plan import Node, Placeholder, bottom_up, fold
from mslaunch.pipeline.errors import DataError

SPLIT_BUFFER = 10_000  # rows held to shuffle a split of rows that have had to be loaded
INT64_MAX = 2**63 - 1


class Dataset:
    """A handle on a pipeline. Each operation returns a new handle and leaves this one usable."""

    children: Sequence[Dataset] = ()
    _gates: Mapping[str, sync_wait.Gate] = {}  # of every `sync_wait` so far, by name
    _edits = 0  # how often this handle's sampler has been replaced
    _init_step = 0

    def _compile(self, ids: Ids) -> Node:
        """The plan of a dataset that has no children."""
        raise NotImplementedError(f"{type(self).__name__} has no rows. Wrap your own data in GeneratorDataset.")

    def _compile_on(self, ids: Ids, children: Sequence[Node]) -> Node:
        return self._compile(ids)

    def _plan(self, ids: Ids | None = None) -> Node:
        """Compile the whole pipeline. An operation must not call this, or building a chain becomes quadratic."""
        numbers = ids or counter()
        return fold(self, lambda dataset, children: kept_shallow(dataset._compile_on(numbers, children)))

    def _placeholder(self) -> Placeholder:
        return Placeholder(0, (), self._plan().columns)

    def _visible_plan(self) -> Node:
        """A loader's `_meta-` columns are not given out unless they have been renamed."""
        ids = counter()
        plan = self._plan(ids)
        shown = tuple(name for name in plan.columns if not name.startswith("_meta-"))
        return plan if shown == plan.columns else mapping.Project(next(ids), (plan,), shown)

    def _known_answers(self) -> dict[str, Any]:
        """What has been found out since a dataset of this pipeline was last changed."""
        edits = sum(dataset._edits for dataset in bottom_up(self))
        return vars(self).setdefault("_answers", {}).setdefault(edits, {})

    def _remembered(self, question: str, answer: Callable[[], Any]) -> Any:
        answers = self._known_answers()
        if question not in answers:
            answers[question] = answer()
        return answers[question]

    def _then(self, kind: Callable[..., Node], *arguments: Any) -> Dataset:
        return Derived([self], lambda ids, child: kind(next(ids), (child,), *arguments))

    def __deepcopy__(self, memo: dict) -> Dataset:
        """Handles are copied, and the data behind them is shared."""
        for dataset in bottom_up(self):
            if id(dataset) not in memo:
                twin = memo[id(dataset)] = copy.copy(dataset)
                twin.children = [memo[id(child)] for child in dataset.children]
                vars(twin).pop("_answers", None)
        return memo[id(self)]

    def __repr__(self) -> str:
        from mslaunch.pipeline.datasets import describe

        try:
            return describe.one_line(self)
        except Exception:  # debuggers ask for it at any time, even of a dataset that is half built
            return object.__repr__(self)

    def _repr_html_(self) -> str | None:
        """For notebooks, which fall back on `repr` for None."""
        from mslaunch.pipeline.preview import notebook

        try:
            return notebook.as_html(self)
        except Exception:
            return None

    # Operations

    def map(
        self,
        operations: Any,
        input_columns: Any = None,
        output_columns: Any = None,
        num_parallel_workers: int | None = None,
        **kwargs: Any,
    ) -> Dataset:
        """Apply transforms or functions to columns: to the first, unless `input_columns` names others."""
        build = building.map_(
            self._placeholder(), operations, input_columns, output_columns, num_parallel_workers, **kwargs
        )
        mapped = MapDataset([self], build)
        if kwargs.get("cache") is not None:
            mapped._plan()  # a cache checks every step before it
        return mapped

    def batch(
        self, batch_size: Any, drop_remainder: bool = False, num_parallel_workers: int | None = None, **kwargs: Any
    ) -> Dataset:
        """Stack rows along a new first axis. `batch_size` may be a function of a `BatchInfo`."""
        batched = BatchDataset(
            [self], building.batch(self._placeholder(), batch_size, drop_remainder, num_parallel_workers, **kwargs)
        )
        vars(batched).update(batch_size=batch_size, drop_remainder=drop_remainder)
        return batched

    def padded_batch(
        self,
        batch_size: Any,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: Any = None,
    ) -> Dataset:
        """`batch` for rows that differ in shape. `pad_info` gives a column's (shape, fill value)."""
        return self.batch(batch_size, drop_remainder, num_parallel_workers, pad_info=pad_info)

    def bucket_batch_by_length(
        self,
        column_names: Any,
        bucket_boundaries: list[int],
        bucket_batch_sizes: list[int],
        element_length_function: Callable[..., Any] | None = None,
        pad_info: Any = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Put rows of like length together, so that batches need less padding."""
        lengths = column_names, element_length_function, bucket_boundaries, bucket_batch_sizes
        return Derived(
            [self], building.buckets(self._placeholder(), *lengths, pad_info, pad_to_bucket_boundary, drop_remainder)
        )

    def filter(
        self, predicate: Callable[..., Any], input_columns: Any = None, num_parallel_workers: int | None = None
    ) -> Dataset:
        """Keep the rows for which `predicate` is true. It gets `input_columns`, or else all, as arguments."""
        check_callable("filter: predicate", predicate)
        given = self.get_col_names() if input_columns is None else input_columns
        inputs = column_names("filter: input_columns", given)
        return self._then(mapping.Filter, building.workers("filter", num_parallel_workers), predicate, inputs)

    def flat_map(self, func: Callable[..., Dataset]) -> Dataset:
        """Replace each row by the rows of the dataset that `func` makes of it. The first row is tried at once."""
        check_callable("flat_map: func", func)

        def expand(row: tuple[Any, ...]) -> Node:
            dataset = func(*row)
            check_type("flat_map: what func returns", dataset, Dataset)
            return dataset._plan()

        first = size_and_shapes.first_rows(self._plan())
        return self._then(flat_map.FlatMap, (expand(first[0]) if first else self._placeholder()).columns, expand)

    def apply(self, apply_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`apply_func(self)`, so that a function from dataset to dataset fits into a chain of calls."""
        check_callable("apply: apply_func", apply_func)
        dataset = apply_func(self)
        check_type("apply: what apply_func returns", dataset, Dataset)
        return dataset

    def shuffle(self, buffer_size: int) -> Dataset:
        """Draw from a sliding buffer of rows. Only one as large as the dataset allows every order."""
        check_int("shuffle: buffer_size", buffer_size, 2)
        if self.is_sync():
            raise DataError(
                "shuffle cannot follow sync_wait: it would wait for rows that are held back. Shuffle first."
            )
        return self._then(order.Shuffle, int(buffer_size))

    def repeat(self, count: int | None = None) -> Dataset:
        """Without a count, or with -1, for ever."""
        times = _count_or_all("repeat", -1 if count is None else count)
        return RepeatDataset([self], lambda ids, child: order.Repeat(next(ids), (child,), times))

    def skip(self, count: int) -> Dataset:
        """Leave out the first `count` rows of each epoch."""
        check_int("skip: count", count, 0, INT64_MAX)
        return self._then(order.Skip, int(count))

    def take(self, count: int = -1) -> Dataset:
        """End each epoch after `count` rows; -1 keeps all."""
        return self._then(order.Take, _count_or_all("take", count))

    def project(self, columns: Any) -> Dataset:
        """Keep only these columns, in this order."""
        return self._then(mapping.Project, column_names("project: columns", columns))

    def rename(self, input_columns: Any, output_columns: Any) -> Dataset:
        """The two lists pair up by position, and each column keeps its place."""
        old = column_names("rename: input_columns", input_columns)
        new = column_names("rename: output_columns", output_columns)
        if len(old) != len(new):
            raise ValueError(f"rename: {len(old)} input_columns need as many output_columns, got {len(new)}")
        return self._then(mapping.Rename, old, new)

    def zip(self, datasets: Dataset | tuple[Dataset, ...]) -> Dataset:
        """Add the others' columns to each row, until the shortest dataset ends."""
        check_type("zip: datasets", datasets, Dataset, tuple)
        return zip_datasets((self, *datasets) if isinstance(datasets, tuple) else (self, datasets))

    def concat(self, datasets: Dataset | list[Dataset]) -> ConcatDataset:
        """This dataset's rows, then those of the others, which need the same columns. `+` does the same."""
        check_type("concat: datasets", datasets, Dataset, list)
        return ConcatDataset([self, *datasets] if isinstance(datasets, list) else [self, datasets])

    def __add__(self, datasets: Dataset | list[Dataset]) -> ConcatDataset:
        return self.concat(datasets)

    def split(self, sizes: list[int] | list[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Parts that never overlap, and that are the same in every epoch, process and run with one seed."""
        check_type("split: randomize", randomize, bool)
        if self.is_sharded():
            raise DataError("split: this dataset is sharded already. Split first, then shard each part.")
        counts, seed = part_sizes(sizes, self.get_dataset_size()), split_seed()
        return tuple(self._part(seed, randomize, sum(counts[:number]), rows) for number, rows in enumerate(counts))

    def _part(self, seed: int, randomize: bool, start: int, rows: int) -> Dataset:
        is_lazy = all(node.is_lazy for node in self._plan().walk())
        buffer = self.get_dataset_size() if is_lazy else SPLIT_BUFFER
        whole = self._then(order.Shuffle, max(buffer, 2)) if randomize else self
        return whole._then(order.FixedOrder, seed).skip(start).take(rows)

    def sync_wait(
        self, condition_name: str, num_batch: int = 1, callback: Callable[[Any], Any] | None = None
    ) -> Dataset:
        """Let `num_batch` batches through, then wait for `sync_update`."""
        check_type("sync_wait: condition_name", condition_name, str)
        check_int("sync_wait: num_batch", num_batch, 1)
        if callback is not None:
            check_callable("sync_wait: callback", callback)
        if condition_name in self._gates:
            raise DataError(f"sync_wait: this pipeline waits for {condition_name!r} already. Use another name.")
        gate = sync_wait.Gate(condition_name, num_batch, callback)
        gated = self._then(sync_wait.SyncWait, gate)
        gated._gates = {condition_name: gate, **self._gates}
        return gated

    def sync_update(self, condition_name: str, num_batch: int | None = None, data: Any = None) -> None:
        """Let more batches through the `sync_wait` of that name, whose callback gets `data`."""
        if num_batch is not None:
            check_int("sync_update: num_batch", num_batch, 1)
        if condition_name not in self._gates:
            raise DataError(f"sync_update: no sync_wait is named {condition_name!r}; there are {list(self._gates)}")
        self._gates[condition_name].release(num_batch, data)

    def get_sync_notifiers(self) -> dict[str, Callable[..., None]]:
        """For each `sync_wait`, by its name, the function that lets more batches through."""
        return {name: gate.release for name, gate in self._gates.items()}

    def disable_sync(self) -> None:
        """Open every `sync_wait` of the pipeline, so that rows pass with no `sync_update`."""
        for gate in self._gates.values():
            gate.disable()

    # Iterating

    def create_tuple_iterator(
        self, columns: Any = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> TupleIterator:
        """Rows as lists, in column order. Each loop over it is the next epoch; -1 sets no last one."""
        dataset = self if columns is None else self.project(columns)
        return TupleIterator(dataset._visible_plan(), num_epochs, output_numpy, do_copy, self._first_step())

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> DictIterator:
        """Rows by column name. Each loop over it is the next epoch; -1 sets no last one."""
        return DictIterator(self._visible_plan(), num_epochs, output_numpy, do_copy, self._first_step())

    def __iter__(self) -> Iterator[list[Any]]:
        return self.create_tuple_iterator(num_epochs=1)

    def set_init_step(self, init_step: int) -> None:
        """Iterators start at this step, counted over all epochs."""
        check_int("set_init_step: init_step", init_step, 0, INT64_MAX)
        self._init_step = init_step

    def get_init_step(self) -> int:
        """What `set_init_step` was given, here or earlier in the chain; else 0."""
        dataset = self
        while not dataset._init_step and len(dataset.children) == 1:
            dataset = dataset.children[0]
        return dataset._init_step

    def _first_step(self) -> tuple[int, int]:
        return divmod(step, max(self.get_dataset_size(), 1)) if (step := self.get_init_step()) else (0, 0)

    def reset(self) -> None:
        """`Model` calls this between epochs. Iterators move on by themselves, so there is nothing to do."""

    # Questions

    def _loaders(self) -> list[Dataset]:
        return [dataset for dataset in bottom_up(self) if not dataset.children]

    def get_dataset_size(self) -> int:
        """Rows or batches in an epoch. After `filter`, or for a generator with no length, finding out takes a pass."""
        return self._remembered("size", lambda: size_and_shapes.size(self._plan()))

    def __len__(self) -> int:
        return self.get_dataset_size()

    def __bool__(self) -> bool:
        return True  # `if dataset:` must not cost a pass

    def get_col_names(self) -> list[str]:
        """In the order of a row's values, the hidden `_meta-` columns included."""
        return list(self._placeholder().columns)

    def _first_rows(self, rows: int) -> list[tuple[Any, ...]]:
        return size_and_shapes.first_rows(self._visible_plan(), rows)

    def _first_forms(self) -> tuple[list[Any], list[Any]]:
        rows = self._first_rows(1)
        return size_and_shapes.shapes(rows), [size_and_shapes.dtype(value) for row in rows for value in row]

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """The first row's shapes; with `estimate`, None stands for each size that differs among the first rows."""
        check_type("output_shapes: estimate", estimate, bool)
        if estimate:
            return size_and_shapes.shapes(self._first_rows(size_and_shapes.ROWS_TO_ESTIMATE))
        return copy.deepcopy(self._remembered("forms", self._first_forms)[0])

    def output_types(self) -> list[Any]:
        """Each column's NumPy dtype, found by computing the first row."""
        return list(self._remembered("forms", self._first_forms)[1])

    def _latest(self, kind: type) -> Any:
        node = self._plan()
        while not isinstance(node, kind) and node.children:
            node = node.children[-1]
        return node if isinstance(node, kind) else None

    def get_batch_size(self) -> int:
        """That of the last `batch`: 1 without one, and -1 if it is a function."""
        batch = self._latest(batching.Batch)
        return 1 if batch is None else batch.size if isinstance(batch.size, int) else -1

    def get_repeat_count(self) -> int:
        """That of the last `repeat`: 1 without one, and -1 for ever."""
        repeat = self._latest(order.Repeat)
        return 1 if repeat is None else repeat.times

    def num_classes(self) -> int | None:
        """As the loader counts them, whatever later operations drop. None if it does not know."""
        return self._loaders()[0].num_classes() if self.children else None

    def get_class_indexing(self) -> dict[str, Any]:
        """The loader's number for each class name. Empty if it has no such table."""
        return self._loaders()[0].get_class_indexing() if self.children else {}

    def is_shuffled(self) -> bool:
        """True after a `shuffle`, or if a loader's sampler shuffles."""
        if any(isinstance(node, order.Shuffle) for node in self._plan().walk()):
            return True
        return any(loader.is_shuffled() for loader in self._loaders())

    def is_sharded(self) -> bool:
        """Whether any part of the pipeline takes only one rank's share of the rows."""
        return any(node.takes_a_share for node in self._plan().walk())

    def is_sync(self) -> bool:
        """Whether the pipeline holds a `sync_wait`."""
        return bool(self._gates)

    # Other parts of the package, loaded when they are used

    def to_json(self, filename: str = "") -> dict[str, Any]:
        """The pipeline as `serialize` gives it, which is a dict and not text."""
        from mslaunch.pipeline import json_tree

        return json_tree.serialize(self, filename)

    def save(self, file_name: str, num_files: int = 1, file_type: str = "mindrecord") -> None:
        """Write one epoch as MindRecord, to a path or a URL, with the types of the first row."""
        from mslaunch.pipeline.formats.mindrecord import save

        save.save(self, file_name, num_files, file_type)

    def build_vocab(self, columns: Any, freq_range: Any, top_k: Any, special_tokens: Any, special_first: bool) -> Any:
        """Short for `text.Vocab.from_dataset`, which takes a pass over the rows."""
        from mslaunch.pipeline import text

        vocab = text.Vocab
        return vocab.from_dataset(self, columns, freq_range, top_k, special_tokens, special_first)

    def build_sentencepiece_vocab(
        self, columns: Any, vocab_size: int, character_coverage: float, model_type: Any, params: dict
    ) -> Any:
        """Short for `text.SentencePieceVocab.from_dataset`, which takes a pass over the rows."""
        from mslaunch.pipeline import text

        vocab = text.SentencePieceVocab
        return vocab.from_dataset(self, columns, vocab_size, character_coverage, model_type, params)

    def to_mindspore(self) -> Any:
        """The same rows as a real `mindspore.dataset.GeneratorDataset`, for code that insists on one."""
        from mslaunch.pipeline.datasets import to_mindspore

        return to_mindspore.wrap(self)

    def device_que(
        self, send_epoch_end: bool = True, create_data_info_queue: bool = False, queue_name: str = ""
    ) -> Any:
        """What `Model` calls to sink data to a device."""
        from mslaunch.pipeline.datasets import to_mindspore

        bridge = to_mindspore
        return bridge.device_queue(self, send_epoch_end, create_data_info_queue, queue_name)

    input_indexs: Any = ()  # `Model` reads and sets it

    def send(self, tensor: Any = None, dst: int = 0, group: Any = None) -> None:
        """Refused: rows do not pass between ranks."""
        raise NotImplementedError(_NO_COLLECTIVES)

    def recv(self, src: int = 0, group: Any = None) -> None:
        """Refused: rows do not pass between ranks."""
        raise NotImplementedError(_NO_COLLECTIVES)


_NO_COLLECTIVES = "Datasets do not pass rows between ranks. Shard the dataset, or set `engine: mindspore` in job.yaml."


def _count_or_all(who: str, count: int) -> int:
    check_int(f"{who}: count", count, -1)
    if count == 0:
        raise ValueError(f"{who}: count must be -1 or at least 1, got 0")
    return int(count)


class Derived(Dataset):
    """The result of an operation. `build` takes the ids and each child's plan."""

    def __init__(self, children: Sequence[Dataset], build: Callable[..., Node]) -> None:
        for child in children:
            check_type("each dataset", child, Dataset)
        self.children, self._build = list(children), build
        self._gates = {name: gate for child in children for name, gate in child._gates.items()}
        # Building the node on placeholders makes a wrong column an error now.
        self._column_names = build(counter(), *[child._placeholder() for child in children]).columns

    def _compile_on(self, ids: Ids, children: Sequence[Node]) -> Node:
        return self._build(ids, *children)

    def _placeholder(self) -> Placeholder:
        return Placeholder(0, (), self._column_names)


class MapDataset(Derived):
    """What `map` returns."""


class BatchDataset(Derived):
    """What `batch` returns. It keeps `batch_size` and `drop_remainder` as attributes."""


class RepeatDataset(Derived):
    """What `repeat` returns."""


class ConcatDataset(Derived):
    """What `concat` and `+` return: the rows of each dataset in turn."""

    def __init__(self, children: Sequence[Dataset]) -> None:
        self._sampler: Any = None
        super().__init__(children, lambda ids, *plans: zip_concat.Concat(next(ids), plans))

    def use_sampler(self, sampler: Any) -> None:
        """A DistributedSampler deals out the joined rows with no padding; a RandomSampler mixes the datasets."""
        check_type("concat: sampler", sampler, DistributedSampler, RandomSampler)
        if sampler.num_samples is not None or getattr(sampler, "replacement", False):
            raise ValueError("concat: its sampler takes neither num_samples nor replacement. Use `take` afterwards.")
        if isinstance(sampler, DistributedSampler) and sampler.is_shuffled():
            raise ValueError("concat: its DistributedSampler needs shuffle=False. Shuffle each dataset instead.")
        self._sampler = sampler
        self._edits += 1

    def _compile_on(self, ids: Ids, children: Sequence[Node]) -> Node:
        plan = zip_concat.Concat(next(ids), tuple(children), interleave=isinstance(self._sampler, RandomSampler))
        if isinstance(self._sampler, DistributedSampler):
            return order.Stride(next(ids), (plan,), self._sampler.num_shards, self._sampler.shard_id)
        return plan


def zip_datasets(datasets: tuple[Dataset, ...]) -> Dataset:
    """Rows side by side, as many as the shortest dataset has."""
    check_type("zip: datasets", datasets, tuple)
    if len(datasets) < 2:
        raise ValueError(f"zip needs at least two datasets, got {len(datasets)}")
    return Derived(datasets, lambda ids, *plans: zip_concat.Zip(next(ids), plans))
