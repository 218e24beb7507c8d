"""Spectrograms through a bank of filters, and their cepstra."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Optional

import numpy as np

from mslaunch.pipeline.audio.banks import check_band, linear_fbanks, melscale_fbanks
from mslaunch.pipeline.audio.enums import BorderType, MelType, NormMode, NormType, WindowType
from mslaunch.pipeline.audio.levels import AmplitudeToDB
from mslaunch.pipeline.audio.signals import SPECTROGRAM, AudioTransform, scipy
from mslaunch.pipeline.audio.spectra import Spectrogram
from mslaunch.pipeline.base.argument_types import Count, NonNegative, Positive, Whole
from mslaunch.pipeline.base.checks import check_choice, check_number
from mslaunch.pipeline.engine.randomness import Draws

_DECIBELS = AmplitudeToDB()
_SPECTROGRAM_KEYS = [field.name for field in fields(Spectrogram)]


def _sparse(bank: np.ndarray) -> Any:
    """The bank as a sparse matrix. Most weights are 0, and a dense product would start BLAS threads in each worker."""
    return scipy("sparse").csr_matrix(bank.T)


def _apply_bank(bank: Any, spectrogram: np.ndarray) -> np.ndarray:
    *batch, bins, length = spectrogram.shape
    return np.stack([bank @ each for each in spectrogram.reshape(-1, bins, length)]).reshape(*batch, -1, length)


def _band(transform: Any) -> tuple[float, float]:
    band = transform.f_min, transform.f_max or transform.sample_rate // 2
    check_band(type(transform).__name__, *band)
    return band


def _mel_bank(transform: Any, bins: int, scale: MelType) -> np.ndarray:
    return melscale_fbanks(bins, *_band(transform), transform.n_mels, transform.sample_rate, transform.norm, scale)


@dataclass
class MelScale(AudioTransform):
    """Sum a spectrogram's `n_stft` frequencies into `n_mels` mel bands, which span `f_min` to `f_max` Hz."""

    n_mels: Count = 128
    sample_rate: Count = 16000
    f_min: NonNegative = 0.0
    f_max: Optional[Positive] = None
    n_stft: Count = 201
    norm: NormType = NormType.NONE
    mel_type: MelType = MelType.HTK

    axes = SPECTROGRAM

    def check(self) -> None:
        _band(self)

    @cached_property
    def _bank(self) -> Any:
        return _sparse(_mel_bank(self, self.n_stft, self.mel_type))

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        if spectrogram.shape[-2] != self.n_stft:
            raise self.refuse(f"n_stft is {self.n_stft}, but the input has {spectrogram.shape[-2]} frequencies")
        return _apply_bank(self._bank, spectrogram)


@dataclass
class InverseMelScale(AudioTransform):
    """Estimate a spectrogram of `n_stft` frequencies from its mel bands, by gradient descent from a random one.

    It stops after `max_iter` rounds, or once the loss or its change is below its tolerance. Only then are negative
    values set to 0. `sgdargs` may hold `sgd_lr` (0.1) and `sgd_momentum`, which, as in MindSpore, changes nothing.
    """

    n_stft: Count
    n_mels: Count = 128
    sample_rate: Count = 16000
    f_min: NonNegative = 0.0
    f_max: Optional[Positive] = None
    max_iter: Count = 100000
    tolerance_loss: Positive = 1e-5
    tolerance_change: Positive = 1e-8
    sgdargs: Optional[dict] = None
    norm: NormType = NormType.NONE
    mel_type: MelType = MelType.HTK

    axes = SPECTROGRAM

    def check(self) -> None:
        _band(self)
        for key, value in _options("InverseMelScale: sgdargs", self.sgdargs, ["sgd_lr", "sgd_momentum"]).items():
            check_number(f"InverseMelScale: {key}", value, 0)

    @cached_property
    def _banks(self) -> tuple[Any, Any]:
        bank = _mel_bank(self, self.n_stft, self.mel_type)
        return _sparse(bank), _sparse(bank.T)

    @property
    def is_random(self) -> bool:
        return True

    def draw(self, draws: Draws, mels: np.ndarray) -> np.ndarray:
        return draws.generator().random((*mels.shape[:-2], self.n_stft, mels.shape[-1]), mels.dtype)

    def apply(self, mels: np.ndarray, start: np.ndarray) -> np.ndarray:
        if mels.shape[-2] != self.n_mels:
            raise self.refuse(f"n_mels is {self.n_mels}, but the input has {mels.shape[-2]} bands")
        spectrogram = start.copy()
        for channel in np.ndindex(mels.shape[:-2]):
            self._descend(spectrogram[channel], mels[channel])
        return np.maximum(spectrogram, 0, out=spectrogram)

    def _descend(self, guess: np.ndarray, target: np.ndarray) -> None:
        to_mels, from_mels = self._banks
        step, last_loss = float((self.sgdargs or {}).get("sgd_lr", 0.1)) / target.shape[-1], math.inf
        for _ in range(self.max_iter):
            miss = target - to_mels @ guess
            loss = float(np.square(miss).sum()) / miss.size
            if not (loss >= self.tolerance_loss and abs(last_loss - loss) >= self.tolerance_change):  # or it is NaN
                return
            guess += from_mels @ (miss * step)
            last_loss = loss


