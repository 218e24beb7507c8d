"""Texts whose cells may be lists or numbers: CLUE, SQuAD, CoNLL-2000 and UDPOS."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Annotated, Any

import numpy as np
from msgspec import DecodeError, Meta, Struct, json

from mslaunch.backports import strict_zip
from mslaunch.pipeline.datasets.loader import BlockLoader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.formats.annotations import JsonFile, damaged, parse_lines
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.formats.folders import find_files
from mslaunch.pipeline.formats.lines import read_lines
from mslaunch.pipeline.loaders.base_classes import BlockParts, BlockPartsWorkersLast
from mslaunch.pipeline.loaders.text_file import TextRows

# By task: the fields of every part, those with the answer, and those that the test part has in their place.
CLUE_FIELDS = {
    "AFQMC": ("sentence1 sentence2", "label", "id"),
    "TNEWS": ("keywords sentence", "label label_desc", "id"),
    "IFLYTEK": ("sentence", "label label_des", "id"),
    "CMNLI": ("sentence1 sentence2", "label", "id"),
    "WSC": ("idx span1_index span1_text span2_index span2_text text", "label", ""),
    "CSL": ("abst id keyword", "label", ""),
}
NO_ANSWER = 2**32 - 1
UDPOS_PARTS = {"all": ("dev", "test", "train"), "train": ("train",), "valid": ("dev",), "test": ("test",)}


class JsonCells(TextRows):
    """Each cell is text, a number or a list of either."""

    def __init__(self, columns: Sequence[str], files: Iterable[tuple[str, Iterable[Sequence[Any]]]]) -> None:
        encoded = ((url, ([json.encode(cell).decode() for cell in row] for row in rows)) for url, rows in files)
        super().__init__(columns, encoded)

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        width = len(self.columns)
        cells = (json.decode(b"[%s]" % b",".join(self._cells.pick(indices * width + at))) for at in range(width))
        return [list(map(_as_array, column)) for column in cells]


def _as_array(value: Any) -> np.ndarray:
    sample = (value or [""])[0] if type(value) is list else value
    if type(sample) is int:
        return np.array(value, np.uint32 if sample >= 0 else np.int32)
    dtypes: dict[type, Any] = {float: np.float32, str: str}
    return np.array(value, dtypes.get(type(sample)))


def _clue_rows(url: str, fields: Sequence[str]) -> Iterator[list[Any]]:
    def row(line: str) -> list[Any]:
        try:
            record = json.decode(line)
        except DecodeError as error:  # It is no ValueError in the msgspec that Python 3.9 gets.
            raise ValueError(str(error)) from None
        cells = [(record["target"] if name.startswith("span") else record)[name] for name in fields]
        if not all(type(cell) is str or _is_plain(cell) for cell in cells):
            raise ValueError
        return cells

    return parse_lines(url, read_lines(url), f"JSON with {', '.join(fields)}, for this task and usage", row)


def _is_plain(cell: Any) -> bool:
    if isinstance(cell, list):
        return all(isinstance(item, str) for item in cell)
    return isinstance(cell, float) or (isinstance(cell, int) and -(2**31) <= cell < 2**32)


class CLUEDataset(BlockLoader):
    """Chinese understanding tasks, from files with a JSON object a line. The columns are its fields in name order."""

    def __init__(
        self,
        dataset_files: Any,
        task: str = "AFQMC",
        usage: str = "train",
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        common, answer, instead = CLUE_FIELDS[choose("CLUEDataset: task", task, "AFQMC", CLUE_FIELDS)]
        usage = choose("CLUEDataset: usage", usage, "train", ("train", "eval", "test"))
        fields = sorted(f"{common} {instead if usage == 'test' else answer}".split())
        files = ((url, _clue_rows(url, fields)) for url in find_files("CLUEDataset", dataset_files))
        super().__init__(JsonCells(fields, files))


class Answer(Struct):
    text: str
    answer_start: Annotated[int, Meta(ge=0, le=NO_ANSWER)]


class Question(Struct):
    question: str
    answers: list[Answer]


class Paragraph(Struct):
    context: str
    qas: list[Question]


class Article(Struct):
    paragraphs: list[Paragraph]


class Squad(Struct):
    data: list[Article]


def _questions(folder: Folder, name: str) -> Iterator[tuple[Any, ...]]:
    for article in JsonFile(folder.path(name), folder.read(name)).load("SQuAD's JSON", Squad).data:
        for paragraph in article.paragraphs:
            for each in paragraph.qas:
                answers = each.answers or [Answer("", NO_ANSWER)]
                yield paragraph.context, each.question, [a.text for a in answers], [a.answer_start for a in answers]


class SQuADDataset(BlockParts):
    """`context`, `question`, and each answer's `text` and `answer_start`: "" and 2**32 - 1 where there is none."""

    _usages = ("all", "train", "dev")

    def _open(self, folder: Folder, usage: str) -> Source:
        parts = [part for part in ("train", "dev") if usage in (part, "all")]
        versions = [[f"{part}-v{version}.json" for part in parts] for version in ("1.1", "2.0")]
        found = max(versions, key=lambda names: sum(bool(folder.find(name)) for name in names))
        names = folder.parts(found if any(map(folder.find, found)) else [*chain(*versions)])
        files = ((folder.path(name), _questions(folder, name)) for name in names)
        return JsonCells(("context", "question", "text", "answer_start"), files)


def _sentences(folder: Folder, name: str, separator: str | None) -> Iterator[Sequence[Any]]:
    """A word and its two tags a line, and a blank line after each sentence."""
    words: list[list[str]] = []
    for number, line in chain(folder.lines(name, keep_empty=True), [(0, "")]):
        line = line.strip()
        if line:
            words.append(line.split(separator))
            if len(words[-1]) != 3:
                raise damaged(f"{folder.path(name)}, line {number}", "a word and two tags", repr(line))
        elif words:
            yield list(strict_zip(*words))
            words = []


def _tagged(folder: Folder, names: Sequence[str], columns: Sequence[str], separator: str | None = None) -> Source:
    return JsonCells(columns, ((folder.path(n), _sentences(folder, n, separator)) for n in folder.parts(names)))


class CoNLL2000Dataset(BlockPartsWorkersLast):
    """A sentence a row: each `word`, `pos_tag` and `chunk_tag`."""

    def _open(self, folder: Folder, usage: str) -> Source:
        names = [f"{part}.txt" for part in ("test", "train") if usage in (part, "all")]
        return _tagged(folder, names, ("word", "pos_tag", "chunk_tag"))


class UDPOSDataset(BlockPartsWorkersLast):
    """A sentence a row: each `word`, with its `universal` and `stanford` part of speech."""

    _usages = UDPOS_PARTS

    def _open(self, folder: Folder, usage: str) -> Source:
        names = [f"en-ud-tag.v2.{part}.txt" for part in UDPOS_PARTS[usage]]
        return _tagged(folder, names, ("word", "universal", "stanford"), "\t")
