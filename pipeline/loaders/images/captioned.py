"""Images with captions: Flickr and SBU."""

from __future__ import annotations

from collections import Counter
from typing import Any

from mslaunch.pipeline.datasets.loader import Loader
from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.errors import warn
from mslaunch.pipeline.formats.annotations import damaged
from mslaunch.pipeline.formats.dataset_folder import NAMES_SHOWN, Folder
from mslaunch.pipeline.formats.folders import MissingFolder
from mslaunch.pipeline.loaders.base_classes import WholeImages
from mslaunch.pipeline.loaders.column_source import Files, Groups, gather, texts

SBU_URLS = "SBU_captioned_photo_dataset_urls.txt"
SBU_CAPTIONS = "SBU_captioned_photo_dataset_captions.txt"
SBU_URL_CUT = 23  # MindSpore drops this many characters, whatever the host: the usual one leaves an "m"


def _flickr_caption(line: str) -> tuple[str, str]:
    key, caption = line.split("\t", 1)
    return key[: key.rindex("#")], caption


class FlickrDataset(Loader):
    """Flickr8k or Flickr30k: `image` and `annotation`, which holds its captions from `annotation_file`.

    Flickr8k as published has captions for an image that it lacks. Remove those lines.
    """

    def __init__(
        self,
        dataset_dir: str,
        annotation_file: str,
        num_samples: int | None = None,
        num_parallel_workers: int | None = None,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: Any = None,
        num_shards: int | None = None,
        shard_id: int | None = None,
        cache: Any = None,
    ) -> None:
        folder, (home, file) = Folder("FlickrDataset", dataset_dir), Folder.around("FlickrDataset", annotation_file)
        captions: dict[str, list[str]] = {}
        for name, caption in home.rows(file, "file#number, a tab and a caption", _flickr_caption):
            captions.setdefault(name, []).append(caption)
        names = sorted(captions)
        absent = sorted(captions.keys() - folder.listing("", min(names, default="*.jpg")).keys)
        if len(absent) == len(names):
            raise folder.missing(min(names, default="*.jpg"))
        if absent:
            raise MissingFolder(
                f"FlickrDataset: {folder.url} lacks {len(absent)} of the {len(names)} images that {home.path(file)} "
                f"names: {', '.join(absent[:NAMES_SHOWN])}. Add them, or remove their lines."
            )
        annotations = Groups([text for name in names for text in captions[name]], [len(captions[n]) for n in names])
        super().__init__(gather({"image": Files(folder, "", names), "annotation": annotations}))


def _sbu_names(line: str) -> tuple[str, str]:
    """A photograph's file as MindSpore names it, and as a plain download does."""
    url = line.strip()
    if url.count("/") < 3:
        raise ValueError
    return url[SBU_URL_CUT:].replace("/", "_"), url.rpartition("/")[2]


class SBUDataset(WholeImages):
    """SBU Captioned Photos: `image` and `caption`. Photographs that were not downloaded are left out.

    A file in `sbu_images/` is named by its URL's last part, or as MindSpore expects: the URL without its first 23
    characters, with `_` for `/`.
    """

    def _open(self, folder: Folder, usage: str) -> Source:
        spellings = list(folder.rows(SBU_URLS, "a photograph's URL", _sbu_names))
        captions = [caption.rstrip() for _, caption in folder.lines(SBU_CAPTIONS, keep_empty=True)]
        if len(captions) < len(spellings) or any(captions[len(spellings) :]):
            raise damaged(folder.path(SBU_CAPTIONS), f"a line for each of the {len(spellings)} URLs", len(captions))
        present = set(folder.listing("sbu_images", "*.jpg").keys)
        downloads = Counter(plain for _, plain in spellings)  # a name that two URLs share could get the wrong caption
        names = {}
        for row, (name, plain) in enumerate(spellings):
            if name in present:
                names[row] = name
            elif plain in present and downloads[plain] == 1:
                names[row] = plain
        if not names:
            raise folder.missing(f"sbu_images/{spellings[0][0] if spellings else '*.jpg'}")
        if len(names) < len(spellings):
            counted = f"{len(names)} of the {len(spellings)} photographs"
            warn(f"SBUDataset: {folder.url}: {counted} were downloaded, and only those are rows.")
        images = Files(folder, "sbu_images", names.values())
        return gather({"image": images, "caption": texts(captions[row] for row in names)})
