"""Rewrites a run of image transforms into one native call per chunk of rows. docs/native.md lists what fuses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Any

import numpy as np

from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import SeededOp
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.native.steps import BORDERS, MAX_STEPS, ImageKernel, KernelInput, KernelStep, Kind
from mslaunch.pipeline.vision.arguments import int_pair, margins, rgb

LARGEST_COLOR_FACTOR = 1000
_OPENCV_VECTORS = (0, 32, 16, 64)  # the vector widths, in pixels, of OpenCV's colour conversion in different builds


class _Phase(IntEnum):
    """The kernel's order of work. A transform that belongs to a phase already passed ends the run."""

    START = auto()
    PADDED = auto()
    CUT = auto()
    RESIZED = auto()
    COLORED = auto()
    MAPPED = auto()


@dataclass(frozen=True, eq=False)
class _Chain:
    """The transforms fused so far.

    `ramp` starts as an image of the 256 byte values. Per-pixel transforms are run on it, which gives a lookup table.
    """

    size: tuple[int, int] | None = None
    source: KernelInput = KernelInput.PIXELS
    phase: _Phase = _Phase.START
    steps: tuple[KernelStep, ...] = ()
    ramp: np.ndarray = field(default_factory=lambda: np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3))
    pointwise: tuple[Any, ...] = ()
    channels_first: bool = False

    def then(self, step: KernelStep, phase: _Phase, size: tuple[int, int] | None) -> _Chain:
        return replace(self, steps=(*self.steps, step), phase=phase, size=size)

    def kernel(self, length: int, options: int) -> ImageKernel:
        assert self.size
        table = self.ramp[:, 0] if self.channels_first else self.ramp[0].T
        formulas = _guess_formulas(self.pointwise)
        return ImageKernel(length, self.source, self.steps, self.size, table, formulas, self.channels_first, options)


def _guess_formulas(operations: Sequence[Any]) -> np.ndarray:
    """Each channel's scale, shift, mean and deviation. The kernel computes with them if that reproduces the table."""
    formulas = np.array([[1, 0, 0, 1]] * 3, np.float32)
    for operation in operations:
        if isinstance(operation, vision.Normalize):
            formulas[:, 2], formulas[:, 3] = operation.mean, operation.std
        elif isinstance(operation, vision.Rescale):
            formulas[:, :2] = operation.rescale, operation.shift
        elif isinstance(operation, vision.ToTensor):
            formulas[:, 0] = 1 / 255
    return formulas


def fuse(operations: Sequence[SeededOp], earlier: Sequence[SeededOp] = ()) -> ImageKernel | None:
    """A kernel for the longest prefix of `operations` that can be fused and whose result has a fixed size.

    `earlier` are the operations that ran before on the column. They only suggest the size of the input.
    """
    run, longest = _Chain(_size_after(earlier)), None
    for length, (operation, op_seed) in enumerate(operations, 1):
        kind = type(operation)  # a subclass may do anything
        if kind not in _RULES or (length > 1 and kind in _DECODERS):
            break
        longer = _RULES[kind](run, operation, op_seed)
        if longer is None or len(longer.steps) > MAX_STEPS:
            break
        run = longer
        if run.size and (length > 1 or run.phase is _Phase.RESIZED):  # one cheap transform is quicker as it is
            longest = run, length
    if longest is None:
        return None
    options = extension.options()  # asked last, since it warns if the extension is missing
    return None if options is None else longest[0].kernel(longest[1], options)


def _size_after(operations: Sequence[SeededOp]) -> tuple[int, int] | None:
    """A guess, which takes unknown transforms to keep the size. A row of another size is left undone."""
    size = None
    for operation, _ in operations:
        rule = _RULES.get(type(operation))
        if rule is _resize:
            size = _fixed_size(operation)
        elif rule in (_resized_crop, _decode_box, _center_crop, _random_crop):
            size = int_pair("size", operation.size)
        elif rule in (_pad, _pointwise, _to_planes):
            size = None
    return size


def _decode(run: _Chain, decode: Any, op_seed: int) -> _Chain | None:
    plain = decode.rgb and not (decode.to_pil or decode.exif_rotate or decode.keep_depth)
    return replace(run, source=KernelInput.WHOLE_FILE, size=None) if plain else None


def _decode_box(run: _Chain, crop: Any, op_seed: int) -> _Chain | None:
    return _resized_crop(replace(run, source=KernelInput.BOX_OF_FILE), crop, op_seed)


def _resized_crop(run: _Chain, crop: Any, op_seed: int) -> _Chain | None:
    if run.phase >= _Phase.RESIZED or crop.interpolation != vision.Inter.LINEAR:
        return None
    size = int_pair("size", crop.size)
    step = KernelStep(Kind.RESIZED_CROP, op_seed, size, crop.max_attempts, (*crop.scale, *crop.ratio))
    return run.then(step, _Phase.RESIZED, size)


def _fixed_size(resize: Any) -> tuple[int, int] | None:
    return int_pair("size", resize.size) if isinstance(resize.size, (tuple, list)) else None


def _resize(run: _Chain, resize: Any, op_seed: int) -> _Chain | None:
    if run.phase >= _Phase.RESIZED or resize.interpolation != vision.Inter.LINEAR:
        return None
    size = _fixed_size(resize)
    step = KernelStep(Kind.RESIZE if size else Kind.RESIZE_SHORT_SIDE, op_seed, int_pair("size", resize.size))
    return run.then(step, _Phase.RESIZED, size)


