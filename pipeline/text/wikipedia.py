"""Plain lower-case words from the lines of a Wikipedia dump."""

import re
from dataclasses import dataclass

from mslaunch.pipeline.text.strings import Rewriter

# In order: each rule sees what the earlier ones left.
_RULES = (
    (r"<.*>", ""),
    ("&amp;", "&"),
    ("&lt;", "<"),
    ("&gt;", ">"),
    (r"<ref[^<]*</ref>", ""),
    (r"<[^>]*>", ""),
    (r"\[http:[^] ]*", "["),
    (r"\|(?:thumb|left|right|\d+px)", ""),
    (r"\[\[image:[^\[\]]*\|", ""),
    (r"\[\[category:([^|\]]*)[^]]*\]\]", r"[[\1]]"),
    (r"\[\[[a-z\-]*:[^\]]*\]\]", ""),
    (r"\[\[[^|\]]*\|", "[["),
    (r"\{\{[^}]*\}\}", ""),
    (r"\{[^}]*\}", ""),
    (r"[\[\]]", ""),
    (r"&[^;]*;", " "),
)


@dataclass(frozen=True)
class FilterWikipediaXML(Rewriter):
    def rewrite(self, text: str) -> str:
        if "#redirect" in text:
            return ""
        for pattern, replacement in _RULES:
            text = re.sub(pattern, replacement, text)
        return " ".join(re.findall("[a-z]+", text.lower()))
