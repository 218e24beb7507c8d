"""Pretrained word vectors."""

from __future__ import annotations

import os
import string
from array import array as packed
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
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
    """Pretrained word vectors, for `ToVectors`. Make them with `from_file`."""

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._table = np.empty((0, 0), np.float32)

    @classmethod
    def from_file(cls, file_path: str | os.PathLike, max_vectors: int | None = None) -> Vectors:
        """Read at most `max_vectors` lines, each a word and its numbers. fastText's header line is understood.

        Spaces or tabs separate them. If a word is repeated, its first line counts.
        """
        check_type(f"{cls.__name__}: file_path", file_path, str, os.PathLike)
        if max_vectors is not None:
            check_int(f"{cls.__name__}: max_vectors", max_vectors)
        vectors = cls()
        url = os.fspath(file_path)
        numbers = packed("f")
        width = count = 0
        for number, line in read_lines(url):
            cells = line.encode().split()  # as bytes, since a word may be a no-break space
            if not cells:
                continue
            if not width and len(cells) == 2 and b"".join(cells).isdigit():  # a header: count and width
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
            count += 1
            if count == max_vectors:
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
    """`Vectors` from Stanford's GloVe text files."""


class FastText(Vectors):
    """`Vectors` from fastText's `.vec` files."""


class CharNGram(Vectors):
    """A word's vector is the mean of those of its 2-, 3- and 4-grams."""

    def _look_up(self, words: list[str], unknown: np.ndarray) -> np.ndarray:
        places = {word: place for place, word in enumerate(dict.fromkeys(words))}
        found = np.tile(unknown, (len(places), 1))
        for vector, word in strict_zip(found, places):
            rows = self._rows_of_grams(word)
            if rows:
                vector[:] = np.add.reduce(self._table.take(rows, 0)) / len(rows)
        return found.take([places[word] for word in words], 0)

    def _rows_of_grams(self, word: str) -> list[int]:
        marks = ["#BEGIN#", *word, "#END#"]
        keys = [f"{n}gram-{''.join(marks[at : at + n])}" for n in (2, 3, 4) for at in range(len(marks) - n + 1)]
        return [self._rows[key] for key in keys if key in self._rows]


@dataclass
class ToVectors(TextTransform):
    """Replace each token by its vector in `vectors`. An unknown token gets `unk_init`, or else zeros.

    As in MindSpore, `lower_case_backup` looks up only the word with A to Z in lower case. One word gives a vector with
    no outer axis, and a table of words gives their vectors in a row.
    """

    vectors: Vectors
    unk_init: Any = None
    lower_case_backup: bool = False

    def check(self) -> None:
        width = self.vectors._table.shape[1]
        if not width:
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
