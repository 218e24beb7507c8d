"""Chinese word segmentation, from cppjieba's dictionary and model files.

The `jieba` package weighs unknown characters and added words otherwise, and so cuts some sentences elsewhere.
"""

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from itertools import pairwise
from operator import add
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.annotations import parse_lines
from mslaunch.pipeline.formats.lines import bad_line, read_lines
from mslaunch.pipeline.native import extension
from mslaunch.pipeline.text.strings import one_string
from mslaunch.pipeline.text.tokenizers import Tokenizer

_NEVER = -3.14e100  # the model files' logarithm of 0
_BREAK = re.compile(r"([ \t\n，。])")
_RUN = re.compile(r"([A-Za-z][A-Za-z0-9]*|[0-9][0-9.]*|[\x00-\x7f])|([^\x00-\x7f]+)")
_ENTRY = re.compile(r"\s*(\S+?)(?:\s+([0-9]+(?:\.[0-9]*)?)(?:\s+[^\s0-9]\S*)?|\s+[a-z]{1,4})?\s*")
_OTHER_SEPARATOR = re.compile(r"[^0-9][,;，][0-9]")

Cut = Callable[[str], list[str]]


class JiebaMode(IntEnum):
    MIX = 0
    MP = 1
    HMM = 2


def _entry(line: str) -> tuple[str, float]:
    """A word and its frequency, which is 0 if it is not given. A part of speech may follow."""
    if not (found := _ENTRY.fullmatch(line)) or (not found[2] and _OTHER_SEPARATOR.search(found[1])):
        raise ValueError
    return found[1], float(found[2] or 0)


