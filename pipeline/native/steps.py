"""A fused run as the extension takes it. The enumerations and the packing match the headers in jpeg/."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mslaunch.pipeline.native import extension

MAX_STEPS = 16
BORDERS = ("constant", "edge", "symmetric", "reflect")
_STEP = struct.Struct("=Q4i8d")
_AUGMENTATION = struct.Struct("=i3Bx6d")
_ONE_SERIES = 4  # as in jpeg/options.h

Size = tuple[int, int]


class KernelInput(IntEnum):
    PIXELS = 0
    WHOLE_FILE = 1  # decodes only the part that is needed, with the same pixels as a full decode
    BOX_OF_FILE = 2


class Kind(IntEnum):
    PAD = 0  # option: the place in BORDERS; values: left, top, right, bottom, then the fill's red, green, blue
    CENTER_CROP = 1  # option: whether it rounds as for a PIL image
    RANDOM_CROP = 2
    RESIZED_CROP = 3  # option: attempts; values: the ends of scale, then of ratio. See `resizing_step` for the rest
    RESIZE = 4
    RESIZE_SHORT_SIDE = 5  # option: whether it rounds as for a PIL image
    FLIP_COLUMNS = 6  # option: whether it always flips, and so draws nothing; values: the probability
    FLIP_ROWS = 7
    COLOR = 8  # option: see jpeg/color.h; values: the ends of brightness, contrast, saturation and hue


class Filter(IntEnum):
    """Those without Pillow in their names are OpenCV's."""

    LINEAR = 0
    NEAREST = 1
    AREA = 2  # a row is left undone unless a side grows
    CUBIC = 3
    CUBIC_ROUNDED_ONCE = 4  # as OpenCV's builds for Arm compute it
    PILLOW_LINEAR = 5  # a row is left undone if Pillow may filter down first
    PILLOW_CUBIC = 6  # likewise
    PILLOW_CUBIC_ACROSS_FIRST = 7


class Operation(IntEnum):
    KEEP = 0
    ADJUST = 1  # values: the factor, and which adjustment of jpeg/color.h
    SHARPEN = 2  # values: the factor
    POSTERIZE = 3  # values: the mask
    SOLARIZE = 4  # values: the lowest level that is inverted
    STRETCH = 5
    EQUALIZE = 6
    WARP = 7  # values: the 2 by 3 matrix that takes the result's (x, y, 1) to the image's x and y


class Augmentation(NamedTuple):
    operation: Operation
    values: tuple[float, ...] = ()
    fill: tuple[int, int, int] = (0, 0, 0)

    def packed(self) -> bytes:
        return _AUGMENTATION.pack(self.operation, *self.fill, *self.values, *[0] * (6 - len(self.values)))


class KernelStep(NamedTuple):
    kind: Kind
    op_seed: int = 0
    size: tuple[int, int] = (0, 0)
    option: int = 0
    values: tuple[float, ...] = ()

    def packed(self) -> bytes:
        return _STEP.pack(self.op_seed, self.kind, *self.size, self.option, *self.values, *[0] * (8 - len(self.values)))


def resizing_step(
    kind: Kind, size: Size, filter: Filter, bounds: tuple[float, ...] = (0, 0, 0, 0), is_drawn: bool = False
) -> KernelStep:
    """With `is_drawn`, each row draws one of OpenCV's four filters, and `filter` is the cubic one."""
    return KernelStep(kind, size=size, values=(*bounds, filter, is_drawn))


