"""The manual's pages, and the code in them."""

import re
import textwrap
from dataclasses import dataclass

from support import ROOT

READMES = ["README.md", "README.zh-CN.md"]
PAGES = [*READMES, *sorted(path.relative_to(ROOT).as_posix() for path in ROOT.glob("docs/**/*.md"))]
TRANSLATIONS = {
    "README.md": "README.zh-CN.md",
    "docs/get-started.md": "docs/zh/get-started.md",
    "docs/guides/move-a-script.md": "docs/zh/move-a-script.md",
}
_FENCED = re.compile(r"^ *(?P<fence>```+|~~~+) *(?P<language>.*)\n(?P<text>(?s:.*?))^ *(?P=fence)$", re.M)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    @property
    def place(self):
        return f"{self.page}:{self.line}"

    @property
    def lines(self):
        """Without comments and empty lines."""
        return [kept for line in self.text.splitlines() if (kept := re.sub(r"(^|\s+)#.*", "", line))]

    @property
    def is_benchmark(self):
        return all(line.startswith("python benchmarks/") for line in self.lines)


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks_of(page):
    text = text_of(page)
    return [
        Block(page, text.count("\n", 0, found.start()) + 1, found["language"], textwrap.dedent(found["text"]))
        for found in _FENCED.finditer(text)
    ]


def prose_of(page):
    return _FENCED.sub("", text_of(page))


def links_of(page):
    """Each as a path and an anchor."""
    prose = re.sub(r"`[^`]+`", "", prose_of(page))
    links = re.findall(r"\]\((?!\w+://)([^)#]*)#?([^)]*)\)", prose)
    return [(((ROOT / page).parent / path).resolve() if path else ROOT / page, anchor) for path, anchor in links]


def quoted_in(page):
    """The code within its sentences and tables."""
    return [" ".join(code.split()) for code in re.findall(r"`([^`]+)`", prose_of(page))]
