"""Recursive filters. The two-pole designs are those of Robert Bristow-Johnson's Audio EQ Cookbook, unless noted."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.pipeline.audio.signals import AudioTransform, clip, scipy
from mslaunch.pipeline.base.argument_types import Count, Decibels, Fraction, Number, check_argument
from mslaunch.pipeline.base.checks import check_choice, check_type

Design = tuple[Sequence[float], Sequence[float]]  # numerator and denominator

# By sample rate: the shelf (Hz, dB, slope) that SoX fits to the CD curve, and its zeros and poles for the RIAA curve.
DEEMPHASIS = {44100: (5283, -9.477, 0.4845), 48000: (5356, -9.62, 0.479)}
RIAA = {
    44100: ((-0.2014898, 0.9233820), (0.7083149, 0.9924091)),
    48000: ((-0.1766069, 0.9321590), (0.7396325, 0.9931330)),
    88200: ((-0.1168735, 0.9648312), (0.8590646, 0.9964002)),
    96000: ((-0.1141486, 0.9676817), (0.8699137, 0.9966946)),
}


class _Filter(AudioTransform):
    def design(self) -> Design:
        raise NotImplementedError

    @cached_property
    def _coefficients(self) -> tuple[np.ndarray, ...]:
        return tuple(np.array(each, np.float64) for each in self.design())

    def accept(self, signal: np.ndarray) -> np.ndarray:
        if signal.dtype.kind in "biu":
            raise TypeError(f"{type(self).__name__}: the input must be floats, got {signal.dtype}. Scale it to ±1.")
        accepted = super().accept(signal)
        return signal if signal.dtype == np.float16 else accepted

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        # This computes in float64, because float32 loses three or four digits where the poles are near 1.
        filtered = scipy("signal").lfilter(*self._coefficients, waveform).astype(waveform.dtype, copy=False)
        return clip(filtered) if getattr(self, "clamp", True) else filtered


@dataclass
class LFilter(_Filter):
    """Any recursive filter: `a_coeffs` weigh past outputs and `b_coeffs` inputs. `clamp` clips the result to ±1."""

    a_coeffs: Any
    b_coeffs: Any
    clamp: bool = True

    def check(self) -> None:
        for name in ("a_coeffs", "b_coeffs"):
            check_type(f"{type(self).__name__}: {name}", getattr(self, name), list, tuple, np.ndarray)
            for each in getattr(self, name):
                check_argument(f"{type(self).__name__}: each of {name}", each, Number)
        if len(self.a_coeffs) != len(self.b_coeffs):
            raise self.refuse("a_coeffs and b_coeffs must be equally long. End the shorter with zeros.")
        if not len(self.a_coeffs) or not self.a_coeffs[0]:
            raise self.refuse(f"a_coeffs must start with a number other than 0, got {self.a_coeffs!r}")

    def design(self) -> Design:
        return self.b_coeffs, self.a_coeffs


@dataclass
class Filtfilt(LFilter):
    """`LFilter` forwards and then backwards, which cancels its delay."""

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        forwards = scipy("signal").lfilter(*self._coefficients, waveform)
        return super().apply(forwards[..., ::-1])[..., ::-1].astype(waveform.dtype)


@dataclass
class Biquad(_Filter):
    """A two-pole filter: `b0` to `b2` weigh the last inputs, and `a0` to `a2` the outputs. It clips to ±1."""

    b0: Number
    b1: Number
    b2: Number
    a0: Number
    a1: Number
    a2: Number

    def check(self) -> None:
        if not self.a0:
            raise self.refuse("a0 must not be 0")

    def design(self) -> Design:
        return (self.b0, self.b1, self.b2), (self.a0, self.a1, self.a2)


def _resonance(sample_rate: int, frequency: float, quality: float) -> tuple[float, float]:
    """The cookbook's cos(w0) and alpha."""
    angle = math.tau * frequency / sample_rate
    return math.cos(angle), math.sin(angle) / (2 * quality)


def _poles(cos: float, alpha: float) -> Sequence[float]:
    return 1 + alpha, -2 * cos, 1 - alpha


def _shelf(cos: float, alpha: float, gain: float, side: int) -> Design:
    """`side` is 1 for the bass and -1 for the treble, its mirror image."""
    level = 10 ** (gain / 40)
    more, less, spread = level + 1, level - 1, 2 * math.sqrt(level) * alpha

    def quadratic(cos: float, side: int, scale: float) -> Sequence[float]:
        middle = more + less * cos
        return scale * (middle + spread), scale * 2 * side * (less + more * cos), scale * (middle - spread)

    return quadratic(-side * cos, side, level), quadratic(side * cos, -side, 1)


@dataclass
class AllpassBiquad(_Filter):
    """Turn the phase around `central_freq` and leave every level as it is."""

    sample_rate: Count
    central_freq: Number
    Q: Fraction = 0.707

    def design(self) -> Design:
        poles = _poles(*_resonance(self.sample_rate, self.central_freq, self.Q))
        return poles[::-1], poles


