"""Parses annotations that may be damaged or hostile: lines, JSON, XML and MATLAB files. Errors name the place."""

import io
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from mslaunch.extras import require
from mslaunch.pipeline.errors import DataError

MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, EOFError, RecursionError, struct.error, zlib.error)
BOM = b"\xef\xbb\xbf"
MOST_MAT_BYTES = 64 << 20
MAT_HEADER_BYTES = 128
MAT_COMPRESSED = 15

Row = TypeVar("Row")


def damaged(place: str, expected: str, found: Any) -> DataError:
    found = f"no {found}" if isinstance(found, KeyError) else found
    return DataError(f"{place} is damaged. Expected {expected}; found: {found!s:.200}. Mend it or download it again.")


@contextmanager
def parsing(place: str, expected: str) -> Iterator[None]:
    """Blame a file for what goes wrong while its contents are picked apart."""
    try:
        yield
    except DataError:
        raise
    except MALFORMED as error:
        raise damaged(place, expected, error) from None


def parse_lines(
    url: str, lines: Iterable[tuple[int, str]], expected: str, parse: Callable[[str], Row]
) -> Iterator[Row]:
    """`parse` of each numbered line that is not blank."""
    for number, line in lines:
        if not line.isspace():
            try:
                yield parse(line)
            except MALFORMED:
                raise damaged(f"{url}, line {number}", expected, repr(line)) from None


def load_json(url: str, data: bytes, expected: str, shape: Any = Any) -> Any:
    """`shape` is a type, such as a `msgspec.Struct`. Fields that it lacks are skipped without being built."""
    import msgspec

    start = len(BOM) if data.startswith(BOM) else 0
    try:
        return msgspec.json.decode(memoryview(data)[start:], type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise damaged(url, expected, error) from None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        byte = re.search(r"\(byte (\d+)\)", str(error))
        line = data.count(b"\n", 0, start + int(byte[1]) if byte else len(data)) + 1
        raise damaged(f"{url}, line {line}" if byte or "truncated" in str(error) else url, expected, error) from None


def load_xml(url: str, data: bytes) -> Element:
    def refuse(name: str, *_: Any) -> None:
        raise ValueError(f"the entity {name!r}. Entities are refused, as they can read other files or fill the memory")

    parser, tree = expat.ParserCreate(), TreeBuilder()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = tree.start, tree.end, tree.data
    parser.EntityDeclHandler = refuse
    try:
        parser.Parse(data, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise damaged(f"{url}, line {parser.CurrentLineNumber}", "plain XML", error) from None
    return tree.close()


def load_mat(data: bytes, most_bytes: int = MOST_MAT_BYTES) -> dict[str, Any]:
    """Use within `parsing`. SciPy would inflate without a limit, so it is given the file inflated."""
    matlab = require("scipy.io.matlab", "mat")
    plain, view, at = io.BytesIO(), memoryview(data), MAT_HEADER_BYTES
    plain.write(view[:at])
    tag = struct.Struct({b"IM": "<II", b"MI": ">II"}.get(data[at - 2 : at], "x"))
    if tag.size == 1:
        raise ValueError("no MATLAB 5 header")
    while at < len(data):
        kind, size = tag.unpack_from(data, at)
        element = view[at : at + tag.size + size]
        if kind == MAT_COMPRESSED:
            plain.write(zlib.decompressobj().decompress(element[tag.size :], max(1, most_bytes + 1 - plain.tell())))
        else:
            plain.write(element)
        if plain.tell() > most_bytes:
            raise ValueError(f"more than the limit of {most_bytes} bytes when unpacked")
        at += tag.size + size
    try:
        return matlab.loadmat(plain)
    except (matlab.MatReadError, OSError, NotImplementedError, MemoryError) as error:
        raise ValueError(error) from None
