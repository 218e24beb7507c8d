"""Plain lower-case words from the lines of a Wikipedia dump."""

import re
from dataclasses import dataclass

from mslaunch.pipeline.text.strings import Rewriter

_DIGITS = dict(
    zip("0123456789", ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"], strict=True)
)


@dataclass(frozen=True)
class FilterWikipediaXML(Rewriter):
    """Drops redirects, tags and entities, and spells out digits. Words inside wiki markup stay, as in MindSpore."""

    def rewrite(self, text: str) -> str:
        if "#redirect" in (text := text.lower()):
            return ""
        text = re.sub("&[^;]*;", " ", re.sub("<.*>", "", text))
        return " ".join(_DIGITS.get(word, word) for word in re.findall("[a-z]+|[0-9]", text))
