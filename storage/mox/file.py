"""`moxing.file`. Every path may be local, s3:// or obs://, and both schemes go to the one configured endpoint.

The arguments `client_id`, `threads`, `is_processing`, `use_queue`, `long_conn_mode`, `retry`, `retry_wait`,
`client_timeout` and `list_max_keys` are accepted and have no effect. Neither have attributes that are set on `file_io`.
"""

from __future__ import annotations

from mslaunch.storage.base import settings
from mslaunch.storage.mox.contents import File, append, append_remote, read, write
from mslaunch.storage.mox.errors import (
    MoxFileNameDuplicateException,
    MoxFileNotExistsException,
    MoxFileReadException,
    MoxFileRespException,
)
from mslaunch.storage.mox.folders import (
    exists,
    get_size,
    glob,
    is_directory,
    list_directory,
    make_dirs,
    mk_dir,
    remove,
    scan_dir,
    stat,
    walk,
)
from mslaunch.storage.mox.shift import shift
from mslaunch.storage.mox.transfer import copy, copy_parallel, rename

__all__ = [
    "File",
    "MoxFileNameDuplicateException",
    "MoxFileNotExistsException",
    "MoxFileReadException",
    "MoxFileRespException",
    "append",
    "append_remote",
    "copy",
    "copy_parallel",
    "exists",
    "get_size",
    "glob",
    "is_directory",
    "list_directory",
    "make_dirs",
    "mk_dir",
    "read",
    "remove",
    "rename",
    "scan_dir",
    "set_auth",
    "shift",
    "stat",
    "walk",
    "write",
]


def set_auth(
    ak: str | None = None,
    sk: str | None = None,
    server: str | None = None,
    port: int | None = None,
    is_secure: bool | None = None,
    ssl_verify: bool | None = None,
    long_conn_mode: bool | None = None,
    path_style: bool | None = None,
    retry: int | None = None,
    retry_wait: float | None = None,
    client_timeout: float | None = None,
    list_max_keys: int | None = None,
) -> None:
    """Set the connection of this process and of those forked from it. What is left out stays as it is.

    `port` and `is_secure` describe `server`. The five tuning arguments have nothing to act on.

    It also reaches the mounts and jobs that this process starts. A spawned worker must call it itself, and boto3 and
    s3fs do not see it.
    """
    if bool(ak) != bool(sk):
        raise ValueError("mox.file.set_auth: pass both ak and sk, or neither.")
    changes: dict[str, str | None] = {}
    if server:
        address = server if "://" in server else f"{'https' if is_secure in (None, True) else 'http'}://{server}"
        has_port = address.rstrip("/").rpartition(":")[2].isdecimal()
        changes |= settings.endpoint_variables(f"{address.rstrip('/')}:{port}" if port and not has_port else address)
    if ak and sk:
        if ak != settings.variable("AWS_ACCESS_KEY_ID"):
            changes |= {"AWS_SESSION_TOKEN": None, "AWS_SECURITY_TOKEN": None}  # they belong to the old keys
        changes |= {"AWS_ACCESS_KEY_ID": ak, "AWS_SECRET_ACCESS_KEY": sk}
    if ssl_verify is not None:
        changes["S3_VERIFY_SSL"] = str(int(ssl_verify))
    if path_style is not None:
        changes["MSLAUNCH_S3_ADDRESSING"] = "path" if path_style else "auto"
    settings.override(changes)
