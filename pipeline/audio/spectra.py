"""From waveforms to spectrograms and back. A complex number is a last axis of (real, imaginary)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Optional

import numpy as np

from mslaunch.pipeline.audio.enums import BorderType, WindowType
from mslaunch.pipeline.audio.fourier import Framed, Frames, swap_time_and_freq, to_power
from mslaunch.pipeline.audio.signals import (
    COMPLEX,
    COMPLEX_SPECTROGRAM,
    SPECTROGRAM,
    AudioTransform,
    as_complex,
    as_pairs,
    fit_length,
    pad_time,
)
from mslaunch.pipeline.base.argument_types import Count, NonNegative, Positive, Whole
from mslaunch.pipeline.engine.randomness import Draws


@dataclass
class Spectrogram(Framed):
    """The short-time Fourier transform's magnitudes to the `power`, as (..., freq, time). Power 0 keeps it complex.

    Frames have `n_fft` samples, are tapered by a `window` of `win_length` (default: `n_fft`), and lie `hop_length`
    apart (default: half a window). `pad` adds zeros at both ends. `center` centres the frames, padding by `pad_mode`.
    `normalized` divides by the window's norm, and `onesided` drops the mirrored frequencies.
    """

    n_fft: Count = 400
    win_length: Optional[Count] = None
    hop_length: Optional[Count] = None
    pad: Whole = 0
    window: WindowType = WindowType.HANN
    power: NonNegative = 2.0
    normalized: bool = False
    center: bool = True
    pad_mode: BorderType = BorderType.REFLECT
    onesided: bool = True

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        spectra = self._frames.analyse(pad_time(waveform, self.pad, self.pad), self.pad_mode if self.center else None)
        if self.normalized:
            spectra /= self._frames.norm
        if not self.onesided:
            spectra = np.concatenate([spectra, spectra[..., (self.n_fft - 1) // 2 : 0 : -1].conj()], -1)
        return (
            swap_time_and_freq(to_power(np.abs(spectra), self.power))
            if self.power
            else as_pairs(swap_time_and_freq(spectra))
        )


@dataclass
class InverseSpectrogram(Framed):
    """The waveform of a complex spectrogram that was made with these arguments. `pad_mode` has nothing to act on.

    As in MindSpore, with `center=False` and no `length`, the last `n_fft` samples are left out.
    """

    length: Optional[Whole] = None
    n_fft: Count = 400
    win_length: Optional[Count] = None
    hop_length: Optional[Count] = None
    pad: Whole = 0
    window: WindowType = WindowType.HANN
    normalized: bool = False
    center: bool = True
    pad_mode: BorderType = BorderType.REFLECT
    onesided: bool = True

    axes = COMPLEX_SPECTROGRAM

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        bins = self.n_fft // 2 + 1 if self.onesided else self.n_fft
        if spectrogram.shape[-3] != bins:
            raise self.refuse(f"n_fft={self.n_fft} means {bins} frequencies, got shape {spectrogram.shape}")
        spectra = as_complex(spectrogram).swapaxes(-1, -2)
        if self.normalized:
            spectra = spectra * self._frames.norm
        padded = self._frames.synthesise(spectra, self.length + self.pad if self.length else None, self.center)
        return fit_length(padded[..., self.pad :], self.length or max(padded.shape[-1] - 2 * self.pad, 0))


@dataclass
class GriffinLim(Framed):
    """Estimate a waveform from a spectrogram without phases, by fast Griffin-Lim (Perraudin et al., 2013).

    It runs `n_iter` rounds, from random phases if `rand_init`, and gives `length` samples if that is set. The frame
    arguments and `power` must be those that made the spectrogram.

    As in MindSpore, the last round's spectrum weighs `momentum / (1 + 2 * momentum)`.
    """

    n_fft: Count = 400
    n_iter: Count = 32
    win_length: Optional[Whole] = None
    hop_length: Optional[Whole] = None
    window_type: WindowType = WindowType.HANN
    power: Positive = 2.0
    momentum: NonNegative = 0.99
    length: Optional[Whole] = None
    rand_init: bool = True

    axes = SPECTROGRAM

    @cached_property
    def _frames(self) -> Frames:
        return Frames.of(self, self.window_type)

    @property
    def is_random(self) -> bool:
        return self.rand_init

    def draw(self, draws: Draws, spectrogram: np.ndarray) -> np.ndarray:
        return as_complex(draws.generator().random((*spectrogram.shape, 2), np.float32))

    def apply(self, spectrogram: np.ndarray, guess: np.ndarray | None = None) -> np.ndarray:
        if spectrogram.shape[-2] != self.n_fft // 2 + 1:
            raise self.refuse(f"n_fft={self.n_fft} means {self.n_fft // 2 + 1} frequencies, got {spectrogram.shape}")
        magnitudes = swap_time_and_freq(to_power(spectrogram, 1 / self.power))
        spectra = magnitudes if guess is None else magnitudes * swap_time_and_freq(guess)
        previous = np.zeros(1, np.float32)
        # The waveform of each round needs a length that gives the same number of frames when it is analysed again.
        shortest = (spectrogram.shape[-1] - 1) * self._frames.hop + self.n_fft % 2
        length = self.length if 0 < (self.length or 0) - shortest < self._frames.hop else shortest
        for _ in range(self.n_iter):
            rebuilt = self._frames.analyse(self._frames.synthesise(spectra, length))
            spectra = rebuilt - previous * float(self.momentum / (1 + 2 * self.momentum))  # MindSpore's weight
            spectra *= magnitudes / (np.abs(spectra) + 1e-16)
            previous = rebuilt
        waveform = self._frames.synthesise(spectra, self.length)
        return fit_length(waveform, self.length) if self.length else waveform


@dataclass
class SpectralCentroid(Framed):
    """Each frame's mean frequency in Hz, weighted by magnitude, as (..., 1, time)."""

    sample_rate: Whole
    n_fft: Count = 400
    win_length: Optional[Count] = None
    hop_length: Optional[Count] = None
    pad: Whole = 0
    window: WindowType = WindowType.HANN

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        magnitudes = np.abs(self._frames.analyse(pad_time(waveform, self.pad, self.pad)))
        hertz = np.linspace(0, self.sample_rate // 2, magnitudes.shape[-1], dtype=waveform.dtype)
        with np.errstate(invalid="ignore"):  # silence has no centroid
            return ((magnitudes * hertz).sum(-1) / magnitudes.sum(-1))[..., None, :]


@dataclass
class Angle(AudioTransform):
    """The phase of each complex number."""

    axes = COMPLEX

    def apply(self, pairs: np.ndarray) -> np.ndarray:
        return np.asarray(np.arctan2(pairs[..., 1], pairs[..., 0]))


@dataclass
class ComplexNorm(AudioTransform):
    """The magnitude of each complex number, to the `power`."""

    power: NonNegative = 1.0

    axes = COMPLEX

    def apply(self, pairs: np.ndarray) -> np.ndarray:
        return np.asarray(to_power(np.abs(as_complex(pairs)), self.power))


@dataclass
class Magphase(AudioTransform):
    """`ComplexNorm` and `Angle`, as two columns."""

    power: NonNegative = 1.0

    axes = COMPLEX

    def apply(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        numbers = as_complex(pairs)
        return np.asarray(to_power(np.abs(numbers), self.power)), np.asarray(np.angle(numbers))
