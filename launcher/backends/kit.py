"""The kit: this copy of mslaunch with c2net and lazy_loader, packed for the nodes, and the scripts that start it."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import mslaunch
from mslaunch.launcher.backends.shipped import boot
from mslaunch.launcher.base.home import home
from mslaunch.launcher.compat import SPARE_FOLDER

ARCHIVE = "mslaunch.tar.gz"
BOOT = "boot.py"
_PACKAGE = Path(mslaunch.__path__[0])
_SCRIPTS = Path(__file__).with_name("shipped")


def kit_folder() -> Path:
    """Where `make_kit` puts the kit. Nothing is written."""
    return home() / "kits" / _VERSION


def make_kit() -> Path:
    """Pack the kit unless it is there, and return its folder. On a node, run `python FOLDER/boot.py ARGUMENTS`."""
    return boot.made_once(kit_folder(), _write_kit)


def python_with_kit(python: str | None = None) -> list[str]:
    """The start of an agent's command, for nodes that see this machine's files. By default it uses this interpreter."""
    script = str(kit_folder() / BOOT)
    return [python, script] if python else [sys.executable, script, boot.NO_INSTALL]


def _write_kit(folder: Path) -> None:
    folder.mkdir()
    _pack(folder / ARCHIVE)
    for script in _SCRIPTS.glob("[!_]*.py"):
        shutil.copyfile(script, folder / script.name)


def _library_files() -> dict[str, str]:
    """Map names in the archive to the installed files of the libraries that it carries, licences included."""
    files: dict[str, str] = {}
    for library, target in (("c2net", SPARE_FOLDER), ("lazy_loader", boot.LAZY_LOADER_FOLDER)):
        spec = find_spec(library)
        if spec and spec.origin:
            package = Path(spec.origin).parent
            for folder in (package, *package.parent.glob(f"{library}-*.dist-info")):
                files |= {f"{target}/{name}": file for name, file in boot.package_files(folder).items()}
    return files


def _pack(path: Path) -> None:
    """Lay the archive out as pip would. Its metadata lists what it needs, and registers obs:// with fsspec."""
    import tarfile
    from importlib.metadata import distribution

    installed = distribution("mslaunch")
    metadata = ["Metadata-Version: 2.1", "Name: mslaunch", f"Version: {mslaunch.__version__}"]
    required = [line for line in installed.requires or [] if ";" not in line]
    metadata += [f"Requires-Dist: {line}" for line in required if not line.startswith(("c2net", "lazy-loader"))]
    info = f"mslaunch-{mslaunch.__version__}.dist-info"
    files = boot.package_files(_PACKAGE)
    contents = {
        boot.C_DIGEST: boot.c_digest(files).encode(),  # It comes first, since a node reads it at every start.
        f"{info}/METADATA": "\n".join(metadata).encode(),
        f"{info}/entry_points.txt": (installed.read_text("entry_points.txt") or "").encode(),
    }
    for name, file in (files | _library_files()).items():
        if not name.endswith((".c", ".h", ".o")):
            contents[name] = Path(file).read_bytes()
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        for member, data in contents.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def _version() -> str:
    stats = {file: os.stat(file) for file in (boot.package_files(_PACKAGE) | _library_files()).values()}
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


# Taken on import. The process that retries a job starts with the job, so after an upgrade it still sends the same kit.
_VERSION = _version()
