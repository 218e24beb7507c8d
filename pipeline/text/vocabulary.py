"""Words and their ids."""

from __future__ import annotations

import os
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Annotated, Any, ClassVar, Optional

import numpy as np

from mslaunch.pipeline.base.checks import INT32_MAX, check_int, check_type, column_names
from mslaunch.pipeline.errors import DataError, PipelineWarning
from mslaunch.pipeline.formats.lines import bad_line, read_lines
from mslaunch.pipeline.text.strings import TextTransform, number_type, strings

# A line that seems to hold more than a word: a tab, a trailing space, a count after it, or quotes around it.
_NOT_ONE_WORD = re.compile(r'.\t|. $|[^0-9][ ,;][0-9]+$|^".+"$')


class Vocab:
    """A mapping from words to ids, for `Lookup` and the tokenizers. Make one with a `from_` method.

    `special_tokens`, such as `["<pad>"]`, get the first ids, or the last with `special_first=False`.
    """

    def __init__(self) -> None:
        self._ids: dict[str, int] = {}

    @cached_property
    def _words(self) -> dict[int, str]:
        return {number: word for word, number in self._ids.items()}

    def vocab(self) -> dict[str, int]:
        """Return a dict from each word to its id."""
        return dict(self._ids)

    def tokens_to_ids(self, tokens: Any) -> Any:
        """Return the tokens' ids, with -1 for an unknown one. One token, even in a list, gives a bare id."""
        words = _flat("tokens_to_ids", tokens, "US", "a string or a list of strings")
        ids = [self._ids.get(token, -1) for token in strings(words)]
        return ids[0] if len(ids) == 1 else ids

    def ids_to_tokens(self, ids: Any) -> Any:
        """Return the ids' tokens, with "" for an unknown one. One id, even in a list, gives a bare string."""
        numbers = _flat("ids_to_tokens", ids, "iu", "an int or a list of ints").tolist()
        check_int("ids_to_tokens: each id", min(numbers, default=0))
        words = [self._words.get(number, "") for number in numbers]
        return words[0] if len(words) == 1 else words

    @classmethod
    def from_dict(cls, word_dict: dict[str, int]) -> Vocab:
        """Take each word's id from `word_dict`."""
        check_type("Vocab: word_dict", word_dict, dict)
        for word, number in word_dict.items():
            if type(word) is not str or type(number) is not int or not 0 <= number <= INT32_MAX:
                check_type("Vocab: each word", word, str)
                check_int(f"Vocab: the id of {word!r}", number)
        vocab = cls()
        vocab._ids = dict(word_dict)
        return vocab

    @classmethod
    def from_list(cls, word_list: list[str], special_tokens: Any = None, special_first: bool = True) -> Vocab:
        """Number the words of `word_list` in order."""
        check_type("Vocab: word_list", word_list, list)
        special = _special(special_tokens, special_first)
        words = special + word_list if special_first else word_list + special
        repeated = [word for word, count in Counter(words).items() if count > 1]
        if repeated:
            raise ValueError(f"Vocab: each word must occur once, but these repeat: {repeated[:5]}")
        return cls.from_dict({word: number for number, word in enumerate(words)})

    @classmethod
    def from_file(
        cls,
        file_path: str | os.PathLike,
        delimiter: str = "",
        vocab_size: int | None = None,
        special_tokens: Any = None,
        special_first: bool = True,
    ) -> Vocab:
        """Read a word a line, up to any character of `delimiter`, from at most `vocab_size` lines.

        Spaces belong to the word, and no word may repeat. An empty line takes an id too, so that ids follow the line
        numbers, but several at the end are ignored.
        """
        check_type("Vocab: file_path", file_path, str, os.PathLike)
        check_type("Vocab: delimiter", delimiter, str)
        if vocab_size == -1:
            vocab_size = None
        if vocab_size is not None:
            check_int("Vocab: vocab_size", vocab_size, 1)
        url, special = os.fspath(file_path), set(_special(special_tokens, special_first))
        separator = re.compile(f"[{re.escape(delimiter)}]") if delimiter else None
        lines: dict[str, int] = {}
        undivided: list[int] = []
        for number, line in _without_blank_end(list(islice(read_lines(url, keep_empty=True), vocab_size))):
            word = separator.split(line, 1)[0] if separator else line
            if word == line:
                undivided.append(number)
            if word in special:
                raise bad_line(url, number, f"{word!r} is also in special_tokens. Leave it out of one of them.")
            if lines.setdefault(word, number) != number:
                what = repr(word) if word else "an empty word"
                raise bad_line(url, number, f"{what} is already on line {lines[word]}. Each word must occur once.")
        odd = list(filter(_NOT_ONE_WORD.search, lines))
        if len(odd) > len(lines) / 2:
            advice = "If each line holds more than the word, pass the character that ends the word as delimiter."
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
    ) -> Vocab:
        """Number the words in `columns` of `dataset`: the commonest first, and ties in the order of their characters.

        `freq_range`, (lowest, highest), keeps the words that occur so often, and `top_k` the commonest of those.
        """
        special = _special(special_tokens, special_first)
        low, high = _frequencies(freq_range)
        if top_k is not None:
            check_int("Vocab: top_k", top_k, 1)
        counts = Counter(texts_of(dataset, columns))
        words = {word for word, count in counts.items() if low <= count <= high}.difference(special)
        return cls.from_list(sorted(words, key=lambda word: (-counts[word], word))[:top_k], special, special_first)


