"""Other formats, each as a schema and a stream of rows. Fields and values are those of MindSpore's converters."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mslaunch.backports import strict_zip
from mslaunch.pipeline.errors import DataError, warn
from mslaunch.pipeline.formats.folders import MissingFolder, has_junk, is_junk, list_folder
from mslaunch.pipeline.formats.lines import bad_line, read_lines
from mslaunch.pipeline.formats.mindrecord.header import MOST_HEADER_SIZE, MOST_PAGE_SIZE
from mslaunch.pipeline.formats.mindrecord.reader import as_dicts
from mslaunch.pipeline.formats.mindrecord.records import Records
from mslaunch.pipeline.formats.mindrecord.save import Row, batched
from mslaunch.pipeline.formats.mindrecord.writer import LEAST_HEADER_SIZE, LEAST_PAGE_SIZE, FileWriter
from mslaunch.pipeline.loaders.images import cifar, mnist
from mslaunch.pipeline.loaders.manifest import IMAGE_STARTS, IMAGE_SUFFIXES
from mslaunch.storage.files import span_reader
from mslaunch.storage.snapshots.snapshot import Snapshot

BUCKET_PAGE_SIZE = 8 << 20
HEADER_BYTES_PER_GROUP = 500
FILES_AT_ONCE = 64
LABEL_LINE = re.compile(r"""\s*["']?(.+?)["']?[\s,;:|]+["']?(-?[0-9]{1,9})["']?(?:[\s,;|].*)?""")
THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[, \xa0\u202f][0-9]{3}\b")


