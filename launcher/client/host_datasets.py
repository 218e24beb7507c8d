"""Sends a local dataset to an ssh host. Each version of a file goes up once, whatever jobs and datasets it is in.

The host keeps the files under `datasets/files`, and each version of a dataset as a folder of hard links to them. So a
job's data never changes under it, and a transfer that was cut off goes on where it ended.
"""

from __future__ import annotations

import hashlib
import logging
import os
import socket
from collections.abc import Iterator
from pathlib import Path

from mslaunch.launcher.backends.ssh_connection import Connection
from mslaunch.launcher.errors import LaunchError
from mslaunch.storage.base.settings import format_size

_BATCH = 2000
log = logging.getLogger("mslaunch.launcher")


def send_dataset(host: Connection, url: str) -> str:
    """Returns the path of the folder's or file's copy on the host."""
    top = Path(url)
    entries = {str(path.relative_to(top.parent)): _stored_as(path) for path in _walk(top, ())}
    tree = f"datasets/{_digest(entries)}"
    if host.call("missing", [f"{tree}.whole"]):
        names, announced = list(entries), False
        for start in range(0, len(names), _BATCH):
            batch = {name: entries[name] for name in names[start : start + _BATCH]}
            files = {stored: top.parent / name for name, stored in batch.items() if stored}
            new = {stored: files[stored] for stored in host.call("missing", list(files))}
            if new and not announced:
                size = sum(path.stat().st_size for path in _walk(top, ()) if path.is_file())
                log.info(f"Sending what {host.host} lacks of {url} ({format_size(size)} in all)")
                announced = True
            host.upload(new, read_only=True)
            changed = next((path for stored, path in new.items() if _stored_as(path) != stored), None)
            if changed:
                raise LaunchError(f"{changed} changed while it was being sent. Submit the job again.")
            host.call("link", tree, batch)
        host.upload({f"{tree}.whole": b""})
    return f"{host.about['folder']}/{tree}/{top.name}"


def _walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    """Files and folders, with links followed. An empty folder may be a class, and so counts too."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.resolve() not in above:
        yield path
        inside = (*above, path.resolve())
        for name in sorted(os.listdir(path)):
            yield from _walk(path / name, inside)
    elif not path.exists():
        raise LaunchError(f"{path} is a link to nothing, so the dataset cannot be sent. Fix or remove it.")


def _stored_as(path: Path) -> str:
    """Where the host keeps this version of a file. Empty for a folder."""
    if path.is_dir():
        return ""
    status = path.stat()
    key = _digest([socket.gethostname(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, path])
    return f"datasets/files/{key[:2]}/{key}"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
