"""Feeds our rows to the real `GeneratorDataset`, for what only MindSpore's engine can do: sinking to a device."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any, Protocol

from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.datasets.iterators import TupleIterator


class Wrappable(Protocol):
    """What is needed of a `Dataset`."""

    def create_tuple_iterator(self, *, num_epochs: int, output_numpy: bool) -> TupleIterator: ...
    def get_dataset_size(self) -> int: ...
    def get_col_names(self) -> list[str]: ...
    def get_batch_size(self) -> int: ...
    def get_repeat_count(self) -> int: ...


class _Epochs:
    """Each whole pass moves on one epoch. A pass that is abandoned, as when MindSpore peeks at a row, does not."""

    def __init__(self, dataset: Wrappable) -> None:
        self._dataset = dataset
        self._next_epoch: dict[str, Any] | None = None

    def __len__(self) -> int:
        return self._dataset.get_dataset_size()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        rows = self._dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
        if self._next_epoch:
            rows.load_state_dict(self._next_epoch)
        # Read one row ahead, since MindSpore may not ask again after the last row that it expects.
        row = next(rows, None)
        while row is not None:
            following = next(rows, None)
            if following is None:
                self._next_epoch = rows.state_dict()
            yield tuple(row)
            row = following


def wrap(dataset: Wrappable) -> Any:
    # An inner module, since `activate()` rebinds the public name to ours.
    real = import_module("mindspore.dataset.engine.datasets_user_defined")
    wrapped = real.GeneratorDataset(_Epochs(dataset), dataset.get_col_names(), shuffle=False)
    wrapped.get_batch_size, wrapped.get_repeat_count = dataset.get_batch_size, dataset.get_repeat_count
    return wrapped


def device_queue(dataset: Wrappable, *options: Any) -> Any:
    wrapped = wrap(dataset)
    # `Model` leaves the number of steps of the whole run on the dataset that it was given.
    total = getattr(dataset, "__total_batch__", settings.sending_batches)
    if total:
        wrapped.__total_batch__ = total
    return wrapped.device_que(*options)
