"""What is in a zip or tar file, in one form. Damage is an error, never a shorter list."""

from __future__ import annotations

import functools
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Literal, NamedTuple

LARGEST_HEADER = 1 << 20
MOST_PADDING = 64 << 20
UTF8_NAME, ENCRYPTED = 0x800, 0x1
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, NotImplementedError, ValueError)


class WrongEncoding(Exception):
    """A name cannot be read in the encoding that was given. The archive is not damaged."""


class Member(NamedTuple):
    name: str
    kind: Literal["file", "folder", "symlink", "hardlink", "special"]
    size: int
    open: Callable[[], Any]
    target: str = ""


def members(file: IO[bytes], encoding: str | None = None) -> Iterator[Member]:
    """The content decides the format, since downloads are often misnamed. `encoding` is for names that state none."""
    is_zip = file.read(4) in (b"PK\3\4", b"PK\5\6")
    file.seek(0)
    return _zip_members(file, encoding) if is_zip else _tar_members(file, encoding)


def _decode(name: bytes, encoding: str | None) -> str:
    """Without an encoding, a name keeps its bytes, as with unzip."""
    try:
        return name.decode(encoding) if encoding else os.fsdecode(name)
    except UnicodeError:
        raise WrongEncoding(
            f"the name {name!r} is not {encoding}. Set `encoding` to that of the system that made the archive, "
            "such as gbk, big5, cp932 or cp949."
        ) from None


def _zip_members(file: IO[bytes], encoding: str | None) -> Iterator[Member]:
    with zipfile.ZipFile(file) as archive:
        for info in archive.infolist():
            if info.flag_bits & ENCRYPTED:
                raise zipfile.BadZipFile("it has a password")
            is_marked = info.flag_bits & UTF8_NAME
            name = info.filename if is_marked else _decode(info.orig_filename.encode("cp437"), encoding)
            name = name.replace("\\", "/") if info.create_system == 0 else name  # made on Windows
            content = functools.partial(archive.open, info)
            if stat.S_ISLNK(info.external_attr >> 16):
                with content() as link:
                    yield Member(name, "symlink", 0, content, _decode(link.read(4096), None if is_marked else encoding))
            else:
                yield Member(name, "folder" if name.endswith("/") else "file", info.file_size, content)


class _StrictHeader(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:  # tarfile would take a cut or damaged header for the end
            if isinstance(error, tarfile.EOFHeaderError):  # type: ignore[attr-defined]
                raise
            raise tarfile.ReadError(f"{error} at offset {archive.offset}") from None

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.type in b"xXgLK" and self.size > LARGEST_HEADER:  # tarfile would read it into memory
            raise tarfile.ReadError(f"a header of {self.size} bytes")
        return super()._proc_member(archive)  # type: ignore[misc]


def _tar_members(file: IO[bytes], encoding: str | None) -> Iterator[Member]:
    with tarfile.open(fileobj=file, tarinfo=_StrictHeader) as archive:
        while archive.offset and (info := archive.next()):  # on an empty one, Python 3.10 would seek to -1
            archive.members.clear()  # type: ignore[attr-defined]
            kinds = {"file": info.isreg(), "folder": info.isdir(), "symlink": info.issym(), "hardlink": info.islnk()}
            kind: Any = next((kind for kind, fits in kinds.items() if fits), "special")
            # A pax header states that its names are UTF-8, unless it calls them binary.
            marked = () if info.pax_headers.get("hdrcharset") == "BINARY" else info.pax_headers
            name, target = (
                text if field in marked else _decode(os.fsencode(text), encoding)
                for field, text in (("path", info.name), ("linkpath", info.linkname))
            )
            yield Member(name, kind, info.size, functools.partial(archive.extractfile, info), target)
        # Reading to the end also checks the compressed stream's checksum.
        padding = archive.fileobj.read(MOST_PADDING)
        if len(padding) == MOST_PADDING or padding.strip(b"\0"):
            raise tarfile.ReadError("there is more data after its end")
