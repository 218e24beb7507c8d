"""Splitting a string into tokens. Offsets count UTF-8 bytes."""

import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np

from mslaunch.extras import require
from mslaunch.pipeline.base.checks import check_callable
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.text.patterns import compile_pattern
from mslaunch.pipeline.text.strings import TextTransform, one_string

_WORD = re.compile(r"[\S\x1c-\x1f]+")  # Python alone counts these four as white space


class Tokenizer(TextTransform):
    with_offsets: bool

    def split(self, text: str) -> list[str]:
        """Parts of `text`, in order."""
        raise NotImplementedError

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where those parts lie, in characters. This holds as long as only white space is left out."""
        end = 0
        for token in self.split(text):
            yield (start := text.index(token, end)), (end := start + len(token))

    def apply(self, array: np.ndarray) -> Any:
        text = one_string(array)
        if not self.with_offsets:
            return np.array(self.split(text) or [""], str)
        spans = list(self.spans(text))
        tokens, starts, limits = with_spans([text[start:end] for start, end in spans], spans)
        if text.isascii():
            return tokens, starts, limits
        begins_character = np.frombuffer(f"{text}.".encode(), np.uint8) & 0xC0 != 0x80
        places = np.flatnonzero(begins_character).astype(np.uint32)
        return tokens, places[starts], places[limits]


class _Scripts(dict):
    """Each character's script, or "" for white space."""

    def __missing__(self, character: str) -> str:
        script = require("fontTools.unicodedata", "text").script(character) if _WORD.match(character) else ""
        return self.setdefault(character, sys.intern(script))


_SCRIPTS = _Scripts()


def with_spans(tokens: list[str], spans: list[tuple[int, int]]) -> tuple[np.ndarray, ...]:
    bounds = np.fromiter(chain.from_iterable(spans or [(0, 0)]), np.uint32)
    return np.array(tokens or [""], str), bounds[::2].copy(), bounds[1::2].copy()


@dataclass(frozen=True)
class WhitespaceTokenizer(Tokenizer):
    with_offsets: bool = False

    def split(self, text: str) -> list[str]:
        return _WORD.findall(text)


@dataclass(frozen=True)
class UnicodeCharTokenizer(Tokenizer):
    with_offsets: bool = False

    def split(self, text: str) -> list[str]:
        return list(text)


@dataclass(frozen=True)
class UnicodeScriptTokenizer(Tokenizer):
    keep_whitespace: bool = False
    with_offsets: bool = False

    def split(self, text: str) -> list[str]:
        runs = groupby(text, _SCRIPTS.__getitem__)
        return ["".join(run) for script, run in runs if script or self.keep_whitespace]


@dataclass(frozen=True)
class RegexTokenizer(Tokenizer):
    delim_pattern: str
    keep_delim_pattern: str = ""
    with_offsets: bool = False
    _patterns = cached_property(
        lambda self: [compile_pattern(p) for p in (self.delim_pattern, self.keep_delim_pattern)]
    )

    def _check(self) -> None:
        self.split("")

    def split(self, text: str) -> list[str]:
        if not self.keep_delim_pattern and not self._patterns[0].groups:
            return list(filter(None, self._patterns[0].split(text)))
        return [text[start:end] for start, end in self.spans(text)]

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        (delimiter, kept), end = self._patterns, 0
        for match in delimiter.finditer(text):
            start, stop = match.span()
            if end < start:
                yield end, start
            if start < stop and kept.fullmatch(text[start:stop]):
                yield start, stop
            end = stop
        if end < len(text):
            yield end, len(text)


@dataclass(frozen=True)
class PythonTokenizer(Transform):
    tokenizer: Callable[[str], Any]

    def __post_init__(self) -> None:
        check_callable("PythonTokenizer: tokenizer", self.tokenizer)

    @property
    def calls_user_code(self) -> bool:
        return True

    def apply(self, array: np.ndarray) -> np.ndarray:
        tokens = self.tokenizer(one_string(array))
        if isinstance(tokens, Iterator):
            tokens = list(tokens)
        return np.array(tokens) if len(tokens) else np.array([], str)
