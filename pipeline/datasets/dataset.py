"""`Dataset`: MindSpore's mutable handle. Each operation gives a new handle; iterating compiles one to a plan."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count as counter
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar, Union

from mslaunch.pipeline import config
from mslaunch.pipeline.base.checks import check_callable, check_int, check_type, column_names
from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.datasets import size_and_shapes, split
from mslaunch.pipeline.datasets.attributes import Operation, showing_arguments
from mslaunch.pipeline.datasets.handle import Handle
from mslaunch.pipeline.datasets.iterators import DictIterator, TupleIterator
from mslaunch.pipeline.datasets.model_training import Training, calling_training
from mslaunch.pipeline.datasets.operations import (
    ColumnArguments,
    Ids,
    batch_builder,
    bucket_builder,
    map_builder,
    workers,
)
from mslaunch.pipeline.datasets.samplers import INT64_MAX, DistributedSampler, RandomSampler
from mslaunch.pipeline.engine.nodes import flat_map, order, sync_wait, zip_concat
from mslaunch.pipeline.engine.nodes.batch import Batch, BatchInfo
from mslaunch.pipeline.engine.nodes.map import Filter, Project, Rename
from mslaunch.pipeline.engine.plan import NamedColumns, Node, bottom_up
from mslaunch.pipeline.engine.timings import Timings
from mslaunch.pipeline.errors import DataError, warn_once

if TYPE_CHECKING:
    from mslaunch.pipeline.datasets.cache import DatasetCache
    from mslaunch.pipeline.datasets.callbacks import DSCallback

Columns = Union[str, Sequence[str]]
BatchSize = Union[SupportsIndex, Callable[[BatchInfo], int]]
IteratorT = TypeVar("IteratorT", TupleIterator, DictIterator)

SPLIT_BUFFER = 10_000  # the shuffle buffer of a `split` whose rows must be loaded before they can be shuffled


class Dataset(Handle):
    """The base class of all datasets. Each operation returns a new dataset and leaves this one usable.

    Nothing is read until you iterate:

    >>> for images, labels in ImageFolderDataset("train").map([Decode(), Resize((64, 64))]).batch(32):
    ...     train_step(images, labels)

    Each operation has its own class, such as `BatchDataset`, and shows its arguments as attributes. `children` holds
    the datasets that it reads. Assigning to one of these, or to a loader's `sampler`, changes later iterators but never
    an existing one. An assignment that cannot be honoured is an error. You may add attributes of your own.

    A column may hold a dict of anything, which your functions get unchanged. Iterators make arrays of its numbers and
    text. `batch` makes one array for each key, or a list of what no array can hold.
    """

    children: Sequence[Dataset] = ()
    _gates: Mapping[str, sync_wait.Gate] = {}  # of every `sync_wait` so far, by name
    _init_step: int | None = None

    def _then(self, kind: type[Derived], node: Callable[..., Node], *arguments: Any) -> Any:
        return kind([self], lambda ids, child: node(next(ids), (child,), *arguments))

    def __repr__(self) -> str:
        from mslaunch.pipeline.datasets import describe

        try:
            return describe.one_line(self._plan(), self._known_size())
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

    @showing_arguments
    def map(
        self,
        operations: Callable[..., Any] | Sequence[Any],
        input_columns: Columns | None = None,
        output_columns: Columns | None = None,
        num_parallel_workers: int | None = None,
        *,
        python_multiprocessing: bool = False,
        max_rowsize: int | list[int] | None = None,
        cache: DatasetCache | None = None,
        callbacks: DSCallback | Sequence[DSCallback] | None = None,
        offload: bool | None = None,
        column_order: Columns | None = None,
        columns_order: Columns | None = None,
    ) -> MapDataset:
        """Apply a transform or function, or a list of them in turn, to `input_columns` (default: the first column).

        The results replace those columns, under the names `output_columns` if given. Your own functions run on one
        thread, or on `num_parallel_workers` threads, or in processes with `python_multiprocessing`. `cache` keeps
        the results, and `callbacks` hear of each epoch and row. `column_order` and `columns_order` are 1.x's way to
        `project` afterwards. `max_rowsize` and `offload` have no effect.
        """
        kept = column_order or columns_order
        if isinstance(num_parallel_workers, (list, str)):  # 1.x had column_order in the fourth place
            kept, num_parallel_workers = num_parallel_workers, None
        if offload is not None:
            check_type("map: offload", offload, bool)
        asked = workers("map", num_parallel_workers, python_multiprocessing, max_rowsize)
        threads = None if num_parallel_workers is None else asked.count
        columns = ColumnArguments(input_columns, output_columns, kept)
        build = map_builder(self._placeholder(), operations, columns, asked, threads, cache, callbacks)
        mapped = MapDataset([self], build)
        if cache is not None:
            mapped._plan()  # raises now if an earlier step cannot be cached
        return mapped

    @showing_arguments
    def batch(
        self,
        batch_size: BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        *,
        per_batch_map: Callable[..., Any] | None = None,
        input_columns: Columns | None = None,
        output_columns: Columns | None = None,
        python_multiprocessing: bool = False,
        max_rowsize: int | list[int] | None = None,
        pad_info: dict[str, Any] | None = None,
        column_order: Columns | None = None,
    ) -> BatchDataset:
        """Stack `batch_size` rows along a new first axis. `drop_remainder` leaves out a short last batch.

        `batch_size` may be a function of a `BatchInfo`. `per_batch_map` gets a list of values for each of
        `input_columns` and then a `BatchInfo`, and returns one for each of `output_columns`. It runs on workers as
        in `map`. `pad_info` is as in `padded_batch`, and `column_order` as in `map`.
        """
        asked = workers("batch", num_parallel_workers, python_multiprocessing, max_rowsize)
        columns = ColumnArguments(input_columns, output_columns, column_order)
        build = batch_builder(self._placeholder(), batch_size, drop_remainder, asked, per_batch_map, columns, pad_info)
        return BatchDataset([self], build)

    @showing_arguments
    def padded_batch(
        self,
        batch_size: BatchSize,
        drop_remainder: bool = False,
        num_parallel_workers: int | None = None,
        pad_info: dict[str, Any] | None = None,
    ) -> Dataset:
        """`batch` for rows that differ in shape. `pad_info` maps a column to (shape, fill value); `{}` pads all."""
        batched = self.batch(batch_size, drop_remainder, num_parallel_workers, pad_info=pad_info)
        return PaddedBatchDataset([self], batched._build)

    @showing_arguments
    def bucket_batch_by_length(
        self,
        column_names: Columns,
        bucket_boundaries: list[int],
        bucket_batch_sizes: list[int],
        element_length_function: Callable[..., Any] | None = None,
        pad_info: dict[str, Any] | None = None,
        pad_to_bucket_boundary: bool = False,
        drop_remainder: bool = False,
    ) -> Dataset:
        """Batch rows of similar length together, so that batches need less padding.

        A row's length is that of its column in `column_names`, or `element_length_function` of those columns.
        The rising `bucket_boundaries` separate the buckets, and `bucket_batch_sizes` has a size for each bucket.
        With `pad_to_bucket_boundary`, a None in a shape of `pad_info` means the bucket's boundary less one.
        """
        buckets = column_names, element_length_function, bucket_boundaries, bucket_batch_sizes
        build = bucket_builder(self._placeholder(), *buckets, pad_info, pad_to_bucket_boundary, drop_remainder)
        return BucketBatchByLengthDataset([self], build)

    @showing_arguments
    def filter(
        self,
        predicate: Callable[..., Any],
        input_columns: Columns | None = None,
        num_parallel_workers: int | None = None,
    ) -> Dataset:
        """Keep the rows for which `predicate` is true. It gets `input_columns`, or else all, as arguments."""
        check_callable("filter: predicate", predicate)
        given = self.get_col_names() if input_columns is None else input_columns
        inputs = column_names("filter: input_columns", given)
        return self._then(FilterDataset, Filter, workers("filter", num_parallel_workers), predicate, inputs)

    def flat_map(self, func: Callable[..., Dataset]) -> Dataset:
        """Replace each row by the rows of the dataset that `func` makes of it. The first row is tried at once."""
        check_callable("flat_map: func", func)

        def expand(row: tuple[Any, ...]) -> Node:
            dataset = func(*row)
            check_type("flat_map: what func returns", dataset, Dataset)
            return dataset._plan()

        first = size_and_shapes.first_rows(self._plan())
        columns = (expand(first[0]) if first else self._placeholder()).columns
        return self._then(Derived, flat_map.FlatMap, columns, expand)

    def apply(self, apply_func: Callable[[Dataset], Dataset]) -> Dataset:
        """`apply_func(self)`, so that a function from dataset to dataset fits into a chain of calls."""
        check_callable("apply: apply_func", apply_func)
        dataset = apply_func(self)
        check_type("apply: what apply_func returns", dataset, Dataset)
        return dataset

    @showing_arguments
    def shuffle(self, buffer_size: int) -> Dataset:
        """Draw from a sliding buffer of rows. Only one as large as the dataset allows every order."""
        check_int("shuffle: buffer_size", buffer_size, 2)
        if self.is_sync():
            raise DataError(
                "shuffle cannot follow sync_wait: it would wait for rows that are held back. Shuffle first."
            )
        return self._then(ShuffleDataset, order.ShuffleBuffer, int(buffer_size))

    @showing_arguments
    def repeat(self, count: int | None = None) -> RepeatDataset:
        """Go through the rows `count` times in each epoch; for ever if `count` is None or -1."""
        times = _count_or_all("repeat", -1 if count is None else count)
        return self._then(RepeatDataset, order.Repeat, times)

    @showing_arguments
    def skip(self, count: int) -> Dataset:
        """Leave out the first `count` rows of each epoch."""
        check_int("skip: count", count, 0, INT64_MAX)
        return self._then(SkipDataset, order.Skip, int(count))

    @showing_arguments
    def take(self, count: int = -1) -> Dataset:
        """End each epoch after `count` rows; -1 keeps all."""
        return self._then(TakeDataset, order.Take, _count_or_all("take", count))

    @showing_arguments
    def project(self, columns: Columns) -> Dataset:
        """Keep only these columns, in this order."""
        return self._then(ProjectDataset, Project, column_names("project: columns", columns))

    @showing_arguments
    def rename(self, input_columns: Columns, output_columns: Columns) -> Dataset:
        """Give each of `input_columns` the name at the same position of `output_columns`."""
        old = column_names("rename: input_columns", input_columns)
        new = column_names("rename: output_columns", output_columns)
        if len(old) != len(new):
            raise ValueError(f"rename: {len(old)} input_columns need as many output_columns, got {len(new)}")
        return self._then(RenameDataset, Rename, old, new)

    def zip(self, datasets: Dataset | tuple[Dataset, ...]) -> Dataset:
        """Add the others' columns to each row, until the shortest dataset ends."""
        check_type("zip: datasets", datasets, Dataset, tuple)
        return zip_datasets((self, *datasets) if isinstance(datasets, tuple) else (self, datasets))

    def concat(self, datasets: Dataset | list[Dataset]) -> ConcatDataset:
        """This dataset's rows, then those of the others, which need the same columns. `+` does the same."""
        check_type("concat: datasets", datasets, Dataset, list)
        return ConcatDataset([self, *datasets] if isinstance(datasets, list) else [self, datasets])

    __add__ = concat

    def split(self, sizes: list[int] | list[float], randomize: bool = True) -> tuple[Dataset, ...]:
        """Divide the rows into parts of the given `sizes`, which are row counts or fractions that add up to 1.

        The parts never overlap, and are the same in every epoch, process and run with one seed. With `randomize`
        the rows are shuffled first. A source or sampler of your own must give the same order on every pass.

        To check that, this runs it twice (an iterable for 2,048 rows). An order that differs only between processes is
        not noticed.
        """
        check_type("split: randomize", randomize, bool)
        if self.is_sharded():
            raise DataError("split: this dataset is sharded already. Split first, then shard each part.")
        split.check_order_repeats(self._plan())
        counts = split.part_sizes(sizes, len(self))
        seed = config.get_seed()  # fixed even if none is set, or one rank would train on another's held-out rows
        return tuple(self._part(seed, randomize, sum(counts[:number]), rows) for number, rows in enumerate(counts))

    def _part(self, seed: int, randomize: bool, start: int, rows: int) -> Dataset:
        is_lazy = all(node.is_lazy for node in self._plan().walk())
        buffer = self._counted_size() if is_lazy else SPLIT_BUFFER
        whole = self._then(ShuffleDataset, order.ShuffleBuffer, max(buffer, 2)) if randomize else self
        return whole._then(Derived, order.FixedOrder, seed).skip(start).take(rows)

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
        gated = self._then(SyncWaitDataset, sync_wait.SyncWait, gate)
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
        self, columns: Columns | None = None, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> TupleIterator:
        """An iterator whose rows are lists of `columns` (default: all). See `create_dict_iterator` for the rest."""
        dataset = self if columns is None else self.project(columns)
        first = self._first_step(calling_training(self))
        return dataset._iterator(TupleIterator, num_epochs, output_numpy, do_copy, first)

    def create_dict_iterator(
        self, num_epochs: int = -1, output_numpy: bool = False, do_copy: bool = False
    ) -> DictIterator:
        """An iterator whose rows are dicts. Each loop over it is the next of `num_epochs` epochs; -1 sets no limit.

        Values are NumPy arrays with `output_numpy`, and otherwise tensors. `do_copy` copies each once more.
        """
        return self._iterator(DictIterator, num_epochs, output_numpy, do_copy, self._first_step())

    def _iterator(
        self, kind: type[IteratorT], num_epochs: int, output_numpy: bool, do_copy: bool, first: tuple[int, int]
    ) -> IteratorT:
        rows = kind(self._visible_plan(), num_epochs, output_numpy, do_copy, first, _save_tuned)
        rows.dataset = self
        return rows

    def __iter__(self) -> Iterator[list[Any]]:
        return self.create_tuple_iterator(num_epochs=1)

    def set_init_step(self, init_step: int) -> None:
        """Iterators start at this step, counted over all epochs.

        Unless it is 0, it overrides the `initial_epoch` of `Model.train`. Call it before `Model.build`, which starts to
        send rows. When sinking, MindSpore after 2.0 moves it back to a multiple of `sink_size`.

        After `filter` and the like, finding the step takes a pass over each earlier epoch. If bad rows are skipped, or
        your source varies in length by itself, every epoch is taken to be as long as the first.
        """
        check_int("set_init_step: init_step", init_step, 0, INT64_MAX)
        self._init_step = init_step

    def get_init_step(self) -> int:
        """What `set_init_step` was given, here or earlier in the chain; else 0."""
        dataset = self
        while dataset._init_step is None and len(dataset.children) == 1:
            dataset = dataset.children[0]
        return dataset._init_step or 0

    def _first_step(self, training: Training | None = None) -> tuple[int, int]:
        """The epoch to start in, and the position in it. `set_init_step` comes before `Model`'s `initial_epoch`."""
        step = self.get_init_step()
        if training and training.sink_size:  # an epoch of `Model` is then `sink_size` steps, whatever ours are
            return self._place_of(step or training.initial_epoch * training.sink_size)
        # Scripts often give both, with the step worked out as if all epochs had one size.
        if training and step in (0, training.initial_epoch * self.get_dataset_size()):
            return training.initial_epoch, 0
        return self._place_of(step)

    def _place_of(self, step: int) -> tuple[int, int]:
        if not step:
            return 0, 0
        question = f"step {step} with seed {config.get_seed()}"
        size = self._counted_size()
        return self._remembered(question, lambda: size_and_shapes.place_of_step(self._plan(), step, size))

    def _warn_if_sent_too_early(self) -> None:
        training = calling_training(self)
        if training and training.sink_size and training.initial_epoch and not self.get_init_step():
            warn_once(
                "Model.build has begun to send this dataset from its start, so initial_epoch will not give the rows "
                f"of the earlier run. Call set_init_step({training.initial_epoch * training.sink_size}) before build."
            )

    def reset(self) -> None:
        """`Model` calls this between epochs. Iterators move on by themselves, so there is nothing to do."""

    # Questions

    def _loaders(self) -> list[Dataset]:
        return [dataset for dataset in bottom_up(self) if not dataset.children]

    def get_dataset_size(self) -> int:
        """Rows or batches in an epoch, or in one pass of an endless `repeat()`.

        After `filter`, or for a generator with no length, finding out takes a pass.
        """
        if "_warmup_epoch" in vars(self):  # `Model.build` leaves it, and `train` then asks for nothing but the size
            self._warn_if_sent_too_early()
        return self._counted_size() if self._stated_size is None else self._stated_size

    def __len__(self) -> int:
        if self._stated_size is None and self._remembered("endless", lambda: size_and_shapes.is_endless(self._plan())):
            raise size_and_shapes.Endless(
                "This dataset repeats for ever, so it has no length. Ask before `repeat()`, or give it a count."
            )
        return self.get_dataset_size()

    def __bool__(self) -> bool:
        return True  # `if dataset:` must not cost a pass

    def get_col_names(self) -> list[str]:
        """The column names in order, including the hidden ones that start with `_meta-`."""
        return list(self._placeholder().columns)

    def _first_forms(self) -> tuple[list[Any], list[Any]]:
        rows = size_and_shapes.first_rows(self._visible_plan())
        return size_and_shapes.shapes(rows), [size_and_shapes.dtype(value) for row in rows for value in row]

    def output_shapes(self, estimate: bool = False) -> list[list[int | None]]:
        """The first row's shapes; with `estimate`, None stands for each size that differs among the first rows."""
        check_type("output_shapes: estimate", estimate, bool)
        if estimate:
            rows = size_and_shapes.first_rows(self._visible_plan(), size_and_shapes.ROWS_TO_ESTIMATE)
            return size_and_shapes.shapes(rows)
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
        """The size given to the last `batch`: 1 without one, and -1 if it is a function."""
        batch = self._latest(Batch)
        if batch is None:
            return 1
        return batch.size if isinstance(batch.size, int) else -1

    def get_repeat_count(self) -> int:
        """The count given to the last `repeat`: 1 without one, and -1 for ever."""
        repeat = self._latest(order.Repeat)
        return 1 if repeat is None else repeat.times

    def num_classes(self) -> int | None:
        """How many classes the loader has, whatever later operations drop. None if it does not know."""
        return self._loaders()[0].num_classes() if self.children else None

    def get_class_indexing(self) -> dict[str, Any]:
        """The loader's number for each class name. Empty if it has no such table."""
        return self._loaders()[0].get_class_indexing() if self.children else {}

    def is_shuffled(self) -> bool:
        """True after a `shuffle`, or if a loader's sampler shuffles."""
        if any(isinstance(node, order.ShuffleBuffer) for node in self._plan().walk()):
            return True
        return any(loader.is_shuffled() for loader in self._loaders())

    def is_sharded(self) -> bool:
        """Whether any part of the pipeline takes only one rank's share of the rows."""
        return any(node.is_sharded for node in self._plan().walk())

    def is_sync(self) -> bool:
        """Whether the pipeline holds a `sync_wait`."""
        return bool(self._gates)

    # These import other parts of the package when they are called, which keeps start-up short.

    def to_json(self, filename: str = "") -> dict[str, Any]:
        """The pipeline as `serialize` gives it, which is a dict and not text."""
        from mslaunch.pipeline import json_tree

        return json_tree.serialize(self, filename)

    def save(self, file_name: str, num_files: int = 1, file_type: str = "mindrecord") -> None:
        """Write one epoch as MindRecord, to a path or a URL, with the types of the first row.

        As in MindSpore, small integers are widened to int32.
        """
        from mslaunch.pipeline.formats.mindrecord import save

        save.save(self, file_name, num_files, file_type)

    def build_vocab(self, columns: Any, freq_range: Any, top_k: Any, special_tokens: Any, special_first: bool) -> Any:
        """Short for `text.Vocab.from_dataset`, which takes a pass over the rows."""
        from mslaunch.pipeline import text

        return text.Vocab.from_dataset(self, columns, freq_range, top_k, special_tokens, special_first)

    def build_sentencepiece_vocab(
        self, columns: Any, vocab_size: int, character_coverage: float, model_type: Any, params: dict
    ) -> Any:
        """Short for `text.SentencePieceVocab.from_dataset`, which takes a pass over the rows."""
        from mslaunch.pipeline import text

        return text.SentencePieceVocab.from_dataset(self, columns, vocab_size, character_coverage, model_type, params)

    def to_mindspore(self) -> Any:
        """The same rows as a real `mindspore.dataset.GeneratorDataset`, for code that insists on one.

        Each of its iterators starts where one of this dataset's own would. End an endless dataset with `take` before
        you add MindSpore's operations, or asking for their size never returns.
        """
        from mslaunch.pipeline.datasets import to_mindspore

        return to_mindspore.wrap(self)

    def device_que(
        self, send_epoch_end: bool = True, create_data_info_queue: bool = False, queue_name: str = ""
    ) -> Any:
        """What `Model` calls to sink data to a device."""
        from mslaunch.pipeline.datasets import to_mindspore

        return to_mindspore.device_queue(self, send_epoch_end, create_data_info_queue, queue_name)

    input_indexs: Any = ()  # `Model` reads and sets it

    def send(self, tensor: Any = None, dst: int = 0, group: Any = None) -> None:
        """Refused: rows do not pass between ranks."""
        raise NotImplementedError(_NO_COLLECTIVES)

    def recv(self, src: int = 0, group: Any = None) -> None:
        """Refused: rows do not pass between ranks."""
        raise NotImplementedError(_NO_COLLECTIVES)


