"""Sends a host the libraries that mslaunch needs and it lacks, since many servers have no pip or no package index."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import platform
import re
import sys
import tarfile
import tempfile
import threading
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from mslaunch.launcher.backends.common import run_tool
from mslaunch.launcher.backends.kit import node_requirements
from mslaunch.launcher.backends.ssh_connection import Connection
from mslaunch.launcher.errors import LaunchError

_PIP_SECONDS = 1800
_OLDEST_GLIBC = 17  # 2.17, which wheels also call manylinux2014
_sending: dict[str, threading.Lock] = {}
log = logging.getLogger("mslaunch.launcher")


def python_with_libraries(host: Connection, boot: str) -> str | None:
    """An interpreter on the host that has them all. None to use the host's own, whose pip then gets what it lacks."""
    with _sending.setdefault(host.host, threading.Lock()):
        facts = host.call("python_facts", boot, node_requirements())
        if not facts["missing"]:
            return None
        key = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
        for source in (_installed_here, _from_an_index):
            folder = f"environments/{key}{source.__name__}"
            absent = host.call("missing", [folder, f"{folder}.unfit"])
            if len(absent) == 2:
                with contextlib.suppress(LookupError), source(facts) as paths:
                    _send(host, boot, folder, _with_dependencies(facts, paths))
            if not host.call("missing", [folder]):
                return f"{host.about['folder']}/{folder}/bin/python"
        return None


@contextlib.contextmanager
def _installed_here(facts: dict[str, Any]) -> Iterator[list[str]]:
    own = [sys.platform, platform.machine(), list(sys.version_info[:2])]
    if own != ["linux", facts["machine"], facts["version"]]:
        raise LookupError("This machine's libraries were built for another Python or processor.")
    yield sys.path


@contextlib.contextmanager
def _from_an_index(facts: dict[str, Any]) -> Iterator[list[str]]:
    """This machine's pip fetches wheels for the host's Python and processor."""
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(_OLDEST_GLIBC, facts["glibc"] + 1))]
    options = [f"--platform={tag}_{facts['machine']}" for tag in tags]
    options += ["--only-binary=:all:", "--python-version={}.{}".format(*facts["version"]), "--no-compile"]
    options += ["--disable-pip-version-check", "--no-input", "--retries=1"]
    with tempfile.TemporaryDirectory() as folder:
        constraints = Path(folder, "constraints.txt")
        constraints.write_text(f"numpy=={facts['numpy']}" if facts["numpy"] else "")
        options += [f"--target={folder}", f"--constraint={constraints}"]
        pip = [sys.executable, "-m", "pip", "install", *options, *facts["missing"]]
        try:
            run_tool(pip, seconds=_PIP_SECONDS)
        except LaunchError as error:
            log.warning(
                f"Warning: pip cannot fetch the host's libraries here, so pip on the host will try instead. {error}"
            )
            raise LookupError from None
        yield [folder]


def _with_dependencies(facts: dict[str, Any], paths: Sequence[str]) -> list[metadata.Distribution]:
    """Raises LookupError if `paths` lack one of the missing libraries."""
    present = {_name(each.metadata["Name"] or ""): each for each in list(metadata.distributions(path=[*paths]))[::-1]}
    found = {name: present[name] for name in map(_name, facts["missing"])}
    queue = list(found.values())
    while queue:
        # One that is not present is for other systems. The host keeps its NumPy, which its MindSpore was built for.
        needed = {_name(line) for line in queue.pop().requires or [] if not re.search(r"\bextra\s*==", line)}
        for name in (needed & present.keys()) - found.keys() - ({"numpy"} if facts["numpy"] else set()):
            found[name] = present[name]
            queue.append(present[name])
    return list(found.values())


def _name(requirement: str) -> str:
    name = re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
    return "opencv" if name.startswith("opencv") else name  # Any flavour will do.


def _send(host: Connection, boot: str, folder: str, libraries: list[metadata.Distribution]) -> None:
    log.info(f"Sending {host.host} the {len(libraries)} libraries that mslaunch needs there. This happens once.")
    with tempfile.TemporaryDirectory() as scratch:
        # The default format has a second header for each file, which both sides are slow to work through.
        with tarfile.open(Path(scratch, "libraries.tar"), "w", format=tarfile.GNU_FORMAT, dereference=True) as archive:
            for library in libraries:
                for file in library.files or []:
                    path = Path(str(library.locate_file(file)))
                    if ".." not in file.parts and path.is_file():
                        archive.add(path, str(file))
        sent = f"{folder}.{Path(scratch).name}.tar"
        host.upload({sent: Path(scratch, "libraries.tar")})
    host.call("make_environment", boot, sent, folder)
