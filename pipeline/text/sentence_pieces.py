"""Training and using SentencePiece models."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from mslaunch.extras import require
from mslaunch.pipeline.checks import check_type
from mslaunch.pipeline.engine.transform import Transform
from mslaunch.pipeline.sources.lines import read_lines
from mslaunch.pipeline.text.strings import one_string
from mslaunch.pipeline.text.vocabulary import texts_of
from mslaunch.storage import files, urls


class SentencePieceModel(IntEnum):
    UNIGRAM = 0
    BPE = 1
    CHAR = 2
    WORD = 3


class SPieceTokenizerLoadType(IntEnum):
    FILE = 0
    MODEL = 1


class SPieceTokenizerOutType(IntEnum):
    STRING = 0
    INT = 1


class SentencePieceVocab:
    def __init__(self) -> None:
        self._model = b""

    @classmethod
    def from_dataset(
        cls,
        dataset: Any,
        col_names: Any,
        vocab_size: int,
        character_coverage: float,
        model_type: SentencePieceModel,
        params: dict,
    ) -> "SentencePieceVocab":
        return cls._train(texts_of(dataset, col_names), vocab_size, character_coverage, model_type, params)

    @classmethod
    def from_file(
        cls,
        file_path: list[str],
        vocab_size: int,
        character_coverage: float,
        model_type: SentencePieceModel,
        params: dict,
    ) -> "SentencePieceVocab":
        check_type("SentencePieceVocab: file_path", file_path, list)
        lines = (line for path in file_path for _, line in read_lines(os.fspath(path)))
        return cls._train(lines, vocab_size, character_coverage, model_type, params)

    @classmethod
    def save_model(cls, vocab: "SentencePieceVocab", path: str, filename: str) -> None:
        files.write_bytes(urls.join(os.fspath(path), filename), vocab._model)

    @classmethod
    def _train(
        cls, lines: Iterable[str], size: int, coverage: float, kind: SentencePieceModel, params: dict
    ) -> "SentencePieceVocab":
        check_type("SentencePieceVocab: model_type", kind, SentencePieceModel)
        options = {
            "vocab_size": size,
            "character_coverage": coverage,
            "model_type": kind.name.lower(),
            "minloglevel": 1,
        }
        options |= {key.lstrip("-"): value for key, value in params.items()}
        vocab, model = cls(), io.BytesIO()
        # Read first: the trainer would hide an error in reading behind its own.
        require("sentencepiece", "text").SentencePieceTrainer.train(
            sentence_iterator=iter(list(lines)), model_writer=model, **options
        )
        vocab._model = model.getvalue()
        return vocab


@dataclass(frozen=True)
class SentencePieceTokenizer(Transform):
    mode: Any
    out_type: SPieceTokenizerOutType

    def __post_init__(self) -> None:
        check_type("SentencePieceTokenizer: mode", self.mode, str, os.PathLike, SentencePieceVocab)
        check_type("SentencePieceTokenizer: out_type", self.out_type, SPieceTokenizerOutType)
        _ = self._processor  # reports a bad model now

    @cached_property
    def _processor(self) -> Any:
        model = (
            self.mode._model if isinstance(self.mode, SentencePieceVocab) else files.read_bytes(os.fspath(self.mode))
        )
        return require("sentencepiece", "text").SentencePieceProcessor(model_proto=model)

    def apply(self, array: np.ndarray) -> np.ndarray:
        pieces = self._processor.encode(one_string(array), out_type=int if self.out_type else str)
        return np.array(pieces, np.int32 if self.out_type else str)
