"""The YAML file that gives a script its settings: which one the command chooses, and what it holds."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mslaunch.launcher.script.command import UNKNOWN
from mslaunch.launcher.script.sources import Sources

CONFIG_FLAG = re.compile(r"-c|--(config|cfg|yaml)([_-](path|file|yaml))?")
SUFFIXES = (".yaml", ".yml")
_BASE_KEYS = ("__BASE__", "_BASE_", "_base_", "base_config")  # Each names the files that this one builds on.
_MOST_BYTES, _MOST_FILES, _MOST_SETTINGS = 50_000, 20, 5000
_TRAINING_DATA = re.compile(r"(train_)?data(set)?_(dir|path|root)|train_(set|data)")
_RESULTS = re.compile(r"(ckpt_|checkpoint_)?(save|out|outputs?)(_ckpt|_checkpoint)?_(dir|path|folder)")
_EVALUATION = re.compile(r"(^|[._])(eval|val|valid|test|predict|infer)")


class Setting(NamedTuple):
    key: str  # With dots between its sections, as in "train.dataset.dataset_root".
    value: Any

    @property
    def name(self) -> str:
        return self.key.rpartition(".")[2]

    @property
    def is_nested(self) -> bool:
        return "." in self.key


@dataclass
class Config:
    """A config file, merged with those that it builds on and with the command's `section.key=value` words."""

    file: str = ""  # Empty if none was loaded.
    top: dict[str, Any] = field(default_factory=dict)
    nested: list[Setting] = field(default_factory=list)  # What its sections hold.


def named_configs(words: list[str]) -> list[tuple[str, str]]:
    """The (flag, value) pairs with which a command line chooses a config file."""
    return [(flag, value) for flag, value in _pairs(words) if CONFIG_FLAG.fullmatch(flag)]


def config_places(sources: Sources, text: str, module: str) -> list[str]:
    """Where `module` may look for the file `text`: in the working folder, or else in its own."""
    if Path(text).is_relative_to(sources.folder):
        return [Path(text).relative_to(sources.folder).as_posix()]
    bases = (sources.step.folder, posixpath.dirname(module))
    return [posixpath.normpath(posixpath.join(base, text)) for base in bases]


def load_config(sources: Sources, defaults: list[tuple[str, str]]) -> Config:
    """Load the file that the command names, or else the one among the (module, string) pairs of `defaults`."""
    words, script = sources.step.words, sources.step.script
    if re.search(rf"-(config|cfg|yaml)\w*[= ]\S*{UNKNOWN}", " ".join(words)):
        return Config()
    chosen = [value for _, value in named_configs(words)][-1:]
    given = chosen or [word.rpartition("=")[2] for word in words if word.endswith(SUFFIXES)]
    named = [(script, text) for text in given] or defaults
    places = (config_places(sources, text, module) for module, text in named if text.endswith(SUFFIXES))
    files = {next(filter(sources.has, candidates), "") for candidates in places} - {""}
    if len(files) != 1:
        return Config()
    file = files.pop()
    try:
        flat = _with_bases(sources, file, [])
    except (OSError, yaml.YAMLError, ValueError, RecursionError):
        return Config()
    overrides = _overrides(words)
    top = {key: value for key, value in flat.items() if "." not in key}
    nested = [Setting(key, _overridden(key, value, overrides)) for key, value in flat.items() if "." in key]
    return Config(file, top, nested)


def training_data(settings: list[Setting]) -> list[Setting]:
    """Select the settings that say where the training data is."""
    found = [each for each in _paths(settings, _TRAINING_DATA) if not _EVALUATION.search(each.key)]
    # The other paths of a section are relative to its root, if it has one.
    rooted = {each.key.rpartition(".")[0] for each in found if each.name.endswith("_root")}
    return [each for each in found if each.name.endswith("_root") or each.key.rpartition(".")[0] not in rooted]


def result_folders(settings: list[Setting]) -> list[Setting]:
    """Select the settings that say where checkpoints and logs go."""
    return [each for each in _paths(settings, _RESULTS) if not _EVALUATION.search(each.key)]


def _paths(settings: list[Setting], names: re.Pattern[str]) -> list[Setting]:
    texts = [each for each in settings if isinstance(each.value, str) and names.fullmatch(each.name)]
    return [each for each in texts if not re.search(f"://|[{UNKNOWN}$]", each.value)]


def _with_bases(sources: Sources, file: str, seen: list[str]) -> dict[str, Any]:
    seen.append(file)
    path = sources.folder / file
    if len(seen) > _MOST_FILES or not sources.has(file) or path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"{file} is missing or too large")
    # The zoo's files have help texts in a second document.
    own = next(yaml.safe_load_all(path.read_bytes()), None)
    if not isinstance(own, dict):
        raise ValueError(f"{file} holds no settings")
    merged: dict[str, Any] = {}
    for key in _BASE_KEYS:
        bases = own.pop(key, None) or []
        for base in bases if isinstance(bases, list) else [bases]:
            place = posixpath.normpath(posixpath.join(posixpath.dirname(file), str(base)))
            merged |= _with_bases(sources, place, seen)
    return merged | _flattened(own)


def _flattened(settings: dict[Any, Any]) -> dict[str, Any]:
    """Give each value in a section a dotted key. Sections stay too, but empty, so that their names are known."""
    flat: dict[str, Any] = {}
    queue = [(str(key), value) for key, value in settings.items()]
    for key, value in queue:
        if len(queue) > _MOST_SETTINGS:  # YAML's aliases can make a small file endless.
            raise ValueError("too many settings")
        if isinstance(value, dict):
            queue += [(f"{key}.{inner}", its_value) for inner, its_value in value.items()]
        flat[key] = {} if isinstance(value, dict) else value
    return flat


def _overrides(words: list[str]) -> dict[str, str]:
    """What the command may set inside sections, as `--a.b value`, `--a.b=value` or `--opt a.b=value`."""
    plain = [word.partition("=")[::2] for word in words if "=" in word]
    return {key.lstrip("-"): value for key, value in [*plain, *_pairs(words)]}


def _overridden(key: str, value: Any, overrides: dict[str, str]) -> Any:
    # Scripts also copy a flag into a section, as --device_target into `context.device_target`.
    name = key.rpartition(".")[2]
    copied = (text for flag, text in overrides.items() if flag in (name, f"train_{name}"))
    return overrides.get(key, next(copied, value))


def _pairs(words: list[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], ""]):
        if word.startswith("-"):
            flag, equals, value = word.partition("=")
            yield flag, value if equals else following