@dataclass(frozen=True)
class Conversion:
    """What goes into one set of files. `size` and `largest`, in bytes, are estimates that err upwards."""

    desc: str
    schema: dict[str, Any]
    rows: Iterable[Row]
    count: int
    size: int
    largest: Callable[[], int]  # a function, since finding the largest row may mean reading the source
    index: Sequence[str] = ()
    suffix: str = ""
    files: Sequence[dict[str, Any]] = ()  # facts about each source file, for `inspect`

    def sizes_for_a_bucket(self, shards: int, name: str) -> tuple[int, int]:
        """The smallest header and page sizes that fit. In a bucket, unlike on disk, padding takes real space."""
        size = (self.size + self.count * (32 + sum(len(name) + 16 for name in self.schema))) // shards
        wanted = max(min(size, BUCKET_PAGE_SIZE), 2 * self.largest() + 4096, LEAST_PAGE_SIZE)
        page = min(1 << (wanted - 1).bit_length(), MOST_PAGE_SIZE)
        groups = 2 * min(size * shards // page, 4 * size // page) + 4  # a shard may get more than its share
        addresses = shards * (6 * len(name) + 16)  # JSON may write a character as six
        header = HEADER_BYTES_PER_GROUP * groups + addresses + 2 * len(repr((self.schema, self.desc)))
        return min((header // LEAST_HEADER_SIZE + 1) * LEAST_HEADER_SIZE, MOST_HEADER_SIZE), page

    def write(self, writer: FileWriter, progress: Callable[[int], object] = lambda rows: None) -> None:
        with writer:
            writer.add_schema(self.schema, self.desc)
            if self.index:
                writer.add_index(list(self.index))
            for batch in batched(self.rows):
                writer.write_raw_data(batch)
                progress(len(batch))


def _encoded(images: np.ndarray, labels: Mapping[str, np.ndarray], desc: str, suffix: str) -> Conversion:
    from mslaunch.pipeline.base.image_libraries import cv2  # slow to load, and most conversions do not need it

    def rows() -> Iterator[Row]:
        for at, image in enumerate(images):
            jpeg = cv2.imencode(".jpeg", np.ascontiguousarray(image[..., ::-1]))[1]
            yield {"data": jpeg.tobytes(), **{name: int(values[at]) for name, values in labels.items()}}

    schema = {"data": {"type": "bytes"}, **{name: {"type": "int64"} for name in labels}}
    each = images[0].nbytes + 1024
    return Conversion(desc, schema, rows(), len(images), each * len(images), lambda: each, suffix=suffix)


def from_cifar(who: str, folder: Any, kind: cifar.Cifar) -> Iterator[Conversion]:
    for usage, suffix in (("train", ""), ("test", "_test")):
        columns = cifar.read_cifar(who, folder, usage, kind)
        images = columns.pop("image")
        yield _encoded(images, {"id": np.arange(len(images)), **columns}, f"img_{usage}", suffix)


def from_mnist(who: str, folder: Any) -> Iterator[Conversion]:
    for usage in ("train", "test"):
        columns = mnist.read_mnist(who, folder, usage)
        yield _encoded(columns.pop("image"), columns, "mnist_schema", f"_{usage}.mindrecord")


def read_label_map(url: str, encoding: str) -> dict[str, int]:
    labels: dict[str, int] = {}
    for number, line in read_lines(url, encoding):
        if not line.strip(' \t,;|"'):
            continue
        found = LABEL_LINE.fullmatch(line[:1000])
        if not found:
            advice = "Remove any title, header or note."
            raise bad_line(url, number, f"expected a folder's name and a whole number, found {line!r:.80}. {advice}")
        if THOUSANDS.match(line, found.start(2)):
            advice = "Write it without a separator, and remove any count after it."
            raise bad_line(url, number, f"the label in {line!r:.80} may have a thousands separator. {advice}")
        if labels.setdefault(found[1], int(found[2])) != int(found[2]):
            raise bad_line(url, number, f"{found[1]!r} has the label {labels[found[1]]} already. Keep one of the two.")
    if not labels:
        raise DataError(f"{url} is empty. Expected lines such as 'n01440764 0'.")
    return labels


def _images_among(listed: Snapshot, places: list[int]) -> set[int]:
    """Which of these files are images. One without an image suffix is recognised by its first bytes."""
    named = {at for at in places if listed.keys[at].lower().endswith(IMAGE_SUFFIXES)}
    others = [at for at in places if at not in named and listed.size(at) >= 4]
    starts = span_reader.read([span._replace(length=4) for span in listed.spans(others)])
    return named | {at for at, start in strict_zip(others, starts) if bytes(start).startswith(IMAGE_STARTS)}


def from_images(who: str, image_dir: Any, labels: Mapping[str, int] | None) -> Conversion:
    """Without `labels`, classes are numbered as `ImageFolderDataset` numbers them."""
    listed = list_folder(who, image_dir)
    classes = sorted((name for name in listed.folders if "/" not in name and not is_junk(name)), key=os.fsencode)
    labels = labels or {name: number for number, name in enumerate(classes)}
    absent = sorted(labels.keys() - listed.folders)
    if absent:
        raise MissingFolder(
            f"{who}: {listed.url} lacks the folders of {len(absent)} labels, such as {absent[:3]}. "
            f"It has {classes[:3]}. Add the folders, or remove their lines."
        )
    keys = {at: key for at, key in enumerate(listed.keys) if "/" in key and not has_junk(key)}
    images = _images_among(listed, list(keys))
    found: dict[str, list[int]] = {name: [] for name in labels}
    skipped = []
    for at, key in keys.items():
        folder = key.rpartition("/")[0]
        if at in images and folder in found:
            found[folder].append(at)
        elif at in images and key.partition("/")[0] in found:
            raise DataError(
                f"{who}: {listed.url}/{key} is in a folder inside a class folder. Move it up, or give the folder that "
                "holds one folder of images for each class."
            )
        else:
            skipped.append(key)
    files = [(at, labels[name]) for name, own in found.items() for at in own]
    if not files:
        raise DataError(f"{who}: {listed.url} has no images in folders such as {list(labels)[:3]}.")
    empty = [name for name, own in found.items() if not own]
    if empty:
        warn(f"{who}: {len(empty)} classes have no images in {listed.url}, such as {empty[0]!r}.")
    if skipped:
        warn(f"{who}: left out {len(skipped)} files that are not images or have no label, such as {skipped[0]!r}.")

    def rows() -> Iterator[Row]:
        for start in range(0, len(files), FILES_AT_ONCE):
            chunk = files[start : start + FILES_AT_ONCE]
            for (at, label), image in strict_zip(chunk, span_reader.read(listed.spans(at for at, _ in chunk))):
                if not image:
                    raise DataError(f"{who}: {listed.url}/{listed.keys[at]} is empty. Replace or remove it.")
                yield {"file_name": os.path.join(image_dir, listed.keys[at]), "label": label, "image": image}

    sizes = [listed.size(at) + len(listed.url) + 256 for at, _ in files]
    schema = {"file_name": {"type": "string"}, "label": {"type": "int32"}, "image": {"type": "bytes"}}
    index = ("label", "file_name")
    return Conversion("imagenet_schema", schema, rows(), len(files), sum(sizes), lambda: max(sizes), index)


def from_mindrecord(records: Records) -> Conversion:
    """The rows of MindRecord files. Writing them again adds checksums and removes padding."""
    header, names = records.shards[0].header, list(records.fields)
    rows = (row for batch in records.batches() for row in as_dicts(records, names, batch))
    schema = {name: field.declaration for name, field in records.fields.items()}
    facts = [
        {
            "url": shard.url,
            "rows": shard.header.rows,
            "size": shard.file.size,
            "padding": shard.file.size - sum(group.raw_size + group.blob_size for group in shard.header.groups),
            "version": shard.header.version,
            "checksums": bool(shard.header.checksums),
        }
        for shard in records.shards
    ]
    size = 2 * records.size
    return Conversion(header.desc, schema, rows, len(records), size, records.largest, header.index_fields, files=facts)
