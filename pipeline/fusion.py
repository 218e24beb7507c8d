"""Rewrites a run of image transforms into one native call per chunk of rows. The manual lists what fuses."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Any, Optional

import numpy as np

from mslaunch.pipeline import transforms, vision
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import SeededOp
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.native.steps import BORDERS, MAX_STEPS, ImageKernel, KernelInput, KernelStep, Kind, resizing_step
from mslaunch.pipeline.vision.arguments import int_pair, margins, rgb
from mslaunch.pipeline.vision.images import Takes
from mslaunch.pipeline.vision.native_resize import kernel_filter

LARGEST_COLOR_FACTOR = 1000
_OPENCV_VECTORS = (0, 32, 16, 64)  # the vector widths, in pixels, of OpenCV's colour conversion in different builds


class _Phase(IntEnum):
    """The kernel's order of work. A transform that belongs to a phase already passed ends the run."""

    START = auto()
    PADDED = auto()
    CUT = auto()
    RESIZED = auto()
    COLORED = auto()
    AUGMENTED = auto()
    MAPPED = auto()
    ERASED = auto()


@dataclass(frozen=True, eq=False)
class _Chain:
    """The transforms fused so far.

    `ramp` starts as an image of the 256 byte values. Per-pixel transforms are run on it, which gives a lookup table.
    """

    size: tuple[int, int] | None = None  # None where it depends on the input's
    source: KernelInput = KernelInput.PIXELS
    phase: _Phase = _Phase.START
    steps: tuple[KernelStep, ...] = ()
    ramp: np.ndarray = field(default_factory=lambda: np.arange(256, dtype=np.uint8).repeat(3).reshape(1, 256, 3))
    pointwise: tuple[Any, ...] = ()
    channels_first: bool = False
    is_pil: bool = False  # whether the plain transforms would hold a PIL image here
    augmentations: Callable[..., list[bytes]] | None = None
    finish: Callable[[int, np.ndarray], None] | None = None

    def then(self, step: KernelStep, phase: _Phase, size: tuple[int, int] | None) -> _Chain:
        return replace(self, steps=(*self.steps, step), phase=phase, size=size)

    def kernel(self, length: int, options: int) -> ImageKernel:
        return ImageKernel(
            self.steps,
            self.size or (0, 0),
            options,
            follows_input=self.size is None,
            length=length,
            source=self.source,
            table=self.ramp[:, 0] if self.channels_first else self.ramp[0].T,
            formulas=_guess_formulas(self.pointwise),
            channels_first=self.channels_first,
            augmentations=self.augmentations,
            finish=self.finish,
        )

    def can_end(self, operations: Sequence[SeededOp]) -> bool:
        """Whether a kernel can stand for `operations`, which made this chain, and is worth it."""
        if self.is_pil or (self.size is None and self.source is not KernelInput.PIXELS):
            return False
        if len(operations) == 1:  # one cheap transform is quicker as it is
            return self.phase in (_Phase.RESIZED, _Phase.AUGMENTED)
        return not all(isinstance(operation, transforms.TypeCast) for operation, _ in operations)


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


def fuse(
    operations: Sequence[SeededOp], earlier: Sequence[SeededOp] = (), is_pil: bool = False, one_series: bool = False
) -> ImageKernel | None:
    """A kernel for the longest prefix of `operations` that can be fused and gives an array.

    `earlier` are the operations that ran before on the column. They only suggest the size of the input.
    `is_pil` says that the input's pixels are those of a PIL image, and `one_series` is for `run_in_series`.
    """
    run, longest = _Chain(is_pil=is_pil), None
    for length, (operation, op_seed) in enumerate(operations, 1):
        rule = _rule_for(operation)
        if rule is None or run.phase is _Phase.ERASED or (length > 1 and rule in (_decode, _decode_box)):
            break
        if one_series and rule in (_policy, _erase):  # these draw in Python, and so not in their turn
            break
        if run.is_pil and getattr(operation, "takes", None) is Takes.ARRAY:
            run = replace(run, is_pil=False)
        longer = rule(run, operation, op_seed)
        if longer is None or len(longer.steps) > MAX_STEPS:
            break
        run = longer
        if run.can_end(operations[:length]):
            longest = run, length
    if longest is None:
        return None
    options = extension.options()  # asked last, since it warns if the extension is missing
    if options is None:
        return None
    kernel = longest[0].kernel(longest[1], options)
    guess = _size_after(earlier)
    if guess is None or not kernel.follows_input:
        return kernel
    return replace(kernel, size=kernel.size_for(np.broadcast_to(np.uint8(0), (*guess, 3))) or (0, 0))


