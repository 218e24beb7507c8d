"""Sentences and their translations, in a file for each language: Multi30k and IWSLT."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import permutations, zip_longest
from typing import Any

from mslaunch.pipeline.base.checks import check_choice, check_type
from mslaunch.pipeline.datasets.loader import BlockLoader
from mslaunch.pipeline.datasets.samplers import Shuffle
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.formats.annotations import damaged, load_xml
from mslaunch.pipeline.formats.dataset_folder import Folder, choose
from mslaunch.pipeline.loaders.text_file import TextRows

USAGES = ("all", "train", "valid", "test")
MULTI30K_FILES = {"test": "mmt16_task1_test/test.{}", "train": "training/train.{}", "valid": "validation/val.{}"}
IWSLT2016_PAIRS = [pair for other in ("ar", "cs", "de", "fr") for pair in permutations(("en", other))]
IWSLT2016_SETS = ("dev2010", "tst2010", "tst2011", "tst2012", "tst2013", "tst2014")
IWSLT2017_PAIRS = list(permutations(("de", "en", "it", "nl", "ro"), 2))
IWSLT2017_FOLDER = "texts/DeEnItNlRo/DeEnItNlRo/DeEnItNlRo-DeEnItNlRo"
# Lines about a talk, which the training files mix with its sentences.
TALK_TAGS = ("<url", "<keywords", "<talkid", "<description", "<reviewer", "<translator", "<title", "<speaker")
NOT_SPEECH = (*TALK_TAGS, "<doc", "</doc")


def _languages(who: str, pair: Any, default: tuple[str, str], choices: Collection[tuple[str, ...]]) -> tuple[str, ...]:
    check_type(f"{who}: language_pair", default if pair is None else pair, list, tuple)
    pair = default if pair is None else tuple(pair)
    check_choice(f"{who}: language_pair", pair, choices)
    return pair


def _sentences(folder: Folder, name: str) -> Iterable[str]:
    if name.endswith(".xml"):
        root = load_xml(folder.path(name), folder.read(name), "seg")
        return ((segment.text or "").strip() for segment in root.iter("seg"))
    lines = (line for _, line in folder.lines(name, keep_empty=True))
    if "train.tags." not in name:
        return lines
    return (line for line in map(str.strip, lines) if not line.startswith(NOT_SPEECH))


def _aligned(folder: Folder, source: str, target: str) -> Iterator[tuple[str, str]]:
    for number, (text, translation) in enumerate(zip_longest(_sentences(folder, source), _sentences(folder, target))):
        if not (text or translation):
            continue
        if text is None or translation is None:
            short, other = (source, target) if text is None else (target, source)
            raise damaged(folder.path(short), f"as many sentences as in {other}", f"only {number}")
        yield text, translation


def _pairs(folder: Folder, files: dict[str, str], usage: str, languages: Sequence[str]) -> Source:
    """`files` has each part's name, with the place of the language."""
    pairs = dict([name.format(each) for each in languages] for part, name in files.items() if usage in (part, "all"))
    rows = ((folder.path(name), _aligned(folder, name, pairs[name])) for name in folder.parts(list(pairs)))
    return TextRows(("text", "translation"), rows)


def _talks(below: str, year: int, pair: str, valid_set: str, test_set: str) -> dict[str, str]:
    sets = {"valid": valid_set, "test": test_set}
    marked_up = {part: f"{below}/IWSLT{year}.TED.{name}.{pair}.{{}}.xml" for part, name in sets.items()}
    return {"train": f"{below}/train.tags.{pair}.{{}}", **marked_up}


class Multi30kDataset(BlockLoader):
    """Captions: `text` and `translation`, English to German unless `language_pair` turns them round."""

    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        language_pair: Sequence[str] | None = None,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | Shuffle | None = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        who = "Multi30kDataset"
        languages = _languages(who, language_pair, ("en", "de"), list(permutations(("en", "de"))))
        usage = choose(f"{who}: usage", usage, "all", USAGES)
        super().__init__(_pairs(Folder(who, dataset_dir), MULTI30K_FILES, usage, languages))


class IWSLT2016Dataset(BlockLoader):
    """Talks: `text` and `translation`, to or from English."""

    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        language_pair: Sequence[str] | None = None,
        valid_set: str | None = None,
        test_set: str | None = None,
        num_samples: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        num_parallel_workers: int | None = None,
        cache: Any = None,
    ) -> None:
        who = "IWSLT2016Dataset"
        source, target = _languages(who, language_pair, ("de", "en"), IWSLT2016_PAIRS)
        usage = choose(f"{who}: usage", usage, "all", USAGES)
        valid_set = choose(f"{who}: valid_set", valid_set, "tst2013", IWSLT2016_SETS)
        test_set = choose(f"{who}: test_set", test_set, "tst2014", IWSLT2016_SETS)
        files = _talks(f"texts/{source}/{target}/{source}-{target}", 16, f"{source}-{target}", valid_set, test_set)
        super().__init__(_pairs(Folder(who, dataset_dir), files, usage, (source, target)))


class IWSLT2017Dataset(BlockLoader):
    """Talks: `text` and `translation`, between any two of German, English, Italian, Dutch and Romanian."""

    def __init__(
        self,
        dataset_dir: str,
        usage: str | None = None,
        language_pair: Sequence[str] | None = None,
        num_samples: int | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: int | None = None,
        shard_id: int | None = None,
        num_parallel_workers: int | None = None,
        cache: Any = None,
    ) -> None:
        who = "IWSLT2017Dataset"
        languages = _languages(who, language_pair, ("de", "en"), IWSLT2017_PAIRS)
        usage = choose(f"{who}: usage", usage, "all", USAGES)
        files = _talks(IWSLT2017_FOLDER, 17, "-".join(languages), "dev2010", "tst2010")
        super().__init__(_pairs(Folder(who, dataset_dir), files, usage, languages))
