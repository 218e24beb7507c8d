"""Builds a page as an element tree, so that a job's text is always escaped and can never become markup."""

import re
from collections.abc import Iterable, Sequence
from typing import Union
from xml.etree.ElementTree import Element

Child = Union[Element, str, None]
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")


def tag(name: str, *children: Child, **attributes: str) -> Element:
    """Make an element. `name` may end in CSS classes, as in "div.bar.running". Children that are None are skipped."""
    name, *classes = name.split(".")
    if classes:
        attributes["class"] = " ".join(classes)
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
    """Turn the parts of `text` between backticks into code elements."""
    return [tag("code", part) if number % 2 else part for number, part in enumerate(re.split("`([^`]+)`", text))]


def table(headings: Sequence[str], rows: Iterable[Sequence[Child]], numbers: Sequence[int] = ()) -> Element:
    """Make a table. The columns whose indices are in `numbers` are aligned to the right."""

    def row(kind: str, cells: Sequence[Child]) -> Element:
        return tag("tr", *(tag(f"{kind}.number" if at in numbers else kind, cell) for at, cell in enumerate(cells)))

    body = tag("tbody", *(row("td", cells) for cells in rows))
    return tag("div.scrolls", tag("table", tag("thead", row("th", headings)), body))
