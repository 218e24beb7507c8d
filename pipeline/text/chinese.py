"""Chinese word segmentation, from cppjieba's dictionary and model files."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import groupby
from typing import Any

from mslaunch.extras import require
from mslaunch.pipeline.checks import check_int, check_type
from mslaunch.pipeline.sources.lines import bad_line, read_lines
from mslaunch.pipeline.text.tokenizers import Tokenizer

_STATES = "BEMS"  # a character begins, ends, is in the middle of, or is a whole word


class JiebaMode(IntEnum):
    MIX = 0
    MP = 1
    HMM = 2


@dataclass(frozen=True)
class JiebaTokenizer(Tokenizer):
    hmm_path: str
    mp_path: str
    mode: JiebaMode = JiebaMode.MIX
    with_offsets: bool = False

    def __post_init__(self) -> None:
        check_type("JiebaTokenizer: mode", self.mode, JiebaMode)
        _ = self._model, self._dictionary  # reports a bad file now

    @cached_property
    def _model(self) -> tuple[dict, dict, dict]:
        """Log probabilities of starts, transitions and characters."""
        rows = [line.strip() for _, line in read_lines(os.fspath(self.hmm_path)) if line.strip() and line[0] != "#"]
        if len(rows) != 9:
            raise ValueError(f"{self.hmm_path} is not an HMM model: expected 9 lines of numbers, found {len(rows)}")
        start, *moves = (dict(zip(_STATES, map(float, row.split()), strict=True)) for row in rows[:5])
        emitted = [{pair[0]: float(pair[2:]) for pair in row.split(",")} for row in rows[5:]]
        return start, dict(zip(_STATES, moves, strict=True)), dict(zip(_STATES, emitted, strict=True))

    @cached_property
    def _dictionary(self) -> Any:
        dictionary = require("jieba", "text").Tokenizer()
        dictionary.initialized, dictionary.lock = True, None  # ours replaces its own, and a lock cannot be pickled
        for number, line in read_lines(url := os.fspath(self.mp_path)):
            if not (entry := re.match(r"(\S+)\s+([1-9]\d*)", line)):
                raise bad_line(url, number, "expected a word, a space and its frequency")
            dictionary.add_word(entry[1], int(entry[2]))
        return dictionary

    @cached_property
    def _usual_frequency(self) -> int:
        counts = sorted(filter(None, self._dictionary.FREQ.values()))
        return counts[len(counts) // 2]

    def add_word(self, word: str, freq: int | None = None) -> "JiebaTokenizer":
        check_int("JiebaTokenizer: freq", freq or 0)
        self._dictionary.add_word(word, freq or self._usual_frequency)
        return self

    def add_dict(self, user_dict: Any) -> "JiebaTokenizer":
        if not isinstance(user_dict, dict):
            entries = (line.split() for _, line in read_lines(os.fspath(user_dict)) if line.strip())
            user_dict = {word: int(rest[0]) if rest else None for word, *rest in entries}
        for word, freq in user_dict.items():
            self.add_word(word, freq)
        return self

    def split(self, text: str) -> list[str]:
        cut = self._guess if self.mode == JiebaMode.HMM else self._look_up
        return [word for part in re.split(r"([ \t\n，。])", text) if part for word in cut(part)]

    def _look_up(self, text: str) -> Iterable[str]:
        route: dict = {}
        self._dictionary.calc(text, self._dictionary.get_DAG(text), route)
        words, at = [], 0
        while at < len(text):
            words.append(text[at : (at := route[at][1] + 1)])
        for unknown, run in groupby(words, lambda word: len(word) == 1 and self.mode == JiebaMode.MIX):
            found = list(run)
            yield from self._guess("".join(found)) if unknown else found

    def _guess(self, text: str) -> Iterable[str]:
        for part in re.findall(r"[A-Za-z][A-Za-z0-9]*|[0-9][0-9.]*|[\x00-\x7f]|[^\x00-\x7f]+", text):
            if part.isascii() or len(part) == 1:
                yield part
            else:
                _, states = require("jieba.finalseg", "text").viterbi(part, _STATES, *self._model)
                yield from (part[word.start() : word.end()] for word in re.finditer("[BM]*[ES]", "".join(states)))
