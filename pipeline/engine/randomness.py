"""Random numbers as a pure function of a 64-bit key, so that neither threads nor fusing nor resuming can change them.

Each row has a key and each transform an `op_seed`; the two together give that transform's numbers for that row.
The generator is SplitMix64: number n (from 1) of a key is `mix(key + n * STEP)`. It needs no set-up per row, and
gives the same numbers from Python, from NumPy for a whole chunk, and from C.
"""

import itertools
import os
import random
import threading

import numpy as np

from mslaunch.pipeline.base.settings import current_seed

MASK = 2**64 - 1
STEP = 0x9E3779B97F4A7C15
_SPREAD = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)
_UNIT = 2.0**-53


def mix(value: int) -> int:
    value = (value ^ value >> 30) * _SPREAD[0] & MASK
    value = (value ^ value >> 27) * _SPREAD[1] & MASK
    return value ^ value >> 31


def mix_all(values: np.ndarray) -> np.ndarray:
    values = (values ^ values >> np.uint64(30)) * np.uint64(_SPREAD[0])
    values = (values ^ values >> np.uint64(27)) * np.uint64(_SPREAD[1])
    return values ^ values >> np.uint64(31)


def derive(*parts: int) -> int:
    """One key from several integers, such as a seed, an epoch and a node."""
    key = 0
    for part in parts:
        key = mix(((key ^ part) + STEP) & MASK)
    return key


def keys_at(key: int, positions: np.ndarray) -> np.ndarray:
    """An independent key for each position."""
    return mix_all(positions.astype(np.uint64) * np.uint64(STEP) + np.uint64(key))


class Draws:
    """The random numbers of one transform for one row."""

    __slots__ = ("_state",)

    def __init__(self, row_key: int, op_seed: int = 0) -> None:
        self._state = mix(row_key ^ op_seed)

    def bits(self) -> int:
        self._state = (self._state + STEP) & MASK
        return mix(self._state)

    def random(self) -> float:
        """Uniform in [0, 1)."""
        self._state = state = (self._state + STEP) & MASK
        return (mix(state) >> 11) * _UNIT

    def uniform(self, low: float, high: float) -> float:
        return low + (high - low) * self.random()

    def integer(self, low: int, high: int) -> int:
        """Uniform from `low` to `high`, both included."""
        return low + int(self.random() * (high - low + 1))

    def permutation(self, count: int) -> list[int]:
        return sorted(range(count), key=lambda _: self.bits())

    def generator(self) -> np.random.Generator:
        """For drawing whole arrays."""
        return np.random.default_rng(self.bits())


_eager_calls = itertools.count()
_this_thread = threading.local()  # one that calls a user's function counts its own eager calls
_unseeded = random.Random()
os.register_at_fork(after_in_child=_unseeded.seed)
os.register_at_fork(after_in_child=lambda: vars(_this_thread).clear())


def eager_draws() -> Draws:
    """Draws for a transform that is called directly: new on each call, and the same series after each `set_seed`."""
    seed = current_seed()
    calls = getattr(_this_thread, "eager_calls", _eager_calls)
    return Draws(_unseeded.getrandbits(64) if seed is None else derive(seed, next(calls)))


def restart_eager_draws(start: int = 0) -> None:
    global _eager_calls
    _eager_calls = itertools.count(start)
    if hasattr(_this_thread, "eager_calls"):  # a function has set the seed, and starts again as it would in a process
        restart_threads_eager_draws(start)


def restart_threads_eager_draws(start: int) -> None:
    _this_thread.eager_calls = itertools.count(start)
