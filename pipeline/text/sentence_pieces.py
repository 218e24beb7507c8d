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
from mslaunch.pipeline.base.checks import check_int, check_number, check_type
from mslaunch.pipeline.errors import DataError
from mslaunch.pipeline.formats.lines import read_lines
from mslaunch.pipeline.text.strings import TextTransform, one_string
from mslaunch.pipeline.text.vocabulary import texts_of
from mslaunch.storage.base import urls
from mslaunch.storage.files import operations


class SentencePieceModel(IntEnum):
    """The algorithm by which a `SentencePieceVocab` is trained."""

    UNIGRAM = 0
    BPE = 1
    CHAR = 2
    WORD = 3


class SPieceTokenizerLoadType(IntEnum):
    """Where a model comes from. No argument takes this; it is here because MindSpore exports it."""

    FILE = 0
    MODEL = 1


class SPieceTokenizerOutType(IntEnum):
    """Whether `SentencePieceTokenizer` gives pieces or their ids."""

    STRING = 0
    INT = 1


class SentencePieceVocab:
    """A trained SentencePiece model of `vocab_size` pieces. Make one with `from_file` or `from_dataset`.

    `character_coverage`, from 0.98 to 1, is the share of the text's characters that the pieces must cover. `params`
    holds further options for SentencePiece's trainer.
    """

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
        """Train on the text in the columns `col_names` of `dataset`."""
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
        """Train on the lines of the files or URLs in the list `file_path`."""
        check_type("SentencePieceVocab: file_path", file_path, list)
        lines = (line for path in file_path for _, line in read_lines(os.fspath(path)))
        return cls._train(lines, vocab_size, character_coverage, model_type, params)

    @classmethod
    def save_model(cls, vocab: "SentencePieceVocab", path: str, filename: str) -> None:
        """Write the model of `vocab` to `filename` in the folder or URL `path`."""
        check_type("save_model: vocab", vocab, SentencePieceVocab)
        operations.write_bytes(urls.join(os.fspath(path), filename), vocab._model)

    @classmethod
    def _train(
        cls, lines: Iterable[str], size: int, coverage: float, kind: SentencePieceModel, params: dict
    ) -> "SentencePieceVocab":
        check_type("SentencePieceVocab: model_type", kind, SentencePieceModel)
        check_int("SentencePieceVocab: vocab_size", size, 1)
        check_number("SentencePieceVocab: character_coverage", coverage, 0.98, 1)
        check_type("SentencePieceVocab: params", params, dict)
        options = {
            "vocab_size": size,
            "character_coverage": coverage,
            "model_type": kind.name.lower(),
            "minloglevel": 1,
        }
        options |= {key.lstrip("-"): value for key, value in params.items()}
        options.pop("model_prefix", None)  # only `save_model` writes
        trainer = require("sentencepiece", "text").SentencePieceTrainer
        model = io.BytesIO()
        sentences = list(lines)  # the trainer would hide an error in reading behind its own
        try:
            trainer.train(sentence_iterator=iter(sentences), model_writer=model, **options)
        except (RuntimeError, OSError) as error:
            raise DataError(f"SentencePiece could not train on these {len(sentences)} sentences: {error}") from None
        vocab = cls()
        vocab._model = model.getvalue()
        return vocab


@dataclass
class SentencePieceTokenizer(TextTransform):
    """Split a string into pieces, or their ids, by `mode`: a `SentencePieceVocab`, or a model's path or URL."""

    mode: Any
    out_type: SPieceTokenizerOutType

    def check(self) -> None:
        check_type("SentencePieceTokenizer: mode", self.mode, str, os.PathLike, SentencePieceVocab)
        _ = self._processor  # reports a bad model now

    @cached_property
    def _processor(self) -> Any:
        trained = isinstance(self.mode, SentencePieceVocab)
        model = self.mode._model if trained else operations.read_bytes(os.fspath(self.mode))
        processor = require("sentencepiece", "text").SentencePieceProcessor()
        try:
            processor.LoadFromSerializedProto(model)
        except RuntimeError:
            raise DataError(
                "This SentencePieceVocab is empty. Make it with from_file or from_dataset."
                if trained
                else f"{self.mode} is not a whole SentencePiece model. Give the .model file, not the .vocab file."
            ) from None
        return processor

    def apply(self, array: np.ndarray) -> np.ndarray:
        pieces = self._processor.encode(one_string(array), out_type=int if self.out_type else str)
        return np.array(pieces, np.int32 if self.out_type else str)
