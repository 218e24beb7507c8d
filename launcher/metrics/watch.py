"""Notices in a rank's output, as it is written, the exception that ends it and a loss that turns NaN."""

from __future__ import annotations

import math
import re
import threading
import time
from collections.abc import Callable, Mapping
from importlib.util import find_spec

from mslaunch.launcher.metrics.lines import LONGEST_LINE, LineReader, Patterns, Reading, not_finite_words
from mslaunch.launcher.metrics.names import goal_of, is_loss
from mslaunch.launcher.records.documents import ScriptError
from mslaunch.launcher.records.failures import ErrorFinder, likeliest_first

_NOT_FINITE = re.compile(r"(?<![a-z])(?:nan|inf|infinity)(?![a-z])", re.IGNORECASE)


class LogWatch:
    """`warn` is called once, for the first loss on this node that is not finite."""

    def __init__(self, patterns: Mapping[str, str], warn: Callable[[str], None]) -> None:
        # Where a node's image lacks `regex`, the job still runs, and only the usual formats are watched.
        self._patterns = {name: pattern for name, pattern in patterns.items() if is_loss(name) and find_spec("regex")}
        self._warn, self._warned = warn, False
        self._finders: list[ErrorFinder] = []
        self._lock = threading.Lock()

    def follow(self, rank: int) -> Callable[[list[str]], None]:
        """Return the function to call with the lines of one pipe or log file."""
        finder = ErrorFinder(rank)
        reader = LineReader(Patterns(self._patterns, lambda _: None))  # `mslaunch metrics` reports a faulty pattern.
        self._finders.append(finder)

        def see(lines: list[str]) -> None:
            now = time.time()
            for line in lines:
                before = finder.error
                # Reading a line's metrics is slow beside logging it, so it is done only where they could matter.
                may_be_nan = not self._warned and _NOT_FINITE.search(line, 0, LONGEST_LINE)
                if not line.startswith("    ") and (may_be_nan or (before and not before.went_on)):
                    reading = reader.read(line)
                    self._check(reading, rank)
                    if any(map(goal_of, reading.values)):
                        finder.training_went_on()
                finder.feed(line, now)

        return see

    def errors(self) -> list[ScriptError]:
        """The likeliest cause in each rank that has printed an exception."""
        found = likeliest_first([finder.error for finder in self._finders if finder.error])
        return list({error.rank: error for error in reversed(found)}.values())

    def _check(self, reading: Reading, rank: int) -> None:
        for name, value in reading.values.items():
            with self._lock:
                if is_loss(name) and not math.isfinite(value) and not self._warned:
                    self._warned = True
                    self._warn(not_finite_words(name, value, reading.epoch, reading.step, rank))
