"""Rewriting strings, one by one."""

import re
import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np

from mslaunch.pipeline.base.argument_types import CheckedFields
from mslaunch.pipeline.base.checks import check_type
from mslaunch.pipeline.base.dtypes import numpy_dtype
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.text.patterns import compile_pattern, compile_replacement

# Unicode's Default_Ignorable_Code_Point, which `unicodedata` does not tell.
_INVISIBLE = re.compile(
    r"[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164"
    r"\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
_DIGIT_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_WHOLE_NUMBER = re.compile(r"\s*([+-]?\d+)(?:\.0*)?\s*", re.ASCII)


class NormalizeForm(IntEnum):
    """Unicode's normal forms. NONE leaves text as it is."""

    NONE = 0
    NFC = 1
    NFKC = 2
    NFD = 3
    NFKD = 4

    def normalize(self, text: str) -> str:
        return unicodedata.normalize(self.name, text) if self else text  # type: ignore[arg-type]


class TextTransform(CheckedFields, Transform):
    """A transform of strings or tokens."""

    _takes_turns = True

    def _check_axes(self, array: np.ndarray, *counts: int) -> None:
        if array.ndim not in counts:
            raise DataError(
                f"{type(self).__name__} takes {' or '.join(map(str, counts))} axes, got shape {array.shape}. "
                "Put it after the tokenizer and before batch."
            )


def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """Decode an array of bytes to text. An array of text passes unchanged, since 1.x scripts call this on it."""
    check_type("to_str: array", array, np.ndarray)
    return array if array.dtype.kind == "U" else np.char.decode(array, encoding)


def to_bytes(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """Encode an array of text to bytes. An array of bytes passes unchanged."""
    check_type("to_bytes: array", array, np.ndarray)
    return array if array.dtype.kind == "S" else np.char.encode(array, encoding)


def strings(array: np.ndarray) -> list[str]:
    if array.dtype.kind not in "US" and array.size:
        raise DataError(f"Expected text, got {array.dtype}. Check input_columns.")
    return (to_str(array) if array.dtype.kind == "S" else array).ravel().tolist()


def one_string(array: np.ndarray) -> str:
    if array.ndim:
        raise DataError(f"A tokenizer takes one string, got shape {array.shape}. Tokenize before batching.")
    return strings(array)[0]


def fold(text: str) -> str:
    """Unicode's NFKC_Casefold."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", _INVISIBLE.sub("", unicodedata.normalize("NFKC", text).casefold()))


def number_type(name: str, data_type: Any, kinds: str = "iuf") -> np.dtype:
    dtype = numpy_dtype(name, data_type)
    if dtype.kind not in kinds:
        raise TypeError(f"{name} must be a number type, got {data_type}")
    return dtype


class Rewriter(TextTransform):
    def rewrite(self, text: str) -> str:
        raise NotImplementedError

    def apply(self, array: np.ndarray) -> np.ndarray:
        return np.array([self.rewrite(text) for text in strings(array)], str).reshape(array.shape)


@dataclass
class CaseFold(Rewriter):
    """Fold case for matching, by Unicode's NFKC_Casefold: "Straße" becomes "strasse"."""

    def rewrite(self, text: str) -> str:
        return fold(text)


@dataclass
class NormalizeUTF8(Rewriter):
    """Put each string in the Unicode normal form `normalize_form`."""

    normalize_form: NormalizeForm = NormalizeForm.NFKC

    def rewrite(self, text: str) -> str:
        return self.normalize_form.normalize(text)


@dataclass
class RegexReplace(Rewriter):
    """Replace every match of `pattern`, or only the first unless `replace_all`. `$1` and `${name}` name groups."""

    pattern: str
    replace: str
    replace_all: bool = True

    @cached_property
    def _compiled(self) -> tuple[Any, str]:
        pattern = compile_pattern(self.pattern)
        return pattern, compile_replacement(self.replace, pattern)

    def check(self) -> None:
        _ = self._compiled  # reports a bad pattern now

    def rewrite(self, text: str) -> str:
        pattern, template = self._compiled
        return pattern.sub(template, text, count=0 if self.replace_all else 1)


@dataclass
class ToNumber(TextTransform):
    """Parse strings as numbers of `data_type`. The whole string must be one: "1.9" is no integer, "1,5" no number."""

    data_type: Annotated[Any, number_type]

    _data_type: ClassVar[np.dtype]

    @cached_property
    def _limits(self) -> tuple[float, float]:
        if self._data_type.kind == "f":
            return float(np.finfo(self._data_type).min), float(np.finfo(self._data_type).max)
        return np.iinfo(self._data_type).min, np.iinfo(self._data_type).max

    def _number(self, text: str) -> float:
        whole = None if self._data_type.kind == "f" else _WHOLE_NUMBER.fullmatch(text)
        try:
            if whole:
                number: float = int(whole[1])
            elif self._data_type.kind == "f" and text.isascii() and "_" not in text:
                number = float(text)
            else:
                raise ValueError
        except ValueError:
            raise DataError(f"ToNumber: {text!r:.80} is not a number of the type {self._data_type}.") from None
        if number < self._limits[0] or number > self._limits[1]:
            raise DataError(f"ToNumber: {text!r:.80} does not fit {self._data_type}. Choose a wider data_type.")
        return number

    def apply(self, array: np.ndarray) -> np.ndarray:
        texts = strings(array)
        joined = "".join(texts)
        if all(texts) and joined.isascii() and joined.isdigit() and max(map(len, texts)) <= 20:
            integers = list(map(int, texts))  # plain digits, such as token ids, need no check one by one
            if max(integers) <= self._limits[1]:
                return np.array(integers, self._data_type).reshape(array.shape)
        return np.array(list(map(self._number, texts)), self._data_type).reshape(array.shape)


@dataclass
class FilterWikipediaXML(Rewriter):
    """Reduce a line of a Wikipedia dump to lower-case words, without redirects, tags and entities.

    Digits are spelt out. As in MindSpore, the words inside wiki markup stay.
    """

    def rewrite(self, text: str) -> str:
        text = text.lower()
        if "#redirect" in text:
            return ""
        text = re.sub("&[^;]*;", " ", re.sub("<.*>", "", text))
        words = re.findall("[a-z]+|[0-9]", text)
        return " ".join(_DIGIT_NAMES[int(word)] if word.isdigit() else word for word in words)
