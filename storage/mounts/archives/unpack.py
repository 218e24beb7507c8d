"""Unpacks an archive into the cache, once for the node, and links its files into a folder.

Each member is a cache entry, and a manifest lists them. No symbolic link is ever made, so no path can lead outside.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import posixpath
import shutil
from pathlib import Path
from typing import IO, Optional

from mslaunch.storage.base.settings import format_size
from mslaunch.storage.base.spans import IN_CACHE, Span
from mslaunch.storage.cache.directory import DISK_BLOCK, Cache, entry_name, on_disk
from mslaunch.storage.errors import BadSetting, Corrupt, Refused, StorageError, WontFit
from mslaunch.storage.mounts.archives import odd_names
from mslaunch.storage.mounts.archives.members import DAMAGE, Member, WrongEncoding, members
from mslaunch.storage.mounts.sources import source_of
from mslaunch.storage.snapshots.file_format import encode
from mslaunch.storage.snapshots.snapshot import Snapshot

MOST_MEMBERS = 20_000_000
MOST_GROWTH, GROWTH_ALLOWANCE = 200, 256 * 10**6  # the unpacked size may be this many times the packed, plus this
LONGEST_PATH, LONGEST_NAME, DEEPEST, LONGEST_LINK_CHAIN = 1024, 255, 100, 40

log = logging.getLogger("mslaunch.storage")

Manifest = dict[str, Optional[tuple[int, int]]]  # a file's member number and size; None for a folder


def unpack(cache: Cache, archive: Span, private: Path, folder: Path, encoding: str | None) -> Snapshot:
    """Fill `folder` and return its snapshot. `private` is for files that are needed on the way."""
    source = source_of(archive.url)
    identity = source.identity(archive)
    name = entry_name(identity, "manifest-v1", encoding or "")
    with cache.locks.hold(name, f"the unpacking of {archive.url}"):
        manifest = _recall(cache, name)
        if manifest is None or not _link_all(cache, identity, manifest, folder):
            shutil.rmtree(folder, ignore_errors=True)
            pins = private / "members"  # a link keeps each from eviction until all are there
            pins.mkdir()
            try:
                with source.as_file(archive, private / "archive", cache) as path, open(path, "rb") as file:
                    manifest = _Unpacker(cache, archive.url, identity, pins, os.path.getsize(path)).run(file, encoding)
            except WontFit:
                raise _wont_fit(cache, archive.url) from None
            if not _link_all(cache, identity, manifest, folder):
                raise StorageError(
                    f"The cache at {cache.folder} was changed while {archive.url} was unpacked. Try again."
                )
            shutil.rmtree(pins)
            text = json.dumps(manifest).encode()
            with contextlib.suppress(WontFit), cache.writing(name, len(text)) as entry:
                entry.write(text)
    for key in (key for key, member in manifest.items() if not member):
        os.chmod(folder / key, 0o555)
    odd = odd_names(archive.url, manifest)
    if odd:
        log.warning(odd)
    rows = [(key, member[1], IN_CACHE) if member else (f"{key}/", 0, "") for key, member in manifest.items() if key]
    return Snapshot.of(str(folder), sorted(rows, key=lambda row: encode(row[0])))


def _recall(cache: Cache, name: str) -> Manifest | None:
    with contextlib.suppress(FileNotFoundError):
        size = os.path.getsize(cache.path(name))
        return json.loads(cache.read(name, size, range(size)) or "null")
    return None


def _link_all(cache: Cache, identity: str, manifest: Manifest, folder: Path) -> bool:
    for key, member in manifest.items():  # a folder comes before what is in it
        if not member:
            os.mkdir(f"{folder}/{key}")
        elif not cache.link(entry_name(identity, "member", "", member[0]), member[1], f"{folder}/{key}"):
            return False
    return True


def _wont_fit(cache: Cache, url: str) -> WontFit:
    return WontFit(
        f"{url} and its unpacked files do not fit the cache at {cache.folder}, whose limit is "
        f"{format_size(cache.limit)}. Raise MSLAUNCH_CACHE_SIZE, or store the files unpacked, to be read on demand."
    )


class _Unpacker:
    def __init__(self, cache: Cache, url: str, identity: str, pins: Path, packed_size: int) -> None:
        self._cache, self._url, self._identity, self._pins = cache, url, identity, pins
        self._allowed = MOST_GROWTH * packed_size + GROWTH_ALLOWANCE
        self._manifest: Manifest = {"": None}
        self._links: dict[str, str] = {}
        self._size = self._room = 0

    def run(self, file: IO[bytes], encoding: str | None) -> Manifest:
        log.info(f"Unpacking {self._url}")
        try:
            for number, member in enumerate(members(file, encoding)):
                self._add(number, member)
        except WrongEncoding as error:
            raise BadSetting(f"In {self._url}, {error}") from None
        except (*DAMAGE, OSError) as error:
            if isinstance(error, StorageError) or getattr(error, "errno", None):  # not a decompressor's complaint
                raise
            reason = " ".join(str(error).split())
            raise Corrupt(
                f"{self._url} is not a whole zip or tar file that can be read ({reason}). Copy or upload it again."
            ) from None
        for key in self._links:
            self._manifest[key] = self._follow(key)
        if len(self._manifest) == 1:
            raise Refused(f"There is nothing in {self._url}.")
        return self._manifest

    def _add(self, number: int, member: Member) -> None:
        if member.kind == "special":
            raise self._refusal(f"{member.name!r} is a device or a pipe")
        key = self._key(member.name)
        self._enter(key, (number, member.size) if member.kind != "folder" else None)
        self._links.pop(key, None)  # of two members with one name the later counts, as with tar
        self._size += member.size
        if max(number, len(self._manifest)) > MOST_MEMBERS:
            raise self._refusal(f"it has over {MOST_MEMBERS:,} members")
        if self._size > self._allowed:
            raise self._refusal(f"it grows past {format_size(self._allowed)}, over {MOST_GROWTH} times its size")
        if self._room > self._cache.limit:
            raise _wont_fit(self._cache, self._url)
        if member.kind == "file":
            self._store(number, member)
        elif member.kind == "symlink":
            self._links[key] = posixpath.normpath(posixpath.join(posixpath.dirname(key), member.target))
        elif member.kind == "hardlink":
            target = self._key(member.target)
            if target in self._links or target == key or not self._manifest.get(target):
                self._links[key] = self._links.get(target, target)
            else:
                self._manifest[key] = self._manifest[target]

    def _key(self, name: str) -> str:
        parts = [part for part in name.split("/") if part not in ("", ".")]
        if name.startswith("/") or ".." in parts or "\0" in name:
            raise self._refusal(f"{name!r} leads outside its folder")
        longest = max(map(len, map(encode, parts)), default=0)
        if len(encode(name)) > LONGEST_PATH or longest > LONGEST_NAME or len(parts) > DEEPEST:
            raise self._refusal(f"the path {name[:60]!r}... is too long or too deep")
        return "/".join(parts)

    def _enter(self, key: str, member: tuple[int, int] | None) -> None:
        if key not in self._manifest:
            self._enter(posixpath.dirname(key), None)
            self._room += on_disk(member[1]) if member else DISK_BLOCK
        elif bool(self._manifest[key]) != bool(member):
            raise self._refusal(f"{key!r} is both a folder and a file or link")
        self._manifest[key] = member

    def _store(self, number: int, member: Member) -> None:
        name, pin = entry_name(self._identity, "member", "", number), f"{self._pins}/{number}"
        with self._cache.locks.hold(name, f"a file of {self._url}"):
            if not self._cache.link(name, member.size, pin):
                with member.open() as content, self._cache.writing(name, member.size, pin) as entry:
                    shutil.copyfileobj(content, entry, 1 << 20)
                    if entry.tell() != member.size:
                        raise EOFError(f"{member.name!r} has {entry.tell()} of its {member.size} bytes")

    def _follow(self, key: str) -> tuple[int, int]:
        target = key
        for _ in range(LONGEST_LINK_CHAIN):
            target = self._links.get(target, target)
        member = self._manifest.get(target)
        if target in self._links or not member:
            raise self._refusal(f"{key!r} is a link to {self._links[key]!r}, which is not a file in the archive")
        return member

    def _refusal(self, reason: str) -> Refused:
        return Refused(f"{self._url} is not unpacked: {reason}. If you trust it, use an unpacked copy.")
