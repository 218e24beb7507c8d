"""The kit: this very mslaunch, packed for nodes that lack it, beside the scripts of shipped/ that start it there."""

import functools
import hashlib
import io
import os
import shutil
import tempfile
from pathlib import Path

import mslaunch
from mslaunch.launcher.home import home

ARCHIVE = "mslaunch.tar.gz"
BOOT = "boot.py"
SCRIPTS = Path(__file__).with_name("shipped")


def kit_folder() -> Path:
    """Where `make_kit` puts it. Nothing is written."""
    return home() / "kits" / _version()


def make_kit() -> Path:
    folder = kit_folder()
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            (draft := Path(scratch, "kit")).mkdir()
            _pack(draft / ARCHIVE)
            shutil.copyfile(SCRIPTS / BOOT, draft / BOOT)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():  # otherwise another submitter was first
                    raise
    return folder


@functools.cache
def _files() -> list[Path]:
    found = []
    for folder, inner, names in os.walk(mslaunch.__path__[0], followlinks=True):
        inner[:] = [name for name in inner if name != "__pycache__"]
        found += [Path(folder, name) for name in names if not name.endswith((".c", ".h", ".o", ".pyi"))]
    return sorted(found)


@functools.cache
def _version() -> str:
    stamps = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in _files()]
    return hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]


def _pack(path: Path) -> None:
    """Laid out as pip would install it: the metadata lists what it needs, and registers obs:// with fsspec."""
    import tarfile
    from importlib.metadata import distribution

    installed, root = distribution("mslaunch"), Path(mslaunch.__path__[0]).parent
    metadata = ["Metadata-Version: 2.1", "Name: mslaunch", f"Version: {mslaunch.__version__}"]
    metadata += [f"Requires-Dist: {line}" for line in installed.requires or [] if ";" not in line]
    contents = {file.relative_to(root).as_posix(): file.read_bytes() for file in _files()}
    for name, text in (
        ("METADATA", "\n".join(metadata)),
        ("entry_points.txt", installed.read_text("entry_points.txt")),
    ):
        contents[f"mslaunch-{mslaunch.__version__}.dist-info/{name}"] = (text or "").encode()
    with tarfile.open(path, "w:gz", compresslevel=6) as archive:
        for name, data in contents.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