def _rule_for(operation: Any) -> _Rule | None:
    """A script's subclass may do anything, so it has none. Those of 1.x's `py_transforms` only ask for PIL images."""
    kind = type(operation)
    if kind.__module__ == "mslaunch.pipeline.vision.py_transforms" and kind.__name__ == kind.__bases__[0].__name__:
        kind = kind.__bases__[0]
    name = kind.__name__
    is_ours = name in _RULES and kind is getattr(transforms if name == "TypeCast" else vision, name)
    return _RULES[name] if is_ours else None


def _size_after(operations: Sequence[SeededOp]) -> tuple[int, int] | None:
    """A guess, which takes unknown transforms to keep the size."""
    size = None
    for operation, _ in operations:
        rule = _rule_for(operation)
        if rule in (_resize, _random_resize):
            size = _fixed_size(operation)
        elif rule in (_resized_crop, _decode_box, _center_crop, _random_crop):
            size = int_pair("size", operation.size)
        elif rule in (_pad, _pointwise, _to_planes):
            size = None
    return size


def _decode(run: _Chain, decode: Any, op_seed: int) -> _Chain | None:
    plain = decode.rgb and not (decode.exif_rotate or decode.keep_depth)
    return replace(run, source=KernelInput.WHOLE_FILE, is_pil=decode.to_pil) if plain else None


def _decode_box(run: _Chain, crop: Any, op_seed: int) -> _Chain | None:
    return _resized_crop(replace(run, source=KernelInput.BOX_OF_FILE, is_pil=False), crop, op_seed)


def _to_pil(run: _Chain, operation: Any, op_seed: int) -> _Chain | None:
    return replace(run, is_pil=True) if run.phase < _Phase.MAPPED else None


def _to_numpy(run: _Chain, operation: Any, op_seed: int) -> _Chain | None:
    return replace(run, is_pil=False)


def _resized_crop(run: _Chain, crop: Any, op_seed: int) -> _Chain | None:
    filter = kernel_filter(crop.interpolation, run.is_pil) if run.phase < _Phase.RESIZED else None
    if filter is None:
        return None
    size = int_pair("size", crop.size)
    step = resizing_step(Kind.RESIZED_CROP, size, filter, (*crop.scale, *crop.ratio))
    return run.then(step._replace(op_seed=op_seed, option=crop.max_attempts), _Phase.RESIZED, size)


def _fixed_size(resize: Any) -> tuple[int, int] | None:
    return int_pair("size", resize.size) if isinstance(resize.size, (tuple, list)) else None


def _resize(run: _Chain, resize: Any, op_seed: int, is_drawn: bool = False) -> _Chain | None:
    interpolation = vision.Inter.CUBIC if is_drawn else resize.interpolation
    filter = kernel_filter(interpolation, run.is_pil) if run.phase < _Phase.RESIZED else None
    if filter is None:
        return None
    size = _fixed_size(resize)
    kind = Kind.RESIZE if size else Kind.RESIZE_SHORT_SIDE
    step = resizing_step(kind, int_pair("size", resize.size), filter, is_drawn=is_drawn)
    return run.then(step._replace(op_seed=op_seed, option=run.is_pil), _Phase.RESIZED, size)


def _random_resize(run: _Chain, resize: Any, op_seed: int) -> _Chain | None:
    if any(kernel_filter(each, is_pil=False) is None for each in (vision.Inter.NEAREST, vision.Inter.AREA)):
        return None
    return _resize(run, resize, op_seed, is_drawn=True)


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
    return _crop(run, KernelStep(Kind.CENTER_CROP, op_seed, int_pair("size", crop.size), run.is_pil))


def _random_crop(run: _Chain, crop: Any, op_seed: int) -> _Chain | None:
    return _crop(_pad(run, crop, op_seed), KernelStep(Kind.RANDOM_CROP, op_seed, int_pair("size", crop.size)))


