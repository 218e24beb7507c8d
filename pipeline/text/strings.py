"""Rewriting strings, one by one."""

import re
import unicodedata
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.extras import require
from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.dtypes import numpy_dtype
from mslaunch.pipeline.engine.transform import Transform


class NormalizeForm(IntEnum):
    NONE = 0
    NFC = 1
    NFKC = 2
    NFD = 3
    NFKD = 4

    def normalize(self, text: str) -> str:
        return unicodedata.normalize(self.name, text) if self else text  # type: ignore[arg-type]


def to_str(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    check_type("to_str: array", array, np.ndarray)
    return array if array.dtype.kind == "U" else np.char.decode(array, encoding)


def to_bytes(array: np.ndarray, encoding: str = "utf8") -> np.ndarray:
    check_type("to_bytes: array", array, np.ndarray)
    return array if array.dtype.kind == "S" else np.char.encode(array, encoding)


def strings(array: np.ndarray) -> list[str]:
    if array.dtype.kind not in "US" and array.size:
        raise TypeError(f"Expected text, got {array.dtype}. Check input_columns.")
    return (to_str(array) if array.dtype.kind == "S" else array).ravel().tolist()


def one_string(array: np.ndarray) -> str:
    if array.ndim:
        raise ValueError(f"A tokenizer takes one string, got shape {array.shape}. Tokenize before batching.")
    return strings(array)[0]


def compile_pattern(pattern: str) -> Any:
    regex = require("regex", "text")
    try:
        return regex.compile(pattern)
    except regex.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None


def fold(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


class Rewriter(Transform):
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

    def __post_init__(self) -> None:
        check_type("NormalizeUTF8: normalize_form", self.normalize_form, NormalizeForm)

    def rewrite(self, text: str) -> str:
        return self.normalize_form.normalize(text)


@dataclass(frozen=True)
class RegexReplace(Rewriter):
    """`replace` names groups as ICU does: `$1`."""

    pattern: str
    replace: str
    replace_all: bool = True
    _pattern = cached_property(lambda self: compile_pattern(self.pattern))

    def __post_init__(self) -> None:
        check_type("RegexReplace: replace", self.replace, str)
        self.rewrite("")

    @cached_property
    def _template(self) -> str:
        return re.sub(r"\\(.)|\$(\d)", lambda m: rf"\g<{m[2]}>" if m[2] else m[1].replace("\\", r"\\"), self.replace)

    def rewrite(self, text: str) -> str:
        return self._pattern.sub(self._template, text, count=0 if self.replace_all else 1)


@dataclass(frozen=True)
class ToNumber(Transform):
    data_type: Any
    _dtype = cached_property(lambda self: numpy_dtype("ToNumber: data_type", self.data_type))

    def __post_init__(self) -> None:
        if self._dtype.kind not in "iuf":
            raise TypeError(f"ToNumber: data_type must be a number type, got {self.data_type}")

    def apply(self, array: np.ndarray) -> np.ndarray:
        kind = self._dtype
        numbers = list(map(float if kind.kind == "f" else int, strings(array)))
        if (
            kind.kind != "f"
            and numbers
            and not np.iinfo(kind).min <= min(numbers) <= max(numbers) <= np.iinfo(kind).max
        ):
            raise ValueError(f"ToNumber: {array} does not fit {kind}. Choose a wider data_type.")
        return np.array(numbers, kind).reshape(array.shape)
