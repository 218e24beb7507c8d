"""Images with captions: Flickr and SBU."""

from typing import Any

from mslaunch.pipeline.engine.source import Source
from mslaunch.pipeline.loader import Loader
from mslaunch.pipeline.sources.formats import damaged
from mslaunch.pipeline.sources.gathered import Files, Groups, gather, texts
from mslaunch.pipeline.sources.layout import Folder
from mslaunch.pipeline.sources.signatures import WholeImages

SBU_URLS = "SBU_captioned_photo_dataset_urls.txt"
SBU_CAPTIONS = "SBU_captioned_photo_dataset_captions.txt"


def _flickr_caption(line: str) -> tuple[str, str]:
    key, caption = line.split("\t", 1)
    return key[: key.rindex("#")], caption


class FlickrDataset(Loader):
    """`image` and `annotation`, its captions."""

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
        arguments = dict(locals())
        folder, (home, file) = Folder("FlickrDataset", dataset_dir), Folder.around("FlickrDataset", annotation_file)
        captions: dict[str, list[str]] = {}
        for name, caption in home.rows(file, "file#number, a tab and a caption", _flickr_caption):
            captions.setdefault(name, []).append(caption)
        first = min(captions, default="*.jpg")
        names = sorted(captions.keys() & folder.listing("", first).keys)
        if not names:
            raise folder.missing(first)
        if absent := captions.keys() - names:  # Flickr8k has captions for one image that it lacks
            folder.warn(f"left out {len(absent)} captioned images that are not there, such as {min(absent)}")
        annotations = Groups([text for name in names for text in captions[name]], [len(captions[n]) for n in names])
        super().__init__(gather({"image": Files(folder, "", names), "annotation": annotations}), arguments)


def _sbu_name(url: str) -> str:
    return "m_" + url.strip().split("/", 3)[3].replace("/", "_")


class SBUDataset(WholeImages):
    """`image` and `caption`. Users fetch the images one by one, and those that could not be had are left out."""

    def _open(self, folder: Folder, usage: str) -> Source:
        names = list(folder.rows(SBU_URLS, "a photograph's URL", _sbu_name))
        captions = [caption.rstrip() for _, caption in folder.lines(SBU_CAPTIONS, keep_empty=True)]
        if len(captions) < len(names) or any(captions[len(names) :]):
            raise damaged(folder.path(SBU_CAPTIONS), f"a line for each of the {len(names)} URLs", len(captions))
        present = set(folder.listing("sbu_images", "m_*.jpg").keys)
        if not (rows := [row for row, name in enumerate(names) if name in present]):
            raise folder.missing("sbu_images/m_*.jpg")
        images = Files(folder, "sbu_images", (names[row] for row in rows))
        return gather({"image": images, "caption": texts(captions[row] for row in rows)})
