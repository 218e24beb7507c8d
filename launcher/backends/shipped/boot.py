"""`python boot.py [--no-install] ARGUMENTS` is `python ARGUMENTS` with the mslaunch in the archive beside this file.

That one is used even if the interpreter has its own. Libraries that it lacks are installed first, unless
`--no-install` is given. The interpreter's own packages are never changed.
The syntax is that of Python 3.6, so that an old one can be told so.
"""

import hashlib
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Callable

ARCHIVE = Path(__file__).with_name("mslaunch.tar.gz")
INSTALL_SECONDS = 1800
C_DIGEST = "c-sources.sha256"  # in the archive
EXAMPLE_FOLDER = "mslaunch/example"  # No node needs it, and its photographs would not fit a ConfigMap.
LAZY_LOADER_FOLDER = "spare/lazy"  # In the archive, so that an image without that small library needs no pip.
NO_INSTALL = "--no-install"
SITE_FOLDER = "mslaunch/launcher/compat/site"
XZ_MAGIC = b"\xfd7zXZ"


def main() -> None:
    if sys.version_info < (3, 9):  # noqa: UP036
        sys.exit(
            f"mslaunch needs Python 3.9 or later, and {sys.executable} is {sys.version.split()[0]}. "
            "Name a newer one in the back end's `python` option, or use another image."
        )
    from importlib import metadata

    packed = ARCHIVE.read_bytes()
    if packed.startswith(XZ_MAGIC):
        try:
            import lzma  # noqa: F401
        except ImportError:
            sys.exit(
                f"mslaunch was packed with xz to fit a ConfigMap, and {sys.executable} was built without `lzma`. "
                "Name another Python in the back end's `python` option, or submit without MSLAUNCH_NODE_WHEEL."
            )
    extensions = fitting_extensions()
    digest = hashlib.sha256(packed)
    for file in extensions.values():
        digest.update(Path(file).read_bytes())
    unpacked = made_once(home() / "shipped" / digest.hexdigest()[:16], lambda folder: unpack(folder, extensions))
    (shipped,) = metadata.distributions(path=[str(unpacked)])
    python = sys.executable
    arguments = sys.argv[1:]
    if arguments[0] == NO_INSTALL:
        arguments, missing = arguments[1:], []
    else:
        missing = [line for line in shipped.requires or [] if not is_met(line)]
    if missing:
        key = hashlib.sha256(repr([python, sys.version, missing, version_of("numpy")]).encode()).hexdigest()[:16]
        python = str(made_once(home() / "environments" / key, lambda folder: install(missing, folder)) / "bin/python")
    # An activated mslaunch leaves its `sitecustomize` on the path, which would have that copy imported instead.
    paths = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if not path.endswith(SITE_FOLDER)]
    if not version_of("lazy_loader"):
        paths.append(str(unpacked / LAZY_LOADER_FOLDER))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(unpacked), *paths]))
    # `python -m` imports from its working folder, where an image may have a checkout or a `yaml.py`.
    os.chdir(unpacked.parent)
    os.execv(python, [python, *arguments])


def home() -> Path:
    return Path(os.environ.get("MSLAUNCH_HOME") or "~/.local/state/mslaunch").expanduser().absolute()


def made_once(folder: Path, make: Callable[[Path], None]) -> Path:
    """Nodes that share a disk may race: each makes its own draft, and the first to finish wins."""
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            draft = Path(scratch, "draft")
            make(draft)
            try:
                draft.rename(folder)
            except OSError:
                if not folder.exists():
                    raise
    return folder


def unpack(folder: Path, extensions: "dict[str, str]") -> None:
    import tarfile

    with tarfile.open(ARCHIVE) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
    for name, file in extensions.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)


def fitting_extensions() -> "dict[str, str]":
    """The compiled files of this interpreter's own mslaunch, by their name in the archive.

    They were built for this machine, which the shipped ones may not be. They fit only if the C sources are the same.
    """
    import tarfile
    from importlib.util import find_spec

    own = find_spec("mslaunch")
    if not own or not own.origin:
        return {}
    package = Path(own.origin).parent
    files = package_files(package)
    with tarfile.open(ARCHIVE) as archive:
        member = next(member for member in archive if member.name == C_DIGEST)
        if archive.extractfile(member).read().decode() != c_digest(files):  # type: ignore[union-attr]
            return {}
    compiled = {name: file for name, file in files.items() if name.endswith(".so")}
    return {**compiled, **package_files(package.with_name("mslaunch.libs"))}  # where auditwheel puts libjpeg


def package_files(package: Path) -> "dict[str, str]":
    """The path of each file in a package, by its name from the package's parent. The example job is left out."""
    found = {}
    for folder, inner, names in os.walk(package, followlinks=True):
        relative = os.path.relpath(folder, package.parent)
        inner[:] = sorted(name for name in inner if name != "__pycache__" and f"{relative}/{name}" != EXAMPLE_FOLDER)
        found.update({f"{relative}/{name}": f"{folder}/{name}" for name in sorted(names)})
    return found


def c_digest(files: "dict[str, str]") -> str:
    sources = [(name, Path(file).read_bytes()) for name, file in files.items() if name.endswith((".c", ".h"))]
    return hashlib.sha256(repr(sources).encode()).hexdigest()


def version_of(name: str) -> str:
    from importlib import metadata

    return next((found.version for found in metadata.distributions(name=name)), "")


def is_met(requirement: str) -> bool:
    """mslaunch's requirements are names, some with a lowest version."""
    from importlib.util import find_spec

    name, _, lowest = requirement.partition(">=")
    if name.startswith("opencv"):  # any flavour will do, and a second one would break the first
        return find_spec("cv2") is not None
    found, needed = ([int(part) for part in re.findall(r"\d+", text)] for text in (version_of(name.strip()), lowest))
    return bool(found) and found >= needed


def overlay(folder: Path) -> Path:
    """Make an environment that is laid over this interpreter's, and return its own folder for packages."""
    import venv

    venv.create(folder, system_site_packages=sys.prefix == sys.base_prefix, symlinks=True)
    inherited = "".join(f"import site; site.addsitedir({path!a})\n" for path in site.getsitepackages())
    packages = next(folder.glob("lib/*/site-packages"))
    (packages / "inherited.pth").write_text(inherited)
    return packages


def install(missing: "list[str]", folder: Path) -> None:
    print("Installing what mslaunch needs:", *missing, flush=True)
    overlay(folder)
    # MindSpore breaks when NumPy changes under it, and the newest OpenCV would bring NumPy 2.
    numpy = next((f"{line},<2" for line in missing if line.startswith("numpy")), f"numpy=={version_of('numpy')}")
    wanted = [line for line in missing if not line.startswith("numpy")] + [numpy if version_of("numpy") else "numpy"]
    # On an old glibc, a library's newest release may have no wheel, and the image may have no compiler.
    options = ["--disable-pip-version-check", "--no-input", "--retries=1", "--prefer-binary"]
    pip = [str(folder / "bin/python"), "-m", "pip", "install", *options]
    done = subprocess.run([*pip, *wanted], capture_output=True, text=True, errors="replace", timeout=INSTALL_SECONDS)
    if done.returncode:
        sys.exit(
            f"pip could not install them here: {done.stderr.strip()[-600:]}\n"
            f"Add this line to the image:\nRUN {shlex.join([sys.executable, '-m', 'pip', 'install', *wanted])}"
        )


if __name__ == "__main__":
    main()
