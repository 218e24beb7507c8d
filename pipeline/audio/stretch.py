"""Changes of sample rate, speed and pitch."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Optional

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mslaunch.pipeline.audio.enums import ResampleMethod, WindowType
from mslaunch.pipeline.audio.fourier import Framed, Frames
from mslaunch.pipeline.audio.signals import (
    COMPLEX_SPECTROGRAM,
    AudioTransform,
    as_complex,
    as_pairs,
    fit_length,
    pad_time,
    scipy,
)
from mslaunch.pipeline.base.argument_types import LARGEST, Count, Fraction, IntRange, Range
from mslaunch.pipeline.base.image_libraries import cv2

MAX_TAPS = 2**26
MAX_PHASES = 12
KAISER_BETA = 14.769656459379492  # MindSpore's default
Rate = Annotated[float, Range(1)]
Speed = Annotated[float, Range(1 / 256)]
Steps = Annotated[int, IntRange(-LARGEST, LARGEST)]


@dataclass
class Resample(AudioTransform):
    """Resample from `orig_freq` to `new_freq` Hz, by windowed-sinc interpolation.

    The filter spans `lowpass_filter_width` zero crossings to each side, and cuts off at `rolloff` times the lower
    Nyquist frequency. `beta` shapes the Kaiser window.
    """

    orig_freq: Rate = 16000
    new_freq: Rate = 16000
    resample_method: ResampleMethod = ResampleMethod.SINC_INTERPOLATION
    lowpass_filter_width: Count = 6
    rolloff: Fraction = 0.99
    beta: Optional[Annotated[float, Range(-700, 700)]] = None

    def check(self) -> None:
        if 2 * self.lowpass_filter_width * max(self._ratio) / self.rolloff > MAX_TAPS:
            raise self.refuse(f"the filter would have over {MAX_TAPS} taps. Lower lowpass_filter_width.")

    @cached_property
    def _ratio(self) -> tuple[int, int]:
        common = math.gcd(int(self.new_freq), int(self.orig_freq))
        return int(self.new_freq) // common, int(self.orig_freq) // common

    @cached_property
    def _taps(self) -> np.ndarray:
        """The low-pass filter, at the two rates' common multiple. Its half-length is a multiple of `down`."""
        (up, down), width = self._ratio, self.lowpass_filter_width
        cutoff = self.rolloff / max(up, down)
        reach = math.ceil(width / cutoff / down) * down
        crossings = (np.arange(-reach, reach + 1) * cutoff).clip(-width, width)
        if self.resample_method is ResampleMethod.KAISER_WINDOW:
            beta = KAISER_BETA if self.beta is None else self.beta
            window = np.i0(beta * np.sqrt(1 - (crossings / width) ** 2)) / np.i0(beta)
        else:
            window = np.cos(crossings * math.pi / (2 * width)) ** 2
        return np.sinc(crossings) * window * (cutoff * up)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        up, down = self._ratio
        if up == down:
            return waveform
        taps, reach = self._taps.astype(waveform.dtype), len(self._taps) // 2
        if up == 1:
            spans = sliding_window_view(pad_time(waveform, reach, reach), len(taps), -1)[..., ::down, :]
            return np.einsum("...k,k->...", spans, taps)
        if down == 1 and up <= MAX_PHASES and waveform.size:
            return _upsampled(waveform, taps, up)
        filtered = scipy("signal").upfirdn(taps, waveform, up, down)
        return fit_length(filtered[..., reach // down :], -(-waveform.shape[-1] * up // down))


def _upsampled(waveform: np.ndarray, taps: np.ndarray, up: int) -> np.ndarray:
    """Polyphase upsampling: each of the `up` new samples after an old one has a short filter, which OpenCV runs."""
    rows, reach = waveform.reshape(-1, waveform.shape[-1]), len(taps) // 2
    before = -reach % up
    phases = np.pad(taps, (before, before + up - 1)).reshape(-1, up)[::-1].T.copy()
    result = np.empty((*rows.shape, up), rows.dtype)
    for number, phase in enumerate(phases):
        result[..., number] = cv2.filter2D(rows, -1, phase[None], borderType=cv2.BORDER_CONSTANT)
    return result.reshape(*waveform.shape[:-1], -1)


def _stretch(spectra: np.ndarray, rate: float) -> np.ndarray:
    """A phase vocoder over (..., freq, time): magnitudes are interpolated, and each phase advances as it did."""
    moments = np.arange(math.ceil(spectra.shape[-1] / rate)) * rate
    before = moments.astype(np.intp)
    magnitudes, phases = pad_time(np.abs(spectra), 0, 2), pad_time(np.angle(spectra), 0, 2)
    share = (moments - before).astype(magnitudes.dtype)
    magnitudes = magnitudes[..., before] * (1 - share) + magnitudes[..., before + 1] * share
    turns = np.concatenate([phases[..., :1], np.diff(phases)[..., before[:-1]]], -1).cumsum(-1, np.float64)
    turns = (turns - math.tau * np.rint(turns / math.tau)).astype(magnitudes.dtype)
    return as_complex(np.stack([magnitudes * np.cos(turns), magnitudes * np.sin(turns)], -1))


@dataclass
class PhaseVocoder(AudioTransform):
    """Play a complex spectrogram `rate` times as fast, at the same pitch.

    `phase_advance`, of shape (freq, 1), only decides how many whole turns each phase makes, so no result shows it.
    """

    rate: Speed
    phase_advance: Any

    axes = COMPLEX_SPECTROGRAM

    def check(self) -> None:
        if np.shape(self.phase_advance)[1:] != (1,):
            raise self.refuse(f"phase_advance must have shape (freq, 1), got {np.shape(self.phase_advance)}")

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        if spectrogram.shape[-3] != len(self.phase_advance):
            raise self.refuse(f"phase_advance has {len(self.phase_advance)} frequencies, got {spectrogram.shape}")
        return spectrogram if self.rate == 1 else as_pairs(_stretch(as_complex(spectrogram), self.rate))


@dataclass
class TimeStretch(AudioTransform):
    """`PhaseVocoder` at `fixed_rate`. `hop_length` and `n_freq` set its `phase_advance`, so no result shows them."""

    hop_length: Optional[Count] = None
    n_freq: Count = 201
    fixed_rate: Optional[Speed] = None

    axes = COMPLEX_SPECTROGRAM

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        if self.fixed_rate is None or self.fixed_rate == 1:
            return spectrogram
        return as_pairs(_stretch(as_complex(spectrogram), self.fixed_rate))


@dataclass
class PitchShift(Framed):
    """Raise the pitch by `n_steps`, of which an octave has `bins_per_octave`, and keep the length."""

    sample_rate: Count
    n_steps: Steps
    bins_per_octave: Steps = 12
    n_fft: Count = 512
    win_length: Optional[Count] = None
    hop_length: Optional[Count] = None
    window: WindowType = WindowType.HANN

    def check(self) -> None:
        if not self.bins_per_octave or abs(self.n_steps / self.bins_per_octave) > 8:
            raise self.refuse(f"the shift must be within 8 octaves, got {self.n_steps}/{self.bins_per_octave}")
        super().check()

    @cached_property
    def _frames(self) -> Frames:
        return Frames.of(self, self.window, hops_per_window=4)

    @cached_property
    def _rate(self) -> float:
        return 2 ** (-self.n_steps / self.bins_per_octave)

    @cached_property
    def _resample(self) -> Resample:
        return Resample(int(self.sample_rate / self._rate), self.sample_rate)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        length = waveform.shape[-1]
        spectra = _stretch(self._frames.analyse(waveform).swapaxes(-1, -2), self._rate)
        stretched = self._frames.synthesise(spectra.swapaxes(-1, -2), round(length / self._rate))
        return fit_length(self._resample.apply(stretched), length)
