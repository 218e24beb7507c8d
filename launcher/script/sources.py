"""A script, and the modules that it imports from the job's code."""

from __future__ import annotations

import ast
import posixpath
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Union

from mslaunch.launcher.script.command import ShellStep

MOST_BYTES = 2_000_000
Import = Union[ast.Import, ast.ImportFrom]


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

    def files_of(self, module: str, node: Import) -> list[str]:
        """The files of the job's code that an import in `module` loads."""
        return [file for name in imported_names(node) for file in self.find(module, node, name, self.has)]

    def find(self, module: str, node: Import, name: str, exists: Callable[[str], bool]) -> list[str]:
        """The files along the dotted `name`, in the first folder that has any."""
        level = getattr(node, "level", 0)
        # A script in a subfolder, such as tools/train.py, often puts a folder above it on `sys.path`.
        own, *above = map(str, PurePosixPath(self.step.script).parents)
        bases = [posixpath.join(module, *[".."] * level)] if level else [own, self.step.folder, *above]
        parts = name.split(".")
        for base in bases:
            stems = [posixpath.join(base, *parts[: end + 1]) for end in range(len(parts))]
            files = (posixpath.normpath(stem + suffix) for stem in stems for suffix in (".py", "/__init__.py"))
            found = list(filter(exists, files))
            if found:
                return found
        return []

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
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                self.packages.update(dotted.partition(".")[0] for dotted in imported_names(node))
                yield from self.files_of(name, node)


def imported_names(node: Import) -> list[str]:
    """`a.b` for both `import a.b` and `from a import b`."""
    package = getattr(node, "module", None) or ""
    return [f"{package}.{alias.name}".strip(".") for alias in node.names]


def _statements(tree: ast.Module) -> list[ast.AST]:
    """List all statements. This is several times quicker than `ast.walk`, which also visits every expression."""
    found: list[ast.AST] = [*tree.body]
    for node in found:
        for part in ("body", "orelse", "handlers", "finalbody"):
            found += getattr(node, part, ())
    return found
