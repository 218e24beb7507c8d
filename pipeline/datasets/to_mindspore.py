"""Feeds our rows to the real `GeneratorDataset`, for what only MindSpore's engine can do: sinking to a device."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from mslaunch.pipeline.base.settings import settings
from mslaunch.pipeline.datasets.dataset import Dataset


class _Epochs:
    """Each whole pass moves on one epoch. A pass that is abandoned, as when MindSpore peeks at a row, does not."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._next_epoch: dict[str, Any] | None = None

    def __len__(self) -> int:
        return self._dataset.get_dataset_size()

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        rows = self._dataset.create_tuple_iterator(num_epochs=1, output_numpy=True)
        if self._next_epoch:
            rows.load_state_dict(self._next_epoch)
        # One row behind, since MindSpore may not come back after the last row that it expects.
        row = next(rows, None)
        while row is not None:
            if (following := next(rows, None)) is None:
                self._next_epoch = rows.state_dict()
            yield tuple(row)
            row = following


def wrap(dataset: Dataset) -> Any:
    # An inner module, since `activate()` rebinds the public name to ours.
    real = import_module("mindspore.dataset.engine.datasets_user_defined")
    wrapped = real.GeneratorDataset(_Epochs(dataset), dataset.get_col_names(), shuffle=False)
    wrapped.get_batch_size, wrapped.get_repeat_count = dataset.get_batch_size, dataset.get_repeat_count
    return wrapped


def device_queue(dataset: Dataset, *options: Any) -> Any:
    wrapped = wrap(dataset)
    # `Model` leaves the number of steps of the whole run on the dataset that it was given.
    if total := getattr(dataset, "__total_batch__", settings.sending_batches):
        wrapped.__total_batch__ = total
    return wrapped.device_que(*options)