@dataclass
class BandBiquad(_Filter):
    """A resonator, as SoX's `band`. It keeps the level of a tone at `central_freq`, or with `noise` that of noise."""

    sample_rate: Count
    central_freq: Number
    Q: Fraction = 0.707
    noise: bool = False

    def design(self) -> Design:
        angle = math.tau * self.central_freq / self.sample_rate
        a2 = math.exp(-angle / self.Q)
        a1 = -4 * a2 / (1 + a2) * math.cos(angle)
        power = ((1 + a2) ** 2 - a1**2) * (1 - a2) / (1 + a2) if self.noise else (1 - a1**2 / (4 * a2)) * (1 - a2) ** 2
        return (math.sqrt(power), 0, 0), (1, a1, a2)


@dataclass
class BandpassBiquad(_Filter):
    """Keep a band around `central_freq` Hz, with a gain of 1, or of `Q` with `const_skirt_gain`."""

    sample_rate: Count
    central_freq: Number
    Q: Fraction = 0.707
    const_skirt_gain: bool = False

    def design(self) -> Design:
        cos, alpha = _resonance(self.sample_rate, self.central_freq, self.Q)
        gain = alpha * self.Q if self.const_skirt_gain else alpha
        return (gain, 0, -gain), _poles(cos, alpha)


@dataclass
class BandrejectBiquad(_Filter):
    """Remove a band around `central_freq` Hz, which is narrower for a larger `Q`."""

    sample_rate: Count
    central_freq: Number
    Q: Fraction = 0.707

    def design(self) -> Design:
        cos, alpha = _resonance(self.sample_rate, self.central_freq, self.Q)
        return (1, -2 * cos, 1), _poles(cos, alpha)


@dataclass
class LowpassBiquad(_Filter):
    """Keep what is below `cutoff_freq` Hz. A larger `Q` gives a sharper corner."""

    sample_rate: Count
    cutoff_freq: Number
    Q: Fraction = 0.707

    def design(self) -> Design:
        cos, alpha = _resonance(self.sample_rate, self.cutoff_freq, self.Q)
        return ((1 - cos) / 2, 1 - cos, (1 - cos) / 2), _poles(cos, alpha)


@dataclass
class HighpassBiquad(_Filter):
    """Keep what is above `cutoff_freq` Hz. A larger `Q` gives a sharper corner."""

    sample_rate: Count
    cutoff_freq: Number
    Q: Fraction = 0.707

    def design(self) -> Design:
        cos, alpha = _resonance(self.sample_rate, self.cutoff_freq, self.Q)
        return ((1 + cos) / 2, -1 - cos, (1 + cos) / 2), _poles(cos, alpha)


@dataclass
class EqualizerBiquad(_Filter):
    """Raise a band around `center_freq` Hz by `gain` decibels. The band is narrower for a larger `Q`."""

    sample_rate: Count
    center_freq: Number
    gain: Decibels
    Q: Fraction = 0.707

    def design(self) -> Design:
        cos, alpha = _resonance(self.sample_rate, self.center_freq, self.Q)
        level = 10 ** (self.gain / 40)
        return _poles(cos, alpha * level), _poles(cos, alpha / level)


@dataclass
class BassBiquad(_Filter):
    """Raise what is below `central_freq` by `gain` decibels."""

    sample_rate: Count
    gain: Decibels
    central_freq: Number = 100.0
    Q: Fraction = 0.707

    def design(self) -> Design:
        return _shelf(*_resonance(self.sample_rate, self.central_freq, self.Q), self.gain, side=1)


@dataclass
class TrebleBiquad(_Filter):
    """Raise what is above `central_freq` by `gain` decibels."""

    sample_rate: Count
    gain: Decibels
    central_freq: Number = 3000
    Q: Fraction = 0.707

    def design(self) -> Design:
        return _shelf(*_resonance(self.sample_rate, self.central_freq, self.Q), self.gain, side=-1)


@dataclass
class DeemphBiquad(_Filter):
    """Undo the treble emphasis of a CD or DAT. `sample_rate` must be 44100 or 48000."""

    sample_rate: Count

    def check(self) -> None:
        check_choice("DeemphBiquad: sample_rate", self.sample_rate, DEEMPHASIS)

    def design(self) -> Design:
        frequency, gain, slope = DEEMPHASIS[self.sample_rate]
        level = 10 ** (gain / 40)
        quality = ((level + 1 / level) * (1 / slope - 1) + 2) ** -0.5
        return _shelf(*_resonance(self.sample_rate, frequency, quality), gain, side=-1)


@dataclass
class RiaaBiquad(_Filter):
    """Apply the playback curve of vinyl records. `sample_rate` must be 44100, 48000, 88200 or 96000."""

    sample_rate: Count

    def check(self) -> None:
        check_choice("RiaaBiquad: sample_rate", self.sample_rate, RIAA)

    def design(self) -> Design:
        above, below = map(np.poly, RIAA[self.sample_rate])
        kilohertz = cmath.exp(1j * math.tau * 1000 / self.sample_rate)
        gain = abs(np.polyval(below, kilohertz) / np.polyval(above, kilohertz))
        return (above * gain).tolist(), below.tolist()
