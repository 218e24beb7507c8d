"""Random access to the lines of a large text file."""

from __future__ import annotations

import os
from collections.abc import Iterator

import numpy as np

from mslaunch.pipeline.base.checks import check_int, check_type

_CHUNK = 2**22


class LineReader:
    """Lines of a local UTF-8 file, numbered from 1, also by `reader[n]`. Only their offsets are kept in memory."""

    def __init__(self, filename: str | os.PathLike) -> None:
        check_type("LineReader: filename", filename, str, os.PathLike)
        self.filename = os.path.realpath(filename)
        starts, size = [np.zeros(1, np.int64)], 0
        with open(self.filename, "rb") as file:
            while chunk := file.read(_CHUNK):
                starts.append(np.flatnonzero(np.frombuffer(chunk, np.uint8) == ord("\n")) + size + 1)
                size += len(chunk)
        self._starts = np.concatenate(starts)
        if self._starts[-1] < size:
            self._starts = np.append(self._starts, size)

    def __len__(self) -> int:
        return self._starts.size - 1

    def __getitem__(self, line: int) -> str:
        return self.readline(line)

    def __iter__(self) -> Iterator[str]:
        return map(self.readline, range(1, self.len() + 1))

    def len(self) -> int:
        """The number of lines, with a last one that has no line ending."""
        return self.__len__()

    def readline(self, line: int) -> str:
        """The line with this number, counted from 1, without its line ending."""
        check_int("LineReader: line", line, 1, self.len())
        start, stop = self._starts[line - 1 : line + 1].tolist()
        with open(self.filename, "rb", buffering=0) as file:  # a handle for each read is safe in threads and forks
            file.seek(start)
            return file.read(stop - start).decode("utf-8-sig").removesuffix("\n").removesuffix("\r")

    def close(self) -> None:
        """Does nothing, since no file stays open."""
