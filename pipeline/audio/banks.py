"""Banks of triangular filters, and the cosine transform, as matrices."""

import math
import warnings

import numpy as np

from mslaunch.pipeline.audio.enums import MelType, NormMode, NormType
from mslaunch.pipeline.base.argument_types import Count, NonNegative, Positive, Whole, check_arguments
from mslaunch.pipeline.errors import PipelineWarning

# Slaney's scale reaches 15 mels at 1 kHz, and then gains 27 mels for each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_STEP = 1000, 15, math.log(6.4) / 27


def _mels(hertz: float, scale: MelType) -> float:
    if scale is MelType.HTK:
        return 2595 * math.log10(1 + hertz / 700)
    if hertz < _KNEE_HERTZ:
        return hertz * _KNEE_MELS / _KNEE_HERTZ
    return _KNEE_MELS + math.log(hertz / _KNEE_HERTZ) / _LOG_STEP


def _hertz(mels: np.ndarray, scale: MelType) -> np.ndarray:
    if scale is MelType.HTK:
        return 700 * (10 ** (mels / 2595) - 1)
    above = _KNEE_HERTZ * np.exp((mels - _KNEE_MELS) * _LOG_STEP)
    return np.where(mels < _KNEE_MELS, mels * _KNEE_HERTZ / _KNEE_MELS, above)


def _triangles(corners: np.ndarray, n_freqs: int, sample_rate: int) -> np.ndarray:
    """Filter n rises from corner n to corner n + 1, and falls to corner n + 2."""
    hertz, widths = np.linspace(0, sample_rate / 2, n_freqs)[:, None], np.diff(corners)
    return np.minimum((hertz - corners[:-2]) / widths[:-1], (corners[2:] - hertz) / widths[1:]).clip(0)


def check_band(name: str, f_min: float, f_max: float) -> None:
    if f_min >= f_max:
        raise ValueError(f"{name}: f_min must be below f_max, or half the sample rate, got {f_min} and {f_max}")


def linear_fbanks(
    n_freqs: Whole, f_min: NonNegative, f_max: Positive, n_filter: Count, sample_rate: Count
) -> np.ndarray:
    """Return `n_filter` triangular filters, evenly spaced from `f_min` to `f_max` Hz, as (n_freqs, n_filter)."""
    check_arguments(linear_fbanks, **locals())
    check_band("linear_fbanks", f_min, f_max)
    return _triangles(np.linspace(f_min, f_max, n_filter + 2), n_freqs, sample_rate).astype(np.float32)


def melscale_fbanks(
    n_freqs: Whole,
    f_min: NonNegative,
    f_max: Positive,
    n_mels: Count,
    sample_rate: Count,
    norm: NormType = NormType.NONE,
    mel_type: MelType = MelType.HTK,
) -> np.ndarray:
    """Return `n_mels` triangular filters, evenly spaced in mels from `f_min` to `f_max` Hz, as (n_freqs, n_mels)."""
    check_arguments(melscale_fbanks, **locals())
    check_band("melscale_fbanks", f_min, f_max)
    corners = _hertz(np.linspace(_mels(f_min, mel_type), _mels(f_max, mel_type), n_mels + 2), mel_type)
    bank = _triangles(corners, n_freqs, sample_rate)
    if not bank.any(0).all():
        problem = f"Some of {n_mels} mel filters fall between the {n_freqs} frequencies, and always give 0."
        warnings.warn(f"{problem} Lower n_mels or raise n_fft.", PipelineWarning, stacklevel=2)
    if norm is NormType.SLANEY:
        bank *= 2 / (corners[2:] - corners[:-2])
    return bank.astype(np.float32)


def create_dct(n_mfcc: Count, n_mels: Count, norm: NormMode = NormMode.NONE) -> np.ndarray:
    """The type-II discrete cosine transform, as (n_mels, n_mfcc)."""
    check_arguments(create_dct, **locals())
    basis = 2 * np.cos(np.outer(np.arange(n_mels) + 0.5, np.arange(n_mfcc)) * (math.pi / n_mels))
    if norm is NormMode.ORTHO:
        basis /= math.sqrt(2 * n_mels)
        basis[:, 0] /= math.sqrt(2)
    return basis.astype(np.float32)
