"""Stops a job whose `requirements` have broken a package of the image that its script imports.

Declared bounds are often tighter than they need be, so a conflict alone is only noted. The import decides.
"""

from __future__ import annotations

import ast
import contextlib
import importlib.metadata
import re
import shlex
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mslaunch.launcher.errors import LaunchError

_SECONDS = 600
_EXCEPTION = re.compile(r"(?m)^[\w.]+(?:Error|Exception): .*")  # The last line may be a footer from C++.
_PIP_COMPLAINT = re.compile(r"(?m)^(\S+) (\S+) has requirement ([^;\n]+?)(?:;.*)?, but you have (\S+) (\S+)\.$")

Packages = dict[str, importlib.metadata.Distribution]


class Conflict(NamedTuple):
    package: str
    version: str
    needs: str
    dependency: str
    installed: str

    def __str__(self) -> str:
        return (
            f"the installed {self.package} {self.version} needs {self.needs}, "
            f"but `requirements` bring {self.dependency} {self.installed}"
        )


def refuse_conflicts(
    pythons: list[str],
    inherited: list[str],
    command: str | list[str],
    code: Path,
    env: Mapping[str, str],
    note: Callable[[str], None],
) -> None:
    """`pythons` are the job's interpreter and the one beneath it, whose packages are in the `inherited` folders."""

    def run(python: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [python, *arguments], cwd="/", env=env, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )

    added = _packages([str(folder) for folder in Path(pythons[0]).parents[1].glob("lib/*/site-packages")])
    image = _packages(inherited)
    if not added.keys() & image.keys():
        return
    complaints = _PIP_COMPLAINT.findall(run(pythons[0], "-m", "pip", "check", "--disable-pip-version-check").stdout)
    conflicts = [
        conflict
        for conflict in map(Conflict._make, complaints)
        if _key(conflict.dependency) in added and _key(conflict.package) in image.keys() - added.keys()
    ]
    if not conflicts:
        return
    modules = {conflict: _modules(image[_key(conflict.package)]) for conflict in conflicts}
    # Importing a framework takes seconds, so only the packages that may have been harmed are tried.
    at_risk = {module for names in modules.values() for module in names}
    at_risk |= {module for package in _dependents(conflicts, image, added) for module in _modules(package)}
    for name in sorted(needed_modules(command, code) & at_risk):
        trial = run(pythons[0], "-c", f"import {name}")
        suspects = [
            (conflict, module)
            for conflict in (conflicts if trial.returncode else ())
            for module in modules[conflict]
            if module == name or f"/{module}/" in trial.stderr
        ]
        # A package that cannot be imported here anyway may only lack what the job's own shell script sets up.
        worked = {module for _, module in suspects if not run(pythons[1], "-c", f"import {module}").returncode}
        causes = list(dict.fromkeys(conflict for conflict, module in suspects if module in worked))
        if causes:
            error = (_EXCEPTION.findall(trial.stderr) or [f"exit code {trial.returncode}"])[-1]
            raise LaunchError(
                f"requirements: {'; '.join(map(str, causes))}. With that, `import {name}` fails ({error}). "
                f"Drop the pin, ask for {' and '.join(dict.fromkeys(cause.needs for cause in causes))}, or add a "
                f"release of {causes[0].package} that fits to `requirements`."
            )
    for conflict in conflicts:
        note(f"Warning: {conflict}. If the script fails in {conflict.package}, that is the likely cause.")


def _dependents(conflicts: list[Conflict], image: Packages, added: Packages) -> list[importlib.metadata.Distribution]:
    """All that was added, since toolkits seldom declare their framework, and what needs a package with a conflict."""
    keys = list({_key(conflict.package) for conflict in conflicts})
    needs = {
        key: {_key(re.split(r"[^\w.-]", line)[0]) for line in package.requires or () if "extra" not in line}
        for key, package in image.items()
    }
    for key in keys:
        keys.extend(other for other in needs if key in needs[other] and other not in keys)
    return [*added.values(), *(image[key] for key in keys)]


def _key(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _packages(folders: list[str]) -> Packages:
    return {_key(found.metadata["Name"] or ""): found for found in importlib.metadata.distributions(path=folders)}


def _modules(package: importlib.metadata.Distribution) -> list[str]:
    listed = (package.read_text("top_level.txt") or "").split()
    names = listed or [file.parts[0].removesuffix(".py") for file in package.files or () if file.suffix == ".py"]
    return sorted({name for name in names if name.isidentifier()})


def needed_modules(command: str | list[str], code: Path) -> set[str]:
    """The modules from outside the code that the command's scripts import whatever happens.

    A toolkit's folder is full of scripts for other frameworks, so only the files that the command reaches count.
    """
    texts, roots = [command if isinstance(command, str) else shlex.join(command)], [code]
    scripts: list[Path] = []
    shells: set[Path] = set()
    needed: set[str] = set()

    def use(module: str, folders: list[Path]) -> None:
        parts = module.split(".")
        places = [folder.joinpath(*parts[: count + 1]) for folder in folders for count in range(len(parts))]
        files = [file for place in places for file in (place / "__init__.py", Path(f"{place}.py")) if file.is_file()]
        scripts.extend(file for file in files if file not in scripts)
        if not files and folders is roots and all(map(str.isidentifier, parts)):
            needed.add(parts[0])

    for text in texts:
        lines = re.sub(r"(?m)(^|\s)#.*", "", text)
        for name in re.findall(r"[\w./-]+\.(?:py|sh)\b", lines):
            # A launch script often enters a folder of its own first, so a bare name is looked for at the top too.
            for file in {code / re.sub(r"^(\.*/)+", "", name), code / Path(name).name} - shells:
                if file.is_file() and file.suffix == ".sh":
                    shells.add(file)
                    texts.append(file.read_text(errors="replace"))
                elif file.is_file() and file not in scripts:
                    scripts.append(file)
                    roots.append(file.parent)
        for module in re.findall(r"python[\d.]* +(?:-u +)?-m +([\w.]+)", lines):
            use(module, roots)
    for script in scripts:
        for level, module in _imports(script):
            use(module, list(script.parents)[level - 1 : level] if level else roots)
    return needed


def _imports(script: Path) -> Iterator[tuple[int, str]]:
    """Each unconditional import, after its number of leading dots. The `__main__` block and `main()` always run."""
    statements: list[ast.stmt] = []
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        statements = ast.parse(script.read_bytes()).body
    for statement in statements:
        if isinstance(statement, ast.Import):
            yield from ((0, alias.name) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            for alias in statement.names:
                yield statement.level, ".".join(filter(None, [statement.module, alias.name.strip("*")]))
        elif _always_runs(statement):
            statements.extend(getattr(statement, "body", []))


def _always_runs(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return ast.unparse(statement.test) == "__name__ == '__main__'"
    return isinstance(statement, ast.FunctionDef) and statement.name == "main"
