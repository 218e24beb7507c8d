"""A snapshot's bytes, laid out to be memory-mapped and used in place.

    MAGIC | "key NUL etag NUL" for each file | padding | record offsets | sizes | JSON footer | the footer's offset

Numbers are little-endian 64-bit. The footer holds the version, the URL, the folders and where each section starts.
"""

from __future__ import annotations

import json
import mmap
from array import array
from collections.abc import Iterable, Sequence
from itertools import accumulate, islice
from typing import IO, Any, NamedTuple

from mslaunch.storage.errors import StorageError

MAGIC = b"mslaunch snapshot\n"
VERSION = 1
UNKNOWN_SIZE = -1


class Table(NamedTuple):
    data: bytes | mmap.mmap
    url: str
    offsets: Sequence[int]
    sizes: Sequence[int]
    folders: list[str]


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def decode(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def write(file: IO[bytes], url: str, entries: Iterable[Sequence[Any]]) -> None:
    """`entries` start with key, size and ETag, in the byte order of their keys. A folder's key ends in a slash."""
    offsets, sizes, folders = array("q", [file.write(MAGIC)]), array("q"), {""}
    remaining = iter(entries)
    while batch := list(islice(remaining, 4096)):
        for folder in {entry[0].rpartition("/")[0] for entry in batch}:
            while folder not in folders:
                folders.add(folder)
                folder = folder.rpartition("/")[0]
        files = [entry for entry in batch if entry[0] and entry[0][-1] != "/"]
        records = [encode(f"{entry[0]}\0{entry[2]}\0") for entry in files]
        offsets.extend(accumulate(map(len, records), initial=offsets.pop()))
        sizes.extend([entry[1] for entry in files])
        file.write(b"".join(records))
    start = offsets[-1] + file.write(bytes(-offsets[-1] % 8))
    end = start + file.write(offsets) + file.write(sizes)
    footer = {"version": VERSION, "url": url, "files": len(sizes), "offsets": start}
    file.write(json.dumps({**footer, "folders": sorted(folders - {""}, key=encode)}).encode())
    file.write(end.to_bytes(8, "little"))
    file.flush()


def read(data: bytes | mmap.mmap, name: str) -> Table:
    try:
        if data[: len(MAGIC)] != MAGIC:
            raise ValueError
        end = int.from_bytes(data[-8:], "little")
        footer = json.loads(data[end:-8])
        if footer["version"] != VERSION:
            raise StorageError(f"{name} is a version {footer['version']} snapshot. Upgrade mslaunch to read it.")
        numbers, count = memoryview(data)[footer["offsets"] : end].cast("q"), footer["files"]
        if len(numbers) != 2 * count + 1:
            raise ValueError
        return Table(data, footer["url"], numbers[: count + 1], numbers[count + 1 :], footer["folders"])
    except (ValueError, KeyError, TypeError):
        raise StorageError(f"{name} is not a snapshot, or is cut short. Submit the job again.") from None
