"""BERT's tokenizers."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.pipeline.base.argument_types import Whole
from mslaunch.pipeline.text.patterns import compile_pattern
from mslaunch.pipeline.text.strings import NormalizeForm, TextTransform, fold, one_string, strings
from mslaunch.pipeline.text.tokenizers import RegexTokenizer, with_spans
from mslaunch.pipeline.text.vocabulary import Vocab

_MOST_REMEMBERED = 1 << 15  # words
_SPECIAL = r"\[(?:CLS|SEP|UNK|PAD|MASK|unused\d+)\]"
_ALONE = (
    r"[!-/:-@\[-`{-~\p{P}\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    r"\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)


@dataclass(frozen=True)
class BasicTokenizer(TextTransform):
    """Offsets are those in the normalised text."""

    lower_case: bool = False
    keep_whitespace: bool = False
    normalization_form: NormalizeForm = NormalizeForm.NONE
    preserve_unused_token: bool = True
    with_offsets: bool = False
    _marks = cached_property(lambda self: [compile_pattern(p) for p in (r"\p{Mn}", r"[\p{Cc}\p{Cf}]")])

    @cached_property
    def _splitter(self) -> RegexTokenizer:
        kept = f"{_SPECIAL}|{_ALONE}" if self.preserve_unused_token else _ALONE
        return RegexTokenizer(rf"{kept}|\s+", kept + r"|\s+" * self.keep_whitespace, self.with_offsets)

    def apply(self, array: np.ndarray) -> Any:
        text, (accents, controls) = one_string(array), self._marks
        if self.lower_case:
            parts = re.split(f"({_SPECIAL})", text) if self.preserve_unused_token else [text]
            parts[::2] = map(fold, parts[::2])
            text = accents.sub("", unicodedata.normalize("NFD", "".join(parts)))
        else:
            text = self.normalization_form.normalize(text)
        return self._splitter.apply(np.array(controls.sub(" ", text)))


@dataclass(frozen=True)
class WordpieceTokenizer(TextTransform):
    vocab: Vocab
    suffix_indicator: str = "##"
    max_bytes_per_token: Whole = 100
    unknown_token: str = "[UNK]"
    with_offsets: bool = False

    def _pieces(self, word: str) -> list[tuple[str, int]]:
        """Each piece and its bytes in `word`."""
        unknown = [(self.unknown_token or word, len(word.encode()))]
        if unknown[0][1] > self.max_bytes_per_token:
            return unknown
        pieces, prefix, known = [], "", self.vocab._ids
        while word:
            for end in range(len(word), 0, -1):
                if prefix + word[:end] in known:
                    break
            else:
                return unknown
            pieces.append((prefix + word[:end], len(word[:end].encode())))
            word, prefix = word[end:], self.suffix_indicator
        return pieces

    @cached_property
    def _seen(self) -> dict[str, list[tuple[str, int]]]:
        return {}

    def apply(self, words: np.ndarray, starts: Any = None, limits: Any = None) -> Any:
        self._check_axes(words, 0, 1)
        tokens, spans = [], []
        for index, word in enumerate(strings(words)):
            at = 0 if starts is None else int(starts[index])
            if (pieces := self._seen.get(word)) is None:
                pieces = self._pieces(word)
                if len(self._seen) < _MOST_REMEMBERED and len(word) <= self.max_bytes_per_token:
                    self._seen[word] = pieces
            for piece, size in pieces:
                tokens.append(piece)
                spans.append((at, at := at + size))
        return with_spans(tokens, spans) if self.with_offsets else np.array(tokens or [""], str)


@dataclass(frozen=True)
class BertTokenizer(TextTransform):
    vocab: Vocab
    suffix_indicator: str = "##"
    max_bytes_per_token: Whole = 100
    unknown_token: str = "[UNK]"
    lower_case: bool = False
    keep_whitespace: bool = False
    normalization_form: NormalizeForm = NormalizeForm.NONE
    preserve_unused_token: bool = True
    with_offsets: bool = False

    @cached_property
    def _stages(self) -> tuple[BasicTokenizer, WordpieceTokenizer]:
        return (
            BasicTokenizer(
                self.lower_case,
                self.keep_whitespace,
                self.normalization_form,
                self.preserve_unused_token,
                self.with_offsets,
            ),
            WordpieceTokenizer(
                self.vocab, self.suffix_indicator, self.max_bytes_per_token, self.unknown_token, self.with_offsets
            ),
        )

    def apply(self, array: np.ndarray) -> Any:
        basic, wordpiece = self._stages
        words = basic.apply(array)
        return wordpiece.apply(*words) if self.with_offsets else wordpiece.apply(words)
