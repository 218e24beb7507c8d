"""Labelled texts: the CSV collections, SST-2 and IMDB."""

from collections.abc import Iterator

import numpy as np

from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.sources.gathered import Files, gather
from mslaunch.pipeline.sources.layout import Folder
from mslaunch.pipeline.sources.lines import fit_cells, read_csv
from mslaunch.pipeline.sources.signatures import BlockParts, BlockPartsWorkersLast, Parts
from mslaunch.pipeline.sources.text_file import TextRows


class _Csv:
    """train.csv and test.csv, without a header. Every column is text."""

    _fields: tuple[str, ...]
    _order = ("test", "train")

    def _open(self, folder: Folder, usage: str) -> Source:
        names = folder.present([f"{part}.csv" for part in self._order if usage in (part, "all")])
        return TextRows(self._fields, ((folder.path(name), self._records(folder.file(name).url)) for name in names))

    def _records(self, url: str) -> Iterator[list[str]]:
        return (fit_cells(url, record, len(self._fields)) for record in read_csv(url))


class AGNewsDataset(_Csv, BlockParts):
    """News by topic."""

    _fields = ("index", "title", "description")


class AmazonReviewDataset(_Csv, BlockParts):
    """Reviews by stars, or by polarity."""

    _fields = ("label", "title", "content")


class DBpediaDataset(_Csv, BlockParts):
    """Abstracts by class."""

    _fields = ("class", "title", "content")


class SogouNewsDataset(_Csv, BlockPartsWorkersLast):
    """News in pinyin, by topic."""

    _fields, _order = ("index", "title", "content"), ("train", "test")


class YahooAnswersDataset(_Csv, BlockParts):
    """Questions and their best answers, by topic."""

    _fields = ("class", "title", "content", "answer")


class YelpReviewDataset(_Csv, BlockPartsWorkersLast):
    """Reviews by stars, or by polarity."""

    _fields, _order = ("label", "text"), ("train", "test")


class SST2Dataset(BlockParts):
    """`sentence`, and except in the test part its `label`, as text."""

    _usages = ("train", "dev", "test")

    def _open(self, folder: Folder, usage: str) -> Source:
        def cells(line: str) -> tuple[str, ...]:
            first, second = line.split("\t")
            return (second,) if usage == "test" else (first, second)

        name, columns = f"{usage}.tsv", ("sentence",) if usage == "test" else ("sentence", "label")
        return TextRows(
            columns, [(folder.path(name), folder.rows(name, "two cells with a tab between", cells, skip=1))]
        )


def _review(data: bytes) -> tuple[str]:
    return (data.decode("utf-8-sig").rstrip("\r\n"),)


class IMDBDataset(Parts):
    """Reviews: `text` and `label`, which is 1 for a positive one."""

    def _open(self, folder: Folder, usage: str) -> Source:
        folders = [f"{part}/{mood}" for part in ("train", "test") if usage in (part, "all") for mood in ("pos", "neg")]
        names = [f"{below}/{name}" for below in folders for name in folder.walk(below, "*.txt")]
        labels = np.array([name.split("/")[1] == "pos" for name in names], np.int32)
        return gather({"text": Files(folder, "", names, _review, "UTF-8 text"), "label": labels}, class_count=2)
