"""Pretrained word vectors."""

import os
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.sources.lines import bad_line, read_lines
from mslaunch.pipeline.text.strings import strings


class Vectors:
    def __init__(self) -> None:
        self._table: dict[str, np.ndarray] = {}
        self._width = 0

    @classmethod
    def from_file(cls, file_path: str, max_vectors: int | None = None) -> "Vectors":
        vectors, url = cls(), os.fspath(file_path)
        rows = ((number, line.rstrip().split(" ")) for number, line in read_lines(url))
        # fastText's first line holds the count and the width.
        for number, (word, *values) in islice((r for r in rows if r[0] > 1 or len(r[1]) > 2), max_vectors or None):
            vectors._width = vectors._width or len(values)
            try:
                vectors._table.setdefault(word, np.array(values, np.float32).reshape(vectors._width))
            except ValueError:
                raise bad_line(
                    url, number, f"expected a word and {vectors._width} numbers, with spaces between"
                ) from None
        if not vectors._width:
            raise ValueError(f"{url} holds no vectors. Each line needs a word and its numbers, with spaces between.")
        return vectors

    def _find(self, word: str) -> np.ndarray | None:
        return self._table.get(word)


class GloVe(Vectors):
    """Stanford's text files."""


class FastText(Vectors):
    """fastText's `.vec` files."""


class CharNGram(Vectors):
    """A word's vector is the mean of those of its 2-, 3- and 4-grams."""

    def _find(self, word: str) -> np.ndarray | None:
        marks = ["#BEGIN#", *word, "#END#"]
        keys = (f"{n}gram-{''.join(marks[at : at + n])}" for n in (2, 3, 4) for at in range(len(marks) - n + 1))
        found = [self._table[key] for key in keys if key in self._table]
        return np.add.reduce(found) / len(found) if found else None


@dataclass(frozen=True)
class ToVectors(Transform):
    vectors: Vectors
    unk_init: Any = None
    lower_case_backup: bool = False

    def __post_init__(self) -> None:
        check_type("ToVectors: vectors", self.vectors, Vectors)
        if self.unk_init and len(self.unk_init) != self.vectors._width:
            raise ValueError(f"ToVectors: unk_init must have {self.vectors._width} numbers")

    def _vector(self, word: str) -> Any:
        found = self.vectors._find(word)
        if found is None and self.lower_case_backup:
            found = self.vectors._find(word.lower())
        return (self.unk_init or np.zeros(self.vectors._width)) if found is None else found

    def apply(self, array: np.ndarray) -> np.ndarray:
        rows = np.array([self._vector(word) for word in strings(array)], np.float32)
        return rows[0] if len(rows) == 1 else rows.reshape(-1, self.vectors._width)
