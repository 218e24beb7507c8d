"""`moxing.file`. Every path may be local, s3:// or obs://, and both schemes go to the one configured endpoint."""

import os

from mslaunch.storage import settings
from mslaunch.storage.mox.contents import File, append, append_remote, read, write
from mslaunch.storage.mox.copying import copy, copy_parallel, rename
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
from mslaunch.storage.mox.shifting import shift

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
    """Set the connection of this process and its children. What is left out stays as it is.

    `port` and `is_secure` describe `server`. The five tuning arguments have nothing to act on.
    """
    if bool(ak) != bool(sk):
        raise ValueError("mox.file.set_auth: pass both ak and sk, or neither.")
    if server:
        address = server if "://" in server else f"{'https' if is_secure in (None, True) else 'http'}://{server}"
        has_port = address.rstrip("/").rpartition(":")[2].isdecimal()
        settings.use_endpoint(f"{address.rstrip('/')}:{port}" if port and not has_port else address)
    if ak and sk:
        if ak != os.environ.get("AWS_ACCESS_KEY_ID"):
            for name in ("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"):  # they belong to the old keys
                os.environ.pop(name, None)
        os.environ.update(AWS_ACCESS_KEY_ID=ak, AWS_SECRET_ACCESS_KEY=sk)
    if ssl_verify is not None:
        os.environ["S3_VERIFY_SSL"] = str(int(ssl_verify))
    if path_style is not None:
        os.environ["MSLAUNCH_S3_ADDRESSING"] = "path" if path_style else "auto"