@dataclass
class MelSpectrogram(AudioTransform):
    """`Spectrogram`, then `MelScale`, with the arguments of both: from (..., time) to (..., n_mels, time)."""

    sample_rate: Count = 16000
    n_fft: Count = 400
    win_length: Optional[Count] = None
    hop_length: Optional[Count] = None
    f_min: NonNegative = 0.0
    f_max: Optional[NonNegative] = None
    pad: Whole = 0
    n_mels: Count = 128
    window: WindowType = WindowType.HANN
    power: Positive = 2.0
    normalized: bool = False
    center: bool = True
    pad_mode: BorderType = BorderType.REFLECT
    onesided: bool = True
    norm: NormType = NormType.NONE
    mel_scale: MelType = MelType.HTK

    def check(self) -> None:
        _ = self._spectrogram, _band(self)

    @cached_property
    def _spectrogram(self) -> Spectrogram:
        return Spectrogram(**{key: getattr(self, key) for key in _SPECTROGRAM_KEYS if key != "onesided"})

    @cached_property
    def _bank(self) -> Any:
        return _sparse(_mel_bank(self, self.n_fft // 2 + 1, self.mel_scale))

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        return _apply_bank(self._bank, self._spectrogram.apply(waveform))


def _cepstrum(bands: np.ndarray, count: int, norm: NormMode, natural_log: bool) -> np.ndarray:
    levels = np.log(bands + 1e-6) if natural_log else _DECIBELS.apply(bands)
    cepstrum = scipy("fft").dct(levels, axis=-2, norm="ortho" if norm is NormMode.ORTHO else None)
    return cepstrum[..., :count, :].astype(np.float32)


def _options(name: str, given: dict | None, keys: list[str]) -> dict:
    for key in given or ():
        check_choice(f"{name}: each key", key, keys)
    return given or {}


@dataclass
class MFCC(AudioTransform):
    """Mel-frequency cepstral coefficients, as (..., n_mfcc, time). `melkwargs` go to `MelSpectrogram`."""

    sample_rate: Count = 16000
    n_mfcc: Count = 40
    dct_type: Count = 2
    norm: NormMode = NormMode.ORTHO
    log_mels: bool = False
    melkwargs: Optional[dict] = None

    def check(self) -> None:
        check_choice("MFCC: dct_type", self.dct_type, [2])
        if self.n_mfcc > self._mels.n_mels:
            raise self.refuse(f"n_mfcc must be at most n_mels ({self._mels.n_mels}), got {self.n_mfcc}")

    @cached_property
    def _mels(self) -> MelSpectrogram:
        keys = [field.name for field in fields(MelSpectrogram)[1:]]
        return MelSpectrogram(self.sample_rate, **_options("MFCC: melkwargs", self.melkwargs, keys))

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        return _cepstrum(self._mels.apply(waveform), self.n_mfcc, self.norm, self.log_mels)


@dataclass
class LFCC(AudioTransform):
    """Linear-frequency cepstral coefficients, as (..., n_lfcc, time). `speckwargs` go to `Spectrogram`."""

    sample_rate: Count = 16000
    n_filter: Count = 128
    n_lfcc: Count = 40
    f_min: NonNegative = 0.0
    f_max: Optional[NonNegative] = None
    dct_type: Count = 2
    norm: NormMode = NormMode.ORTHO
    log_lf: bool = False
    speckwargs: Optional[dict] = None

    def check(self) -> None:
        check_choice("LFCC: dct_type", self.dct_type, [2])
        _band(self)
        if self.n_lfcc > self.n_filter:
            raise self.refuse(f"n_lfcc must be at most n_filter ({self.n_filter}), got {self.n_lfcc}")
        if not self._spectrogram.power:
            raise self.refuse("the power in speckwargs must be greater than 0")

    @cached_property
    def _spectrogram(self) -> Spectrogram:
        options: dict = _options("LFCC: speckwargs", self.speckwargs, _SPECTROGRAM_KEYS) | {"onesided": True}
        return Spectrogram(**options)

    @cached_property
    def _bank(self) -> Any:
        return _sparse(linear_fbanks(self._spectrogram.n_fft // 2 + 1, *_band(self), self.n_filter, self.sample_rate))

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        return _cepstrum(
            _apply_bank(self._bank, self._spectrogram.apply(waveform)), self.n_lfcc, self.norm, self.log_lf
        )
