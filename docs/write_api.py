"""Writes the API reference: run `python docs/write_api.py` after changing a public name or its docstring.

It replaces the part of each page between `START` and `END`, and leaves the rest as it is.
"""

import enum
import inspect
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy

from mslaunch.pipeline.engine.transform import Transform

FOLDER = Path(__file__).parent / "reference"
START = "<!-- docs/write_api.py writes the next part from the docstrings. -->\n"
END = "\n<!-- End of the generated part. -->\n"
ROOTS = (
    *("mslaunch", "mslaunch.launcher", "mslaunch.launcher.backends.api"),
    *("mslaunch.storage", "mslaunch.storage.mox", "mslaunch.pipeline"),
)
MADE_FOR_YOU = (
    *("Job", "Sweep", "Backend", "Section", "BatchInfo", "TupleIterator", "DictIterator"),
    *(f"{kind}Dataset" for kind in ("", "Batch", "Concat", "Map", "Mappable", "Repeat")),
    *(f"{kind}Dataset" for kind in ("BucketBatchByLength", "Filter", "PaddedBatch", "Project", "Rename")),
    *(f"{kind}Dataset" for kind in ("Shuffle", "Skip", "SyncWait", "Take", "Zip")),
)
RECORD_LOADERS = ("mindrecord", "obs_mindrecord", "tfrecord", "schema", "csv_file", "text_file", "manifest")
# A module goes on the first page that names it or a package above it. `mslaunch.pipeline` has too many names for one
# page, so each of them goes with the module that defines it.
PAGES = {
    "records.md": ("pipeline.mindrecord", *(f"pipeline.loaders.{name}" for name in RECORD_LOADERS)),
    "loaders.md": ("pipeline.loaders",),
    "graphs.md": ("pipeline.graph",),
    "transforms.md": ("pipeline.vision", "pipeline.transforms", "pipeline.utils"),
    "text.md": ("pipeline.text",),
    "audio.md": ("pipeline.audio",),
    "datasets.md": ("pipeline",),
    "api.md": ("",),
}
# What all names of `mslaunch.pipeline` on a page share is in this package's docstring.
SHARED_RULES = {"loaders.md": "mslaunch.pipeline.loaders"}


def shown(default: Any) -> str:
    """The same in every release of Python and NumPy."""
    if isinstance(default, enum.Enum):
        return f"{type(default).__name__}.{default.name}"
    if isinstance(default, tuple):
        return f"({', '.join(map(shown, default))}{',' * (len(default) == 1)})"
    if isinstance(default, float):
        return repr(float(f"{default:.6g}"))
    if default is numpy.bool_:  # NumPy 2 calls it `bool`
        return "bool_"
    if callable(default):
        return getattr(default, "__name__", "...")
    return repr(default) if default is None or isinstance(default, (int, str, bytes, list, dict)) else "..."


def arguments(thing: Any) -> str:
    words, starred = [], False
    for each in inspect.signature(thing).parameters.values():
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}.get(each.kind, "")
        if each.kind is each.KEYWORD_ONLY and not starred:
            words.append("*")
        starred |= each.kind in (each.VAR_POSITIONAL, each.KEYWORD_ONLY)
        if each.name != "self":
            words.append(stars + each.name + ("" if each.default is each.empty else f"={shown(each.default)}"))
    return f"({', '.join(words)})"


def docstring(thing: Any) -> str:
    """As Markdown, and without what dataclasses, named tuples and enums write for themselves."""
    text = vars(thing).get("__doc__") if isinstance(thing, type) else thing.__doc__
    if not isinstance(text, str) or text.startswith((f"{getattr(thing, '__name__', '')}(", "An enumeration.")):
        return ""
    return re.sub(r"^(?=>>> |\.\.\. )", "    ", inspect.cleandoc(text), flags=re.M)


def details(module: Any) -> list[str]:
    """A module's docstring without its first line, which is for those who read the source."""
    rest = docstring(module).partition("\n\n")[2]
    return [rest] if rest else []


def item(title: str, thing: Any, described: set[Any]) -> str:
    """An item of a list. A method that several classes share is described in full only once."""
    first, _, rest = docstring(thing).partition("\n")
    line = f"- {title}: {first}" if first else f"- {title}"
    if not rest or thing in described:
        return line
    described.add(thing)
    return f"{line}\n{textwrap.indent(rest, '    ')}\n"