_NO_COLLECTIVES = "Datasets do not pass rows between ranks. Shard the dataset, or set `engine: mindspore` in job.yaml."


def _save_tuned(plan: Node, timings: Timings) -> None:
    if settings.autotune_prefix:
        from mslaunch.pipeline import json_tree  # slow to import, and seldom needed

        json_tree.save_tuned(plan, timings, settings.autotune_prefix)


def _count_or_all(who: str, count: int) -> int:
    check_int(f"{who}: count", count, -1)
    if count == 0:
        raise ValueError(f"{who}: count must be -1 or at least 1, got 0")
    return int(count)


class Derived(Dataset, Operation):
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

    def _placeholder(self) -> NamedColumns:
        return NamedColumns(0, (), self._column_names)


class MapDataset(Derived):
    """What `map` returns."""

    operations: list[Any]


class BatchDataset(Derived):
    """What `batch` returns."""

    batch_size: Any  # as it was given: a number or a function
    drop_remainder: bool


class RepeatDataset(Derived):
    """What `repeat` returns."""

    count: int


class PaddedBatchDataset(Derived):
    """What `padded_batch` returns."""


class BucketBatchByLengthDataset(Derived):
    """What `bucket_batch_by_length` returns."""


class FilterDataset(Derived):
    """What `filter` returns."""