def _without_blank_end(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Drop several empty lines at the end. A single one takes an id, as in MindSpore."""
    end = len(lines)
    while end and not lines[end - 1][1]:
        end -= 1
    return lines[:end] if len(lines) - end > 1 else lines


def _flat(who: str, values: Any, kinds: str, expected: str) -> np.ndarray:
    array = np.asarray(values.asnumpy() if hasattr(values, "asnumpy") else values)
    if array.ndim > 1 or (array.size and array.dtype.kind not in kinds):
        raise TypeError(f"{who} takes {expected}, got {values!r:.80}")
    return array.ravel()


def _special(tokens: Any, first: bool) -> list[str]:
    check_type("Vocab: special_first", first, bool)
    if tokens is None:
        return []
    check_type("Vocab: special_tokens", tokens, list)
    return tokens


def _frequencies(freq_range: Any) -> tuple[int, int]:
    bounds = (None, None) if freq_range is None else freq_range
    check_type("Vocab: freq_range", bounds, tuple, list)
    if len(bounds) != 2:
        raise ValueError(f"Vocab: freq_range must be (lowest, highest), got {freq_range}")
    most = 2**63
    low = bounds[0] or 0
    high = most if bounds[1] is None else bounds[1]
    check_int("Vocab: the lowest of freq_range", low, 0, most)
    check_int("Vocab: the highest of freq_range", high, low, most)
    return low, high


def texts_of(dataset: Any, columns: Any) -> Iterable[str]:
    if not hasattr(dataset, "create_tuple_iterator"):
        raise TypeError(f"dataset must be a Dataset, got {dataset!r:.80}")
    chosen = dataset.project(list(column_names("columns", columns))) if columns else dataset
    for row in chosen.create_tuple_iterator(num_epochs=1, output_numpy=True):
        for value in row:
            yield from strings(value)


@dataclass
class Lookup(TextTransform):
    """Replace each token by its id in `vocab`. An unknown token gets the id of `unknown_token`, or is an error."""

    vocab: Vocab
    unknown_token: Optional[str] = None
    data_type: Annotated[Any, partial(number_type, kinds="biuf")] = np.int32

    _data_type: ClassVar[np.dtype]

    def check(self) -> None:
        if self.unknown_token is not None and self.unknown_token not in self.vocab._ids:
            raise ValueError(f"Lookup: unknown_token {self.unknown_token!r} is not in the vocabulary. Add it.")
        if self._data_type.kind in "iu" and max(self.vocab._ids.values(), default=0) > np.iinfo(self._data_type).max:
            raise ValueError(f"Lookup: the ids do not fit {self._data_type}. Choose a wider data_type.")

    def apply(self, array: np.ndarray) -> np.ndarray:
        known, words = self.vocab._ids, strings(array)
        unknown = None if self.unknown_token is None else known[self.unknown_token]
        ids = [known.get(word, unknown) for word in words]
        if unknown is None and None in ids:
            raise DataError(f"Lookup: {words[ids.index(None)]!r} is not in the vocabulary. Pass unknown_token.")
        return np.array(ids, self._data_type).reshape(array.shape)
