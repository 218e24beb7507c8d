"""The kit: this copy of mslaunch with c2net and lazy_loader, packed for the nodes, and the scripts that start it."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import mslaunch
from mslaunch.launcher.backends.shipped import boot
from mslaunch.launcher.base.home import home
from mslaunch.launcher.compat import SPARE_FOLDER
from mslaunch.launcher.errors import LaunchError

ARCHIVE = "mslaunch.tar.gz"
BOOT = "boot.py"
CONFIG_MAP_BYTES = 2**20
NODE_WHEEL = "MSLAUNCH_NODE_WHEEL"
_DECODER = "mslaunch/pipeline/native/_images."
_ELF_MACHINES = {62: "x86_64", 183: "aarch64"}
OPENCV = "opencv-python-headless>=4.6"  # A node installs it only if it has no flavour of OpenCV.
_PACKAGE = Path(mslaunch.__path__[0])
_SCRIPTS = Path(__file__).with_name("shipped")


def kit_folder() -> Path:
    """Where `make_kit` puts the kit. Nothing is written."""
    if not node_wheel():
        return home() / "kits" / _VERSION
    return home() / "kits" / f"{_VERSION}-{_wheel_digest(node_wheel())}"


def make_kit() -> Path:
    """Pack the kit unless it is there, and return its folder. On a node, run `python FOLDER/boot.py ARGUMENTS`."""
    return boot.made_once(kit_folder(), _write_kit)


def config_map_files() -> dict[str, bytes]:
    """The script and the archive that a pod needs, small enough for one of Kubernetes' ConfigMaps."""
    files = {name: (make_kit() / name).read_bytes() for name in (BOOT, ARCHIVE)}
    # xz saves a quarter, but takes seconds and some images' Pythons cannot read it. So it is used only where needed.
    if sum(map(len, files.values())) > CONFIG_MAP_BYTES:
        import gzip
        import lzma

        files[ARCHIVE] = lzma.compress(gzip.decompress(files[ARCHIVE]))  # tarfile goes by the content, not the name.
    size = sum(map(len, files.values()))
    if size > CONFIG_MAP_BYTES:
        raise LaunchError(
            f"This mslaunch packs to {size:,} bytes, and a Kubernetes ConfigMap holds {CONFIG_MAP_BYTES:,}. "
            f"Remove any files of your own from {_PACKAGE}, or install mslaunch again."
        )
    return files


def python_with_kit(python: str | None = None) -> list[str]:
    """The start of an agent's command, for nodes that see this machine's files. By default it uses this interpreter."""
    script = str(kit_folder() / BOOT)
    return [python, script] if python else [sys.executable, script, boot.NO_INSTALL]


def node_wheel() -> str:
    """The wheel whose C extensions the kit carries instead of this machine's. Empty if there is none."""
    return os.environ.get(NODE_WHEEL, "")


def node_requirements() -> list[str]:
    """The libraries that a node needs, beyond those that the kit carries."""
    from importlib.metadata import requires

    required = [line for line in requires("mslaunch") or [] if ";" not in line and line != OPENCV] + [OPENCV]
    return [line for line in required if not line.startswith(("c2net", "lazy-loader"))]


def decoder_architecture() -> str | None:
    """The architecture that the kit's image extension was compiled for, or None if it has none for Linux."""
    with _own_files() as files:
        decoder = next((file for name, file in files.items() if name.startswith(_DECODER)), None)
        header = Path(decoder).read_bytes()[:20] if decoder else b""
    return _ELF_MACHINES.get(int.from_bytes(header[18:], "little")) if header.startswith(b"\x7fELF") else None


@functools.cache  # so that a process sends the same kit each time
def _wheel_digest(wheel: str) -> str:
    # A retry is sent by another process, which may have another working folder.
    if not (os.path.isabs(wheel) and os.path.isfile(wheel)):
        raise LaunchError(f"{NODE_WHEEL} is {wheel!r}. Set it to the full path of a wheel from `scripts/build-wheels`.")
    return hashlib.sha256(Path(wheel).read_bytes()).hexdigest()[:8]


@contextlib.contextmanager
def _own_files() -> Iterator[dict[str, str]]:
    """Map names in the archive to mslaunch's files. The compiled ones come from the node wheel, if there is one."""
    files, wheel = boot.package_files(_PACKAGE), node_wheel()
    if not wheel:
        yield files
        return
    _wheel_digest(wheel)  # It refuses a wrong path.
    with tempfile.TemporaryDirectory() as folder:
        with contextlib.suppress(shutil.ReadError):  # Another kind of file is refused below.
            shutil.unpack_archive(wheel, folder, "zip")
        built = boot.package_files(Path(folder, "mslaunch"))
        if boot.c_digest(built) != boot.c_digest(files):
            raise LaunchError(
                f"{NODE_WHEEL} names {wheel}, which is not a wheel built from the C sources of this mslaunch. "
                "Run `scripts/build-wheels` in the checkout that you installed, and name its wheel of mslaunch."
            )
        portable = {name: file for name, file in files.items() if not name.endswith(".so")}
        yield portable | {name: file for name, file in built.items() if name.endswith((".so", ".libjpeg-turbo"))}


def _write_kit(folder: Path) -> None:
    folder.mkdir()
    with _own_files() as files:
        _pack(folder / ARCHIVE, files)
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


def _pack(path: Path, files: dict[str, str]) -> None:
    """Lay the archive out as pip would. Its metadata lists what it needs, and registers obs:// with fsspec."""
    import tarfile
    from importlib.metadata import distribution

    installed = distribution("mslaunch")
    metadata = ["Metadata-Version: 2.1", "Name: mslaunch", f"Version: {mslaunch.__version__}"]
    metadata += [f"Requires-Dist: {line}" for line in node_requirements()]
    info = f"mslaunch-{mslaunch.__version__}.dist-info"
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


# Taken on import. A job's retrier starts with the job, so after an upgrade it still sends the same kit.
_VERSION = _version()
