"""Running text, a row for each line: Penn Treebank, WikiText and enwik9."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mslaunch.pipeline.datasets.loader import BlockLoader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.dataset_folder import Folder
from mslaunch.pipeline.loaders.base_classes import BlockParts
from mslaunch.pipeline.loaders.text_file import TextRows


def _lines(folder: Folder, names: Sequence[str], keep_empty: bool = False) -> Source:
    files = ((folder.path(name), ((line,) for _, line in folder.lines(name, keep_empty))) for name in names)
    return TextRows(("text",), files)


class _Corpus(BlockParts):
    _usages = ("all", "train", "valid", "test")
    _file: str

    def _open(self, folder: Folder, usage: str) -> Source:
        parts = ("test", "train", "valid") if usage == "all" else (usage,)
        return _lines(folder, folder.parts([self._file.format(part) for part in parts]))


class PennTreebankDataset(_Corpus):
    """Penn Treebank: the column `text`, with a sentence in each row."""

    _file = "ptb.{}.txt"


class WikiTextDataset(_Corpus):
    """WikiText: the column `text`, with a paragraph, a heading or the single space between them in each row."""

    _file = "wiki.{}.tokens"


class EnWik9Dataset(BlockLoader):
    """enwik9: the column `text`, with a line of the Wikipedia dump in each row. It may be empty."""

    def __init__(
        self,
        dataset_dir: str,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = True,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        super().__init__(_lines(Folder("EnWik9Dataset", dataset_dir), ["enwik9"], keep_empty=True))
