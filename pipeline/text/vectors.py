"""Pretrained word vectors."""

import os
import string
from array import array as packed
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_number, check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.lines import bad_line, read_lines
from mslaunch.pipeline.text.strings import TextTransform, strings

_LOWER_ASCII = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def _is_number(cell: bytes) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


class Vectors:
    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._table = np.empty((0, 0), np.float32)

    @classmethod
    def from_file(cls, file_path: str, max_vectors: int | None = None) -> "Vectors":
        """A word and its numbers a line. A first line of two integers, as fastText writes, gives count and width."""
        check_type(f"{cls.__name__}: file_path", file_path, str, os.PathLike)
        check_int(f"{cls.__name__}: max_vectors", most := 0 if max_vectors is None else max_vectors)
        vectors, url, numbers, width, count = cls(), os.fspath(file_path), packed("f"), 0, 0
        for number, line in read_lines(url):
            if not (cells := line.encode().split()):  # as bytes, since a word may be a no-break space
                continue
            if not width and len(cells) == 2 and b"".join(cells).isdigit():
                width = int(cells[1])
                continue
            width = width or len(cells) - 1
            word, values = cells[: -width or None], cells[-width:]
            try:
                # Some of GloVe's words hold spaces, but none ends in a number.
                if not width or not word or (len(word) > 1 and _is_number(word[-1])):
                    raise ValueError
                numbers.extend(map(float, values))
            except ValueError:
                expected = f"a word and {width if count else 'its'} numbers, with spaces between and decimal points"
                raise bad_line(url, number, f"expected {expected}, found {line!r:.80}") from None
            vectors._rows.setdefault(b" ".join(word).decode(), count)
            if (count := count + 1) == most:
                break
        if not count:
            raise DataError(f"{url} holds no vectors. Each line needs a word and its numbers, with spaces between.")
        vectors._table = np.frombuffer(numbers, np.float32).reshape(count, width)
        return vectors

    def _look_up(self, words: list[str], unknown: np.ndarray) -> np.ndarray:
        rows = np.array([self._rows.get(word, -1) for word in words], np.intp)
        found = self._table[rows]
        found[rows < 0] = unknown
        return found


class GloVe(Vectors):
    """Stanford's text files."""


class FastText(Vectors):
    """fastText's `.vec` files."""


class CharNGram(Vectors):
    """A word's vector is the mean of those of its 2-, 3- and 4-grams."""

    def _look_up(self, words: list[str], unknown: np.ndarray) -> np.ndarray:
        places = {word: place for place, word in enumerate(dict.fromkeys(words))}
        found = np.tile(unknown, (len(places), 1))
        for vector, word in zip(found, places, strict=True):
            if rows := self._rows_of_grams(word):
                vector[:] = np.add.reduce(self._table.take(rows, 0)) / len(rows)
        return found.take([places[word] for word in words], 0)

    def _rows_of_grams(self, word: str) -> list[int]:
        marks = ["#BEGIN#", *word, "#END#"]
        keys: list[str] = []
        grams = marks
        for n, prefix in enumerate(("2gram-", "3gram-", "4gram-"), 1):
            grams = list(map(add, grams, marks[n:]))
            keys += map(prefix.__add__, grams)
        return [row for row in map(self._rows.get, keys) if row is not None]


@dataclass(frozen=True)
class ToVectors(TextTransform):
    """As in MindSpore, `lower_case_backup` looks up only the word with A to Z in lower case."""

    vectors: Vectors
    unk_init: Any = None
    lower_case_backup: bool = False

    def _check(self) -> None:
        if not (width := self.vectors._table.shape[1]):
            raise ValueError("ToVectors: these vectors are empty. Make them with from_file.")
        check_type("ToVectors: unk_init", self.unk_init, list, tuple, type(None))
        for number in self.unk_init or ():
            check_number("ToVectors: each of unk_init", number)
        if len(self._unknown) != width:
            raise ValueError(f"ToVectors: unk_init must have {width} numbers, got {len(self._unknown)}")

    @cached_property
    def _unknown(self) -> np.ndarray:
        return np.array(self.unk_init or [0] * self.vectors._table.shape[1], np.float32)

    def apply(self, array: np.ndarray) -> np.ndarray:
        words = strings(array)
        if self.lower_case_backup:
            words = [word.lower() if word.isascii() else word.translate(_LOWER_ASCII) for word in words]
        rows = self.vectors._look_up(words, self._unknown)
        return rows[0] if len(rows) == 1 else rows
