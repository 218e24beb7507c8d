"""The short-time Fourier transform and its inverse. Spectra here are complex, with shape (..., time, freq)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mslaunch.pipeline.audio.enums import BorderType, WindowType
from mslaunch.pipeline.audio.signals import AudioTransform, pad_time, scipy

WINDOWS: dict[WindowType, Any] = {
    WindowType.BARTLETT: np.bartlett,
    WindowType.BLACKMAN: np.blackman,
    WindowType.HAMMING: np.hamming,
    WindowType.HANN: np.hanning,
    WindowType.KAISER: lambda length: np.kaiser(length, 12),
}


@dataclass(frozen=True)
class Frames:
    """How a waveform is cut into overlapping, tapered frames."""

    owner: str
    size: int
    win_length: int
    hop: int
    window_type: WindowType

    @classmethod
    def of(cls, owner: Any, window_type: WindowType, hops_per_window: int = 2) -> Frames:
        """From a transform's `n_fft`, `win_length` and `hop_length`."""
        win_length = owner.win_length or owner.n_fft
        if win_length > owner.n_fft:
            raise owner.refuse(f"win_length must be at most n_fft ({owner.n_fft}), got {win_length}")
        hop = owner.hop_length or max(win_length // hops_per_window, 1)
        return cls(type(owner).__name__, owner.n_fft, win_length, hop, window_type)

    @cached_property
    def window(self) -> np.ndarray:
        periodic = WINDOWS[self.window_type](self.win_length + 1)[:-1] if self.win_length > 1 else np.ones(1)
        spare = self.size - self.win_length
        return pad_time(periodic, spare // 2, spare - spare // 2)

    @cached_property
    def norm(self) -> float:
        return float(np.sqrt(np.sum(self.window**2)))

    def analyse(self, waveform: np.ndarray, border: BorderType | None = BorderType.REFLECT) -> np.ndarray:
        """With a `border`, frame n is centred on sample n * hop; without, it starts there."""
        if border:
            waveform = pad_time(waveform, self.size // 2, self.size // 2, border.value)
        if waveform.shape[-1] < self.size:
            raise ValueError(f"{self.owner}: n_fft is {self.size}, but there are only {waveform.shape[-1]} samples")
        frames = sliding_window_view(waveform, self.size, -1)[..., :: self.hop, :]
        return scipy("fft").rfft(frames * self.window.astype(waveform.dtype))

    def synthesise(self, spectra: np.ndarray, length: int | None = None, center: bool = True) -> np.ndarray:
        """Invert `analyse` by overlap-add, giving at most `length` samples."""
        frames = scipy("fft").irfft(spectra, self.size)
        window = self.window.astype(frames.dtype)
        frames *= window
        cover = self._overlap(np.broadcast_to(window**2, frames.shape[-2:]))
        start = self.size // 2 if center else 0
        kept = slice(start, start + length if length else len(cover) - (start or self.size))  # as MindSpore cuts
        return self._overlap(frames)[..., kept] / np.where(cover[kept] > 1e-11, cover[kept], np.float32(1))

    def _overlap(self, frames: np.ndarray) -> np.ndarray:
        *batch, count, _ = frames.shape
        starts = range(0, self.size, self.hop)
        total = np.zeros((*batch, count + len(starts) - 1, self.hop), frames.dtype)
        for shift, start in enumerate(starts):
            piece = frames[..., start : start + self.hop]
            total[..., shift : shift + count, : piece.shape[-1]] += piece
        return total.reshape(*batch, -1)[..., : self.size + self.hop * (count - 1)]


class Framed(AudioTransform):
    """A transform with the fields `n_fft`, `win_length` and `hop_length`."""

    @cached_property
    def _frames(self) -> Frames:
        return Frames.of(self, vars(self)["window"])

    def check(self) -> None:
        _ = self._frames


def to_power(magnitudes: np.ndarray, power: float) -> np.ndarray:
    return magnitudes if power == 1 else magnitudes ** float(power)


def swap_time_and_freq(spectra: np.ndarray) -> np.ndarray:
    """Between (..., time, freq) and (..., freq, time)."""
    return np.ascontiguousarray(spectra.swapaxes(-1, -2))