@dataclass(frozen=True, eq=False)
class ImageKernel:
    """Changes RGB bytes by `steps` and `augmentations`, then looks each up in `table`, which is (3, 256)."""

    steps: tuple[KernelStep, ...]
    size: Size
    options: int
    follows_input: bool = False  # whether the size depends on the input's, so that `size` is only a guess
    length: int = 1  # how many transforms it replaces
    source: KernelInput = KernelInput.PIXELS
    table: np.ndarray = field(default_factory=lambda: np.tile(np.arange(256, dtype=np.uint8), (3, 1)))
    formulas: np.ndarray = field(default_factory=lambda: np.zeros((3, 4), np.float32))  # see jpeg/output.h
    channels_first: bool = False
    augmentations: Callable[[int, Size], list[bytes]] | None = None  # draws and packs a row's, from its key
    finish: Callable[[int, np.ndarray], None] | None = None  # changes a finished row in place, by its key

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape_of(self.size)

    @property
    def dtype(self) -> np.dtype:
        return self.table.dtype

    def size_for(self, image: Any) -> Size | None:
        """The size of the result. None if that depends on the input, and the kernel cannot take this one."""
        if not self.follows_input:
            return self.size
        if not isinstance(image, np.ndarray) or image.shape[2:] != (3,) or image.dtype != np.uint8 or not image.size:
            return None
        height, width = image.shape[:2]
        for kind, _, size, option, values in self.steps:
            side = size[0]
            if kind in (Kind.CENTER_CROP, Kind.RANDOM_CROP):
                height, width = size
            elif kind is Kind.PAD:
                height, width = int(height + values[1] + values[3]), int(width + values[0] + values[2])
            elif kind is Kind.RESIZE_SHORT_SIDE and option:
                aspect = width / height
                height, width = (int(side / aspect), side) if width < height else (side, int(side * aspect))
            elif kind is Kind.RESIZE_SHORT_SIDE:
                height, width = height * side // min(height, width), width * side // min(height, width)
        return height, width

    def run(self, inputs: Sequence[Any] | np.ndarray, keys: np.ndarray, out: np.ndarray) -> Sequence[int]:
        """Fill `out[i]` from `inputs[i]` and the random key `keys[i]`, and return the rows that were left undone.

        `inputs` is a stack of images, or a list of arrays, `bytes` or paths of local files. It is thread-safe.
        """
        return self._run(self.options, inputs, np.array(keys), out)

    def run_one(self, image: np.ndarray, key: int) -> np.ndarray | None:
        """The result for one row, or None if it is left undone."""
        return self._run_one(self.options, image, np.array([key], np.uint64))

    def run_in_series(self, image: np.ndarray, state: int) -> tuple[np.ndarray | None, int]:
        """Like `run_one`, but the steps draw in turn from one series. It also returns that series' next state."""
        states = np.array([state], np.uint64)
        result = self._run_one(self.options | _ONE_SERIES, image, states)
        return result, state if result is None else states.item()

    def _run_one(self, options: int, image: np.ndarray, keys: np.ndarray) -> np.ndarray | None:
        size = self.size_for(image)
        if size is None:
            return None
        out = np.empty(self._shape_of(size), self.dtype)
        return None if self._run(options, [image], keys, out[None]) else out

    def _run(self, options: int, inputs: Sequence[Any] | np.ndarray, keys: np.ndarray, out: np.ndarray) -> list[int]:
        size = (out.shape[-2], out.shape[-1]) if self.channels_first else (out.shape[1], out.shape[2])
        drawn = [self.augmentations(key, size) for key in keys.tolist()] if self.augmentations else []
        longest = max(map(len, drawn), default=0)
        packed = b"".join([b"".join(row).ljust(longest * _AUGMENTATION.size, b"\0") for row in drawn])  # zeros KEEP
        undone = extension.load().run(*self._program, options, size, inputs, keys, packed, out)
        if self.finish:
            for key, row in zip(keys.tolist(), out):
                self.finish(key, row)
        return undone

    def _shape_of(self, size: Size) -> tuple[int, ...]:
        return (3, *size) if self.channels_first else (*size, 3)

    @cached_property
    def _program(self) -> tuple[Any, ...]:
        steps = b"".join(step.packed() for step in self.steps)
        return int(self.source), steps, self.table.tobytes(), self.formulas.tobytes(), self.channels_first
