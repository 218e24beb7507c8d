"""Writes the API reference: run `python docs/write_api.py` after changing a public name or its docstring."""

import enum
import inspect
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy

from mslaunch.pipeline.engine.transform import Transform

PAGE = Path(__file__).parent / "reference/api.md"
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
INTRODUCTION = """\
# Python API

This page lists every public name with the first line of its docstring; `help(name)` has the rest. A class lists only
the methods that it adds. A name without a description does what it does in MindSpore or moxing, but for the
[differences](differences.md). `vision` and `transforms` also have MindSpore 1.x's `c_transforms` and `py_transforms`.
`python docs/write_api.py` writes this page.
"""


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


def summary(thing: Any) -> str:
    """Not what dataclasses, named tuples and enums write for themselves."""
    text = (vars(thing).get("__doc__") if isinstance(thing, type) else thing.__doc__) or ""
    written = (
        isinstance(text, str)
        and text
        and not text.startswith((f"{getattr(thing, '__name__', '')}(", "An enumeration."))
    )
    return f": {text.strip().splitlines()[0]}" if written else ""


def entry(name: str, thing: Any, listed: list[Any]) -> Iterator[str]:
    if not callable(thing):
        yield f"- `{name}`"
    elif not isinstance(thing, type):
        yield f"- `{name}{arguments(thing)}`{summary(thing)}"
    elif issubclass(thing, enum.Enum):
        yield f"- `{name}` ({', '.join(thing.__members__)}){summary(thing)}"
    elif issubclass(thing, BaseException):
        yield f"- `{name}` ({', '.join(base.__name__ for base in thing.__bases__)}){summary(thing)}"
    else:
        fields = f" ({', '.join(thing.model_fields)})" if getattr(thing, "model_fields", None) else ""
        yield f"- `{name}{'' if fields or name in MADE_FOR_YOU else arguments(thing)}`{fields}{summary(thing)}"
        if not issubclass(thing, Transform):  # whose methods are the engine's business
            yield from methods(thing, listed)


def methods(kind: type, listed: list[Any]) -> Iterator[str]:
    """Without those of a base that has an entry of its own."""
    bases = [base for base in kind.__mro__[1:] if base in listed]
    own = (each for each in kind.__mro__ if each.__module__.startswith("mslaunch."))
    for name in sorted({name for each in own for name in vars(each) if not name.startswith("_")}):
        member = inspect.getattr_static(kind, name)
        if any(hasattr(base, name) for base in bases):
            continue
        if isinstance(member, property):
            yield f"  - `{name}`{summary(member)}"
        elif inspect.isfunction(member) or isinstance(member, (classmethod, staticmethod)):
            yield f"  - `{name}{arguments(getattr(kind, name))}`{summary(getattr(kind, name))}"


def sections(path: str, seen: dict[int, tuple[str, str]]) -> Iterator[str]:
    module = import_module(path)
    members = {name: getattr(module, name) for name in module.__all__}
    modules = [members.pop(name) for name in list(members) if inspect.ismodule(members[name])]
    errors = [name for name, thing in members.items() if BaseException in getattr(thing, "__mro__", ())]
    bare_errors = sorted(name for name in errors if not summary(members[name]))
    if members:
        yield f"\n## {path}\n"
    for name in sorted(members.keys() - bare_errors):
        home, first = seen.setdefault(id(members[name]), (path, name))
        if (home, first) == (path, name) or not callable(members[name]):
            yield from entry(name, members[name], list(members.values()))
        else:
            yield f"- `{name}` is `{first if home == path else f'{home}.{first}'}`"
    if bare_errors:
        yield f"- More errors: {', '.join(f'`{name}`' for name in bare_errors)}"
    for each in modules:
        yield from sections(each.__name__, seen)


def page() -> str:
    seen: dict[int, tuple[str, str]] = {}
    return INTRODUCTION + "\n".join(line for root in ROOTS for line in sections(root, seen)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
