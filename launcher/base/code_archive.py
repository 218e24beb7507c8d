"""Which files are a job's code, and their archive, named after its content."""

from __future__ import annotations

import hashlib
import os
import tarfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.base.settings import format_size

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

MAX_FILES = 100_000
IGNORE_FILES = (".gitignore", ".mslaunchignore")
_NEVER = (".git", "__pycache__")
_WAY_OUT = "List data under `datasets`, and name what the job does not need in .gitignore or .mslaunchignore"
_Rules = tuple[tuple[Path, "GitIgnoreSpec"], ...]


@dataclass(frozen=True)
class Code:
    folder: Path
    names: tuple[str, ...]
    size: int
    digest: str

    def pack(self, archive: Path) -> str:
        """Write the archive and return its digest, which differs from `self.digest` if a file has changed since."""
        with tarfile.open(archive, "w:gz", compresslevel=1) as tar:
            for name in self.names:
                path = self.folder / name
                tar.add(path if _stays_a_link(path, self.folder) else path.resolve(), name, recursive=False)
        return self.digest if _digest(self.folder, self.names) == self.digest else file_sha256(archive)


def collect_code(folder: Path, max_size: int, leave_out: Collection[Path] = ()) -> Code:
    """`leave_out` holds the job's local datasets, outputs and records, which may lie inside the code folder."""
    folder = folder.resolve()
    sizes: dict[str, int] = {}
    for path in _walk(folder, _rules_above(folder), {path.resolve() for path in leave_out}):
        sizes[path.relative_to(folder).as_posix()] = path.stat().st_size if path.is_file() else 0
        if len(sizes) > MAX_FILES:
            raise LaunchError(f"The code folder {folder} has over {MAX_FILES:,} files, such as {path}. {_WAY_OUT}.")
    total = sum(sizes.values())
    if total > max_size:
        largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:5]
        raise LaunchError(
            f"The code folder {folder} holds {format_size(total)}; the limit is {format_size(max_size)}. Largest:\n"
            + "".join(f"  {format_size(sizes[name]):>8}  {name}\n" for name in largest)
            + f"{_WAY_OUT}; or raise `max_code_size`."
        )
    return Code(folder, tuple(sizes), total, _digest(folder, sizes))


def unpack_code(archive: Path, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive) as tar:
        tar.extraction_filter = getattr(tarfile, "tar_filter", None)  # absent before Python 3.10.12
        tar.extractall(folder)


def _read_rules(folder: Path, names: Collection[str] = IGNORE_FILES) -> _Rules:
    files = [folder / name for name in names if (folder / name).is_file()]
    if not files:
        return ()
    from pathspec import GitIgnoreSpec  # It loads slowly, and no agent needs it.

    texts = (file.read_text("utf-8-sig", errors="surrogateescape") for file in files)
    return tuple((folder, GitIgnoreSpec.from_lines(text.splitlines())) for text in texts)


def _rules_above(folder: Path) -> _Rules:
    """The enclosing repository's rules, unless they ignore the code folder itself."""
    top = next((path for path in (folder, *folder.parents) if (path / ".git").exists()), None)
    if top is None:
        return ()
    rules = _read_rules(top, [".git/info/exclude"])
    for parent in reversed(folder.parents):
        if parent.is_relative_to(top):
            rules += _read_rules(parent)
    return () if folder != top and _ignored(folder, rules) else rules


def _ignored(path: Path, rules: _Rules) -> bool:
    """As in git, the nearest file that has a matching pattern decides."""
    slash = "/" if path.is_dir() and not path.is_symlink() else ""
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + slash).include
        if verdict is not None:
            return verdict
    return False


def _walk(folder: Path, rules: _Rules, leave_out: set[Path]) -> Iterator[Path]:
    rules += _read_rules(folder)
    for path in sorted(folder.iterdir()):
        if path.name in _NEVER or path in leave_out or _ignored(path, rules):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir() and not (path / "pyvenv.cfg").exists() and not (path / "conda-meta").exists():
            yield path
            yield from _walk(path, rules, leave_out)


def _stays_a_link(path: Path, folder: Path) -> bool:
    """A link to a file outside the code is packed as that file, since other machines do not have it."""
    if not path.is_symlink():
        return False
    return not path.is_file() or (path.resolve().is_relative_to(folder) and not path.readlink().is_absolute())


def _digest(folder: Path, names: Collection[str]) -> str:
    digest = hashlib.sha256()
    for name in names:
        path = folder / name
        if _stays_a_link(path, folder):
            content = f"link {path.readlink()}"
        else:
            content = "folder" if path.is_dir() else f"file {path.stat().st_mode & 0o100} {file_sha256(path)}"
        digest.update(os.fsencode(f"{name}\0{content}\0"))
    return digest.hexdigest()


def file_sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
