"""A script, the modules that it imports from the job's code, and the YAML file that holds its settings."""

from __future__ import annotations

import ast
import posixpath
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from mslaunch.launcher.script.command import ShellStep

MOST_BYTES = 2_000_000
_MOST_YAML_BYTES = 50_000


@dataclass
class Sources:
    """The parsed code of one step. `has` tells whether a file is part of the job's code."""

    folder: Path
    step: ShellStep
    has: Callable[[str], bool]
    modules: dict[str, ast.Module] = field(default_factory=dict)
    packages: set[str] = field(default_factory=set)  # the top-level names of all imports
    unreadable: dict[str, str] = field(default_factory=dict)  # the place and the cause, by file
    whole: bool = True  # False once a module was too large or could not be parsed.

    def read(self, budget: int = MOST_BYTES) -> Sources:
        """Parse the script and then whatever it imports, up to `budget` bytes in all."""
        queue = [self.step.script]
        for name in queue:
            size = (self.folder / name).stat().st_size
            tree = self._parse(name) if size <= budget else None
            self.whole &= tree is not None
            if tree:
                budget -= size
                self.modules[name] = tree
                queue += [file for file in dict.fromkeys(self._imported(name, tree)) if file not in queue]
        return self

    def settings_file(self, named: list[tuple[str, str]]) -> dict[str, Any] | None:
        """Load the script's YAML settings, if the (module, string) pairs in `named` point to exactly one such file."""
        candidates = {
            posixpath.normpath(posixpath.join(base, text))
            for module, text in named
            if text.endswith((".yaml", ".yml"))
            for base in (self.step.folder, posixpath.dirname(module))
        }
        files = [self.folder / path for path in candidates if self.has(path)]
        if len(files) != 1 or files[0].stat().st_size > _MOST_YAML_BYTES:
            return None
        try:
            first = next(yaml.safe_load_all(files[0].read_bytes()), None)
        except (yaml.YAMLError, ValueError, RecursionError):
            return None
        return {str(key): value for key, value in first.items()} if isinstance(first, dict) else None

    def _parse(self, name: str) -> ast.Module | None:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The user's invalid escape sequences are not our concern.
                return ast.parse((self.folder / name).read_bytes())
        except SyntaxError as error:
            self.unreadable[name] = f"{name}, line {error.lineno or 1}: {error.msg}"
        except (ValueError, RecursionError, MemoryError) as error:
            self.unreadable[name] = f"{name}: {error or 'it is nested too deeply'}"
        return None

    def _imported(self, name: str, tree: ast.Module) -> Iterator[str]:
        for node in _statements(tree):
            bases = [posixpath.dirname(self.step.script), self.step.folder]
            if isinstance(node, ast.Import):
                dotted = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                dotted = [f"{node.module or ''}.{alias.name}".strip(".") for alias in node.names]
                bases = [posixpath.join(name, *[".."] * node.level)] if node.level else bases
            else:
                continue
            for parts in (text.split(".") for text in dotted):
                self.packages.add(parts[0])
                stems = [posixpath.join(base, *parts[: end + 1]) for base in bases for end in range(len(parts))]
                files = (posixpath.normpath(stem + suffix) for stem in stems for suffix in (".py", "/__init__.py"))
                yield from filter(self.has, files)


def _statements(tree: ast.Module) -> list[ast.AST]:
    """List all statements. This is several times quicker than `ast.walk`, which also visits every expression."""
    found: list[ast.AST] = [*tree.body]
    for node in found:
        for part in ("body", "orelse", "handlers", "finalbody"):
            found += getattr(node, part, ())
    return found
