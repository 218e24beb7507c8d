"""What a listing tells about a dataset: that it is empty, has junk, or has other classes in `val` than in `train`."""

from __future__ import annotations

import math
import os
import posixpath
from collections.abc import Iterator, Mapping

from mslaunch.launcher.checks.findings import Finding, some_of
from mslaunch.launcher.spec import Input, JobSpec
from mslaunch.pipeline.formats.folders import is_junk
from mslaunch.storage.errors import BadSetting, Corrupt
from mslaunch.storage.files import operations
from mslaunch.storage.mounts.archives import is_archive, odd_names
from mslaunch.storage.snapshots.file_format import encode
from mslaunch.storage.snapshots.snapshot import Snapshot

_HELD_OUT = ("val", "valid", "validation", "eval", "test")
_NO_CLASSES = {"images", "image", "imgs", "img", "labels", "label", "annotations", "masks", "gt"}
_PICTURES = (".jpg", ".jpeg", ".png", ".bmp", ".webp")


def inside_zip(url: str, endpoint: str | None, encoding: str | None) -> Snapshot | None:
    """List a zip file from its index. Returns None for a tar file, which would have to be read whole."""
    from mslaunch.storage.mounts.archives.members import DAMAGE, WrongEncoding, members  # `submit` never needs this.

    with operations.open(url, "rb", endpoint=endpoint) as file:
        if file.read(2) != b"PK":
            return None
        file.seek(0)
        try:
            rows = [(member.name.removeprefix("./"), member.size, "") for member in members(file, encoding)]
        except WrongEncoding as error:
            raise BadSetting(f"In {url}, {error}") from None
        except DAMAGE as error:
            raise Corrupt(f"{url} is not a whole zip file that can be read ({error}). Upload it again.") from None
    return Snapshot.of(url, sorted(rows, key=lambda row: encode(row[0])))


def check_contents(spec: JobSpec, contents: Mapping[str, Snapshot], most_keys: int | None) -> Iterator[Finding]:
    """`contents` maps each input's path to its listing. Only a sample of `most_keys` keys is searched for junk."""
    for item in spec.inputs:
        if item.path in contents and not len(contents[item.path]):
            message = f"Cannot use {item.label!r}: {item.url} has folders, but no files."
            yield Finding("error", "datasets", message, "Check that its upload or download has finished.")
    listings = [(item, contents[item.path]) for item in spec.datasets if len(contents.get(item.path, ()))]
    for item, listed in listings:
        yield from _junk(spec, item, listed, most_keys)
        undecoded = odd_names(item.url, listed.keys) if is_archive(item.url) and not most_keys else ""
        if undecoded:
            yield Finding("warning", "datasets", undecoded)
    yield from _classes(listings)


def _junk(spec: JobSpec, item: Input, listed: Snapshot, most_keys: int | None) -> Iterator[Finding]:
    step = math.ceil(len(listed) / most_keys) if most_keys else 1
    folders = [name for name in listed.folders if is_junk(name.rpartition("/")[2])]
    found = [key for key in (listed.keys[::step] if step > 1 else listed.keys) if is_junk(key.rpartition("/")[2])]
    if len(found) == len(listed):
        message = f"{item.url} holds nothing but hidden or junk files: {some_of(found)}."
        yield Finding("warning", "datasets", message, "Check its `url`.")
        return
    # A junk file at the top, beside the dataset's folders, is harmless: no loader takes it for data.
    found = [key for key in found if "/" in key or not listed.folders]
    names = [name for name in (*(f"{name}/" for name in folders), *found) if not any(map(is_junk, _above(name)))]
    if names:
        effect = "mslaunch's loaders skip them, but code that lists a folder itself does not."
        if spec.engine == "mindspore":
            effect = "MindSpore reads such files as data, and counts such a folder as a class, which shifts the labels."
        examples = f"{some_of(names)}, at least" if step > 1 else some_of(names)
        message = f"{item.url} has hidden or junk entries: {examples}. {effect}"
        yield Finding("warning", "junk", message, "Remove them.")


def _above(name: str) -> list[str]:
    return name.rstrip("/").split("/")[:-1]


def _classes(listings: list[tuple[Input, Snapshot]]) -> Iterator[Finding]:
    """Compare each held-out folder with the `train` beside it in the script's view, which may be another dataset."""
    splits: dict[str, tuple[str, Snapshot, list[str]]] = {}  # The URL, listing and class folders, by path.
    for item, listed in listings:
        for folder in ("", *listed.folders):
            parent, _, name = folder.rpartition("/")
            if (name or posixpath.basename(item.path)) in ("train", *_HELD_OUT) and folder.count("/") < 3:
                part = listed.below(folder) if folder else listed
                splits[posixpath.join(item.path, folder).rstrip("/")] = (f"{item.url}/{folder}".rstrip("/"), part, [])
            split = splits.get(f"{item.path}/{parent}".rstrip("/"))
            if split and name and not is_junk(name):
                split[2].append(name)
    for path, (url, held_out, classes) in splits.items():
        parent, name = posixpath.split(path)
        train_url, train, trained = splits.get(f"{parent}/train", ("", held_out, []))
        if name == "train" or len(trained) < 2 or _NO_CLASSES.intersection(trained) or not _has_pictures(train, 1):
            continue
        if not classes and name != "test" and _has_pictures(held_out, 0):
            message = f"{train_url} has {len(trained):,} class folders, but the images in {url} are in none."
            yield Finding("warning", "classes", message, "If it is read as an image folder, sort them into classes.")
        # If most folders differ, they are not classes but people or scenes, of which each split has its own.
        elif set(classes) != set(trained) and 2 * len(_folded(classes) & _folded(trained)) >= len(classes) > 0:
            yield _different(train_url, trained, url, classes)


def _has_pictures(listed: Snapshot, depth: int) -> bool:
    keys = listed.keys[:: len(listed) // 50 + 1]
    return any(key.count("/") == depth and key.lower().endswith(_PICTURES) for key in keys)


def _folded(names: list[str]) -> set[str]:
    return {name.casefold().strip() for name in names}


def _different(train_url: str, trained: list[str], url: str, classes: list[str]) -> Finding:
    lacking, extra = sorted(set(trained) - set(classes)), sorted(set(classes) - set(trained))
    parts = [f"{verb} {some_of(names)}" for verb, names in (("lacks", lacking), ("adds", extra)) if names]
    message = f"The classes of {url} differ from those of {train_url}: it {' and '.join(parts)}."
    there, here = ({name: n for n, name in enumerate(sorted(names, key=os.fsencode))} for names in (trained, classes))
    moved = next((name for name in here if name in there and there[name] != here[name]), None)
    if moved:
        message += f" So {moved!r} is label {there[moved]} in training and {here[moved]} there."
    return Finding("warning", "classes", message, "Give both the same folders, or pass both one `class_indexing`.")
