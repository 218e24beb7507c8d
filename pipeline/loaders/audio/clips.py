"""A WAV file for each row. `waveform` is float32 of (channels, samples), and `sample_rate` follows it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.annotations import parse_lines, parsing
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.formats.wav import read_wav
from mslaunch.pipeline.loaders.base_classes import Parts, Whole
from mslaunch.pipeline.loaders.column_source import Files, gather, texts

ARCTIC_SPEAKERS = "aew ahw aup awb axb bdl clb eey fem gka jmk ksp ljm lnh rms rxr slp slt"
ARCTIC_PROMPT = re.compile(r'\s*\(\s*(\S+)\s+"(.*)"\s*\)\s*')
COMMAND_LISTS = {"test": "testing_list.txt", "valid": "validation_list.txt"}
LIBRI_TTS_PARTS = (
    "dev-clean",
    "dev-other",
    "test-clean",
    "test-other",
    "train-clean-100",
    "train-clean-360",
    "train-other-500",
)


def _clip(rate_type: type, data: bytes) -> tuple[np.ndarray, Any]:
    waveform, rate = read_wav(data)
    return waveform, rate_type(rate)


def clips(folder: Folder, below: str, names: Iterable[str], rate_type: type, **columns: Any) -> Source:
    files = Files(folder, below, names, partial(_clip, rate_type), "a whole WAV file")
    return gather({("waveform", "sample_rate"): files, **columns})


def _three_cells(separator: str, line: str) -> tuple[str, str, str]:
    name, text, normalized = line.split(separator)
    return name, text, normalized


class LJSpeechDataset(Whole):
    """LJ Speech: `waveform`, `sample_rate`, `transcription` and `normalized_transcription`."""

    def _open(self, folder: Folder, usage: str) -> Source:
        rows = list(folder.rows("metadata.csv", "name|text|normalized text", partial(_three_cells, "|")))
        columns = {
            "transcription": texts(row[1] for row in rows),
            "normalized_transcription": texts(row[2] for row in rows),
        }
        return clips(folder, "wavs", (f"{row[0]}.wav" for row in rows), np.int32, **columns)


class SpeechCommandsDataset(Parts):
    """Spoken words: `waveform`, `sample_rate`, `label`, `speaker_id` and `utterance_number`."""

    _usages = ("all", "train", "valid", "test")

    def _open(self, folder: Folder, usage: str) -> Source:
        def listed(part: str) -> set[str]:
            return set(folder.rows(COMMAND_LISTS[part], "a file name", str.strip))

        names = sorted(listed(usage)) if usage in COMMAND_LISTS else folder.walk("", "*/*_nohash_*.wav")
        if usage == "train":
            held_out = listed("test") | listed("valid")
            names = [name for name in names if name not in held_out]
        with parsing(folder.url, "names like word/speaker_nohash_0.wav"):
            speakers = texts(name.split("/")[1].partition("_nohash_")[0] for name in names)
            numbers = np.array([int(name[:-4].rpartition("_")[2]) for name in names], np.int32)
        words = texts(name.partition("/")[0] for name in names)
        return clips(folder, "", names, np.int32, label=words, speaker_id=speakers, utterance_number=numbers)


class YesNoDataset(Whole):
    """Clips of eight words: `waveform`, `sample_rate` and a `label` with 1 for each yes and 0 for each no."""

    def _open(self, folder: Folder, usage: str) -> Source:
        names = folder.walk("", "*.wav")
        with parsing(folder.url, "names like 0_1_1_0_0_1_0_1.wav, all of one length"):
            labels = np.array([list(map(int, name[:-4].split("_"))) for name in names], np.int32)
        return clips(folder, "", names, np.int32, label=labels)


def _prompt(line: str) -> tuple[str, str]:
    found = ARCTIC_PROMPT.fullmatch(line)
    if not found:
        raise ValueError
    return found[1], found[2]


class CMUArcticDataset(Loader):
    """The sentences of the speaker `name`: `waveform`, `sample_rate`, `transcript` and `utterance_id`."""

    def __init__(
        self,
        dataset_dir: str,
        name: str | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        speaker = choose("CMUArcticDataset: name", name, "aew", ARCTIC_SPEAKERS.split())
        folder, below = Folder("CMUArcticDataset", dataset_dir), f"cmu_us_{speaker}_arctic"
        rows = list(folder.rows(f"{below}/etc/txt.done.data", '( name "text" )', _prompt))
        columns = {
            "transcript": texts(text for _, text in rows),
            "utterance_id": texts(stem.rpartition("_")[2] for stem, _ in rows),
        }
        source = clips(folder, f"{below}/wav", (f"{stem}.wav" for stem, _ in rows), np.uint32, **columns)
        super().__init__(source)


def _utterance(line: str) -> tuple[str, str, str, Any, Any]:
    name, text, normalized = _three_cells("\t", line)
    speaker, chapter, *_ = name.split("_")
    return name, text, normalized, range(2**32).index(int(speaker)), range(2**32).index(int(chapter))


class LibriTTSDataset(Parts):
    """Audiobooks, with `original_text`, `normalized_text`, `speaker_id`, `chapter_id` and `utterance_id`."""

    _usages = ("all", *LIBRI_TTS_PARTS)

    def _open(self, folder: Folder, usage: str) -> Source:
        present = [part for part in LIBRI_TTS_PARTS if f"{part}/" in folder.names()] if usage == "all" else [usage]
        if self._arguments["usage"] == "all":  # with no usage, it reads the parts that were downloaded
            folder.check_parts({f"{part}/": part in present for part in LIBRI_TTS_PARTS})
        parts = present or LIBRI_TTS_PARTS[:1]
        lists = [f"{part}/{name}" for part in parts for name in folder.walk(part, "*/*/*.trans.tsv")]
        expected, names, rows = "speaker_chapter_number, a text and a normalized one, with tabs", [], []
        for name, (url, lines) in strict_zip(lists, Files(folder, "", lists).read_lines()):
            for row in parse_lines(url, lines, expected, _utterance):
                names.append(f"{name.rpartition('/')[0]}/{row[0]}.wav")
                rows.append(row)
        columns = {
            "original_text": texts(row[1] for row in rows),
            "normalized_text": texts(row[2] for row in rows),
            "speaker_id": np.array([row[3] for row in rows], np.uint32),
            "chapter_id": np.array([row[4] for row in rows], np.uint32),
            "utterance_id": texts(row[0] for row in rows),
        }
        return clips(folder, "", names, np.uint32, **columns)
