"""Labelled texts: the CSV collections, SST-2 and IMDB."""

from collections.abc import Iterable, Iterator

import numpy as np

from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.annotations import damaged
from mslaunch.pipeline.formats.dataset_folder import Folder
from mslaunch.pipeline.formats.lines import Record, bad_line, fit_cells, read_csv
from mslaunch.pipeline.loaders.base_classes import BlockParts, BlockPartsWorkersLast, Parts
from mslaunch.pipeline.loaders.column_source import Files, gather
from mslaunch.pipeline.loaders.csv_file import INTEGER
from mslaunch.pipeline.loaders.text_file import TextRows


def _labelled_alike(url: str, records: Iterable[Record], column: int) -> Iterator[list[str]]:
    """Yield the rows, and refuse a file where `column` mixes numbers and text: such text is a header or a note."""
    firsts: dict[bool, tuple[int, str]] = {}  # the first cell that is a number, and the first that is none
    for number, cells in records:
        firsts.setdefault(bool(INTEGER.fullmatch(cells[column])), (number, cells[column]))
        if len(firsts) > 1:
            line, cell = firsts[False]
            problem = f"{cell!r:.80} is not a number, though the other rows have one there."
            raise bad_line(url, line, f"{problem} Remove any header, title or note.")
        yield cells


class _Csv:
    """train.csv and test.csv, without a header. Every column is text."""

    _fields: tuple[str, ...]
    _order = ("test", "train")

    def _open(self, folder: Folder, usage: str) -> Source:
        names = folder.parts([f"{part}.csv" for part in self._order if usage in (part, "all")])
        return TextRows(self._fields, ((folder.path(name), self._rows(folder, name)) for name in names))

    def _rows(self, folder: Folder, name: str) -> Iterator[list[str]]:
        url = folder.text_file(name)
        records = ((record[0], fit_cells(url, record, len(self._fields))) for record in read_csv(url))
        return _labelled_alike(url, records, 0)


class AGNewsDataset(_Csv, BlockParts):
    """AG News, by topic: the text columns `index`, `title` and `description`."""

    _fields = ("index", "title", "description")


class AmazonReviewDataset(_Csv, BlockParts):
    """Amazon reviews, by stars or polarity: the text columns `label`, `title` and `content`."""

    _fields = ("label", "title", "content")


class DBpediaDataset(_Csv, BlockParts):
    """DBpedia abstracts, by class: the text columns `class`, `title` and `content`."""

    _fields = ("class", "title", "content")


class SogouNewsDataset(_Csv, BlockPartsWorkersLast):
    """Sogou news in pinyin, by topic: the text columns `index`, `title` and `content`."""

    _fields, _order = ("index", "title", "content"), ("train", "test")


class YahooAnswersDataset(_Csv, BlockParts):
    """Yahoo questions, by topic: the text columns `class`, `title`, `content` and `answer`."""

    _fields = ("class", "title", "content", "answer")


class YelpReviewDataset(_Csv, BlockPartsWorkersLast):
    """Yelp reviews, by stars or polarity: the text columns `label` and `text`."""

    _fields, _order = ("label", "text"), ("train", "test")


class SST2Dataset(BlockParts):
    """SST-2 sentiment: `sentence` and, except in the test part, its `label` as text."""

    _usages = ("train", "dev", "test")

    def _open(self, folder: Folder, usage: str) -> Source:
        name, test = f"{usage}.tsv", usage == "test"
        column = 0 if test else 1  # of the row's index, or its label

        def rows() -> Iterator[list[str]]:
            lines = ((number, line) for number, line in folder.lines(name) if not line.isspace())
            for at, (number, line) in enumerate(lines):
                cells = line.split("\t")
                if len(cells) != 2:
                    raise damaged(f"{folder.path(name)}, line {number}", "two cells with a tab between", repr(line))
                if INTEGER.fullmatch(cells[column]):
                    yield cells[1:] if test else cells
                elif at:  # the first line may be a header
                    expected = "an index and a sentence" if test else "a sentence and a label's number"
                    raise damaged(f"{folder.path(name)}, line {number}", expected, repr(line))

        return TextRows(("sentence",) if test else ("sentence", "label"), [(folder.path(name), rows())])


def _review(data: bytes) -> tuple[str]:
    return (data.decode("utf-8-sig").rstrip("\r\n"),)


class IMDBDataset(Parts):
    """Reviews: `text` and `label`, which is 1 for a positive one."""

    def _open(self, folder: Folder, usage: str) -> Source:
        folders = [f"{part}/{mood}" for part in ("train", "test") if usage in (part, "all") for mood in ("pos", "neg")]
        names = [f"{below}/{name}" for below in folders for name in folder.walk(below, "*.txt")]
        labels = np.array([name.split("/")[1] == "pos" for name in names], np.int32)
        return gather({"text": Files(folder, "", names, _review, "UTF-8 text"), "label": labels}, class_count=2)
