"""Covering a run of frequencies or frames, as in SpecAugment (Park et al., 2019)."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mslaunch.pipeline.audio.signals import SPECTROGRAM, AudioTransform
from mslaunch.pipeline.base.argument_types import Count, IntRange, Number, Whole
from mslaunch.pipeline.engine.randomness import Draws

FREQUENCY, TIME = 1, 2
Axis = Annotated[int, IntRange(FREQUENCY, TIME)]


class _Masking(AudioTransform):
    """Every channel gets the same mask."""

    axes = SPECTROGRAM

    def settings(self) -> tuple[int, int, int, float]:
        """The axis, the start, the width (the greatest, if it is drawn) and the value."""
        raise NotImplementedError

    @property
    def is_random(self) -> bool:
        return getattr(self, "iid_masks", False)

    def draw(self, draws: Draws, spectrogram: np.ndarray) -> tuple[int, int]:
        axis, _, widest, _ = self.settings()
        self._check_fits(0, widest, spectrogram.shape[axis - 3])
        width = draws.integer(0, widest)
        return draws.integer(0, spectrogram.shape[axis - 3] - width), width

    def apply(self, spectrogram: np.ndarray, drawn: tuple[int, int] | None = None) -> np.ndarray:
        axis, start, width, value = self.settings()
        start, width = drawn or (start, width)
        self._check_fits(start, width, spectrogram.shape[axis - 3])
        masked = spectrogram.copy()
        masked.swapaxes(axis - 3, -1)[..., start : start + width] = value
        return masked

    def _check_fits(self, start: int, width: int, length: int) -> None:
        if start + width > length:
            raise self.refuse(f"a mask of {width} from {start} does not fit in an axis of {length}. Make it narrower.")


@dataclass
class MaskAlongAxis(_Masking):
    """Cover frequencies (`axis=1`) or frames (`axis=2`)."""

    mask_start: Whole
    mask_width: Count
    mask_value: Number
    axis: Axis

    def settings(self) -> tuple[int, int, int, float]:
        return self.axis, self.mask_start, self.mask_width, self.mask_value


@dataclass
class MaskAlongAxisIID(_Masking):
    """Cover up to `mask_param` frequencies (`axis=1`) or frames (`axis=2`), at a random place."""

    mask_param: Whole
    mask_value: Number
    axis: Axis

    iid_masks = True

    def settings(self) -> tuple[int, int, int, float]:
        return self.axis, 0, self.mask_param, self.mask_value


@dataclass
class FrequencyMasking(_Masking):
    """Cover `freq_mask_param` frequencies from `mask_start`; with `iid_masks`, up to so many at a random place.

    All channels get the same mask.
    """

    iid_masks: bool = False
    freq_mask_param: Whole = 0
    mask_start: Whole = 0
    mask_value: Number = 0.0

    def settings(self) -> tuple[int, int, int, float]:
        return FREQUENCY, self.mask_start, self.freq_mask_param, self.mask_value


@dataclass
class TimeMasking(_Masking):
    """Cover `time_mask_param` frames from `mask_start`; with `iid_masks`, up to so many at a random place.

    All channels get the same mask.
    """

    iid_masks: bool = False
    time_mask_param: Whole = 0
    mask_start: Whole = 0
    mask_value: Number = 0.0

    def settings(self) -> tuple[int, int, int, float]:
        return TIME, self.mask_start, self.time_mask_param, self.mask_value