def _flip(kind: Kind, run: _Chain, flip: Any, op_seed: int) -> _Chain | None:
    # The kernel always flips before it adjusts colours. That changes pixels if the width is no multiple of OpenCV's
    # vector width, because OpenCV rounds the leftover columns differently.
    vector = max((step.option for step in run.steps if step.kind is Kind.COLOR), default=0)
    if run.channels_first or run.augmentations or (vector and (not run.size or run.size[1] % vector)):
        return None
    step = KernelStep(kind, op_seed, values=(flip.prob,)) if flip.is_random else KernelStep(kind, option=True)
    return run.then(step, run.phase, run.size)


def _color(run: _Chain, adjust: Any, op_seed: int) -> _Chain | None:
    ends = tuple(end for interval in adjust.intervals for end in interval)
    options = extension.options()
    if run.is_pil or run.phase >= _Phase.COLORED or max(ends) > LARGEST_COLOR_FACTOR or options is None:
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
        kernel.run([image], np.zeros(1, np.uint64), out[None])
        if np.array_equal(out, expected):
            return vector
    return None


def _policy(run: _Chain, policy: Any, op_seed: int) -> _Chain | None:
    from mslaunch.pipeline.vision.native_policies import augments_as_opencv, draw_augmentations  # slow to load

    options = extension.options()
    if run.phase >= _Phase.AUGMENTED or policy.interpolation != vision.Inter.NEAREST or options is None:
        return None
    if not augments_as_opencv(options):
        return None
    return replace(run, augmentations=functools.partial(draw_augmentations, policy, op_seed), phase=_Phase.AUGMENTED)


def _erase(run: _Chain, erasing: Any, op_seed: int) -> _Chain | None:
    def finish(key: int, image: np.ndarray) -> None:
        erasing._paint(image, erasing.draw(Draws(key, op_seed), image))

    return replace(run, finish=finish, phase=_Phase.ERASED) if run.channels_first else None


def _pointwise(run: _Chain, operation: Any, op_seed: int) -> _Chain | None:
    """Run the plain transform on the ramp, so that the lookup table gives exactly its results."""
    if run.is_pil:
        return None
    try:
        with np.errstate(all="ignore"):
            (ramp,) = operation.run((run.ramp,), Draws(0))
    except (TypeError, ValueError):
        return None  # it will raise this for a row, and the engine will say which
    suits = ramp.dtype.kind in "biuf" and ramp.dtype.itemsize <= 8
    return replace(run, ramp=ramp, pointwise=(*run.pointwise, operation), phase=_Phase.MAPPED) if suits else None


def _to_planes(run: _Chain, operation: Any, op_seed: int) -> _Chain | None:
    return None if run.channels_first else _pointwise(replace(run, channels_first=True), operation, op_seed)


_Rule = Callable[[_Chain, Any, int], Optional[_Chain]]
# By name, so that a pipeline imports only the transforms that it uses.
_RULES: dict[str, _Rule] = {
    "Decode": _decode,
    "RandomCropDecodeResize": _decode_box,
    "RandomResizedCrop": _resized_crop,
    "Resize": _resize,
    "RandomResize": _random_resize,
    "ToPIL": _to_pil,
    "ToNumpy": _to_numpy,
    "Pad": _pad,
    "CenterCrop": _center_crop,
    "RandomCrop": _random_crop,
    "RandomHorizontalFlip": functools.partial(_flip, Kind.FLIP_COLUMNS),
    "HorizontalFlip": functools.partial(_flip, Kind.FLIP_COLUMNS),
    "RandomVerticalFlip": functools.partial(_flip, Kind.FLIP_ROWS),
    "VerticalFlip": functools.partial(_flip, Kind.FLIP_ROWS),
    "RandomColorAdjust": _color,
    "AutoAugment": _policy,
    "RandAugment": _policy,
    "TrivialAugmentWide": _policy,
    "Normalize": _pointwise,
    "Rescale": _pointwise,
    "TypeCast": _pointwise,
    "ToType": _pointwise,
    "HWC2CHW": _to_planes,
    "ToTensor": _to_planes,
    "RandomErasing": _erase,
}
