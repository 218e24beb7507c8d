"""Which files a `dataset_files` argument means."""

import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from mslaunch.pipeline.errors import PipelineWarning
from mslaunch.pipeline.formats import folders
from mslaunch.pipeline.formats.mindrecord.errors import MindRecordException
from mslaunch.pipeline.formats.mindrecord.shard_reader import NotMindRecord, Shard
from mslaunch.storage.base import urls
from mslaunch.storage.errors import IsFolder
from mslaunch.storage.files import operations

THREADS = 16
T = TypeVar("T")
R = TypeVar("R")


def map_concurrently(work: Callable[[T], R], items: Sequence[T], remote: bool) -> list[R]:
    """Map `work` over `items`, on threads if they are `remote`, so that their requests overlap."""
    if len(items) < 2 or not remote:
        return list(map(work, items))
    with ThreadPoolExecutor(THREADS, "mslaunch-records") as pool:
        return list(pool.map(work, items))


def find_shards(who: str, dataset_files: Any) -> list[Shard]:
    """Open the files. As in MindSpore, one name means the whole set of that file, and a list means only its files."""
    given, alone = folders.as_list(who, dataset_files), not isinstance(dataset_files, (list, tuple))
    shards = []
    for url, shard in zip(given, _open_all(given, _if_a_file), strict=True):
        if shard is None:
            shards += _matching(who, url)
        else:
            shards += _with_siblings(shard) if alone else [shard]
    _check_they_belong_together(shards)
    return shards


def _open_all(names: Sequence[str], opener: Callable[[str], R]) -> list[R]:
    return map_concurrently(opener, names, not all(map(urls.is_local, names)))


def _if_a_file(url: str) -> Shard | None:
    try:
        return Shard(url)
    except (FileNotFoundError, IsFolder):
        return None


def _set_of(shard: Shard) -> tuple[str, tuple[str, ...]]:
    return shard.folder, shard.header.addresses


def _with_siblings(first: Shard) -> list[Shard]:
    header = first.header
    if len(header.addresses) < 2:
        return [first]
    names = [f"{first.folder}/{name}" for name in header.addresses]
    if first.url in names:
        found = _open_all(names, lambda url: first if url == first.url else _if_a_file(url))
        if all(found):
            return [shard for shard in found if shard]
    # Renamed files still say which set they belong to, and their place in it.
    neighbours = [url for url in folders.expand("MindRecord", first.folder or "/") if not url.endswith(".db")]
    members = [each for each in _open_all(neighbours, _if_mindrecord) if each and _set_of(each) == _set_of(first)]
    places = sorted(member.header.shard_id for member in members)
    if places != list(range(len(names))):
        raise _incomplete(first, places)
    return sorted(members, key=lambda member: member.header.shard_id)


def _incomplete(shard: Shard, places: Sequence[int]) -> MindRecordException:
    addresses = shard.header.addresses
    missing = [name for place, name in enumerate(addresses) if place not in places]
    problem = f"{len(missing)} are missing, such as {missing[0]!r}" if missing else "some are there twice, renamed"
    return MindRecordException(
        f"{shard.url} is one of a set of {len(addresses)} files, of which {problem}. "
        "Put the whole set in one folder, or give a list of files to read only those."
    )


def _if_mindrecord(url: str) -> Shard | None:
    try:
        return Shard(url)
    except NotMindRecord:
        if "mindrecord" in url.rpartition("/")[2].lower() or operations.file_entry(f"{url}.db"):
            raise
        return None


def _matching(who: str, pattern: str) -> list[Shard]:
    names = [url for url in folders.expand(who, pattern) if not url.endswith(".db")]
    opened = _open_all(names, _if_mindrecord)
    shards = [shard for shard in opened if shard]
    if not shards:
        raise NotMindRecord(f"{who}: there is no MindRecord file in or matching {pattern}; found {names[:3]}.")
    others = [url for url, shard in zip(names, opened, strict=True) if not shard]
    if others:
        message = f"{who}: skipped {len(others)} files that are not MindRecord, such as {others[0]}."
        warnings.warn(message, PipelineWarning, stacklevel=4)
    sets: dict[Any, list[Shard]] = {}
    for shard in shards:
        sets.setdefault(_set_of(shard), []).append(shard)
    for members in sets.values():
        if len({member.header.shard_id for member in members}) < len(members[0].header.addresses):
            _with_siblings(members[0])  # a glob may pick part of a set, but not of one that was never finished
    return shards


def _check_they_belong_together(shards: Sequence[Shard]) -> None:
    stamps: dict[Any, tuple[int, str]] = {}
    for shard in shards:
        if shard.header.fields != shards[0].header.fields:
            differing = sorted({field.name for field in set(shard.header.fields) ^ set(shards[0].header.fields)})
            raise MindRecordException(
                f"{shard.url} and {shards[0].url} differ in the fields {differing}. Read them as two datasets."
            )
        if shard.header.checksums and shard.name in shard.header.addresses:
            stamp, url = stamps.setdefault(_set_of(shard), (shard.header.checksums.stamp, shard.url))
            if stamp != shard.header.checksums.stamp:
                raise MindRecordException(
                    f"{shard.url} and {url} come from different writings of one set. Write or copy the whole set again."
                )
