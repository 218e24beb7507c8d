"""Changes of level and of scale, sample by sample."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Optional

import numpy as np

from mslaunch.pipeline.audio.enums import FadeShape, GainType, ScaleType
from mslaunch.pipeline.audio.signals import SPECTROGRAM, AudioTransform, clip
from mslaunch.pipeline.base.argument_types import (
    Decibels,
    IntRange,
    Number,
    Percent,
    Positive,
    Range,
    Whole,
    check_argument,
)

# The gain at a point from 0 to 1 along a fade-in.
FADES: dict[FadeShape, Any] = {
    FadeShape.LINEAR: lambda at: at,
    FadeShape.QUARTER_SINE: lambda at: np.sin(at * np.pi / 2),
    FadeShape.HALF_SINE: lambda at: (1 - np.cos(at * np.pi)) / 2,
    FadeShape.EXPONENTIAL: lambda at: at * 2 ** (at - 1),
    FadeShape.LOGARITHMIC: lambda at: 1 + np.log10(at + 0.1),
}


@dataclass
class Gain(AudioTransform):
    """Amplify by `gain_db` decibels, without clipping."""

    gain_db: Decibels = 1.0

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        return waveform * waveform.dtype.type(10 ** (self.gain_db / 20))


@dataclass
class Vol(AudioTransform):
    """Amplify by a ratio of amplitudes, a ratio of powers or decibels, and clip to ±1."""

    gain: Number
    gain_type: GainType = GainType.AMPLITUDE

    def check(self) -> None:
        if self.gain_type is GainType.DB:
            check_argument("Vol: gain", self.gain, Decibels)
        elif self.gain < 0:
            raise self.refuse(f"gain must be at least 0 unless gain_type is GainType.DB, got {self.gain}")

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        if self.gain_type is GainType.DB:
            factor = 10 ** (self.gain / 20)
        else:
            factor = math.sqrt(self.gain) if self.gain_type is GainType.POWER else self.gain
        return clip(waveform * waveform.dtype.type(factor))


@dataclass
class Fade(AudioTransform):
    """Fade in over the first `fade_in_len` samples and out over the last `fade_out_len`.

    As in MindSpore, `FadeShape.LOGARITHMIC` ends at a gain of 1.04.
    """

    fade_in_len: Whole = 0
    fade_out_len: Whole = 0
    fade_shape: FadeShape = FadeShape.LINEAR

    @cached_property
    def _ramps(self) -> tuple[np.ndarray, np.ndarray]:
        curve = FADES[self.fade_shape]
        return curve(np.linspace(0, 1, self.fade_in_len)), curve(np.linspace(1, 0, self.fade_out_len))

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        length = waveform.shape[-1]
        if max(self.fade_in_len, self.fade_out_len) > length:
            raise self.refuse(f"fade_in_len and fade_out_len must fit in the waveform's {length} samples")
        rise, fall = self._ramps
        faded = waveform.copy()
        faded[..., : len(rise)] *= rise.astype(faded.dtype)
        faded[..., length - len(fall) :] *= fall.astype(faded.dtype)
        return faded


@dataclass
class DCShift(AudioTransform):
    """Add `shift`. With `limiter_gain`, peaks are squeezed where they would be clipped.

    As in MindSpore, a sample that was past the limiter's threshold comes out at that threshold at most.
    """

    shift: Annotated[float, Range(-2, 2)]
    limiter_gain: Optional[float] = None

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        shift = float(self.shift)
        shifted = clip(np.add(waveform, shift, order="C"))
        if self.limiter_gain is None or not shift or abs(shift) == self.limiter_gain:
            return shifted
        excess = abs(shift) - float(self.limiter_gain)
        knee = math.copysign(1, shift) * (1 - excess)
        peaks = np.flatnonzero(waveform > knee if shift > 0 else waveform < knee)
        squeezed = (waveform.take(peaks) - knee) * (float(self.limiter_gain) / excess) + (knee + shift)
        shifted.ravel()[peaks] = np.minimum(squeezed, knee) if shift > 0 else np.maximum(squeezed, knee)
        return shifted


@dataclass
class Contrast(AudioTransform):
    """Make a sound seem louder, as SoX's `contrast` does."""

    enhancement_amount: Percent = 75.0

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        angle = waveform * (math.pi / 2)
        return np.sin(angle + float(self.enhancement_amount / 750) * np.sin(4 * angle))


@dataclass
class AmplitudeToDB(AudioTransform):
    """Decibels above `ref_value`, no more than `top_db` below the loudest of all channels.

    As in MindSpore, that is the loudest value in the last three axes. `MFCC` and `LFCC` have the same floor.
    """

    stype: ScaleType = ScaleType.POWER
    ref_value: Positive = 1.0
    amin: Positive = 1e-10
    top_db: Positive = 80.0

    axes = SPECTROGRAM

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        per_neper = (10 if self.stype is ScaleType.POWER else 20) / math.log(10)
        levels = np.log(np.maximum(spectrogram, float(self.amin)))
        levels -= math.log(max(self.amin, self.ref_value))
        levels *= per_neper
        loudest = levels.max(tuple(range(levels.ndim))[-3:], keepdims=True)
        return np.maximum(levels, loudest - float(self.top_db), out=levels)


@dataclass
class DBToAmplitude(AudioTransform):
    """From decibels above `ref` to power (`power=1`) or amplitude (`power=0.5`)."""

    ref: Number
    power: Number

    def apply(self, levels: np.ndarray) -> np.ndarray:
        return np.exp(levels * float(self.power * math.log(10) / 10)) * levels.dtype.type(self.ref)


@dataclass
class _MuLaw(AudioTransform):
    quantization_channels: Annotated[int, IntRange(2)] = 256


class MuLawEncoding(_MuLaw):
    """Compress samples within ±1 by the mu-law to int32 codes below `quantization_channels`."""

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        mu = float(self.quantization_channels - 1)
        companded = np.copysign(np.log(1 + mu * np.abs(waveform)) / math.log1p(mu), waveform)
        return ((companded + 1) / 2 * mu + 0.5).astype(np.int32)


class MuLawDecoding(_MuLaw):
    """Expand mu-law codes below `quantization_channels` to samples within ±1."""

    def apply(self, codes: np.ndarray) -> np.ndarray:
        mu = float(self.quantization_channels - 1)
        companded = codes / mu * 2 - 1
        return np.copysign((np.exp(np.abs(companded) * math.log1p(mu)) - 1) / mu, companded)
