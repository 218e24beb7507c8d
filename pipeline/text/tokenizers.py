"""Splitting a string into tokens. Offsets count UTF-8 bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from mslaunch.extras import require
from mslaunch.pipeline.checks import check_callable
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.text.strings import compile_pattern, one_string


class Tokenizer(Transform):
    with_offsets: bool

    def split(self, text: str) -> list[str]:
        """Parts of `text`, in order."""
        raise NotImplementedError

    def apply(self, array: np.ndarray) -> Any:
        tokens = self.split(text := one_string(array)) or [""]
        if not self.with_offsets:
            return np.array(tokens, str)
        encoded, spans, end = text.encode(), [], 0
        for token in map(str.encode, tokens):
            start = encoded.index(token, end)
            spans.append((start, end := start + len(token)))
        return with_spans(tokens, spans)


@lru_cache(1 << 15)
def _script(character: str) -> str | None:
    return None if character.isspace() else require("fontTools.unicodedata", "text").script(character)


def with_spans(tokens: list[str], spans: list[tuple[int, int]]) -> tuple[np.ndarray, ...]:
    return np.array(tokens or [""], str), *np.array(spans or [(0, 0)], np.uint32).T.copy()


@dataclass(frozen=True)
class WhitespaceTokenizer(Tokenizer):
    with_offsets: bool = False

    def split(self, text: str) -> list[str]:
        return text.split()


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
        tokens, start, current = [], 0, None
        for at, script in enumerate([*map(_script, text), "end"]):
            if script != current:
                if at and (current or self.keep_whitespace):
                    tokens.append(text[start:at])
                start, current = at, script
        return tokens


@dataclass(frozen=True)
class RegexTokenizer(Tokenizer):
    delim_pattern: str
    keep_delim_pattern: str = ""
    with_offsets: bool = False
    _patterns = cached_property(
        lambda self: [compile_pattern(p) for p in (self.delim_pattern, self.keep_delim_pattern)]
    )

    def __post_init__(self) -> None:
        self.split("")

    def split(self, text: str) -> list[str]:
        tokens: list[str] = []
        (delimiter, kept), end = self._patterns, 0
        for match in delimiter.finditer(text):
            tokens += text[end : match.start()], match[0] if kept.fullmatch(match[0]) else ""
            end = match.end()
        return list(filter(None, [*tokens, text[end:]]))


@dataclass(frozen=True)
class PythonTokenizer(Transform):
    tokenizer: Callable[[str], Any]

    def __post_init__(self) -> None:
        check_callable("PythonTokenizer: tokenizer", self.tokenizer)

    @property
    def calls_user_code(self) -> bool:
        return True

    def apply(self, array: np.ndarray) -> np.ndarray:
        return np.array(self.tokenizer(one_string(array)))
