"""Builds a page as a tree, so that text can only ever be text."""

import re
from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Child = Element | str | None
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


def tag(name: str, *children: Child, **attributes: str) -> Element:
    """`name` may end in classes, as in "div.bar.running"."""
    name, *classes = name.split(".")
    attributes |= {"class": " ".join(classes)} if classes else {}
    element = Element(name, {key.replace("_", "-"): _visible(value) for key, value in attributes.items()})
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif child and len(element):
            element[-1].tail = (element[-1].tail or "") + _visible(child)
        elif child:
            element.text = (element.text or "") + _visible(child)
    return element


def _visible(text: str) -> str:
    return _CONTROL.sub("\ufffd", text)


def prose(text: str) -> list[Child]:
    """What stands between backticks is set as code."""
    return [tag("code", part) if number % 2 else part for number, part in enumerate(re.split("`([^`]+)`", text))]


def table(headings: Sequence[str], rows: Iterable[Sequence[Child]], numbers: Sequence[int] = ()) -> Element:
    """The columns in `numbers` are set to the right."""

    def row(kind: str, cells: Sequence[Child]) -> Element:
        return tag("tr", *(tag(kind + ".number" * (at in numbers), cell) for at, cell in enumerate(cells)))

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div.scrolls", tag("table", tag("thead", row("th", headings)), body))
