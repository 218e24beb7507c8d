"""Finding where speech starts, by the power of the cepstrum, as SoX's `vad` does."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Optional

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.audio.signals import AudioTransform, scipy
from mslaunch.pipeline.base.argument_types import Count, NonNegative, Number, Positive

HOPS_AT_ONCE = 16  # FFTs are cheaper in blocks. The blocks are small because the search may end at any hop.


def _taper(length: int) -> np.ndarray:
    return np.hanning(length + 1)[:-1] * 2 / math.sqrt(length)


@dataclass
class Vad(AudioTransform):
    """Cut the silence and noise from the front of a recording. Times are in seconds, and frequencies in Hz.

    A voice score is measured `measure_freq` times a second. Speech starts once its mean over `trigger_time` reaches
    `trigger_level`, or up to `search_time` earlier if quieter bursts precede it. Where no channel has a voice, the
    last `search_time` or so is kept. The other arguments tune the noise estimate and the score, as in SoX.

    Several channels are cut together at the first voice, which SoX 14.4.2 does not do.
    """

    sample_rate: Count
    trigger_level: Number = 7.0
    trigger_time: NonNegative = 0.25
    search_time: NonNegative = 1.0
    allowed_gap: NonNegative = 0.25
    pre_trigger_time: NonNegative = 0.0
    boot_time: NonNegative = 0.35
    noise_up_time: NonNegative = 0.1
    noise_down_time: NonNegative = 0.01
    noise_reduction_amount: NonNegative = 1.35
    measure_freq: Positive = 20.0
    measure_duration: Optional[NonNegative] = None
    measure_smooth_time: NonNegative = 0.4
    hp_filter_freq: Positive = 50.0
    lp_filter_freq: Positive = 6000.0
    hp_lifter_freq: Positive = 150.0
    lp_lifter_freq: Positive = 2000.0

    _takes_turns = True

    def check(self) -> None:
        if self.noise_down_time > self.noise_up_time:
            raise self.refuse(f"noise_down_time must be at most noise_up_time, got {self.noise_down_time}")
        if not self._hop:
            raise self.refuse(f"measure_freq must be at most the sample rate, got {self.measure_freq}")
        for kind, band in strict_zip(("filter", "lifter"), self._bands):
            if not band:
                raise self.refuse(
                    f"nothing lies between hp_{kind}_freq and lp_{kind}_freq. Lower the first or raise the second."
                )

    @cached_property
    def _hop(self) -> int:
        return int(self.sample_rate / self.measure_freq + 0.5)

    @cached_property
    def _span(self) -> int:
        return max(int(self.sample_rate * (self.measure_duration or 2 / self.measure_freq) + 0.5), 1)

    @cached_property
    def _size(self) -> int:
        return max(16, 1 << (self._span - 1).bit_length())

    @cached_property
    def _bands(self) -> tuple[range, range]:
        """The bins that count, of the spectrum and of the cepstrum."""
        low, high = (int(f / self.sample_rate * self._size + 0.5) for f in (self.hp_filter_freq, self.lp_filter_freq))
        first, last = (self.sample_rate / 2 / f for f in (self.lp_lifter_freq, self.hp_lifter_freq))
        return range(max(low, 1), min(high, self._size // 2)), range(math.ceil(first), min(int(last), self._size // 4))

    def _decay(self, seconds: float) -> float:
        """The weight that a running mean over `seconds` gives to its previous value at each measurement."""
        return math.exp(-1 / (seconds * self.measure_freq)) if seconds else 0.0

    def _measurements(self, channels: np.ndarray) -> Iterator[np.ndarray]:
        """How much each channel sounds like a voice, at each hop."""
        rfft = scipy("fft").rfft
        bins, lags = self._bands
        time_taper, bin_taper = _taper(self._span), _taper(len(bins))
        smooth, rising, falling = map(self._decay, (self.measure_smooth_time, self.noise_up_time, self.noise_down_time))
        boot = int(self.boot_time * self.measure_freq - 0.5)
        spectrum, noise = np.zeros((2, len(channels), len(bins)))
        starts = range(0, channels.shape[1] - self._span + 1, self._hop)
        for first in range(0, len(starts), HOPS_AT_ONCE):
            frames = np.array([channels[:, at : at + self._span] for at in starts[first : first + HOPS_AT_ONCE]])
            heard = np.abs(rfft(frames * time_taper, self._size)[..., bins.start : bins.stop])
            excess = np.empty(heard.shape)
            for step, now in enumerate(heard, first):
                spectrum += (now - spectrum) * (1 / (step + 1) if step <= boot else 1 - smooth)
                power = spectrum**2
                noise = power if step <= boot else power + (noise - power) * np.where(power > noise, rising, falling)
                excess[step - first] = power - self.noise_reduction_amount * noise
            voice = np.zeros((*heard.shape[:2], self._size // 2))
            voice[..., bins.start : bins.stop] = bin_taper * np.sqrt(np.maximum(excess, 0))
            strength = (np.abs(rfft(voice)[..., lags.start : lags.stop]) ** 2).sum(-1) / len(lags)
            yield from np.maximum(21 + np.log(strength + 1e-300), 0)

    def _lead(self, recent: list[float]) -> int:
        """How many hops before the trigger the sound began, given the measurements from the trigger backwards."""
        gap = int(self.allowed_gap * self.measure_freq + 0.5)
        loud = quiet = len(recent)
        for age, level in enumerate(recent):
            if level >= self.trigger_level and age <= loud + gap:
                loud = quiet = age
            elif level == 0 and loud >= quiet:
                quiet = age
        return min(quiet, len(recent) - 1)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        channels = waveform.reshape(-1, waveform.shape[-1])
        searched = max(math.ceil(self.search_time * self.measure_freq), 1)
        mean = np.zeros(len(channels))
        history = [mean] * searched
        end, lead = channels.shape[1], searched  # these hold if no voice is found
        for step, levels in enumerate(self._measurements(channels)):
            history.append(levels)
            mean = levels + (mean - levels) * self._decay(self.trigger_time)
            if mean.max() >= self.trigger_level:
                recent = np.array(history[: -searched - 1 : -1]).T[np.argmax(mean >= self.trigger_level) :]
                end, lead = self._span + step * self._hop, max(map(self._lead, recent.tolist()))
                break
        start = end - self._span - lead * self._hop - int(self.pre_trigger_time * self.sample_rate + 0.5)
        return waveform[..., max(start, 0) :].copy()
