"""Lengthening, cutting and windowing sequences of tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Union

import numpy as np

from mslaunch.pipeline.base.argument_types import Count, IntRange, Whole
from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.text.strings import TextTransform, strings


@dataclass
class AddToken(TextTransform):
    """Add `token` at the start of each sequence, or at its end with `begin=False`."""

    token: str
    begin: bool = True

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        self._check_axes(tokens, 1, 2)
        if tokens.dtype.kind != "U":
            tokens = np.array(strings(tokens), str).reshape(tokens.shape)
        added = np.full((*tokens.shape[:-1], 1), self.token)
        return np.concatenate((added, tokens) if self.begin else (tokens, added), -1)


@dataclass
class Truncate(TextTransform):
    """Keep the first `max_seq_len` tokens of each sequence."""

    max_seq_len: Count

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        self._check_axes(tokens, 1, 2)
        return tokens[..., : self.max_seq_len]


@dataclass
class TruncateSequencePair(TextTransform):
    """Shorten two columns, the longer one first, until they hold at most `max_length` tokens together."""

    max_length: Whole

    def apply(self, first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self._check_axes(first, 1)
        self._check_axes(second, 1)
        first = first[: max((self.max_length + 1) // 2, self.max_length - len(second))]
        return first, second[: self.max_length - len(first)]


@dataclass
class SlidingWindow(TextTransform):
    """Make a row of every `width` consecutive tokens: a width of 2 turns [a, b, c] into [[a, b], [b, c]]."""

    width: Count
    axis: Annotated[int, IntRange(-1, 0)] = 0

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        self._check_axes(tokens, 1)
        count = len(tokens) - self.width + 1
        return tokens[np.arange(count)[:, None] + np.arange(self.width)] if count > 0 else tokens[:0]


@dataclass
class Ngram(TextTransform):
    """Join every `n` consecutive tokens with `separator`. `n` may be a list. Each pad is (token, count)."""

    n: Union[int, Sequence[int]]
    left_pad: tuple = ("", 0)
    right_pad: tuple = ("", 0)
    separator: str = " "

    @property
    def _sizes(self) -> list[Any]:
        return self.n if isinstance(self.n, list) and self.n else [self.n]

    def check(self) -> None:
        for size in self._sizes:
            check_int("Ngram: n", size, 1)
        for name, pad in ("left_pad", self.left_pad), ("right_pad", self.right_pad):
            if len(pad) != 2:
                raise ValueError(f"Ngram: {name} must be (token, count), got {pad}")
            check_type(f"Ngram: the token of {name}", pad[0], str)
            check_int(f"Ngram: the count of {name}", pad[1])

    def apply(self, tokens: np.ndarray) -> np.ndarray:
        self._check_axes(tokens, 1)
        grams: list[str] = []
        for size in self._sizes:
            left, right = ([pad] * min(width, size - 1) for pad, width in (self.left_pad, self.right_pad))
            words = left + strings(tokens) + right
            grams += [self.separator.join(words[at : at + size]) for at in range(len(words) - size + 1)] or [""]
        return np.array(grams, str)
