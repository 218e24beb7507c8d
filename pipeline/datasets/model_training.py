"""Finds out where `Model.train` resumes. `Model` never tells its dataset, so this reads it from the call stack."""

from __future__ import annotations

import inspect
from typing import NamedTuple

_MODEL_MODULE = "mindspore.train.model"
_CALLBACK_PACKAGE = "mindspore.train.callback"
# The methods of `Model` that start a training dataset, and whether each sinks it.
_SINKS = {"_train_process": False, "_train_dataset_sink_process": True, "_warmup_dataset": True}


class Training(NamedTuple):
    """The arguments of a call of `Model.train`, `fit` or `build`.

    `sink_size` is 0 if the rows are not sunk, and -1 for a whole epoch, which only `build` leaves unresolved.
    """

    epochs: int
    initial_epoch: int
    sink_size: int

    def sunk_steps(self, epoch_size: int) -> int:
        return (self.epochs - self.initial_epoch) * (epoch_size if self.sink_size == -1 else self.sink_size)


def calling_training(*datasets: object) -> Training | None:
    """The training that is calling, if it trains on one of `datasets`. A callback or an evaluation does not count."""
    frame = inspect.currentframe()
    while frame:
        module, method = frame.f_globals.get("__name__", ""), frame.f_code.co_name
        if module.startswith(_CALLBACK_PACKAGE) or (module == _MODEL_MODULE and method.startswith("_eval")):
            return None
        if module == _MODEL_MODULE and method in _SINKS:
            arguments = frame.f_locals
            trained = arguments["train_dataset"]
            if not any(trained is dataset for dataset in datasets):
                return None
            sink_size = arguments["sink_size"] if _SINKS[method] else 0
            return Training(arguments["epoch"], arguments.get("initial_epoch", 0), sink_size)
        frame = frame.f_back
    return None
