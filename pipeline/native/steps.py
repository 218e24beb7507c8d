"""A fused run as the extension takes it. The enumerations and the packing match jpeg/plan.h and jpeg/row.h."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mslaunch.pipeline.native import extension

MAX_STEPS = 16
BORDERS = ("constant", "edge", "symmetric", "reflect")
_STEP = struct.Struct("=Q4i8d")


class KernelInput(IntEnum):
    PIXELS = 0
    WHOLE_FILE = 1  # decodes only the part that is needed, with the same pixels as a full decode
    BOX_OF_FILE = 2


class Kind(IntEnum):
    PAD = 0  # option: the place in BORDERS; values: left, top, right, bottom, then the fill's red, green, blue
    CENTER_CROP = 1
    RANDOM_CROP = 2
    RESIZED_CROP = 3  # option: attempts; values: the ends of scale, then of ratio
    RESIZE = 4
    RESIZE_SHORT_SIDE = 5
    FLIP_COLUMNS = 6  # values: the probability
    FLIP_ROWS = 7
    COLOR = 8  # option: see jpeg/color.h; values: the ends of brightness, contrast, saturation and hue


class KernelStep(NamedTuple):
    kind: Kind
    op_seed: int = 0
    size: tuple[int, int] = (0, 0)
    option: int = 0
    values: tuple[float, ...] = ()

    def packed(self) -> bytes:
        return _STEP.pack(self.op_seed, self.kind, *self.size, self.option, *self.values, *[0] * (8 - len(self.values)))


@dataclass(frozen=True, eq=False)
class ImageKernel:
    """Cuts, resizes and adjusts RGB bytes by `steps`, then looks each up in `table`, which is (3, 256)."""

    length: int  # how many transforms it replaces
    source: KernelInput
    steps: tuple[KernelStep, ...]
    size: tuple[int, int]
    table: np.ndarray
    formulas: np.ndarray  # (3, 4): see jpeg/output.h
    channels_first: bool
    options: int

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return (3, *self.size) if self.channels_first else (*self.size, 3)

    @cached_property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    def run(self, inputs: Sequence[Any] | np.ndarray, keys: np.ndarray, out: np.ndarray) -> Sequence[int]:
        """Fill `out[i]` from `inputs[i]` and the random key `keys[i]`, and return the rows that were left undone.

        `inputs` is a stack of images, or a list of arrays, `bytes` or paths of local files. It is thread-safe.
        """
        return extension.load().run(*self._program, inputs, np.ascontiguousarray(keys), out)

    @cached_property
    def _program(self) -> tuple[Any, ...]:
        steps = b"".join(step.packed() for step in self.steps)
        values = self.table.tobytes(), self.formulas.tobytes()
        return int(self.source), steps, *values, *self.size, self.channels_first, self.options
