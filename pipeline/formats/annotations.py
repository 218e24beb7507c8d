"""Parses annotations that may be damaged or hostile: lines, JSON and XML. Errors name the place."""

from __future__ import annotations

import codecs
import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from json import JSONDecodeError, detect_encoding
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from mslaunch.pipeline.errors import DataError

MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, EOFError, RecursionError, struct.error, zlib.error)
BOM = b"\xef\xbb\xbf"
_JSON_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")
# Python's `json` writes these words, which are not JSON. Strings are matched too, so that their text is kept.
_STRING_OR_NAN = re.compile(rb'("[^"\\]*(?:\\.[^"\\]*)*")|NaN|-?Infinity')
_XML_DECLARATION = re.compile(r"\s*<\?xml\s[^>]*>")
_XML_ENCODING = re.compile(rb"""\s*<\?xml\s[^>]*encoding\s*=\s*["']([^"'>]*)""")
_CHINESE = re.compile("[\u4e00-\u9fff]")

Row = TypeVar("Row")


class Unsupported(ValueError):
    """A file that is whole, but of a kind that is not read. `parsing` puts the file's name before the message."""


def damaged(place: str, expected: str, found: Any) -> DataError:
    found = f"no {found}" if isinstance(found, KeyError) else found
    return DataError(f"{place} is damaged. Expected {expected}; found: {found!s:.200}. Fix it or download it again.")


def not_utf8(place: str) -> DataError:
    return DataError(f"{place} is not UTF-8 text. Save it as UTF-8.")


@contextmanager
def parsing(place: str, expected: str) -> Iterator[None]:
    """Turn any error from parsing a file into a `DataError` that names the file and what was expected."""
    try:
        yield
    except DataError:
        raise
    except Unsupported as error:
        raise DataError(f"{place} {error}") from None
    except UnicodeDecodeError:
        raise not_utf8(place) from None
    except JSONDecodeError as error:
        raise damaged(f"{place}, line {error.lineno}", expected, error) from None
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


class JsonFile:
    """A JSON file whose errors name a line. A `part` is a `msgspec.Raw` from this file: a view of its bytes."""

    def __init__(self, url: str, data: bytes) -> None:
        self.url, self._data = url, data

    @property
    def _whole(self) -> memoryview:
        return memoryview(self._data)[len(BOM) if self._data.startswith(BOM) else 0 :]

    def load(self, expected: str, shape: Any, part: Any = None) -> Any:
        """`shape` is a type, such as a `msgspec.Struct`. Fields that it lacks are skipped without being built."""
        import msgspec

        is_whole = part is None
        part = self._whole if is_whole else part
        try:
            return msgspec.json.decode(part, type=shape, strict=False)
        except msgspec.ValidationError as error:
            raise damaged(self.place(str(error).partition(" - at `$")[2], part), expected, error) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            byte = re.search(r"\(byte (\d+)\)", str(error))
            if not (is_whole and byte and self._replace_nan(int(byte[1]))):
                raise self._fault(expected, error, part, int(byte[1]) if byte else None) from None
        return self.load(expected, shape)

    def _replace_nan(self, offset: int) -> bool:
        """If parsing stopped at NaN or Infinity, make each of them null. That takes long, so it is not done earlier."""
        if not re.search(rb"NaN|Infinity", self._whole[max(offset - 2, 0) : offset + 10]):
            return False
        before, self._data = self._data, _STRING_OR_NAN.sub(lambda found: found[1] or b"null", self._data)
        return self._data != before

    def _fault(self, expected: str, error: Exception, part: Any, offset: int | None) -> DataError:
        if not detect_encoding(self._data[:4]).startswith("utf-8"):
            return not_utf8(self.url)
        try:
            str(part[:offset], "utf-8")
        except UnicodeDecodeError as bad_text:
            if bad_text.reason != "unexpected end of data":
                return not_utf8(self._line(part, bad_text.start))
        if offset is None and "truncated" in str(error):
            offset = len(part)
        return damaged(self.url if offset is None else self._line(part, offset), expected, error)

    def place(self, path: str = "", part: Any = None) -> str:
        """The file and the line of the value at a path such as `.annotations[3].bbox`, as far as it can be followed."""
        import msgspec

        part = self._whole if part is None else part
        try:
            for key, index in _JSON_STEP.findall(path):
                shape: Any = dict[str, msgspec.Raw] if key else list[msgspec.Raw]
                part = msgspec.json.decode(part, type=shape)[key or int(index)]
        except (msgspec.DecodeError, *MALFORMED):  # the file has a second fault, so the line is unknown
            return self.url
        return self._line(part, 0)

    def _line(self, part: Any, offset: int) -> str:
        # A part is a view of the file, so the difference of their addresses is its offset in the file.
        start, first = (np.frombuffer(each, np.uint8).ctypes.data for each in (part, self._data))
        number = self._data.count(b"\n", 0, start - first + offset) + 1
        return f"{self.url}, line {number}"


def _xml_text(data: bytes) -> tuple[str, str]:
    """The text in the encoding that the file declares, and the doubt about that encoding if there is one.

    expat itself knows few encodings, and none of the Chinese ones.
    """
    declared = _XML_ENCODING.match(data)  # It cannot match after a byte order mark, which then decides.
    name = declared[1].decode("ascii", "replace") if declared else detect_encoding(data)
    try:
        codec = codecs.lookup(name).name
        is_ascii_based = b"<?xml".decode(codec, "replace") == "<?xml"
    except (LookupError, ValueError):
        return data.decode(errors="replace"), f"declares the unknown encoding {name!r}"
    if declared and not is_ascii_based:  # .NET declares UTF-16 in text that is then saved as UTF-8.
        codec = "utf-8"
    if codec in ("gb2312", "gbk"):  # Windows writes the whole of GB 18030 under these names.
        codec = "gb18030"
    try:
        text = data.decode(codec)
    except UnicodeDecodeError:
        doubt = f"declares {name} but is in another encoding" if declared else "is not UTF-8 and declares no encoding"
        return data.decode(codec, "replace"), doubt
    as_utf8 = "" if codec.startswith("utf") else data.decode(errors="replace")
    is_utf8_too = _CHINESE.search(as_utf8) and "\ufffd" not in as_utf8
    return text, f"declares {name} but seems to be UTF-8" if is_utf8_too else ""


def load_xml(url: str, data: bytes, text_tag: str) -> Element:
    """Only the text of `text_tag` must be readable. Labelling tools leave paths in any encoding in the other tags."""

    def refuse(name: str, *_: Any) -> None:
        raise ValueError(f"the entity {name!r}. Entities are refused, as they can read other files or fill the memory")

    parser, tree = expat.ParserCreate(), TreeBuilder()
    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = tree.start, tree.end, tree.data
    parser.EntityDeclHandler = refuse
    text, doubt = _xml_text(data)
    declaration = _XML_DECLARATION.match(text)
    if declaration:
        text = "\n" * declaration[0].count("\n") + text[declaration.end() :]
    try:
        parser.Parse(text, True)
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise damaged(f"{url}, line {parser.CurrentLineNumber}", "plain XML", error) from None
    root = tree.close()
    if doubt and not all((element.text or "").isascii() for element in root.iter(text_tag)):
        raise DataError(
            f"{url} {doubt}, so the text of <{text_tag}> is uncertain. "
            """Start the file with its true encoding, such as <?xml version="1.0" encoding="GBK"?>."""
        )
    return root
