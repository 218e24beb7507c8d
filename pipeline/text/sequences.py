"""Lengthening, cutting and windowing sequences of tokens."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mslaunch.pipeline.checks import check_int, check_type
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.text.strings import strings, to_str


@dataclass(frozen=True)
class AddToken(Transform):
    token: str
    begin: bool = True

    def __post_init__(self) -> None:
        check_type("AddToken: token", self.token, str)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        added = np.full((*tokens.shape[:-1], 1), self.token)
        return np.concatenate((added, to_str(tokens)) if self.begin else (to_str(tokens), added), -1)


@dataclass(frozen=True)
class Truncate(Transform):
    max_seq_len: int

    def __post_init__(self) -> None:
        check_int("Truncate: max_seq_len", self.max_seq_len, 1)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        return tokens[..., : self.max_seq_len]


@dataclass(frozen=True)
class TruncateSequencePair(Transform):
    max_length: int

    def __post_init__(self) -> None:
        check_int("TruncateSequencePair: max_length", self.max_length)

    def apply(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first = first[: max((self.max_length + 1) // 2, self.max_length - len(second))]
        return first, second[: self.max_length - len(first)]


@dataclass(frozen=True)
class SlidingWindow(Transform):
    width: int
    axis: int = 0

    def __post_init__(self) -> None:
        check_int("SlidingWindow: width", self.width, 1)
        check_int("SlidingWindow: axis", self.axis, -1, 0)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        if tokens.ndim != 1:
            raise ValueError(f"SlidingWindow takes one axis, got shape {tokens.shape}")
        count = len(tokens) - self.width + 1
        return tokens[np.arange(count)[:, None] + np.arange(self.width)] if count > 0 else tokens[:0]


@dataclass(frozen=True)
class Ngram(Transform):
    n: int | list[int]
    left_pad: tuple[str, int] = ("", 0)
    right_pad: tuple[str, int] = ("", 0)
    separator: str = " "
    _sizes = cached_property(lambda self: self.n if isinstance(self.n, list) else [self.n])

    def __post_init__(self) -> None:
        for size in self._sizes:
            check_int("Ngram: n", size, 1)

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        grams: list[str] = []
        for size in self._sizes:
            left, right = ([pad] * min(width, size - 1) for pad, width in (self.left_pad, self.right_pad))
            words = left + strings(tokens) + right
            grams += [self.separator.join(words[at : at + size]) for at in range(len(words) - size + 1)] or [""]
        return np.array(grams, str)
