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

_MAX_CACHED_WORDS = 1 << 15
_SPECIAL = r"\[(?:CLS|SEP|UNK|PAD|MASK|unused\d+)\]"
# Punctuation and Chinese characters, each of which is a token by itself.
_ALONE = (
    r"[!-/:-@\[-`{-~\p{P}\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff"
    r"\U00020000-\U0002a6df\U0002a700-\U0002ceaf\U0002f800-\U0002fa1f]"
)


@dataclass
class BasicTokenizer(TextTransform):
    """Split at white space, punctuation and Chinese characters, as BERT does before WordPiece.

    `lower_case` also strips accents; without it the text is put in `normalization_form`. `preserve_unused_token` keeps
    [CLS], [SEP] and the like whole. `with_offsets` adds each token's start and end, in bytes of the normalised text.
    """

    lower_case: bool = False
    keep_whitespace: bool = False
    normalization_form: NormalizeForm = NormalizeForm.NONE
    preserve_unused_token: bool = True
    with_offsets: bool = False

    @cached_property
    def _accents_and_controls(self) -> tuple[Any, Any]:
        return compile_pattern(r"\p{Mn}"), compile_pattern(r"[\p{Cc}\p{Cf}]")

    @cached_property
    def _splitter(self) -> RegexTokenizer:
        kept = f"{_SPECIAL}|{_ALONE}" if self.preserve_unused_token else _ALONE
        delimiters = rf"{kept}|\s+"
        return RegexTokenizer(delimiters, delimiters if self.keep_whitespace else kept, self.with_offsets)

    def apply(self, array: np.ndarray) -> Any:
        text = one_string(array)
        accents, controls = self._accents_and_controls
        if self.lower_case:
            parts = re.split(f"({_SPECIAL})", text) if self.preserve_unused_token else [text]
            parts[::2] = map(fold, parts[::2])  # the special tokens, at the odd places, keep their case
            text = accents.sub("", unicodedata.normalize("NFD", "".join(parts)))
        else:
            text = self.normalization_form.normalize(text)
        return self._splitter.apply(np.array(controls.sub(" ", text)))


@dataclass
class WordpieceTokenizer(TextTransform):
    """Split each word into the longest pieces that `vocab` has: "playing" becomes "play" and "##ing".

    A word that cannot be split, or has over `max_bytes_per_token` bytes, becomes `unknown_token`.
    """

    vocab: Vocab
    suffix_indicator: str = "##"
    max_bytes_per_token: Whole = 100
    unknown_token: str = "[UNK]"
    with_offsets: bool = False

    def _pieces(self, word: str) -> list[tuple[str, int]]:
        """Each piece, with the number of bytes of `word` that it covers."""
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
    def _cache(self) -> dict[str, list[tuple[str, int]]]:
        return {}

    def apply(self, words: np.ndarray, starts: Any = None, limits: Any = None) -> Any:
        self._check_axes(words, 0, 1)
        tokens, spans = [], []
        for index, word in enumerate(strings(words)):
            at = 0 if starts is None else int(starts[index])
            pieces = self._cache.get(word)
            if pieces is None:
                pieces = self._pieces(word)
                if len(self._cache) < _MAX_CACHED_WORDS and len(word) <= self.max_bytes_per_token:
                    self._cache[word] = pieces
            for piece, size in pieces:
                tokens.append(piece)
                spans.append((at, at + size))
                at += size
        return with_spans(tokens, spans) if self.with_offsets else np.array(tokens or [""], str)


@dataclass
class BertTokenizer(TextTransform):
    """`BasicTokenizer`, then `WordpieceTokenizer`, with the arguments of both."""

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
    def _tokenizers(self) -> tuple[BasicTokenizer, WordpieceTokenizer]:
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
        basic, wordpiece = self._tokenizers
        words = basic.apply(array)
        return wordpiece.apply(*words) if self.with_offsets else wordpiece.apply(words)
