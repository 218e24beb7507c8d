"""Zip and tar datasets."""

import re

# PyTorch checkpoints are often called model.pth.tar, and are no archives to their users.
_ARCHIVE = re.compile(r"(?<!\.pth)(?<!\.pt)(?<!\.ckpt)\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)


def is_archive(name: str) -> bool:
    return bool(_ARCHIVE.search(name))
