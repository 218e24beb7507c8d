"""Rewriting strings, one by one."""

import re
import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.pipeline.base.argument_types import check_fields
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
_WHOLE_NUMBER = re.compile(r"\s*([+-]?\d+)(?:\.0*)?\s*", re.ASCII)


class NormalizeForm(IntEnum):
    NONE = 0
    NFC = 1
    NFKC = 2
    NFD = 3
    NFKD = 4

    def normalize(self, text: str) -> str:
        return unicodedata.normalize(self.name, text) if self else text  # type: ignore[arg-type]


class TextTransform(Transform):
    """Its fields are checked against their annotations."""

    _takes_turns = True

    def __post_init__(self) -> None:
        check_fields(self)
        self._check()

    def _check(self) -> None:
        """What the annotations cannot say."""

    def _check_axes(self, array: np.ndarray, *counts: int) -> None:
        if array.ndim not in counts:
            raise DataError(
                f"{type(self).__name__} takes {' or '.join(map(str, counts))} axes, got shape {array.shape}. "
                "Put it after the tokenizer and before batch."
            )


def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    """Text passes unchanged: scripts for MindSpore 1.x, whose text was bytes, call this on every string column."""
    check_type("to_str: array", array, np.ndarray)
    return array if array.dtype.kind == "U" else np.char.decode(array, encoding)


def to_bytes(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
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


def number_type(name: str, data_type: Any, kinds: str) -> np.dtype:
    if (dtype := numpy_dtype(name, data_type)).kind not in kinds:
        raise TypeError(f"{name} must be a number type, got {data_type}")
    return dtype


class Rewriter(TextTransform):
    def rewrite(self, text: str) -> str:
        raise NotImplementedError

    def apply(self, array: np.ndarray) -> np.ndarray:
        return np.array([self.rewrite(text) for text in strings(array)], str).reshape(array.shape)


@dataclass(frozen=True)
class CaseFold(Rewriter):
    def rewrite(self, text: str) -> str:
        return fold(text)


@dataclass(frozen=True)
class NormalizeUTF8(Rewriter):
    normalize_form: NormalizeForm = NormalizeForm.NFKC

    def rewrite(self, text: str) -> str:
        return self.normalize_form.normalize(text)


@dataclass(frozen=True)
class RegexReplace(Rewriter):
    """`replace` names groups as ICU does: `$1` or `${name}`."""

    pattern: str
    replace: str
    replace_all: bool = True
    _pattern = cached_property(lambda self: compile_pattern(self.pattern))
    _template = cached_property(lambda self: compile_replacement(self.replace, self._pattern))

    def _check(self) -> None:
        self.rewrite("")

    def rewrite(self, text: str) -> str:
        return self._pattern.sub(self._template, text, count=0 if self.replace_all else 1)


@dataclass(frozen=True)
class ToNumber(TextTransform):
    """The whole string must be the number: "1.9" is no integer, and "1,5" no number."""

    data_type: Any
    _dtype = cached_property(lambda self: number_type("ToNumber: data_type", self.data_type, "iuf"))

    def _check(self) -> None:
        _ = self._limits

    @cached_property
    def _limits(self) -> tuple[float, float]:
        if self._dtype.kind == "f":
            return float(np.finfo(self._dtype).min), float(np.finfo(self._dtype).max)
        return np.iinfo(self._dtype).min, np.iinfo(self._dtype).max

    def _number(self, text: str) -> float:
        try:
            if self._dtype.kind != "f" and (whole := _WHOLE_NUMBER.fullmatch(text)):
                number: float = int(whole[1])
            elif self._dtype.kind == "f" and text.isascii() and "_" not in text:
                number = float(text)
            else:
                raise ValueError
        except ValueError:
            raise DataError(f"ToNumber: {text!r:.80} is not a number of the type {self._dtype}.") from None
        if number < self._limits[0] or number > self._limits[1]:
            raise DataError(f"ToNumber: {text!r:.80} does not fit {self._dtype}. Choose a wider data_type.")
        return number

    def apply(self, array: np.ndarray) -> np.ndarray:
        numbers: list[Any]
        texts = strings(array)
        digits_only = all(texts) and (joined := "".join(texts)).isascii() and joined.isdigit()
        if not digits_only or max(map(len, texts)) > 20 or max(numbers := list(map(int, texts))) > self._limits[1]:
            numbers = list(map(self._number, texts))
        return np.array(numbers, self._dtype).reshape(array.shape)
