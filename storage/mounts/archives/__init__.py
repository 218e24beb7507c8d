"""Zip and tar datasets."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable

from mslaunch.storage.errors import BadSetting

# PyTorch checkpoints are often called model.pth.tar, and are no archives to their users.
_ARCHIVE = re.compile(r"(?<!\.pth)(?<!\.pt)(?<!\.ckpt)\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))


def check_encoding(url: str, encoding: str | None) -> None:
    if encoding is None:
        return
    if not is_archive(url.rstrip("/")):
        raise BadSetting(f"`encoding` is for the names in a zip or tar file, and {url} is neither. Leave it out.")
    try:
        keeps_ascii = b"a/b.c".decode(encoding) == "a/b.c"
    except (LookupError, ValueError):
        keeps_ascii = False
    if not keeps_ascii:
        raise BadSetting(
            f"{encoding!r} is not an encoding of file names. For an archive made on Chinese Windows, give gbk."
        )


def odd_names(url: str, names: Iterable[str]) -> str:
    """What to tell the user if some of an archive's names are not UTF-8. Empty if all are."""
    odd = list(filter(re.compile("[\udc80-\udcff]").search, names))
    if not odd:
        return ""
    return (
        f"{len(odd):,} names in {url} are not UTF-8, such as {os.fsencode(odd[0])!r}, so they appear as raw bytes. "
        "Give the dataset its `encoding`: that is gbk for an archive made on Chinese Windows."
    )
