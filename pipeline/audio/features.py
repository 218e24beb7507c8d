"""Speech features: slopes, running normalisation and pitch."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mslaunch.pipeline.audio.enums import BorderType
from mslaunch.pipeline.audio.signals import SPECTROGRAM, AudioTransform, fit_length, pad_time
from mslaunch.pipeline.base.argument_types import LARGEST, Count, IntRange, Positive, Whole
from mslaunch.pipeline.base.image_libraries import cv2
from mslaunch.pipeline.native import extension

_OPENCV_BORDERS = {"constant": 0, "edge": 1, "symmetric": 2, "reflect": 4}


@dataclass
class ComputeDeltas(AudioTransform):
    """The slope over time of a line fitted to each `win_length` frames."""

    win_length: Annotated[int, IntRange(3, LARGEST)] = 5
    pad_mode: BorderType = BorderType.EDGE

    axes = SPECTROGRAM

    def apply(self, spectrogram: np.ndarray) -> np.ndarray:
        reach = (self.win_length - 1) // 2
        offsets = np.arange(-reach, reach + 1)
        weights = offsets / (offsets @ offsets)
        rows, border = spectrogram.reshape(-1, spectrogram.shape[-1]), _OPENCV_BORDERS[self.pad_mode.value]
        return cv2.sepFilter2D(rows, -1, weights, np.ones(1), borderType=border).reshape(spectrogram.shape)


@dataclass
class SlidingWindowCmn(AudioTransform):
    """Kaldi's cepstral mean normalisation of (..., time, feature): subtract each frame's local mean.

    The mean is over the `cmn_window` frames before the frame, or around it with `center`. Without `center`, the first
    frames use `min_cmn_window` frames. `norm_vars` also divides by the standard deviation.
    """

    cmn_window: Whole = 600
    min_cmn_window: Whole = 100
    center: bool = False
    norm_vars: bool = False

    axes = ("time", "feature")

    def apply(self, features: np.ndarray) -> np.ndarray:
        length = features.shape[-2]
        now = np.arange(length, dtype=np.int64)
        if self.center:
            starts = np.maximum(now - self.cmn_window // 2, 0)
            ends = starts + max(self.cmn_window, 1)
        else:
            starts, ends = np.maximum(now - self.cmn_window, 0), np.maximum(now + 1, self.min_cmn_window)
        overhang = np.maximum(ends - length, 0)  # a window that passes the last frame is moved back
        starts = np.maximum(starts - overhang, 0)
        ends = ends - overhang
        loops = extension.loops()
        if loops and features.dtype == np.float32:
            packed, out = np.require(features, None, ["C", "A"]), np.empty(features.shape, np.float32)
            loops.normalize_windows(packed, out.shape[-1], starts, ends, self.norm_vars, out)
            return out
        means = _window_means(features, starts, ends)
        centred = features - means.astype(features.dtype, copy=False)
        if self.norm_vars:
            variances = _window_means(np.square(features, dtype=np.float64), starts, ends)
            variances -= np.square(means, out=means)
            deviations = variances.astype(features.dtype, copy=False)
            rounding = 1e-14 * np.square(features).max(-2, keepdims=True) + np.finfo(features.dtype).tiny
            centred /= np.sqrt(np.maximum(deviations, rounding, out=deviations), out=deviations)
            centred[..., ends - starts <= 1, :] = 0
        return centred


def _window_means(values: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The mean of the frames from each start to its end, from running sums in float64."""
    *outer, length, width = values.shape
    sums = np.zeros((*outer, length + 1, width))
    np.cumsum(values, -2, np.float64, out=sums[..., 1:, :])
    return (sums.take(ends, -2) - sums.take(starts, -2)) * (1 / (ends - starts)[:, None])


@dataclass
class DetectPitchFrequency(AudioTransform):
    """Estimate the pitch in Hz, from `freq_low` to `freq_high`, in frames of `frame_time` seconds.

    It uses normalised cross-correlation, and smooths the result by a median over `win_length` frames.
    """

    sample_rate: Count
    frame_time: Positive = 0.01
    win_length: Count = 30
    freq_low: Positive = 85
    freq_high: Positive = 3400

    def check(self) -> None:
        shortest, longest = self._lags()
        if shortest >= longest // 2:
            raise self.refuse(f"freq_high must be over twice freq_low, got {self.freq_high} and {self.freq_low}")

    def _lags(self) -> tuple[int, int]:
        return math.ceil(self.sample_rate / self.freq_high), math.ceil(self.sample_rate / self.freq_low)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        shortest, longest = self._lags()
        scores = self._correlations(waveform, longest)[..., shortest:]
        # A period's multiples match as well as it does, so the shorter half wins where it is nearly as good.
        short = scores[..., : longest // 2 - shortest]
        best = np.where(short.max(-1) > 0.99 * scores.max(-1), short.argmax(-1), scores.argmax(-1))
        lags = pad_time(best + shortest + 1, (self.win_length - 1) // 2, 0, "edge")
        if lags.shape[-1] < self.win_length:
            raise self.refuse(f"{best.shape[-1]} frames are too few for a win_length of {self.win_length}. Lower it.")
        medians = np.sort(sliding_window_view(lags, self.win_length, -1))[..., (self.win_length - 1) // 2]
        return (self.sample_rate / medians).astype(np.float32)

    def _correlations(self, waveform: np.ndarray, longest: int) -> np.ndarray:
        """As (..., frame, lag - 1). Each is divided by the energy of the later stretch, as in MindSpore."""
        size = math.ceil(np.float32(self.sample_rate) * np.float32(self.frame_time))
        length = math.ceil(waveform.shape[-1] / size) * size
        spans = sliding_window_view(fit_length(waveform, length + longest), size + longest, -1)[..., ::size, :]
        products = np.einsum("...t,...lt->...l", spans[..., :size], sliding_window_view(spans[..., 1:], size, -1))
        energy = np.square(spans).cumsum(-1, np.float64)
        return products / (np.sqrt(energy[..., size:] - energy[..., :longest]) + 1e-9) ** 2
