"""Writes the reference of the job file and of the commands, from the fields' descriptions and the commands' help.

Run `python docs/write_launcher_reference.py` after changing one of those. It keeps what each page has above `START`.
"""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import BaseModel, ByteSize
from pydantic.fields import FieldInfo

from mslaunch import launcher
from mslaunch.launcher import spec
from mslaunch.launcher.backends import BUILT_IN, backend_class
from mslaunch.launcher.cli.main import COMMANDS, main

FOLDER = Path(__file__).parent / "reference"
START = "<!-- docs/write_launcher_reference.py writes the rest of this page. -->\n"
SECTIONS = {
    "Keys": spec.JobSpec,
    "datasets and models": spec.Input,
    "outputs": spec.Output,
    "storage": spec.Storage,
    "resources": spec.Resources,
}
JSON_RESULTS = (
    *(launcher.Status, launcher.SweepStatus, launcher.JobStacks),
    *(launcher.MetricsTable, launcher.JobReport, launcher.Deletion),
)


def table(titles: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (titles, *rows)]
    return "\n".join([f"| {lines[0]} |", f"|{'---|' * len(titles)}", *(f"| {line} |" for line in lines[1:])])


def anchor(title: str) -> str:
    return "#" + title.lower().replace(" ", "-")


def as_code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def types_in(annotation: Any) -> Iterator[Any]:
    yield annotation
    for inner in get_args(annotation):
        yield from types_in(inner)


def choices(field: FieldInfo) -> list[str]:
    """The values of a field that holds one of a few words."""
    if get_origin(field.annotation) in (dict, list):
        return []
    return [word for kind in types_in(field.annotation) if get_origin(kind) is Literal for word in get_args(kind)]


def models_in(field: FieldInfo) -> list[type[BaseModel]]:
    classes = [kind for kind in types_in(field.annotation) if isinstance(kind, type) and not get_origin(kind)]
    return [kind for kind in classes if issubclass(kind, BaseModel)]


def default_of(field: FieldInfo) -> str:
    """As one would write it in the job file."""
    value = field.default
    if field.is_required():
        return "required"
    if value in (None, "", [], {}) or isinstance(value, BaseModel):
        return ""
    if isinstance(value, ByteSize):
        return f"`{value.human_readable(decimal=value % 1000 == 0).replace('.0', '')}`"
    if any(getattr(each, "func", None) is spec.as_seconds for each in field.metadata):
        units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
        return next(f"`{value // seconds}{unit}`" for unit, seconds in units.items() if value % seconds == 0)
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def key_rows(model: type[BaseModel]) -> Iterator[tuple[str, ...]]:
    for name, field in model.model_fields.items():
        if name == "backend_options":  # They are written under each back end's own name.
            continue
        titles = [title for inner in models_in(field) for title, kind in SECTIONS.items() if issubclass(inner, kind)]
        key = f"[`{name}`]({anchor(titles[0])})" if titles else f"`{name}`"
        is_made_from_url = (model, name) == (spec.Input, "path")
        values = f". One of {as_code(choices(field))}" if choices(field) else ""
        yield key, "" if is_made_from_url else default_of(field), f"{field.description}{values}"


def job_file_blocks() -> Iterator[str]:
    for title, model in (SECTIONS | {name: backend_class(name).Options for name in BUILT_IN}).items():
        yield f"## {title}"
        yield table(("Key", "Default", "Meaning"), key_rows(model))


def command_blocks(name: str, parent: click.Context) -> Iterator[str]:
    command = main.get_command(parent, name)
    context = click.Context(command, parent, name)
    text, _, examples = inspect.cleandoc(command.help).partition("\b\nExamples:\n")
    usage = " ".join([context.command_path, *command.collect_usage_pieces(context)])
    yield f"## {name}"
    yield f"`{usage}`".replace("[[", "[").replace("]]", "]")  # Older releases of Click double some brackets.
    yield text.strip()
    yield textwrap.indent(textwrap.dedent(examples), "    ")
    yield table(("Option", "Meaning"), (option_row(each) for each in command.params if is_shown_option(each)))


def is_shown_option(parameter: click.Parameter) -> bool:
    return isinstance(parameter, click.Option) and not parameter.hidden


def option_row(option: click.Option) -> tuple[str, ...]:
    """Click's own rows differ between its releases."""
    words = [", ".join(sorted(option.opts, key=len))]
    if isinstance(option.type, click.Choice):
        words.append("|".join(option.type.choices))
    elif not option.is_flag:
        words.append(option.metavar or ("N" if isinstance(option.type, click.types.IntParamType) else "TEXT"))
    has_default = not option.is_flag and isinstance(option.default, (str, int, float))
    adds_default = has_default and str(option.default) not in option.help
    return f"`{' '.join(words)}`", option.help + (f" The default is `{option.default}`." if adds_default else "")


def json_rows(model: type[BaseModel], seen: set[type]) -> Iterator[tuple[str, ...]]:
    if model in seen:
        return
    seen.add(model)
    keys = []
    for name, field in model.model_fields.items():
        holds = ", ".join([*(inner.__name__ for inner in models_in(field)), *choices(field)])
        keys.append(f"`{name}` ({holds})" if holds else f"`{name}`")
    yield model.__name__, ", ".join(keys), " ".join((model.__doc__ or "").split())
    for field in model.model_fields.values():
        for inner in models_in(field):
            yield from json_rows(inner, seen)


def commands_blocks() -> Iterator[str]:
    summaries = {name: summary for rows in COMMANDS.values() for name, _, summary in rows}
    yield "## Exit codes"
    yield table(("Code", "Meaning"), re.findall(r"^ +(\d+) +(.*)", main.epilog, re.M))
    yield "## All commands"
    yield table(("Command", "What it does"), ((f"[`{name}`](#{name})", text) for name, text in summaries.items()))
    for name in summaries:
        yield from command_blocks(name, click.Context(main, info_name="mslaunch"))
    seen: set[type] = set()
    yield "## JSON"
    yield table(("Object", "Keys", "Meaning"), (row for model in JSON_RESULTS for row in json_rows(model, seen)))


def pages() -> dict[Path, str]:
    written = {FOLDER / "job-file.md": job_file_blocks(), FOLDER / "commands.md": commands_blocks()}
    return {
        path: "\n\n".join([path.read_text("utf-8").partition(START)[0] + START.strip(), *blocks]) + "\n"
        for path, blocks in written.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
