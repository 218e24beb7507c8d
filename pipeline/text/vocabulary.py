"""Words and their ids."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from mslaunch.pipeline.checks import check_int, check_type, column_names
from mslaunch.pipeline.dtypes import numpy_dtype
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.sources.lines import read_lines
from mslaunch.pipeline.text.strings import strings


class Vocab:
    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    _words = cached_property(lambda self: {number: word for word, number in self._ids.items()})

    def vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def tokens_to_ids(self, tokens: Any) -> Any:
        ids = [self._ids.get(token, -1) for token in strings(np.asarray(tokens))]
        return ids[0] if len(ids) == 1 else ids

    def ids_to_tokens(self, ids: Any) -> Any:
        words = [self._words.get(number, "") for number in np.ravel(ids).tolist()]
        return words[0] if len(words) == 1 else words

    @classmethod
    def from_dict(cls, word_dict: dict[str, int]) -> "Vocab":
        for word, number in word_dict.items():
            check_type("Vocab: each word", word, str)
            check_int(f"Vocab: the id of {word!r}", number)
        vocab = cls()
        vocab._ids = dict(word_dict)
        return vocab

    @classmethod
    def from_list(cls, word_list: list[str], special_tokens: Any = None, special_first: bool = True) -> "Vocab":
        check_type("Vocab: word_list", word_list, list)
        check_type("Vocab: special_tokens", special := special_tokens or [], list)
        words = special + word_list if special_first else word_list + special
        if repeated := [word for word, count in Counter(words).items() if count > 1]:
            raise ValueError(f"Vocab: each word must occur once, but these repeat: {repeated[:5]}")
        return cls.from_dict({word: number for number, word in enumerate(words)})

    @classmethod
    def from_file(
        cls,
        file_path: str,
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Any = None,
        special_first: bool = True,
    ) -> "Vocab":
        # An empty line takes an id, so that ids stay line numbers.
        lines = islice(read_lines(os.fspath(file_path), keep_empty=True), None if vocab_size == -1 else vocab_size)
        words = [line.partition(delimiter)[0] if delimiter else line for _, line in lines]
        return cls.from_list(words, special_tokens, special_first)

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        columns: Any = None,
        freq_range: Any = None,
        top_k: int | None = None,
        special_tokens: Any = None,
        special_first: bool = True,
    ) -> "Vocab":
        low, high = freq_range or (None, None)
        if top_k is not None:
            check_int("Vocab: top_k", top_k, 1)
        counts = Counter(texts_of(dataset, columns))
        words = [word for word, n in counts.items() if n >= (low or 0) and (high is None or n <= high)]
        words = sorted(set(words) - set(special_tokens or ()), key=lambda word: (-counts[word], word))
        return cls.from_list(words[:top_k], special_tokens, special_first)


def texts_of(dataset: Any, columns: Any) -> Iterable[str]:
    chosen = dataset.project(list(column_names("columns", columns))) if columns else dataset
    for row in chosen.create_tuple_iterator(num_epochs=1, output_numpy=True):
        for value in row:
            yield from strings(value)


@dataclass(frozen=True)
class Lookup(Transform):
    vocab: Vocab
    unknown_token: str | None = None
    data_type: Any = np.int32
    _dtype = cached_property(lambda self: numpy_dtype("Lookup: data_type", self.data_type))

    def __post_init__(self) -> None:
        check_type("Lookup: vocab", self.vocab, Vocab)
        if self.unknown_token is not None and self.unknown_token not in self.vocab._ids:
            raise ValueError(f"Lookup: unknown_token {self.unknown_token!r} is not in the vocabulary. Add it.")
        if self._dtype.kind in "iu" and max(self.vocab._ids.values(), default=0) > np.iinfo(self._dtype).max:
            raise ValueError(f"Lookup: the ids do not fit {self._dtype}. Choose a wider data_type.")

    def apply(self, array: np.ndarray) -> np.ndarray:
        known, words = self.vocab._ids, strings(array)
        unknown = None if self.unknown_token is None else known[self.unknown_token]
        ids = [known.get(word, unknown) for word in words]
        if unknown is None and None in ids:
            raise ValueError(f"Lookup: {words[ids.index(None)]!r} is not in the vocabulary. Pass unknown_token.")
        return np.array(ids, self._dtype).reshape(array.shape)
