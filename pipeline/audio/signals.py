"""What audio transforms have in common: checked arguments, and one array of floats as input."""

from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import numpy as np

from mslaunch.extras import require
from mslaunch.pipeline.base.argument_types import CheckedFields
from mslaunch.pipeline.engine.randomness import Draws
from mslaunch.pipeline.engine.transform import Transform, as_tuple

# The last axes of an input. Any axes before them are channels or a batch.
WAVEFORM = ("time",)
SPECTROGRAM = ("freq", "time")
COMPLEX = ("complex=2",)
COMPLEX_SPECTROGRAM = SPECTROGRAM + COMPLEX


@cache
def scipy(module: str) -> Any:
    return require(f"scipy.{module}", "audio")


@dataclass
class AudioTransform(CheckedFields, Transform):
    """A transform of one array whose last axes are `axes`.

    `apply` gets float64 if the input was float64, and otherwise float32. If `is_random`, it also gets what `draw`
    returned.
    """

    axes: ClassVar[tuple[str, ...]] = WAVEFORM

    def draw(self, draws: Draws, signal: np.ndarray) -> Any:
        raise NotImplementedError

    def run(self, values: tuple[Any, ...], draws: Draws) -> tuple[Any, ...]:
        if len(values) != 1:
            raise self.refuse(f"takes one column, got {len(values)}. Name it in `input_columns`.")
        signal = self.accept(np.asarray(values[0]))
        return as_tuple(self.apply(signal, self.draw(draws, signal)) if self.is_random else self.apply(signal))

    def accept(self, signal: np.ndarray) -> np.ndarray:
        if signal.dtype.kind not in "biuf":
            remedy = "Stack the real and imaginary parts" if signal.dtype.kind == "c" else "Decode the sound first"
            raise TypeError(f"{type(self).__name__}: the input must hold real numbers, got {signal.dtype}. {remedy}.")
        if signal.ndim < len(self.axes) or (self.axes[-1:] == COMPLEX and signal.shape[-1] != 2):
            raise self.refuse(f"the input must have shape (..., {', '.join(self.axes)}), got {signal.shape}")
        if not signal.size:
            raise self.refuse(f"the input is empty, with shape {signal.shape}. Drop such rows with `filter`.")
        return signal if signal.dtype == np.float64 else signal.astype(np.float32, copy=False)


def as_complex(pairs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pairs).view(np.result_type(pairs, np.complex64))[..., 0]


def as_pairs(values: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(values).view(values.real.dtype).reshape(*values.shape, 2)


def pad_time(signal: np.ndarray, before: int, after: int, mode: Any = "constant") -> np.ndarray:
    if not before and not after:
        return signal
    return np.pad(signal, [(0, 0)] * (signal.ndim - 1) + [(before, after)], mode)


def fit_length(signal: np.ndarray, length: int) -> np.ndarray:
    """Cut the last axis to `length`, or pad it with silence."""
    return np.ascontiguousarray(pad_time(signal[..., :length], 0, max(length - signal.shape[-1], 0)))


def clip(signal: np.ndarray) -> np.ndarray:
    """Clip to ±1, in place."""
    return signal.clip(-1, 1, out=signal)
