"""Words and their ids."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from mslaunch.pipeline.base.checks import INT32_MAX, check_int, check_type, column_names
from mslaunch.pipeline.errors import DataError, PipelineWarning
from mslaunch.pipeline.formats.lines import bad_line, read_lines
from mslaunch.pipeline.text.strings import TextTransform, number_type, strings

_NOT_ONE_WORD = re.compile(r'.\t|. $|[^0-9][ ,;][0-9]+$|^".+"$')


class Vocab:
    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    _words = cached_property(lambda self: {number: word for word, number in self._ids.items()})

    def vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def tokens_to_ids(self, tokens: Any) -> Any:
        """-1 for an unknown token. One token, even in a list, gives a bare id."""
        words = _flat("tokens_to_ids", tokens, "US", "a string or a list of strings")
        ids = [self._ids.get(token, -1) for token in strings(words)]
        return ids[0] if len(ids) == 1 else ids

    def ids_to_tokens(self, ids: Any) -> Any:
        """An empty string for an unknown id. One id, even in a list, gives a bare string."""
        numbers = _flat("ids_to_tokens", ids, "iu", "an int or a list of ints").tolist()
        check_int("ids_to_tokens: each id", min(numbers, default=0))
        words = [self._words.get(number, "") for number in numbers]
        return words[0] if len(words) == 1 else words

    @classmethod
    def from_dict(cls, word_dict: dict[str, int]) -> "Vocab":
        check_type("Vocab: word_dict", word_dict, dict)
        for word, number in word_dict.items():
            if type(word) is not str or type(number) is not int or not 0 <= number <= INT32_MAX:
                check_type("Vocab: each word", word, str)
                check_int(f"Vocab: the id of {word!r}", number)
        vocab = cls()
        vocab._ids = dict(word_dict)
        return vocab

    @classmethod
    def from_list(cls, word_list: list[str], special_tokens: Any = None, special_first: bool = True) -> "Vocab":
        check_type("Vocab: word_list", word_list, list)
        special = _special(special_tokens, special_first)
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
        """A word a line, up to any character of `delimiter`. An empty line takes an id, so ids stay line numbers."""
        check_type("Vocab: file_path", file_path, str, os.PathLike)
        check_type("Vocab: delimiter", delimiter, str)
        if (vocab_size := None if vocab_size == -1 else vocab_size) is not None:
            check_int("Vocab: vocab_size", vocab_size, 1)
        url, special = os.fspath(file_path), set(_special(special_tokens, special_first))
        separator = re.compile(f"[{re.escape(delimiter)}]") if delimiter else None
        lines: dict[str, int] = {}
        undivided: list[int] = []
        for number, line in islice(read_lines(url, keep_empty=True), vocab_size):
            word = separator.split(line, 1)[0] if separator else line
            if word == line:
                undivided.append(number)
            if word in special:
                raise bad_line(url, number, f"{word!r} is also in special_tokens. Leave it out of one of them.")
            if lines.setdefault(word, number) != number:
                what = repr(word) if word else "an empty word"
                raise bad_line(url, number, f"{what} is already on line {lines[word]}. Each word must occur once.")
        if len(odd := list(filter(_NOT_ONE_WORD.search, lines))) > len(lines) / 2:
            advice = "If more than a word stands on each line, pass the character that ends the word as delimiter."
            warnings.warn(f"{url}, line {lines[odd[0]]}: {odd[0]!r} is taken as a word. {advice}", PipelineWarning, 2)
        elif 0 < len(undivided) < len(lines) / 2:
            problem = f"unlike most lines it has no {delimiter!r}. It takes an id, so remove it if it is not a word."
            warnings.warn(f"{url}, line {undivided[0]}: {problem}", PipelineWarning, 2)
        return cls.from_list(list(lines), special_tokens, special_first)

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
        """The commonest words come first, and equally common ones in order of their characters."""
        special, (low, high) = _special(special_tokens, special_first), _frequencies(freq_range)
        if top_k is not None:
            check_int("Vocab: top_k", top_k, 1)
        counts = Counter(texts_of(dataset, columns))
        words = {word for word, count in counts.items() if low <= count <= high}.difference(special)
        return cls.from_list(sorted(words, key=lambda word: (-counts[word], word))[:top_k], special, special_first)


def _flat(who: str, values: Any, kinds: str, expected: str) -> np.ndarray:
    array = np.asarray(values.asnumpy() if hasattr(values, "asnumpy") else values)
    if array.ndim > 1 or (array.size and array.dtype.kind not in kinds):
        raise TypeError(f"{who} takes {expected}, got {values!r:.80}")
    return array.ravel()


def _special(tokens: Any, first: bool) -> list[str]:
    check_type("Vocab: special_first", first, bool)
    check_type("Vocab: special_tokens", tokens := [] if tokens is None else tokens, list)
    return tokens


def _frequencies(freq_range: Any) -> tuple[int, int]:
    check_type("Vocab: freq_range", bounds := (None, None) if freq_range is None else freq_range, tuple, list)
    if len(bounds) != 2:
        raise ValueError(f"Vocab: freq_range must be (lowest, highest), got {freq_range}")
    check_int("Vocab: the lowest of freq_range", low := bounds[0] or 0, 0, most := 2**63)
    check_int("Vocab: the highest of freq_range", high := most if bounds[1] is None else bounds[1], low, most)
    return low, high


def texts_of(dataset: Any, columns: Any) -> Iterable[str]:
    if not hasattr(dataset, "create_tuple_iterator"):
        raise TypeError(f"dataset must be a Dataset, got {dataset!r:.80}")
    chosen = dataset.project(list(column_names("columns", columns))) if columns else dataset
    for row in chosen.create_tuple_iterator(num_epochs=1, output_numpy=True):
        for value in row:
            yield from strings(value)


@dataclass(frozen=True)
class Lookup(TextTransform):
    vocab: Vocab
    unknown_token: str | None = None
    data_type: Any = np.int32
    _dtype = cached_property(lambda self: number_type("Lookup: data_type", self.data_type, "biuf"))

    def _check(self) -> None:
        if self.unknown_token is not None and self.unknown_token not in self.vocab._ids:
            raise ValueError(f"Lookup: unknown_token {self.unknown_token!r} is not in the vocabulary. Add it.")
        if self._dtype.kind in "iu" and max(self.vocab._ids.values(), default=0) > np.iinfo(self._dtype).max:
            raise ValueError(f"Lookup: the ids do not fit {self._dtype}. Choose a wider data_type.")

    def apply(self, array: np.ndarray) -> np.ndarray:
        known, words = self.vocab._ids, strings(array)
        unknown = None if self.unknown_token is None else known[self.unknown_token]
        ids = [known.get(word, unknown) for word in words]
        if unknown is None and None in ids:
            raise DataError(f"Lookup: {words[ids.index(None)]!r} is not in the vocabulary. Pass unknown_token.")
        return np.array(ids, self._dtype).reshape(array.shape)
