"""Reads the epoch, the step and the named values in one line of a log."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

from mslaunch.launcher.metrics.names import goal_of, may_be_metric

LONGEST_LINE = 4096
_MOST_NAMES = 256
# A pattern of the job file may take this long on one line, and this long on average.
_MOST_SECONDS, _SECONDS_A_LINE = 1.0, 0.0005

# Every repeat is bounded or cannot overlap its neighbour, so no line makes these expressions slow.
_PAIR = re.compile(
    r"""
    (?<![\w./@-])
    ((?:(?:best|train|training|val|valid|validation|eval|test|avg|average|mean|total|top-?\d|fps[ ]per)[ ]){0,3}
     [^\W\d][\w/@.-]{0,47})
    (['"]?)
    (?:[ ]{0,2}[:=\uff1a]|([ ]is:?))[ \t]{0,8}
    (\[[ ]{0,2}|(?:np\.float\d\d|array|tensor)\(\[?|Tensor\(shape=\[1?\],[ ]dtype=\w{1,9},[ ]value=[ ]{0,2}\[?)?
    ([-+]?(?:(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:e[-+]?\d{1,3})?|nan|inf(?:inity)?))
    (?![a-z\d_]|[.:-]\d|,\d{3}\b|(?(4)(?!)|/\d))
    """,
    re.VERBOSE | re.IGNORECASE,
)
_COUNTER = re.compile(
    r"(?<![a-z_])(?<!per )(?:global_|cur_)?(?:(epoch)|step|iter|iteration|batch)['\"]?[ :=\[]{1,12}"
    r"(\d{1,12})(?![\d.])(?: ?/ {0,8}(\d{1,12}))?"
)
_EVALUATION = re.compile(r"(?<![\w/.])(?:[Vv]al(?:id|idation)?|[Ee]val(?:uation)?|[Tt]est)(?![\w/.])")
# MindSpore's own messages have process ids and line numbers, and no metrics.
_FRAMEWORK_MESSAGE = re.compile(r"\[[A-Z]{4,8}\] [A-Z_]{2,24}\(\d")
_COCO_SUMMARY = re.compile(r"\(AP\) @\[ IoU=0\.50(:0\.95)? +\| area= +all \| maxDets= *\d+ \] = (\d\.\d+)")


class Reading(NamedTuple):
    values: dict[str, float]
    epoch: int | None = None
    step: int | None = None
    steps: int | None = None  # As in "step 3/50".


class Patterns:
    """The job file's `metrics`. One that is too slow is given up, with a warning."""

    def __init__(self, patterns: Mapping[str, str], warn: Callable[[str], object]) -> None:
        self.names, self._warn = frozenset(patterns), warn
        self._seconds_left = dict.fromkeys(patterns, _MOST_SECONDS)
        self._compiled = {}
        if patterns:
            import regex  # Unlike `re`, it can stop a search that takes too long.

            self._compiled = {name: regex.compile(pattern) for name, pattern in patterns.items()}

    def values(self, text: str) -> dict[str, float]:
        values = {}
        for name, seconds in list(self._seconds_left.items()):
            began = time.thread_time()
            try:
                found = self._compiled[name].search(text, timeout=_MOST_SECONDS, concurrent=True)
                if found and found[1]:
                    values[name] = float(found[1].rstrip("%,;"))
            except TimeoutError:
                seconds = -_MOST_SECONDS
            except ValueError:
                self._warn(
                    f"The pattern of the metric {name!r} matched text that is not a number, which is left out. "
                    "Put its group around the number only."
                )
            self._seconds_left[name] = min(_MOST_SECONDS, seconds + _SECONDS_A_LINE) - (time.thread_time() - began)
            if self._seconds_left[name] < 0:
                del self._seconds_left[name]
                self._warn(
                    f"The pattern of the metric {name!r} is too slow, so the rest of the log was not searched for it. "
                    "Start it with fixed text, and put no repeat inside another."
                )
        return values


class LineReader:
    """Reads the lines of one rank or log file, in order."""

    def __init__(self, patterns: Patterns) -> None:
        self._patterns = patterns
        self._is_source_code = False
        self._trained: set[str] = set()  # The names of the losses and scores that training has printed.

    def read(self, text: str) -> Reading:
        if len(text) > LONGEST_LINE:
            text = text[:LONGEST_LINE].rpartition(" ")[0]  # The cut must not shorten a number.
        if "\x1b" in text:
            import click  # Most logs have no colours, and then the agent need not load it.

            text = click.unstyle(text)
        # A traceback quotes the script, where `loss = 0` is no result.
        is_source_code = self._is_source_code and text.startswith("    ")
        self._is_source_code = text.startswith('  File "')
        if is_source_code:
            return Reading({})
        reading = Reading({}) if _FRAMEWORK_MESSAGE.match(text) else Reading(self._values(text), *_counters(text))
        if self._patterns.names:
            for name in self._patterns.names:
                reading.values.pop(name, None)
            reading.values.update(self._patterns.values(text.rstrip("\r\n")))
        return reading

    def _values(self, text: str) -> dict[str, float]:
        if "@[ IoU=" in text:
            found = _COCO_SUMMARY.search(text)
            return {"mAP" if found[1] else "mAP50": float(found[2])} if found else {}
        values: dict[str, float] = {}
        is_evaluation = None
        for pair in _PAIR.finditer(text):
            printed, quote, verb, _, number = pair.groups()
            name = _metric_name(printed)
            if not name or (verb and not goal_of(name)):
                continue
            if is_evaluation is None:  # `Model.eval` returns a dict, so its names are in quotes.
                is_evaluation = bool(quote or _EVALUATION.search(text, 0, pair.start()))
            if is_evaluation and name in self._trained:
                name = f"eval_{name}"
            elif not is_evaluation and goal_of(name) and len(self._trained) < _MOST_NAMES:
                self._trained.add(name)
            values.setdefault(name, float(number))
        return values


@lru_cache(maxsize=1024)
def _metric_name(printed: str) -> str | None:
    name = printed.replace(" ", "_")
    if name.startswith("Validation_Top_"):  # MindCV says this before its first metric only.
        name = name.removeprefix("Validation_")
    if name.lower() in ("loss", "acc", "accuracy"):
        name = name.lower()
    return name if may_be_metric(name) else None


def _counters(text: str) -> tuple[int | None, int | None, int | None]:
    epoch = step = steps = None
    for is_epoch, number, total in _COUNTER.findall(text.lower()):
        if is_epoch and epoch is None:
            epoch = int(number)
        elif not is_epoch and step is None:
            step, steps = int(number), int(total) if total else None
    return epoch, step, steps


def not_finite_words(name: str, value: float, epoch: int | None, step: int | None, rank: int) -> str:
    counters = [f"{noun} {number}" for noun, number in (("epoch", epoch), ("step", step)) if number is not None]
    place = f" at {', '.join(counters)}" if counters else ""
    return f"The {name} turned {'NaN' if math.isnan(value) else 'infinite'}{place} in rank {rank}."
