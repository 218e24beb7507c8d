"""Parses annotations that may be damaged or hostile: lines, JSON and XML. Errors name the place."""

import re
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from json import JSONDecodeError
from typing import Any, TypeVar
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from mslaunch.pipeline.errors import DataError

MALFORMED = (ValueError, LookupError, TypeError, ArithmeticError, EOFError, RecursionError, struct.error, zlib.error)
BOM = b"\xef\xbb\xbf"
_JSON_STEP = re.compile(r"\.(\w+)|\[(\d+)\]")

Row = TypeVar("Row")


def damaged(place: str, expected: str, found: Any) -> DataError:
    found = f"no {found}" if isinstance(found, KeyError) else found
    return DataError(f"{place} is damaged. Expected {expected}; found: {found!s:.200}. Mend it or download it again.")


@contextmanager
def parsing(place: str, expected: str) -> Iterator[None]:
    """Turn any error from parsing a file into a `DataError` that names the file and what was expected."""
    try:
        yield
    except DataError:
        raise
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
        self._url, self._data = url, data

    @property
    def _whole(self) -> memoryview:
        return memoryview(self._data)[len(BOM) if self._data.startswith(BOM) else 0 :]

    def load(self, expected: str, shape: Any, part: Any = None) -> Any:
        """`shape` is a type, such as a `msgspec.Struct`. Fields that it lacks are skipped without being built."""
        import msgspec

        part = self._whole if part is None else part
        try:
            return msgspec.json.decode(part, type=shape, strict=False)
        except msgspec.ValidationError as error:
            raise damaged(self.place(str(error).partition(" - at `$")[2], part), expected, error) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise damaged(self._place_of_fault(str(error), part), expected, error) from None

    def _place_of_fault(self, message: str, part: Any) -> str:
        byte = re.search(r"\(byte (\d+)\)", message)
        if byte:
            return self._line(part, int(byte[1]))
        try:
            str(part, "utf-8")
        except UnicodeDecodeError as error:
            return self._line(part, error.start)
        return self._line(part, len(part)) if "truncated" in message else self._url

    def place(self, path: str = "", part: Any = None) -> str:
        """The file and the line of the value at a path such as `.annotations[3].bbox`, as far as it can be followed."""
        import msgspec

        part = self._whole if part is None else part
        try:
            for key, index in _JSON_STEP.findall(path):
                shape: Any = dict[str, msgspec.Raw] if key else list[msgspec.Raw]
                part = msgspec.json.decode(part, type=shape)[key or int(index)]
        except (msgspec.DecodeError, *MALFORMED):  # the file has a second fault, so the line is unknown
            return self._url
        return self._line(part, 0)

    def _line(self, part: Any, offset: int) -> str:
        # A part is a view of the file, so the difference of their addresses is its offset in the file.
        start, first = (np.frombuffer(each, np.uint8).ctypes.data for each in (part, self._data))
        number = self._data.count(b"\n", 0, start - first + offset) + 1
        return f"{self._url}, line {number}"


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
