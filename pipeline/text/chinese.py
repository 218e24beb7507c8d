"""Chinese word segmentation, from cppjieba's dictionary and model files.

The `jieba` package weighs unknown characters and added words otherwise, and so cuts some sentences elsewhere.
"""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, partial
from operator import add
from typing import Any

import numpy as np

from mslaunch.backports import pairwise
from mslaunch.pipeline.base.argument_types import FilePath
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

# A character's place in its word, in the order of the model file, and the places that can come before each.
_BEGIN, _END, _MIDDLE, _SINGLE = range(4)
_STATES_BEFORE = ((_END, _SINGLE), (_BEGIN, _MIDDLE), (_BEGIN, _MIDDLE), (_END, _SINGLE))

Cut = Callable[[str], list[str]]


class JiebaMode(IntEnum):
    """MP cuts by the dictionary and HMM by the model. MIX gives the model what the dictionary leaves as characters."""

    MIX = 0
    MP = 1
    HMM = 2


def _entry(line: str) -> tuple[str, float]:
    """A word and its frequency, which is 0 if it is not given. A part of speech may follow."""
    found = _ENTRY.fullmatch(line)
    if not found or (not found[2] and _OTHER_SEPARATOR.search(found[1])):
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
        self._weights: dict[str, float] = {}  # log probabilities; -inf marks a prefix that is not itself a word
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
        """Work from the end: `scores[i]` is the best score of `text[i:]`, whose first word ends at `ends[i]`."""
        size = len(text)
        scores = [0.0] * (size + 1)
        ends = list(range(1, size + 1))
        for start in reversed(range(size)):
            scores[start] = scores[start + 1] + self._weights.get(text[start], self._rarest)
            for end in range(start + 2, size + 1):
                weight = self._weights.get(text[start:end])
                if weight is None:  # no word starts like this
                    break
                if weight + scores[end] > scores[start]:
                    scores[start], ends[start] = weight + scores[end], end
        words, start = [], 0
        while start < size:
            words.append(text[start : ends[start]])
            start = ends[start]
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
        """Find the likeliest state of each character by Viterbi's algorithm, and cut where a word ends."""
        unknown = [_NEVER] * 4
        scores = list(map(add, self._start, self._emitted.get(text[0], unknown)))
        origins = []  # for each character after the first: the best state before each of its states
        for character in text[1:]:
            emitted = self._emitted.get(character, unknown)
            best = [(_NEVER, _END)] * 4  # as in cppjieba, a state that cannot be reached follows the end of a word
            for state, candidates in enumerate(_STATES_BEFORE):
                for before in candidates:
                    score = scores[before] + self._moves[before][state] + emitted[state]
                    if score > best[state][0]:
                        best[state] = score, before
            scores = [score for score, _ in best]
            origins.append([before for _, before in best])
        state = _END if scores[_END] >= scores[_SINGLE] else _SINGLE
        ends = [len(text)]
        for position in reversed(range(1, len(text))):
            state = origins[position - 1][state]
            if state in (_END, _SINGLE):
                ends.append(position)
        return [text[start:end] for start, end in pairwise([0, *reversed(ends)])]


@dataclass
class JiebaTokenizer(Tokenizer):
    """Cut Chinese text into words, with cppjieba's model file `hmm_path` and dictionary file `mp_path`.

    `mode` says which of them to use. `with_offsets` adds two columns: each token's start and end, in bytes.

    A line of the dictionary holds a word, its frequency and perhaps a part of speech, with spaces between. `add_word`
    and `add_dict` add words, and there the frequency is optional. As in MindSpore, after a character that the model
    lacks, the rest of that run is cut into single characters.
    """

    hmm_path: FilePath
    mp_path: FilePath
    mode: JiebaMode = JiebaMode.MIX
    with_offsets: bool = False

    @cached_property
    def _model(self) -> MarkovModel:
        return MarkovModel(os.fspath(self.hmm_path))

    @cached_property
    def _dictionary(self) -> Dictionary:
        return Dictionary(os.fspath(self.mp_path))

    def check(self) -> None:
        _ = self._model, self._dictionary  # reports a bad file now

    def add_word(self, word: str, freq: int | None = None) -> None:
        """Add a word to the dictionary. Without `freq`, it is as common as the dictionary's median word."""
        check_type("JiebaTokenizer: word", word, str)
        check_int("JiebaTokenizer: freq", 0 if freq is None else freq, 0, 2**32 - 1)
        self._dictionary.add(word, freq)

    def add_dict(self, user_dict: Any) -> None:
        """Add words from a dict of frequencies, or from a file with a word, and optionally its frequency, a line."""
        check_type("JiebaTokenizer: user_dict", user_dict, dict, str, os.PathLike)
        if isinstance(user_dict, dict):
            for word, freq in user_dict.items():
                self.add_word(word, freq)
            return
        url, expected = os.fspath(user_dict), "a word, which a space and its frequency may follow"
        for word, frequency in list(parse_lines(url, read_lines(url), expected, _entry)):
            self._dictionary.add(word, frequency)

    def _word_lengths(self, utf32: bytes) -> np.ndarray:
        """Cut in the native loop."""
        dictionary = (b"", 0) if self.mode == JiebaMode.HMM else self._dictionary.packed
        model = (b"", b"") if self.mode == JiebaMode.MP else self._model.packed
        return np.frombuffer(extension.loops().cut_words(utf32, dictionary, model), np.int64)

    def apply(self, array: np.ndarray) -> Any:
        utf32 = _as_utf32(one_string(array))
        if self.with_offsets or not extension.loops() or not utf32:
            return super().apply(array)
        # Fill the array of words directly, because making a `str` of each word takes longer than cutting.
        lengths = self._word_lengths(utf32)
        width = lengths.max()
        words = np.zeros((len(lengths), width), np.uint32)
        words[np.arange(width) < lengths[:, None]] = np.frombuffer(utf32, np.uint32)
        return words.view(f"U{width}")[:, 0]

    def split(self, text: str) -> list[str]:
        if extension.loops():
            bounds = [0, *self._word_lengths(_as_utf32(text)).cumsum().tolist()]
            return [text[start:end] for start, end in pairwise(bounds)]
        cuts: dict[JiebaMode, Cut] = {
            JiebaMode.MIX: partial(_mixed, self._dictionary.cut, self._model.cut),
            JiebaMode.MP: self._dictionary.cut,
            JiebaMode.HMM: self._model.cut,
        }
        words: list[str] = []
        for part in _BREAK.split(text):
            words += cuts[self.mode](part) if len(part) > 1 else list(part)
        return words


def _as_utf32(text: str) -> bytes:
    return text.encode("utf-32", "surrogatepass")[4:]  # in native byte order, without the byte-order mark


def _mixed(by_dictionary: Cut, by_model: Cut, text: str) -> list[str]:
    """Cut by the dictionary, then give each run of single characters to the model, which may find new words."""
    words: list[str] = []
    loose = ""
    for word in [*by_dictionary(text), ""]:
        if len(word) == 1:
            loose += word
        else:
            words += by_model(loose) if len(loose) > 1 else list(loose)
            words.append(word)
            loose = ""
    return words[:-1]
