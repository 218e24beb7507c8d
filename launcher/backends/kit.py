"""The kit: this very mslaunch and c2net, packed for the nodes, beside the scripts of shipped/ that start it there."""

import hashlib
import io
import os
import shutil
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import mslaunch
from mslaunch.launcher.backends.shipped.boot import C_DIGEST, NO_INSTALL, c_digest, package_files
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
    folder = kit_folder()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "kit")
            draft.mkdir()
            _pack(draft / ARCHIVE)
            for script in _SCRIPTS.glob("[!_]*.py"):
                shutil.copyfile(script, draft / script.name)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another submitter was first
                    raise
    return folder


def python_with_kit(python: str | None = None) -> list[str]:
    """The start of an agent's command, for nodes that see this machine's files. By default it uses this interpreter."""
    boot = str(kit_folder() / BOOT)
    return [python, boot] if python else [sys.executable, boot, NO_INSTALL]


def _c2net_files() -> dict[str, str]:
    """The package as it is installed here, with the metadata that names its author and licence."""
    spec = find_spec("c2net")
    if not spec or not spec.origin:
        return {}
    package = Path(spec.origin).parent
    folders = [package, *package.parent.glob("c2net-*.dist-info")]
    return {f"{SPARE_FOLDER}/{name}": file for folder in folders for name, file in package_files(folder).items()}


def _pack(path: Path) -> None:
    """Laid out as pip would install it: the metadata lists what it needs, and registers obs:// with fsspec."""
    import tarfile
    from importlib.metadata import distribution

    installed = distribution("mslaunch")
    metadata = ["Metadata-Version: 2.1", "Name: mslaunch", f"Version: {mslaunch.__version__}"]
    metadata += [f"Requires-Dist: {line}" for line in installed.requires or [] if ";" not in line and line != "c2net"]
    info = f"mslaunch-{mslaunch.__version__}.dist-info"
    files = package_files(_PACKAGE)
    contents = {
        C_DIGEST: c_digest(files).encode(),  # first, since a node reads it each time
        f"{info}/METADATA": "\n".join(metadata).encode(),
        f"{info}/entry_points.txt": (installed.read_text("entry_points.txt") or "").encode(),
    }
    for name, file in (files | _c2net_files()).items():
        if not name.endswith((".c", ".h", ".o")):
            contents[name] = Path(file).read_bytes()
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        for member, data in contents.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))


def _version() -> str:
    stats = {file: os.stat(file) for file in (package_files(_PACKAGE) | _c2net_files()).values()}
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


# Taken on import. The process that retries a job starts with the job, so after an upgrade it still sends the same kit.
_VERSION = _version()