def has_section(thing: Any) -> bool:
    return isinstance(thing, type) and not issubclass(thing, (enum.Enum, BaseException))


def entry(name: str, thing: Any, described: set[Any]) -> str:
    if not callable(thing):
        return f"- `{name}`"
    if not isinstance(thing, type):
        return item(f"`{name}{arguments(thing)}`", thing, described)
    parts = thing.__members__ if issubclass(thing, enum.Enum) else [base.__name__ for base in thing.__bases__]
    return item(f"`{name}` ({', '.join(parts)})", thing, described)


def section(name: str, kind: type, listed: list[Any], described: set[Any]) -> Iterator[str]:
    yield f"### {name}"
    if getattr(kind, "model_fields", None):
        yield f"Fields: {', '.join(f'`{field}`' for field in kind.model_fields)}."
    elif name not in MADE_FOR_YOU:
        yield f"`{name}{arguments(kind)}`"
    yield docstring(kind)
    if not issubclass(kind, Transform):  # whose methods are the engine's business
        yield "\n".join(methods(kind, listed, described))


def methods(kind: type, listed: list[Any], described: set[Any]) -> Iterator[str]:
    """Without those of a base that has an entry of its own."""
    bases = [base for base in kind.__mro__[1:] if base in listed]
    own = (each for each in kind.__mro__ if each.__module__.startswith("mslaunch."))
    for name in sorted({name for each in own for name in vars(each) if not name.startswith("_")}):
        member = inspect.getattr_static(kind, name)
        if any(hasattr(base, name) for base in bases):
            continue
        if isinstance(member, property):
            yield item(f"`{name}`", member, described)
        elif inspect.isfunction(member) or isinstance(member, (classmethod, staticmethod)):
            yield item(f"`{name}{arguments(getattr(kind, name))}`", getattr(kind, name), described)


def blocks(path: str, members: dict[str, Any], listed: list[Any], seen: dict[int, tuple[str, str]]) -> Iterator[str]:
    """A list of the functions, enumerations and errors, and then a section for each class."""
    errors = [name for name, thing in members.items() if BaseException in getattr(thing, "__mro__", ())]
    bare_errors = sorted(name for name in errors if not docstring(members[name]))
    items: list[str] = []
    sections: list[str] = []
    described: set[Any] = set()
    for name in sorted(members.keys() - bare_errors):
        thing = members[name]
        home, first = seen.setdefault(id(thing), (path, name))
        if callable(thing) and (home, first) != (path, name):
            items.append(f"- `{name}` is `{first if home == path else f'{home}.{first}'}`")
        elif has_section(thing):
            sections += section(name, thing, listed, described)
        else:
            items.append(entry(name, thing, described))
    if bare_errors:
        items.append(f"- More errors: {', '.join(f'`{name}`' for name in bare_errors)}")
    yield "\n".join(items)
    yield from sections


def page_of(module: str) -> str:
    return next(page for page, parts in PAGES.items() if module.startswith(tuple(f"mslaunch.{part}" for part in parts)))


def public_modules(path: str) -> Iterator[str]:
    module = import_module(path)
    yield path
    for name in module.__all__:
        if inspect.ismodule(getattr(module, name)):
            yield from public_modules(getattr(module, name).__name__)


def generated_parts() -> dict[str, list[str]]:
    parts: dict[str, list[str]] = defaultdict(list)
    seen: dict[int, tuple[str, str]] = {}
    for path in dict.fromkeys(each for root in ROOTS for each in public_modules(root)):
        module = import_module(path)
        is_spread = path == "mslaunch.pipeline"
        everything = {name: getattr(module, name) for name in module.__all__}
        by_page: dict[str, dict[str, Any]] = defaultdict(dict)
        for name, thing in everything.items():
            if not inspect.ismodule(thing):
                by_page[page_of(thing.__module__ if is_spread else f"{path}.")][name] = thing
        for page, members in by_page.items():
            rules = import_module(SHARED_RULES.get(page, path))
            parts[page] += [f"## {path}", *details(rules), *blocks(path, members, list(everything.values()), seen)]
    return parts


def pages() -> dict[Path, str]:
    """What each page should hold."""
    written = {}
    for page, parts in generated_parts().items():
        head, rest = (FOLDER / page).read_text("utf-8").split(START)
        _, tail = rest.split(END)
        middle = "".join(f"\n{part.rstrip()}\n" for part in parts if part)
        written[FOLDER / page] = head + START + middle + END + tail
    return written


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
