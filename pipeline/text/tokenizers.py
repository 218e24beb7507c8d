"""Splitting a string into tokens. Offsets count UTF-8 bytes."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from typing import Any

import numpy as np

from mslaunch.extras import require
from mslaunch.pipeline.base.argument_types import CheckedFields, Function
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.text.patterns import compile_pattern
from mslaunch.pipeline.text.strings import TextTransform, one_string

_WORD = re.compile(r"[\S\x1c-\x1f]+")  # Python alone counts these four as white space


class Tokenizer(TextTransform):
    """Splits one string. With `with_offsets` it gives three columns: tokens, and their starts and ends in bytes."""

    with_offsets: bool

    def split(self, text: str) -> list[str]:
        """Parts of `text`, in order."""
        raise NotImplementedError

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Where those parts lie, in characters. This holds as long as only white space is left out."""
        end = 0
        for token in self.split(text):
            start = text.index(token, end)
            end = start + len(token)
            yield start, end

    def apply(self, array: np.ndarray) -> Any:
        text = one_string(array)
        if not self.with_offsets:
            return np.array(self.split(text) or [""], str)
        spans = list(self.spans(text))
        tokens, starts, limits = with_spans([text[start:end] for start, end in spans], spans)
        if text.isascii():
            return tokens, starts, limits
        # Turn character offsets into byte offsets. Continuation bytes look like 10xxxxxx. The dot marks the end.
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


@dataclass
class WhitespaceTokenizer(Tokenizer):
    """Split at white space. `with_offsets` adds each token's start and end, in bytes, as two more columns."""

    with_offsets: bool = False

    def split(self, text: str) -> list[str]:
        return _WORD.findall(text)


@dataclass
class UnicodeCharTokenizer(Tokenizer):
    """Split into characters. `with_offsets` adds each token's start and end, in bytes, as two more columns."""

    with_offsets: bool = False

    def split(self, text: str) -> list[str]:
        return list(text)


@dataclass
class UnicodeScriptTokenizer(Tokenizer):
    """Split where the script changes, as from Latin to Han, and at white space, which `keep_whitespace` keeps."""

    keep_whitespace: bool = False
    with_offsets: bool = False

    def split(self, text: str) -> list[str]:
        runs = groupby(text, _SCRIPTS.__getitem__)
        return ["".join(run) for script, run in runs if script or self.keep_whitespace]


@dataclass
class RegexTokenizer(Tokenizer):
    """Split at matches of `delim_pattern`. A delimiter that matches `keep_delim_pattern` stays as a token."""

    delim_pattern: str
    keep_delim_pattern: str = ""
    with_offsets: bool = False

    @cached_property
    def _patterns(self) -> tuple[Any, Any]:
        return compile_pattern(self.delim_pattern), compile_pattern(self.keep_delim_pattern)

    def check(self) -> None:
        _ = self._patterns  # reports a bad pattern now

    def split(self, text: str) -> list[str]:
        if not self.keep_delim_pattern and not self._patterns[0].groups:
            return list(filter(None, self._patterns[0].split(text)))
        return [text[start:end] for start, end in self.spans(text)]

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        delimiter, kept = self._patterns
        end = 0
        for match in delimiter.finditer(text):
            start, stop = match.span()
            if end < start:
                yield end, start
            if start < stop and kept.fullmatch(text[start:stop]):
                yield start, stop
            end = stop
        if end < len(text):
            yield end, len(text)


@dataclass
class PythonTokenizer(CheckedFields, Transform):
    """Split with the function `tokenizer`, from a string to its tokens: `PythonTokenizer(str.split)`."""

    tokenizer: Function

    @property
    def calls_user_code(self) -> bool:
        return True

    def apply(self, array: np.ndarray) -> np.ndarray:
        tokens = self.tokenizer(one_string(array))
        if isinstance(tokens, Iterator):
            tokens = list(tokens)
        return np.array(tokens) if len(tokens) else np.array([], str)