def _pad(run: _Chain, pad: Any, op_seed: int) -> _Chain | None:
    left, top, right, bottom = sides = margins("padding", pad.padding or 0)
    if not any(sides):
        return run
    if run.phase > _Phase.START:
        return None
    border, fill = BORDERS.index(pad.padding_mode.value), rgb("fill_value", pad.fill_value)
    size = (run.size[0] + top + bottom, run.size[1] + left + right) if run.size else None
    return run.then(KernelStep(Kind.PAD, option=border, values=(*sides, *fill)), _Phase.PADDED, size)


def _crop(run: _Chain | None, step: KernelStep) -> _Chain | None:
    if run is None or run.phase > _Phase.RESIZED:
        return None
    if run.size and (step.size[0] > run.size[0] or step.size[1] > run.size[1]):
        return None
    return run.then(step, max(run.phase, _Phase.CUT), step.size)


def _center_crop(run: _Chain, crop: Any, op_seed: int) -> _Chain | None:
    return _crop(run, KernelStep(Kind.CENTER_CROP, op_seed, int_pair("size", crop.size)))


def _random_crop(run: _Chain, crop: Any, op_seed: int) -> _Chain | None:
    return _crop(_pad(run, crop, op_seed), KernelStep(Kind.RANDOM_CROP, op_seed, int_pair("size", crop.size)))


def _flip(kind: Kind, run: _Chain, flip: Any, op_seed: int) -> _Chain | None:
    # The kernel always flips before it adjusts colours. That changes pixels if the width is no multiple of OpenCV's
    # vector width, because OpenCV rounds the leftover columns differently.
    vector = max((step.option for step in run.steps if step.kind is Kind.COLOR), default=0)
    if run.channels_first or (vector and (not run.size or run.size[1] % vector)):
        return None
    return run.then(KernelStep(kind, op_seed, values=(getattr(flip, "prob", 1),)), run.phase, run.size)


def _color(run: _Chain, adjust: Any, op_seed: int) -> _Chain | None:
    ends = tuple(end for interval in adjust.intervals for end in interval)
    options = extension.options()
    if run.phase >= _Phase.COLORED or max(ends) > LARGEST_COLOR_FACTOR or options is None:
        return None
    vector = _matching_vector(options, with_hue=any(adjust.intervals[3]))
    if vector is None:
        return None
    return run.then(KernelStep(Kind.COLOR, op_seed, option=vector, values=ends), _Phase.COLORED, run.size)


@functools.cache
def _matching_vector(options: int, with_hue: bool) -> int | None:
    """OpenCV's rounding depends on its build and the CPU, so try which of ours matches. None if none does."""
    image = np.random.default_rng(0).integers(0, 256, (512, 127, 3), np.uint8)
    factors = (1.1, 0.9, 0.7, 0.1 * with_hue)  # round numbers, whose ties show how it rounds
    (expected,) = vision.RandomColorAdjust(*[(factor, factor) for factor in factors]).run((image,), Draws(0))
    out = np.empty_like(image)
    for vector in _OPENCV_VECTORS:
        step = KernelStep(Kind.COLOR, option=vector, values=tuple(np.repeat(factors, 2)))
        kernel = _Chain((image.shape[0], image.shape[1]), steps=(step,)).kernel(1, options)
        kernel.run([image], np.zeros(1, np.uint64), out)
        if np.array_equal(out, expected):
            return vector
    return None


def _pointwise(run: _Chain, operation: Any, op_seed: int) -> _Chain | None:
    """Run the plain transform on the ramp, so that the lookup table gives exactly its results."""
    try:
        with np.errstate(all="ignore"):
            (ramp,) = operation.run((run.ramp,), Draws(0))
    except (TypeError, ValueError):
        return None  # it will raise this for a row, and the engine will say which
    suits = ramp.dtype.kind in "biuf" and ramp.dtype.itemsize <= 8
    return replace(run, ramp=ramp, pointwise=(*run.pointwise, operation), phase=_Phase.MAPPED) if suits else None


def _to_planes(run: _Chain, operation: Any, op_seed: int) -> _Chain | None:
    return None if run.channels_first else _pointwise(replace(run, channels_first=True), operation, op_seed)


_DECODERS = (vision.Decode, vision.RandomCropDecodeResize)
_RULES: dict[type, Callable[[_Chain, Any, int], _Chain | None]] = {
    vision.Decode: _decode,
    vision.RandomCropDecodeResize: _decode_box,
    vision.RandomResizedCrop: _resized_crop,
    vision.Resize: _resize,
    vision.Pad: _pad,
    vision.CenterCrop: _center_crop,
    vision.RandomCrop: _random_crop,
    vision.RandomHorizontalFlip: functools.partial(_flip, Kind.FLIP_COLUMNS),
    vision.HorizontalFlip: functools.partial(_flip, Kind.FLIP_COLUMNS),
    vision.RandomVerticalFlip: functools.partial(_flip, Kind.FLIP_ROWS),
    vision.VerticalFlip: functools.partial(_flip, Kind.FLIP_ROWS),
    vision.RandomColorAdjust: _color,
    vision.Normalize: _pointwise,
    vision.Rescale: _pointwise,
    transforms.TypeCast: _pointwise,
    vision.ToType: _pointwise,
    vision.HWC2CHW: _to_planes,
    vision.ToTensor: _to_planes,
}