class Dictionary:
    """Cuts a text into the words whose probabilities have the largest product."""

    def __init__(self, url: str) -> None:
        def counted(line: str) -> tuple[str, float]:
            word, frequency = _entry(line)
            if not frequency:
                raise ValueError
            return word, frequency

        entries = list(parse_lines(url, read_lines(url), "a word, a space and its frequency, above 0", counted))
        if not entries:
            raise DataError(f"{url} holds no words. Each line needs a word, a space and its frequency.")
        frequencies = sorted(frequency for _, frequency in entries)
        self._total, self._median = sum(frequencies), frequencies[len(frequencies) // 2]
        self._rarest = math.log(frequencies[0] / self._total)
        self._weights: dict[str, float] = {}  # -inf for what only begins a word
        for word, frequency in entries:
            self.add(word, frequency)

    def add(self, word: str, frequency: float | None) -> None:
        vars(self).pop("packed", None)
        self._weights[word] = math.log((frequency or self._median) / self._total)
        for length in range(2, len(word)):
            self._weights.setdefault(word[:length], -math.inf)

    @cached_property
    def packed(self) -> tuple[bytes, float]:
        """For the native loop."""
        return extension.loops().make_trie(self._weights), self._rarest

    def cut(self, text: str) -> list[str]:
        size, weight_of, rarest = len(text), self._weights.get, self._rarest
        scores, ends, score = [0.0] * (size + 1), list(range(1, size + 1)), 0.0
        for start in range(size - 1, -1, -1):
            score += weight_of(text[start], rarest)
            end = start + 2
            while end <= size and (weight := weight_of(text[start:end])) is not None:
                if weight + scores[end] > score:
                    score, ends[start] = weight + scores[end], end
                end += 1
            scores[start] = score
        words, start = [], 0
        while start < size:
            words.append(text[start : (start := ends[start])])
        return words


def _four_numbers(line: str) -> list[float]:
    begin, end, middle, single = map(float, line.split())
    return [begin, end, middle, single]


def _characters(line: str) -> dict[str, float]:
    pairs = [pair.split(":") for pair in line.strip().split(",")]
    if any(len(character) != 1 for character, _ in pairs):
        raise ValueError
    return {character: float(number) for character, number in pairs}


class MarkovModel:
    """Guesses for each character if it begins a word, ends one, is in the middle of one or is a single one."""

    def __init__(self, url: str) -> None:
        lines = [(number, line) for number, line in read_lines(url) if line.strip() and line.lstrip()[0] != "#"]
        numbers = list(parse_lines(url, lines[:5], "four numbers of an HMM model", _four_numbers))
        tables = list(parse_lines(url, lines[5:9], "character:number pairs with commas between", _characters))
        if len(lines) != 9:
            problem = f"an HMM model has 9 lines besides its comments, and this has {len(lines)}."
            raise bad_line(url, lines[:10][-1][0] if lines else 1, problem)
        self._start, *self._moves = numbers
        self._emitted = {key: [table.get(key, _NEVER) for table in tables] for key in set().union(*tables)}

    @cached_property
    def packed(self) -> tuple[bytes, bytes]:
        """For the native loop."""
        rows = extension.loops().make_trie({character: row for row, character in enumerate(self._emitted)})
        return rows, np.array([self._start, *self._moves, *self._emitted.values()]).tobytes()

    def cut(self, text: str) -> list[str]:
        words: list[str] = []
        for plain, run in _RUN.findall(text):
            words += self._likeliest(run) if run else [plain]
        return words

    def _likeliest(self, text: str) -> list[str]:
        """Viterbi's search. Each state has a score, and the ends of the words so far as a chain of (end, earlier)."""
        unknown, emitted = [_NEVER] * 4, self._emitted.get
        (_, b_e, b_m, _), (e_b, _, _, e_s), (_, m_e, m_m, _), (s_b, _, _, s_s) = self._moves
        b, e, m, s = map(add, self._start, emitted(text[0], unknown))
        b_ends: Any = None
        m_ends: Any = None
        e_ends = s_ends = (1, b_ends)
        for end, character in enumerate(text[1:], 2):
            as_b, as_e, as_m, as_s = emitted(character, unknown)
            one, other = e + e_b + as_b, s + s_b + as_b
            next_b, to_b = (other, s_ends) if other > one else (one, e_ends)
            one, other = e + e_s + as_s, s + s_s + as_s
            s, to_s = (other, s_ends) if other > one else (one, e_ends)
            one, other = b + b_e + as_e, m + m_e + as_e
            e, to_e = (other, m_ends) if other > one else (one, b_ends)
            one, other = b + b_m + as_m, m + m_m + as_m
            m, to_m = (other, m_ends) if other > one else (one, b_ends)
            # As in cppjieba, a state that cannot be reached follows the end of a word.
            b, b_ends = (next_b, to_b) if next_b > _NEVER else (_NEVER, e_ends)
            m, m_ends = (m, to_m) if m > _NEVER else (_NEVER, e_ends)
            s, s_ends = (s, (end, to_s)) if s > _NEVER else (_NEVER, (end, e_ends))
            e, e_ends = (e, (end, to_e)) if e > _NEVER else (_NEVER, (end, e_ends))
        chain, words = e_ends if e >= s else s_ends, []
        while chain:
            end, chain = chain
            words.append(text[chain[0] if chain else 0 : end])
        return words[::-1]


@dataclass(frozen=True)
class JiebaTokenizer(Tokenizer):
    """MP cuts by the dictionary and HMM by the model. MIX gives the model what the dictionary leaves as characters."""

    hmm_path: Any
    mp_path: Any
    mode: JiebaMode = JiebaMode.MIX
    with_offsets: bool = False
    _model = cached_property(lambda self: MarkovModel(os.fspath(self.hmm_path)))
    _dictionary = cached_property(lambda self: Dictionary(os.fspath(self.mp_path)))

    def _check(self) -> None:
        check_type("JiebaTokenizer: hmm_path", self.hmm_path, str, os.PathLike)
        check_type("JiebaTokenizer: mp_path", self.mp_path, str, os.PathLike)
        _ = self._model, self._dictionary  # reports a bad file now

    def add_word(self, word: str, freq: int | None = None) -> None:
        """Without `freq`, the word is as common as the dictionary's median one."""
        check_type("JiebaTokenizer: word", word, str)
        check_int("JiebaTokenizer: freq", 0 if freq is None else freq, 0, 2**32 - 1)
        self._dictionary.add(word, freq)

    def add_dict(self, user_dict: Any) -> None:
        """A dict of frequencies, or a file with a word a line, which its frequency and part of speech may follow."""
        check_type("JiebaTokenizer: user_dict", user_dict, dict, str, os.PathLike)
        if isinstance(user_dict, dict):
            for word, freq in user_dict.items():
                self.add_word(word, freq)
            return
        url, expected = os.fspath(user_dict), "a word, which a space and its frequency may follow"
        for word, frequency in list(parse_lines(url, read_lines(url), expected, _entry)):
            self._dictionary.add(word, frequency)

    def _word_lengths(self, utf32: bytes) -> np.ndarray:
        dictionary = (b"", 0) if self.mode == JiebaMode.HMM else self._dictionary.packed
        model = (b"", b"") if self.mode == JiebaMode.MP else self._model.packed
        return np.frombuffer(extension.loops().cut_words(utf32, dictionary, model), np.int64)

    def apply(self, array: np.ndarray) -> Any:
        if self.with_offsets or not extension.loops() or not (utf32 := _as_utf32(one_string(array))):
            return super().apply(array)
        lengths = self._word_lengths(utf32)  # making a `str` of each word would take longer than cutting
        words = np.zeros((len(lengths), width := lengths.max()), np.uint32)
        words[np.arange(width) < lengths[:, None]] = np.frombuffer(utf32, np.uint32)
        return words.view(f"U{width}")[:, 0]

    def split(self, text: str) -> list[str]:
        if extension.loops():
            bounds = [0, *self._word_lengths(_as_utf32(text)).cumsum().tolist()]
            return [text[start:end] for start, end in pairwise(bounds)]
        cuts: list[Cut] = [
            partial(_mixed, self._dictionary.cut, self._model.cut),
            self._dictionary.cut,
            self._model.cut,
        ]
        cut = cuts[self.mode]
        words: list[str] = []
        for part in _BREAK.split(text):
            words += cut(part) if len(part) > 1 else part
        return words


def _as_utf32(text: str) -> bytes:
    return text.encode("utf-32", "surrogatepass")[4:]  # in this machine's byte order, less the mark of it


def _mixed(by_dictionary: Cut, by_model: Cut, text: str) -> list[str]:
    words: list[str] = []
    loose = ""
    for word in [*by_dictionary(text), ""]:
        if len(word) == 1:
            loose += word
        else:
            words += by_model(loose) if len(loose) > 1 else loose
            words.append(word)
            loose = ""
    return words[:-1]
