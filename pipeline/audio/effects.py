"""Distortion, swept delays and dither."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from mslaunch.pipeline.audio.enums import DensityFunction, Interpolation, Modulation
from mslaunch.pipeline.audio.signals import AudioTransform, clip, scipy
from mslaunch.pipeline.base.argument_types import Count, Percent, Range
from mslaunch.pipeline.engine.randomness import Draws

PCM_STEPS = 2**15


def sweep(period: int, phase: float, low: float, high: float, sinusoidal: bool) -> np.ndarray:
    """One period of a wave between `low` and `high`. A `phase` of 0 rises from the middle; 0.25 is the top."""
    turn = (np.arange(period) + int(phase * period + 0.5)) % period / period
    height = (np.sin(turn * math.tau) + 1) / 2 if sinusoidal else np.abs((turn + 0.75) % 1 * 2 - 1)
    return low + (high - low) * height


@dataclass
class Overdrive(AudioTransform):
    """Soft clipping after `gain` decibels, mixed with the original. `color` adds even harmonics."""

    gain: Percent = 20.0
    color: Percent = 20.0

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        driven = clip(waveform * waveform.dtype.type(10 ** (self.gain / 20)) + float(self.color / 200))
        driven -= driven * driven * driven / 3
        centred = scipy("signal").lfilter([0.75, -0.75], [1, -0.995], driven)
        return clip(centred.astype(waveform.dtype) + waveform / 2)


@dataclass
class Phaser(AudioTransform):
    """Feed the sound back, times `decay`, through a delay that sweeps up to `delay_ms`, `mod_speed` times a second."""

    sample_rate: Count
    gain_in: Annotated[float, Range(0, 1)] = 0.4
    gain_out: Annotated[float, Range(0, 1e9)] = 0.74
    delay_ms: Annotated[float, Range(0, 5)] = 3.0
    decay: Annotated[float, Range(0, 0.99)] = 0.4
    mod_speed: Annotated[float, Range(0.1, 2)] = 0.5
    sinusoidal: bool = True

    @cached_property
    def _delays(self) -> np.ndarray:
        longest = max(int(self.delay_ms * self.sample_rate / 1000 + 0.5), 1)
        steps = sweep(int(self.sample_rate / self.mod_speed + 0.5), 0.25, 1, longest, self.sinusoidal)
        return longest + 1 - (steps + 0.5).astype(np.intp)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        length = waveform.shape[-1]
        # `earlier[n]` is the sample that is fed back into sample n. Chains end at index 0, an added silence.
        earlier = np.zeros(length + 1, np.intp)
        np.maximum(np.arange(1, length + 1) - np.resize(self._delays[:length], length), 0, out=earlier[1:])
        total = np.zeros((*waveform.shape[:-1], length + 1), waveform.dtype)
        np.multiply(waveform, float(self.gain_in), out=total[..., 1:])
        # Follow all chains at once by pointer doubling: each round doubles the number of echoes in each sum.
        weight = float(self.decay)
        while weight > np.finfo(total.dtype).eps:
            total += weight * total.take(earlier, -1, mode="wrap")
            earlier, weight = earlier.take(earlier, mode="wrap"), weight * weight
        return clip(total[..., 1:] * total.dtype.type(self.gain_out))


@dataclass
class Flanger(AudioTransform):
    """Mix in a copy that is from `delay` to `delay + depth` ms late, sweeping `speed` times a second.

    In percent: `regen` is fed back, `width` is mixed in, and each channel's sweep is `phase` ahead of the last.

    The sound is (..., channel, time).
    """

    sample_rate: Count
    delay: Annotated[float, Range(0, 30)] = 0.0
    depth: Annotated[float, Range(0, 10)] = 2.0
    regen: Annotated[float, Range(-95, 95)] = 0.0
    width: Percent = 71.0
    speed: Annotated[float, Range(0.1, 10)] = 0.5
    phase: Percent = 25.0
    modulation: Modulation = Modulation.SINUSOIDAL
    interpolation: Interpolation = Interpolation.LINEAR

    axes = ("channel", "time")

    @cached_property
    def _delays(self) -> np.ndarray:
        low, high = (int(ms * self.sample_rate / 1000 + 0.5) for ms in (self.delay, self.delay + self.depth))
        return sweep(int(self.sample_rate / self.speed), 0.75, low, high, self.modulation is Modulation.SINUSOIDAL)

    def apply(self, waveform: np.ndarray) -> np.ndarray:
        *_, channels, length = waveform.shape
        if channels > 4:
            raise self.refuse(f"the input must have shape (..., channel, time) and 1 to 4 channels: {waveform.shape}")
        sparse, feedback, wet = scipy("sparse"), self.regen / 100, self.width / 100
        mixed = np.empty(waveform.shape, waveform.dtype)
        for channel in range(channels):
            dry = line = waveform[..., channel, :].reshape(-1, length).T
            delay = self._delay_matrix(channel, length)
            if feedback:  # line[n] = dry[n] + feedback * (delay @ line)[n - 1]
                loop = sparse.identity(length, format="csr") - feedback * sparse.eye(length, k=-1, format="csr") @ delay
                line = scipy("sparse.linalg").spsolve_triangular(loop, dry.astype(np.float64))
            both = (dry + wet * (1 - abs(feedback)) * (delay @ line)) / (1 + wet)
            mixed[..., channel, :] = both.T.reshape(*waveform.shape[:-2], length)
        return clip(mixed)

    def _delay_matrix(self, channel: int, length: int) -> Any:
        """Row n holds Lagrange's weights for the samples around the moment that is heard at n."""
        now, period = np.arange(length), len(self._delays)
        delays = self._delays[(now + int(channel * period * self.phase / 100 + 0.5)) % period]
        whole = delays.astype(np.intp)
        part = delays - whole
        if self.interpolation is Interpolation.LINEAR:
            weights = np.stack([1 - part, part], 1)
        else:
            weights = np.stack([(part - 1) * (part - 2) / 2, part * (2 - part), part * (part - 1) / 2], 1)
        taps = weights.shape[1]
        sources = (now - whole)[:, None] - np.arange(taps)
        entries = (weights * (sources >= 0)).ravel(), sources.clip(0).ravel(), np.arange(length + 1) * taps
        return scipy("sparse").csr_matrix(entries, shape=(length, length))


@dataclass
class Dither(AudioTransform):
    """Round to 16 bits after adding a small offset. `noise_shaping` adds each sample's error to the next.

    As in MindSpore, the offset is not noise. By `density_function` it is one triangle as long as the sound (TPDF), one
    of the sound's own samples (RPDF), or the sum of seven of them (GPDF).
    """

    density_function: DensityFunction = DensityFunction.TPDF
    noise_shaping: bool = False

    @property
    def is_random(self) -> bool:
        return self.density_function is not DensityFunction.TPDF

    def draw(self, draws: Draws, waveform: np.ndarray) -> float:
        count = 7 if self.density_function is DensityFunction.GPDF else 1
        return float(sum(waveform.flat[draws.integer(0, waveform.size - 1)] for _ in range(count)))

    def apply(self, waveform: np.ndarray, offset: float | None = None) -> np.ndarray:
        length = waveform.shape[-1]
        noise = 1 - np.abs(np.arange(length, dtype=waveform.dtype) * (2 / length) - 1) if offset is None else offset
        steps = waveform * (PCM_STEPS - 2.0) + noise
        dithered = np.trunc(steps + np.copysign(np.float32(0.5), steps)) / float(PCM_STEPS)
        if self.noise_shaping:
            dithered[..., 1:] += (dithered - waveform)[..., :-1]
        return dithered
