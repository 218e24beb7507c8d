"""TED-LIUM: a row for each sentence of a talk, read from its place in the talk's SPHERE file."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source, Table
from mslaunch.pipeline.formats.annotations import damaged, parse_lines, parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.formats.wav import as_waveform
from mslaunch.pipeline.loaders.column_source import Files, texts
from mslaunch.storage.base.spans import Span
from mslaunch.storage.files import span_reader

PARTS = ("dev", "test", "train")
RELEASES = {"release1": PARTS, "release2": PARTS, "release3": ()}
HEADER_BYTES = 1024
BYTE_ORDERS = {"10": ">i2", "01": "<i2"}


class Talk(NamedTuple):
    file: Span
    start: int  # the offset of its samples
    samples: int
    rate: int
    dtype: str


class Sentence(NamedTuple):
    transcript: str
    talk_id: str
    speaker_id: str
    identifier: str
    start: float
    end: float


def _talk(file: Span, header: bytes) -> Talk:
    with parsing(file.url, "a SPHERE header for one channel of 16-bit PCM"):
        magic, size, *lines = header.partition(b"end_head")[0].decode("ascii").splitlines()
        fields = {cells[0]: cells[-1] for cells in map(str.split, lines) if cells}
        coding = fields.get("sample_coding", "pcm"), fields.get("sample_n_bytes", "2"), fields.get("channel_count", "1")
        if (magic, *coding) != ("NIST_1A", "pcm", "2", "1"):
            raise ValueError(magic, *coding)
        order = BYTE_ORDERS[fields["sample_byte_format"]]
        return Talk(file, int(size), int(fields["sample_count"]), int(fields["sample_rate"]), order)


def _sentence(line: str) -> Sentence:
    talk, _, speaker, start, end, identifier, *words = line.split(None, 6)
    if not 0 <= float(start) <= float(end) < 1e6:
        raise ValueError
    return Sentence("".join(words), talk, speaker, identifier, float(start), float(end))


class Sentences(Source):
    columns = ("waveform", "sample_rate", *Sentence._fields[:4])

    def __init__(self, folder: Folder, parts: Sequence[str]) -> None:
        names = [(part, name[:-4]) for part in parts for name in folder.walk(f"{part}/stm", "*.stm")]
        sounds = Files(folder, "", (f"{part}/sph/{stem}.sph" for part, stem in names)).spans(np.arange(len(names)))
        headers = span_reader.read([span._replace(length=HEADER_BYTES) for span in sounds])
        self._talks = list(map(_talk, sounds, headers))
        rows = []
        transcripts = Files(folder, "", (f"{part}/stm/{stem}.stm" for part, stem in names))
        for talk, (url, all_lines) in enumerate(transcripts.read_lines()):
            lines = (line for line in all_lines if not line[1].startswith(";;"))
            sentences = parse_lines(url, lines, "talk, channel, speaker, start, end, tags and words", _sentence)
            rows += [(number, talk, sentence) for number, sentence in enumerate(sentences)]
        if not rows:
            raise damaged(folder.path(f"{parts[0]}/stm"), "a line for each sentence", "empty files")
        rows.sort(key=lambda row: (str(row[0]), row[2].talk_id))  # MindSpore's order
        self._texts = [texts(getattr(row[2], name) for row in rows) for name in self.columns[2:]]
        self._places = np.array([self._place(talk, sentence) for _, talk, sentence in rows], np.int64)

    def _place(self, number: int, sentence: Sentence) -> tuple[int, int, int]:
        talk = self._talks[number]
        start, end = (min(int(seconds * talk.rate), talk.samples) for seconds in (sentence.start, sentence.end))
        return number, start, end

    def __len__(self) -> int:
        return len(self._places)

    def locate(self, index: int) -> Sequence[Span]:
        number, start, end = self._places[index].tolist()
        talk = self._talks[number]
        return [talk.file._replace(offset=talk.start + 2 * start, length=2 * (end - start))]

    def parse_chunk(self, indices: np.ndarray, blobs: Sequence[bytes]) -> Table:
        talks = [self._talks[number] for number in self._places[indices, 0].tolist()]
        waveforms = [as_waveform(blob, talk.dtype, 1) for blob, talk in strict_zip(blobs, talks)]
        return [waveforms, np.array([talk.rate for talk in talks], np.int32), *(c.texts(indices) for c in self._texts)]

    def fingerprint(self) -> str:
        return hashlib.sha256(self._places.tobytes() + self._texts[0].fingerprint.encode()).hexdigest()


class TedliumDataset(Loader):
    """Talks: `waveform`, `sample_rate`, `transcript`, `talk_id`, `speaker_id` and `identifier`."""

    def __init__(
        self,
        dataset_dir: str,
        release: str,
        usage: str | None = None,
        extensions: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        parts = RELEASES[choose("TedliumDataset: release", release, None, RELEASES)]
        usage = choose(f"TedliumDataset: the usage of {release}", usage, "all", ("all", *parts))
        choose("TedliumDataset: extensions", extensions, ".sph", (".sph",))
        source = Sentences(Folder("TedliumDataset", dataset_dir), (parts or ("data",)) if usage == "all" else (usage,))
        super().__init__(source)
