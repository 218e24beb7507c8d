"""Hooks that `config.set_debug_mode` calls with a row before the first operation of each `map`, and after every one."""

from __future__ import annotations

import copy
import logging
from typing import Any

import numpy as np

from mslaunch.pipeline.engine.steps import operation_name

__all__ = ["DebugHook", "PrintDataHook", "PrintMetaDataHook"]


class DebugHook:
    """Override `compute`. Whatever it returns, the row goes on unchanged."""

    prev_op_name: str | None = None
    is_first_op = False

    def __init__(self, prev_op_name: str | None = None) -> None:
        self.prev_op_name = prev_op_name

    def __call__(self, *args: Any) -> tuple[Any, ...]:
        logging.getLogger("mslaunch.pipeline").info("%s", self._place())
        self.compute(*args)
        return args

    def compute(self, *args: Any) -> Any:
        """Gets the row's columns, one argument each."""
        raise NotImplementedError(f"{type(self).__name__} needs a `compute(self, *args)` method")

    def set_previous_op_name(self, prev_op_name: str) -> None:
        """The engine calls it, so that `compute` finds the operation in `prev_op_name`."""
        self.prev_op_name = prev_op_name

    def set_is_first(self, is_first_op: bool) -> None:
        """The engine calls it: true if the hook sees the operation's input and not its output."""
        self.is_first_op = is_first_op

    def _place(self) -> str:
        return f"{'Input' if self.is_first_op else 'Output'} of {self.prev_op_name}"

    def _placed(self, operation: Any, before: bool) -> DebugHook:
        hook = copy.copy(self)
        hook.set_previous_op_name(operation_name(operation))
        hook.set_is_first(before)
        return hook


class PrintMetaDataHook(DebugHook):
    """Prints each column's shape and dtype. It is the default hook."""

    def compute(self, *args: Any) -> None:
        for number, value in enumerate(map(np.asarray, args)):
            print(f"{self._place()}, column {number}: shape {value.shape}, dtype {value.dtype}")


class PrintDataHook(DebugHook):
    """Prints each column's values."""

    def compute(self, *args: Any) -> None:
        for number, value in enumerate(args):
            print(f"{self._place()}, column {number}: {value}")