class ShuffleDataset(Derived):
    """What `shuffle` returns."""


class SkipDataset(Derived):
    """What `skip` returns."""


class TakeDataset(Derived):
    """What `take` returns."""


class ProjectDataset(Derived):
    """What `project` returns."""


class RenameDataset(Derived):
    """What `rename` returns."""


class SyncWaitDataset(Derived):
    """What `sync_wait` returns."""


class ZipDataset(Derived):
    """What `zip` returns."""


class ConcatDataset(Derived):
    """What `concat` and `+` return: the rows of each dataset in turn."""

    def __init__(self, children: Sequence[Dataset]) -> None:
        self._sampler: Any = None
        super().__init__(children, lambda ids, *plans: zip_concat.Concat(next(ids), plans))

    @property
    def datasets(self) -> list[Dataset]:
        """The datasets that are joined."""
        return list(self.children)

    def use_sampler(self, sampler: DistributedSampler | RandomSampler) -> None:
        """A DistributedSampler deals out the joined rows with no padding; a RandomSampler mixes the datasets."""
        check_type("concat: sampler", sampler, DistributedSampler, RandomSampler)
        if sampler.num_samples is not None or getattr(sampler, "replacement", False):
            raise ValueError("concat: its sampler takes neither num_samples nor replacement. Use `take` afterwards.")
        if isinstance(sampler, DistributedSampler) and sampler.is_shuffled():
            raise ValueError("concat: its DistributedSampler needs shuffle=False. Shuffle each dataset instead.")
        self._sampler, self._stated_size = sampler, None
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
    return ZipDataset(datasets, lambda ids, *plans: zip_concat.Zip(next(ids), plans))
